"""The model, inputs and reference of each workload in ../src/workload/mod.rs."""

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

import mlp

Array: TypeAlias = NDArray[Any]
Feeds: TypeAlias = dict[str, Array]
Workload: TypeAlias = dict[str, Any]

TOLERANCE = 1e-4
LEAST_COSINE = 0.99
# The peers' products of bytes saturate by default, which is how they are run and so how they are timed.
PEERS_LEAST_COSINE = 0.9


@dataclass(frozen=True)
class Allowed:
    """How far a result may be from its reference. A case's folder may state its own."""

    relative: float = TOLERANCE
    """A share of the reference's largest magnitude."""
    absolute: float = 0
    by_quantiles: bool = False
    """Each engine draws its own random numbers, so only their distributions can agree."""

    def save(self, folder: Path) -> None:
        (folder / "allowed.json").write_text(json.dumps(asdict(self)))

    @staticmethod
    def of(folder: Path) -> "Allowed":
        file = folder / "allowed.json"
        return Allowed(**json.loads(file.read_text())) if file.exists() else Allowed()


@dataclass
class Problem:
    """What an engine is given. `calls` are the inputs of a workload that is one pass over many calls."""

    workload: Workload
    model: Path | None
    feeds: Feeds
    reference: Callable[[], Sequence[Array]]
    calls: list[Feeds] = field(default_factory=list)
    allowed: Allowed = field(default_factory=Allowed)
    least_cosine: float = LEAST_COSINE

    def check(self, outputs: Sequence[Any]) -> float:
        """The largest relative error of the outputs. Raises an error if it is too large."""
        pairs = zip(outputs, self.reference(), strict=True)
        return max(self._compare(np.asarray(found), expected) for found, expected in pairs)

    def _compare(self, found: Array, expected: Array) -> float:
        if found.shape != expected.shape:
            raise ValueError(f"wrong result: the shape is {found.shape}, not {expected.shape}")
        if self.workload["kind"] == "abs":
            if not np.array_equal(found.view(np.uint32), expected.view(np.uint32)):
                raise ValueError("wrong result: it is not bit-equal to NumPy's")
            return 0.0
        found, expected = (x if x.dtype.kind == "f" else x.astype(np.float64) for x in (found, expected))
        if self.allowed.by_quantiles:
            found, expected = (np.quantile(x, np.linspace(0.05, 0.95, 19)) for x in (found, expected))
        difference = np.abs(found - expected).max()
        error = float(difference / np.abs(expected).max())
        cosine = float(np.vdot(found, expected) / np.linalg.norm(found) / np.linalg.norm(expected))
        is_close = error <= self.allowed.relative or difference <= self.allowed.absolute
        if is_close or (self.workload.get("quantized") and cosine >= self.least_cosine):
            return error
        raise ValueError(f"wrong result: the relative error is {error:.1e} and the cosine {cosine:.4f}")


def equation(workload: Workload) -> str:
    return "{},{}->{}".format(*workload["labels"])


