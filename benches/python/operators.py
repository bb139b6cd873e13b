"""Single ONNX operators at the sizes that models use, against onnxruntime on one thread.

python benches/python/operators.py [PATTERN]

The standard's tests are too small to reach most tuned kernels. This fails if a result differs from onnxruntime's.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import axlane

Array = NDArray[Any]
RANDOM = np.random.default_rng(0)
ROUNDS = 9


@dataclass
class Fed:
    """An input of the model. Any other operand is stored in it."""

    values: Array


class Case:
    def __init__(self, name: str, operator: str, *operands: Any, results: int = 1, **attributes: Any) -> None:
        self.name = name
        named = {f"x{index}": operand for index, operand in enumerate(operands) if operand is not None}
        self.feeds = {name: operand.values for name, operand in named.items() if isinstance(operand, Fed)}
        stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in named.items() if name not in self.feeds]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=f"y{index}") for index in range(results)]
        read = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
        node = helper.make_node(operator, read, [output.name for output in outputs], **attributes)
        graph = helper.make_graph([node], name, inputs, outputs, stored)
        opset = helper.make_opsetid("", 23 if operator == "Attention" else 21)
        self.model = helper.make_model(graph, opset_imports=[opset], ir_version=10)
        # A requantised sum may fall on either side of a tie.
        self.integer_tolerance = int(operator.startswith("QLinear"))


def floats(*shape: int) -> Array:
    return RANDOM.standard_normal(shape, np.float32)


def fed(*shape: int) -> Fed:
    return Fed(floats(*shape))


def codes(*shape: int) -> Array:
    return RANDOM.integers(0, 256, shape, np.uint8)


def cases() -> Iterator[Case]:
    image, double = fed(1, 64, 80, 80), np.array([1, 1, 2, 2], np.float32)
    yield Case("resize_nearest", "Resize", image, None, double, mode="nearest")
    yield Case("resize_linear", "Resize", image, None, double, mode="linear")
    photo = fed(1, 3, 720, 1280)
    yield Case("resize_antialias", "Resize", photo, None, None, [1, 3, 224, 224], mode="linear", antialias=1)
    filters = floats(128, 64, 4, 4)
    yield Case("conv_transpose", "ConvTranspose", fed(1, 128, 32, 32), filters, strides=[2, 2], pads=[1] * 4)
    yield Case("conv_3d", "Conv", fed(1, 16, 16, 32, 32), floats(32, 16, 3, 3, 3), pads=[1] * 6)
    yield Case("max_pool_3d", "MaxPool", fed(1, 32, 16, 32, 32), kernel_shape=[2] * 3, strides=[2] * 3)
    yield Case("grid_sample", "GridSample", fed(8, 32, 50, 50), Fed(np.tanh(floats(8, 300, 4, 2))))
    yield Case("einsum", "Einsum", fed(8, 128, 64), fed(8, 128, 64), equation="bqd,bkd->bqk")
    for operator, gates in (("LSTM", 4), ("GRU", 3)):
        weights = [floats(2, gates * 256, 256) / 16 for _ in range(2)]
        yield Case(operator.lower(), operator, fed(100, 1, 256), *weights, hidden_size=256, direction="bidirectional")
    yield Case("attention", "Attention", *(fed(1, 8, 256, 64) for _ in range(3)), is_causal=1)

    yield Case("top_k", "TopK", fed(1, 672_000), [300], results=2)
    yield Case("arg_max", "ArgMax", fed(16, 50_000), axis=1)
    corners = RANDOM.uniform(0, 600, (1, 8400, 2))
    boxes = np.concatenate([corners, corners + RANDOM.uniform(10, 100, corners.shape)], 2).astype(np.float32)
    scores, limits = RANDOM.random((1, 80, 8400), np.float32) ** 200, np.array([[0.5], [0.25]], np.float32)
    yield Case("non_max_suppression", "NonMaxSuppression", Fed(boxes), Fed(scores), [100], *limits)
    regions = [Fed(boxes[0, :100] / 16), Fed(np.zeros(100, np.int64))]
    yield Case("roi_align", "RoiAlign", fed(1, 256, 50, 50), *regions, output_height=7, output_width=7)
    yield Case("stft", "STFT", fed(1, 160_000, 1), 160, np.hanning(400).astype(np.float32), 400)
    yield Case("dft", "DFT", fed(1, 16_384, 1))

    pixels, zero = Fed(codes(1, 64, 56, 56)), np.uint8(120)
    yield Case("conv_integer", "ConvInteger", pixels, codes(64, 64, 3, 3), zero, zero, pads=[1] * 4)
    coding = [np.float32(0.02), zero]
    for name, groups in (("qlinear_conv", 1), ("qlinear_depthwise", 64)):
        small = [RANDOM.integers(-64, 64, (64, 64 // groups, 3, 3), np.int8), np.float32(0.001), np.int8(0)]
        yield Case(name, "QLinearConv", pixels, *coding, *small, *coding, pads=[1] * 4, group=groups)
    yield Case("matmul_integer_heads", "MatMulInteger", Fed(codes(12, 128, 64)), Fed(codes(12, 64, 128)), zero, zero)


def agree(found: Array, expected: Array, integer_tolerance: int) -> bool:
    tolerance = 1e-4 * np.abs(expected).max() if expected.dtype.kind == "f" else integer_tolerance
    return found.shape == expected.shape and bool(np.abs(found.astype(np.float64) - expected).max() <= tolerance)


def measure(case: Case, path: Path) -> bool:
    """Prints the medians of runs in turn, and says whether the results agree."""
    onnx.save(case.model, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions: list[Any] = [axlane.Session(path, threads=1), onnxruntime.InferenceSession(path, options)]
    results = zip(*(session.run(None, case.feeds) for session in sessions), strict=True)
    if not all(agree(found, expected, case.integer_tolerance) for found, expected in results):
        print(f"{case.name:22} differs from onnxruntime")
        return False
    seconds: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for session, samples in zip(sessions, seconds, strict=True):
            start = time.perf_counter()
            session.run(None, case.feeds)
            samples.append(time.perf_counter() - start)
    ours, theirs = (1e3 * statistics.median(samples) for samples in seconds)
    print(f"{case.name:22} axlane {ours:7.2f} ms   onnxruntime {theirs:7.2f} ms   {theirs / ours:5.2f}x", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="keep the cases whose names match")
    pattern = parser.parse_args().pattern
    with tempfile.TemporaryDirectory() as folder:
        chosen = (case for case in cases() if re.search(pattern, case.name))
        agreements = [measure(case, Path(folder) / f"{case.name}.onnx") for case in chosen]
    sys.exit(not all(agreements))


if __name__ == "__main__":
    main()
