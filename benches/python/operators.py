"""Writes single ONNX operators of every family, at the sizes that models use, as cases with onnxruntime's results."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from workloads import Allowed, Array, Feeds, write_case

RANDOM = np.random.default_rng(0)
EXACT, ONE_CODE, DRAWN = Allowed(), Allowed(absolute=1), Allowed(absolute=0.03, by_quantiles=True)


@dataclass
class Fed:
    """An input of the model. Any other operand is stored in it."""

    values: Array


class Case:
    def __init__(
        self, name: str, operator: str, *operands: Any, results: int = 1, allowed: Allowed = EXACT, **attributes: Any
    ) -> None:
        self.name, self.allowed = name, allowed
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

    def save(self, path: Path) -> Feeds:
        onnx.save(self.model, path)
        return self.feeds


def floats(*shape: int) -> Array:
    return RANDOM.standard_normal(shape, np.float32)


def fed(*shape: int) -> Fed:
    return Fed(floats(*shape))


def codes(*shape: int) -> Array:
    return RANDOM.integers(0, 256, shape, np.uint8)


def elementwise() -> Iterator[Case]:
    x, y = fed(8, 128, 768), fed(8, 128, 768)
    for operator in ("Relu", "Sigmoid", "Tanh", "Exp", "Erf", "Gelu"):
        yield Case(operator.lower(), operator, x)
    yield Case("add_bias", "Add", x, floats(768))
    yield Case("mul", "Mul", x, y)
    yield Case("less", "Less", x, y)
    yield Case("where", "Where", Fed(x.values > 0), x, y)
    yield Case("cast_i64", "Cast", Fed(x.values * 100), to=onnx.TensorProto.INT64)
    for name, dtype in (("i32", np.int32), ("i64", np.int64), ("f64", np.float64)):
        a, b = (Fed(RANDOM.integers(1, 30_000, (512, 1024)).astype(dtype)) for _ in range(2))
        for operator in ("Add", "Mul", "Div", "Less"):
            yield Case(f"{operator.lower()}_{name}", operator, a, b)
    yield Case("random_uniform", "RandomUniformLike", fed(1, 192, 2048), allowed=DRAWN)
    yield Case("random_normal", "RandomNormalLike", fed(1, 192, 2048), allowed=DRAWN)


def rows() -> Iterator[Case]:
    x = fed(8, 128, 768)
    yield Case("softmax", "Softmax", fed(8, 12, 128, 128))
    yield Case("layer_norm", "LayerNormalization", x, floats(768), floats(768))
    yield Case("instance_norm", "InstanceNormalization", fed(1, 64, 128, 128), floats(64), floats(64))
    yield Case("reduce_sum", "ReduceSum", x, [2])
    yield Case("reduce_max", "ReduceMax", x, [1])
    yield Case("cum_sum", "CumSum", x, 1)
    yield Case("top_k", "TopK", fed(1, 672_000), [300], results=2)
    yield Case("arg_max", "ArgMax", fed(16, 50_000), axis=1)
    yield Case("arg_max_channels", "ArgMax", fed(1, 21, 256, 256), axis=1)


def movement() -> Iterator[Case]:
    image = fed(1, 64, 112, 112)
    yield Case("transpose", "Transpose", fed(8, 128, 12, 64), perm=[0, 2, 1, 3])
    yield Case("concat", "Concat", image, image, axis=1)
    yield Case("slice", "Slice", image, [1, 1], [111, 111], [2, 3])
    yield Case("pad", "Pad", image, [0, 0, 1, 1] * 2)
    yield Case("depth_to_space", "DepthToSpace", image, blocksize=2)
    yield Case("gather", "Gather", floats(8000, 384), Fed(RANDOM.integers(0, 8000, (8, 128))))
    yield Case("gather_elements", "GatherElements", fed(512, 1024), Fed(RANDOM.integers(0, 1024, (512, 256))), axis=1)
    yield Case("scatter_nd", "ScatterND", fed(4096, 256), Fed(RANDOM.permutation(4096)[:1024, None]), fed(1024, 256))
    yield Case("trilu", "Trilu", fed(1024, 1024), upper=0)
    yield Case("col2im", "Col2Im", fed(1, 32 * 9, 56 * 56), [56, 56], [3, 3], pads=[1] * 4)


def images() -> Iterator[Case]:
    image, double = fed(1, 64, 80, 80), np.array([1, 1, 2, 2], np.float32)
    yield Case("resize_nearest", "Resize", image, None, double, mode="nearest")
    yield Case("resize_linear", "Resize", image, None, double, mode="linear")
    photo = fed(1, 3, 720, 1280)
    yield Case("resize_antialias", "Resize", photo, None, None, [1, 3, 224, 224], mode="linear", antialias=1)
    filters = floats(128, 64, 4, 4)
    yield Case("conv_transpose", "ConvTranspose", fed(1, 128, 32, 32), filters, strides=[2, 2], pads=[1] * 4)
    yield Case("conv_3d", "Conv", fed(1, 16, 16, 32, 32), floats(32, 16, 3, 3, 3), pads=[1] * 6)
    yield Case("max_pool", "MaxPool", fed(1, 64, 112, 112), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for name, operator in (("max_pool_3d", "MaxPool"), ("average_pool_3d", "AveragePool")):
        yield Case(name, operator, fed(1, 32, 16, 32, 32), kernel_shape=[2] * 3, strides=[2] * 3)
    yield Case("grid_sample", "GridSample", fed(8, 32, 50, 50), Fed(np.tanh(floats(8, 300, 4, 2))))
    corners = RANDOM.uniform(0, 600, (1, 8400, 2))
    boxes = np.concatenate([corners, corners + RANDOM.uniform(10, 100, corners.shape)], 2).astype(np.float32)
    scores, limits = RANDOM.random((1, 80, 8400), np.float32) ** 200, np.array([[0.5], [0.25]], np.float32)
    yield Case("non_max_suppression", "NonMaxSuppression", Fed(boxes), Fed(scores), [100], *limits)
    regions = [Fed(boxes[0, :100] / 16), Fed(np.zeros(100, np.int64))]
    yield Case("roi_align", "RoiAlign", fed(1, 256, 50, 50), *regions, output_height=7, output_width=7)


def sequences() -> Iterator[Case]:
    yield Case("einsum", "Einsum", fed(8, 128, 64), fed(8, 128, 64), equation="bqd,bkd->bqk")
    for operator, gates in (("LSTM", 4), ("GRU", 3)):
        weights = [floats(2, gates * 256, 256) / 16 for _ in range(2)]
        yield Case(operator.lower(), operator, fed(100, 1, 256), *weights, hidden_size=256, direction="bidirectional")
    yield Case("attention", "Attention", *(fed(1, 8, 256, 64) for _ in range(3)), is_causal=1)
    yield Case("stft", "STFT", fed(1, 160_000, 1), 160, np.hanning(400).astype(np.float32), 400)
    yield Case("dft", "DFT", fed(1, 16_384, 1))
    # onnxruntime's transform of a prime length is off by 5e-4.
    yield Case("dft_prime", "DFT", fed(8, 2003, 1), allowed=Allowed(relative=1e-3))


def quantized() -> Iterator[Case]:
    pixels, zero = Fed(codes(1, 64, 56, 56)), np.uint8(120)
    yield Case("conv_integer", "ConvInteger", pixels, codes(64, 64, 3, 3), zero, zero, pads=[1] * 4)
    coding = [np.float32(0.02), zero]
    for name, groups in (("qlinear_conv", 1), ("qlinear_depthwise", 64)):
        small = [RANDOM.integers(-64, 64, (64, 64 // groups, 3, 3), np.int8), np.float32(0.001), np.int8(0)]
        yield Case(name, "QLinearConv", pixels, *coding, *small, *coding, pads=[1] * 4, group=groups, allowed=ONE_CODE)
    yield Case("matmul_integer_heads", "MatMulInteger", Fed(codes(12, 128, 64)), Fed(codes(12, 64, 128)), zero, zero)
    yield Case("quantize", "QuantizeLinear", fed(1, 64, 112, 112), *coding, allowed=ONE_CODE)
    yield Case("dequantize", "DequantizeLinear", Fed(codes(1, 64, 112, 112)), *coding)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    for family in (elementwise, rows, movement, images, sequences, quantized):
        for case in family():
            write_case(case.save, out / case.name)
            case.allowed.save(out / case.name)


if __name__ == "__main__":
    main()
