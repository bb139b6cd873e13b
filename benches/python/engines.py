"""Each runtime, set up as its own documentation advises for the least latency in f32."""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import mlp
from workloads import Feeds, Problem, equation

# The model types of onnxruntime's offline optimiser, by the first word of a zoo name.
MODEL_TYPES = {"minilm": "bert", "distilgpt2": "gpt2", "vit": "vit"}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LOWER_LEVELS = ("scalar", "sse2", "avx", "avx2")


@dataclass
class Runner:
    """`bind` gives the call that is timed, with no wrapper around it. `outputs` lists what that call returned."""

    bind: Callable[[Feeds], Callable[[], Any]]
    outputs: Callable[[Any], list[Any]] = list
    take_kernels: Callable[[], list[str]] = list


def axlane_runner(
    problem: Problem, threads: int, *, portable: bool = False, winograd: bool = True, simd: str | None = None
) -> Runner:
    import axlane

    sizes = problem.workload
    if sizes["kind"] == "mlp":
        model = mlp.axlane_program(sizes["batch"], sizes["widths"])
    else:
        model = problem.model or axlane.lora(sizes["width"], sizes["width"], sizes["rank"])
    session = axlane.Session(model, threads, simd=simd, registry=axlane.Registry(portable=portable), winograd=winograd)
    session.record_kernels()

    def take_kernels() -> list[str]:
        session.record_kernels(False)
        return session.used_kernel_names()

    return Runner(lambda feeds: partial(session.run, None, feeds), take_kernels=take_kernels)


def onnxruntime_runner(problem: Problem, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(problem.model, options, providers=["CPUExecutionProvider"])
    return Runner(lambda feeds: partial(session.run, None, feeds))


def openvino_runner(problem: Problem, threads: int) -> Runner:
    import openvino

    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(str(problem.model), "CPU", config).create_infer_request()
    infer = partial(request.infer, share_inputs=True, share_outputs=True)
    return Runner(lambda feeds: partial(infer, feeds), lambda result: list(result.values()))


def numpy_runner(problem: Problem, _threads: int) -> Runner:
    """Its threads are set in the environment."""
    workload = problem.workload
    function = np.abs if workload["kind"] == "abs" else partial(np.einsum, equation(workload), optimize=True)
    return Runner(lambda feeds: partial(function, *feeds.values()), lambda result: [result])


def torch_runner(problem: Problem, threads: int) -> Runner:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    linear = torch.nn.functional.linear

    def lora(x: Any, base: Any, gain: Any, a: Any, b: Any) -> Any:
        return base + gain * linear(linear(x, a), b)

    workload = problem.workload
    if workload["kind"] == "mlp":
        return Runner(lambda feeds: mlp.torch_step(*feeds.values()), lambda results: [x.detach() for x in results])
    function = {"abs": torch.abs, "lora": lora}.get(workload["kind"]) or partial(torch.einsum, equation(workload))
    return Runner(lambda feeds: partial(function, *map(torch.from_numpy, feeds.values())), lambda result: [result])


def torch_device_runner(problem: Problem, _threads: int, *, device: str) -> Runner:
    """Eager, in strict f32. A product's operands and result stay on the device; a model's ids and states do not."""
    import torch

    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("highest")
    workload, synchronize = problem.workload, torch.get_device_module(device).synchronize
    if workload["kind"] == "model":
        import transformers

        model = transformers.AutoModel.from_pretrained(MINILM).to(device).eval()

        def encode(feeds: Feeds) -> Any:
            return model(**{name: torch.from_numpy(ids).to(device) for name, ids in feeds.items()})[0].cpu()

        return Runner(lambda feeds: partial(encode, feeds), lambda states: [states])
    function = torch.abs if workload["kind"] == "abs" else partial(torch.einsum, equation(workload))

    def finish(*operands: Any) -> Any:
        result = function(*operands)
        synchronize()
        return result

    def bind(feeds: Feeds) -> Callable[[], Any]:
        return partial(finish, *(torch.from_numpy(x).to(device) for x in feeds.values()))

    return Runner(bind, lambda result: [result.cpu()])


# The package that each engine imports, and how to start it.
ENGINES: dict[str, tuple[str, Callable[[Problem, int], Runner]]] = {
    "axlane": ("axlane", axlane_runner),
    "axlane-no-winograd": ("axlane", partial(axlane_runner, winograd=False)),
    "axlane-portable": ("axlane", partial(axlane_runner, portable=True)),
    **{f"axlane-{level}": ("axlane", partial(axlane_runner, simd=level)) for level in LOWER_LEVELS},
    "onnxruntime": ("onnxruntime", onnxruntime_runner),
    "onnxruntime-optimized": ("onnxruntime", onnxruntime_runner),
    "openvino": ("openvino", openvino_runner),
    "numpy": ("numpy", numpy_runner),
    "torch": ("torch", torch_runner),
    "torch-cuda": ("torch", partial(torch_device_runner, device="cuda")),
}


def optimize_offline(folder: Path, cache: Path) -> Path:
    """The model after onnxruntime's transformer optimiser, which is slow and so runs once for each file."""
    import onnxruntime

    model = (folder / "model.onnx").resolve()
    key = hashlib.sha256(f"{model} {model.stat().st_mtime_ns} {onnxruntime.__version__}".encode()).hexdigest()
    result = cache / key[:16]
    if not result.exists():
        from onnxruntime.transformers.optimizer import optimize_model

        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            optimized = optimize_model(str(model), MODEL_TYPES[folder.name.split("_")[0]])
            optimized.save_model_to_file(str(draft / "model.onnx"), use_external_data_format=True)
            draft.rename(result)
    return result / "model.onnx"