def prepare(workload: Workload, scratch: Path) -> Problem:
    """Every engine gets the same values. A one-node model is written into `scratch`."""
    random = np.random.default_rng(0)

    def noise(*shape: int) -> Array:
        values = random.random(shape, np.float32)
        values -= 0.5
        return values

    path = scratch / "model.onnx"
    match workload:
        case {"kind": "abs", "size": size}:
            x = noise(size)
            save_node(path, "Abs", {"x": ["N"]}, ["N"])
            return Problem(workload, path, {"x": x}, lambda: [np.abs(x)])
        case {"kind": "einsum", "labels": labels, "shapes": [lhs, rhs]}:
            x, w, formula = noise(*lhs), noise(*rhs), equation(workload)
            save_node(path, "Einsum", {"x": lhs, "w": rhs}, [None] * len(labels[2]), equation=formula)
            wide = x.astype(np.float64), w.astype(np.float64)
            return Problem(workload, path, {"x": x, "w": w}, lambda: [np.einsum(formula, *wide, optimize=True)])
        case {"kind": "lora", "rows": rows, "width": width, "rank": rank}:
            x, base, a, b = noise(1, rows, width), noise(1, rows, width), noise(rank, width), noise(width, rank)
            feeds = {"x": x, "base": base, "lora.gain": np.array(0.5, np.float32), "lora.A": a, "lora.B": b}
            return Problem(workload, None, feeds, lambda: [base + 0.5 * (x.astype(np.float64) @ a.T @ b.T)])
        case {"kind": "mlp", "batch": batch, "widths": widths}:
            feeds = {"x": noise(batch, widths[0]), "labels": np.arange(batch, dtype=np.int64) * 7 % widths[-1]}
            for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
                feeds[f"weight{layer}"] = noise(outputs, inputs) * (4 / inputs**0.5)
                feeds[f"bias{layer}"] = noise(outputs)
            return Problem(workload, None, feeds, lambda: mlp.reference(*feeds.values()))
        case {"kind": "conv", "side": side, "kernel": kernel, "stride": stride, "pad": pad, "groups": groups}:
            x = noise(1, workload["channels"], side, side)
            w = noise(workload["filters"], workload["channels"] // groups, kernel, kernel)
            settings = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4, "group": groups}
            shape = [1, len(w), *[(side + 2 * pad - kernel) // stride + 1] * 2]
            save_node(path, "Conv", {"x": x.shape}, shape, {"w": w}, **settings)
            return Problem(workload, path, {"x": x}, lambda: [convolve(x, w, stride, pad, groups)])
        case {"kind": "model" | "lengths", "folder": name}:
            folder = Path(name)
            expected = [value for _, value in stored_tensors(folder, "output")]
            calls = [token_feeds(length) for length in workload.get("lengths", [])]
            feeds = dict(stored_tensors(folder, "input"))
            return Problem(workload, folder / "model.onnx", feeds, lambda: expected, calls, Allowed.of(folder))
    raise ValueError(f"the workload {workload['kind']} runs only from Rust")


def save_node(
    path: Path,
    operator: str,
    inputs: dict[str, Sequence[int | str]],
    output: Sequence[int | str | None],
    weights: Feeds | None = None,
    **attributes: Any,
) -> None:
    helper, weights = onnx.helper, weights or {}
    *given, result = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in [*inputs.items(), ("y", output)]
    )
    node = helper.make_node(operator, [*inputs, *weights], ["y"], **attributes)
    stored = [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph([node], operator, given, [result], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)


def convolve(x: Array, w: Array, stride: int, pad: int, groups: int) -> Array:
    padded = np.pad(x[0].astype(np.float64), [(0, 0), (pad, pad), (pad, pad)])
    grouped = padded.reshape(groups, -1, *padded.shape[1:])
    windows = np.lib.stride_tricks.sliding_window_view(grouped, (1, 1, *w.shape[2:]))[:, :, ::stride, ::stride, 0, 0]
    result: Array = np.einsum("gcyxij,gfcij->gfyx", windows, w.reshape(groups, -1, *w.shape[1:]), optimize=True)
    return result.reshape(1, len(w), *result.shape[2:])


def write_case(build: Callable[[Path], Feeds], folder: Path) -> None:
    """The expected outputs are those of onnxruntime's precise mode, since its usual products of bytes saturate."""
    import onnxruntime

    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    feeds, options = build(folder / "model.onnx"), onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    inputs = [(i.name, feeds[i.name]) for i in session.get_inputs()]
    outputs = list(zip((o.name for o in session.get_outputs()), session.run(None, feeds), strict=True))
    for kind, tensors in (("input", inputs), ("output", outputs)):
        for index, (name, value) in enumerate(tensors):
            onnx.save_tensor(onnx.numpy_helper.from_array(value, name), data / f"{kind}_{index}.pb")


def stored_tensors(folder: Path, kind: str) -> list[tuple[str, Array]]:
    files = (folder / "test_data_set_0" / f"{kind}_{index}.pb" for index in itertools.count())
    protos = (onnx.load_tensor(file) for file in itertools.takewhile(Path.exists, files))
    return [(proto.name, onnx.numpy_helper.to_array(proto).copy()) for proto in protos]


def token_feeds(length: int) -> Feeds:
    ids = 1000 + np.arange(length, dtype=np.int64)[None] * 7919 % 19000
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
