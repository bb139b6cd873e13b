"""Write small ONNX cases for what the standard's tests leave out, with onnxruntime's results.

Usage: python make_import_cases.py crates/axlane-onnx/tests/cases [CASE ...]
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
MS = "com.microsoft"
INT64_MAX = 2**63 - 1


class Case:
    """A model in which every node's results are outputs."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.graph = onnx.GraphProto(name="case")
        self.inputs: list[Array] = []
        self.opset = 20

    def floats(self, *shape: int) -> Array:
        return self.random.standard_normal(shape).astype(np.float32)

    def codes(self, *shape: int) -> Array:
        return self.random.integers(0, 128, shape).astype(np.uint8)

    def input(self, values: Array, **symbolic_axes: int) -> str:
        name, names = f"x{len(self.inputs)}", {axis: name for name, axis in symbolic_axes.items()}
        shape = [names.get(axis, size) for axis, size in enumerate(values.shape)]
        self.graph.input.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), shape)
        )
        self.inputs.append(values)
        return name

    def name_of(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        name = f"w{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(operand), name))
        return name

    def node(self, operator: str, *operands: Any, outputs: Sequence[int] = (0,), **attributes: Any) -> str:
        names = [f"y{len(self.graph.node)}_{i}" if i in outputs else "" for i in range(max(outputs) + 1)]
        self.graph.node.append(helper.make_node(operator, [self.name_of(x) for x in operands], names, **attributes))
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name)
        return names[0]

    def save(self, folder: Path) -> None:
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MS, 1)]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=10).SerializeToString()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        feeds = {f"x{index}": values for index, values in enumerate(self.inputs)}
        results = onnxruntime.InferenceSession(model, options).run(None, feeds)
        data = folder / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        (folder / "model.onnx").write_bytes(model)
        for kind, arrays in (("input", self.inputs), ("output", results)):
            for index, values in enumerate(arrays):
                (data / f"{kind}_{index}.pb").write_bytes(numpy_helper.from_array(values).SerializeToString())


def conv_transpose_phases(c: Case) -> None:
    line, image = c.input(c.floats(2, 4, 5), N=2), c.input(c.floats(1, 4, 3, 2), H=2, W=3)
    c.node("ConvTranspose", line, c.floats(4, 2, 8), c.floats(2), strides=[4], pads=[2, 2])
    c.node("ConvTranspose", line, c.floats(4, 1, 3), strides=[2], pads=[1, 1], output_padding=[1], group=4)
    c.node("ConvTranspose", line, c.floats(4, 1, 2), strides=[3], pads=[7, 0])
    c.node("ConvTranspose", line, c.floats(4, 1, 3), strides=[2], auto_pad="SAME_LOWER")
    c.node("ConvTranspose", image, c.floats(4, 3, 3, 2), strides=[2, 1], dilations=[3, 2], pads=[3, 1, 0, 0], group=2)


def recurrent_lengths(c: Case) -> None:
    x, lengths = c.input(c.floats(4, 3, 2), T=0, B=1), c.input(np.array([4, 1, 3], np.int32), B=0)
    state = c.input(c.floats(2, 3, 3), B=1)
    both: dict[str, Any] = {"hidden_size": 3, "direction": "bidirectional"}

    def operands(gates: int) -> list[Any]:
        return [x, c.floats(2, 3 * gates, 2), c.floats(2, 3 * gates, 3), c.floats(2, 6 * gates), lengths, state]

    c.node("LSTM", *operands(4), state, c.floats(2, 9), outputs=(0, 1, 2), **both)
    c.node("LSTM", *operands(4)[:4], input_forget=1, clip=0.7, **both)
    c.node("GRU", *operands(3), linear_before_reset=1, outputs=(0, 1), **both)
    c.node("GRU", *operands(3)[:4], **both)
    c.node("RNN", *operands(1), activations=["Relu", "Tanh"], **both)


def symbolic_sizes(c: Case) -> None:
    x = c.input(c.floats(1, 2, 5, 7), H=2, W=3)
    for start, end, step in [(-3, INT64_MAX, 1), (1, -1, 2), (-2, -INT64_MAX, -2), (9, 1, -3), (6, 2, 1)]:
        c.node("Slice", x, [start], [end], [3], [step])
    c.node("Pad", x, [0, 0, 2, -1, 0, 0, -2, 3], mode="reflect")
    c.node("Conv", x, c.floats(1, 2, 2, 3), strides=[2, 3], auto_pad="SAME_UPPER")
    c.node("MaxPool", x, kernel_shape=[2, 3], strides=[2, 2], pads=[0, 1, 0, 1], ceil_mode=1, outputs=(0, 1))
    for mode, scales in [("nearest", [2, 1.5]), ("linear", [0.7, 1.3]), ("cubic", [1.5, 0.5])]:
        c.node("Resize", x, "", np.array([1, 1, *scales], np.float32), mode=mode)
    shifted = c.node("Sub", c.node("Shape", x), [6])
    c.node("Concat", c.node("Div", shifted, [2]), c.node("Div", shifted, [-2]), c.node("Mod", shifted, [4]), axis=0)


def run_time_settings(c: Case) -> None:
    x, axes = c.input(c.floats(2, 3, 4)), c.input(np.array([-1, 0]))
    c.node("ReduceMean", x, axes, keepdims=0)
    c.node("Squeeze", c.node("Unsqueeze", x, axes), axes)
    c.node("Reshape", x, c.input(np.array([0, -1, 2])))
    c.node("Slice", x, [3, 1], [0, 9], axes, c.input(np.array([-2, 1])))
    c.node("CumSum", x, c.input(np.array(1)), exclusive=1, reverse=1)


def contractions_and_selections(c: Case) -> None:
    x = c.input(c.floats(2, 3, 3), B=0)
    c.node("Einsum", x, c.floats(3, 4), c.floats(4, 2), equation="...ii,ij,jk->k...")
    c.node("Einsum", x, x, equation="bij,bkl->bl")
    c.node("DFT", c.node("Unsqueeze", x, [3]), 4, onesided=1)
    c.node("Det", x)
    c.node("Unique", c.input(np.array([[2, 1], [1, 3], [2, 1], [1, 2]])), axis=0, sorted=0, outputs=(0, 1, 2, 3))
    boxes, scores = c.input(np.abs(c.floats(2, 12, 4)), N=1), c.input(c.floats(2, 2, 12), N=2)
    c.node("NonMaxSuppression", boxes, scores, [4], np.array([0.1], np.float32), np.array([-0.5], np.float32))
    c.node("GridSample", c.input(c.floats(1, 2, 3, 4)), c.floats(1, 2, 3, 2) * 2, padding_mode="reflection")


def optimised_encoder(c: Case) -> None:
    tokens = c.input(np.array([[1, 2, 3], [4, 0, 0]], np.int32), B=0, S=1)
    mask = c.input(np.array([[1, 1, 1], [1, 0, 0]], np.int32), B=0, S=1)
    tables = [c.floats(5, 8), c.floats(4, 8), c.floats(2, 8), c.floats(8), c.floats(8)]
    x = c.node("EmbedLayerNormalization", tokens, mask, *tables, mask, outputs=(0, 1), domain=MS)
    c.node("Attention", x, c.floats(8, 24) / 4, c.floats(24), "y0_1", num_heads=2, domain=MS)
    c.node("Attention", x, c.floats(8, 24) / 4, c.floats(24), mask, num_heads=2, unidirectional=1, domain=MS)
    y = c.node("MultiHeadAttention", x, x, x, c.floats(24), mask, c.floats(1, 2, 3, 3), num_heads=2, domain=MS)
    c.node("SkipLayerNormalization", x, y, c.floats(8), c.floats(8), c.floats(8), outputs=(0, 3), domain=MS)
    c.node("BiasGelu", x, c.floats(8), domain=MS)
    c.node("FastGelu", x, c.floats(8), domain=MS)
    c.node("QuickGelu", c.node("Gelu", x, domain=MS), domain=MS)
    c.node("FusedMatMul", x, y, transB=1, alpha=0.5, domain=MS)
    c.node("FusedMatMul", x, y, transA=1, transBatchA=1, transBatchB=1, domain=MS)
    weights = (c.codes(8, 3) // 2).astype(np.int8)
    c.node("DynamicQuantizeMatMul", c.input(c.floats(2, 8)), weights, c.floats(3) / 99, "", c.floats(3), domain=MS)
    c.node("MatMulIntegerToFloat", c.input(c.codes(2, 8)), weights, c.floats(1), c.floats(3), c.codes(1), domain=MS)


def optimised_decoder(c: Case) -> None:
    x, pair = c.input(c.floats(1, 2, 32), S=1), c.input(c.floats(1, 2, 16), S=1)
    past, tables = c.input(c.floats(1, 1, 3, 16), P=2), [c.floats(6, 8), c.floats(6, 8)]
    lengths = [c.input(np.array([4], np.int32)), c.input(np.array(5, np.int32))]
    heads: dict[str, Any] = {"num_heads": 2, "kv_num_heads": 1, "domain": MS}
    c.node("GroupQueryAttention", x, pair, pair, past, past, *lengths, *tables, do_rotary=1, outputs=(0, 1, 2), **heads)
    packed = c.input(c.floats(1, 2, 64), S=1)
    c.node("GroupQueryAttention", packed, "", "", past, past, *lengths, local_window_size=2, outputs=(0, 1, 2), **heads)
    c.node("RotaryEmbedding", x, [3], *tables, interleaved=1, domain=MS)
    c.node("RotaryEmbedding", x, [[4, 1]], *tables, domain=MS)
    c.node("SimplifiedLayerNormalization", x, c.floats(32))
    c.node("SkipSimplifiedLayerNormalization", x, x, c.floats(32), outputs=(0, 3), domain=MS)
    blocks: dict[str, Any] = {"K": 32, "N": 3, "bits": 4, "block_size": 16, "domain": MS}
    c.node("MatMulNBits", x, c.codes(3, 2, 8), c.floats(6), **blocks)
    c.node("MatMulNBits", x, c.codes(3, 2, 8), c.floats(6), c.codes(3), **blocks)


def optimised_layers(c: Case) -> None:
    image, filters, rows = c.input(c.floats(1, 2, 4, 3), H=2), c.floats(2, 2, 3, 3), c.input(c.floats(2, 4), N=0)
    for activation, parameters in [("Relu", []), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])]:
        settings: dict[str, Any] = {"activation_params": parameters} if parameters else {}
        c.node("FusedConv", image, filters, c.floats(2), pads=[1] * 4, activation=activation, domain=MS, **settings)
    c.node("FusedConv", image, filters, c.floats(2), image, pads=[1] * 4, activation="Tanh", domain=MS)
    c.node("FusedGemm", rows, c.floats(3, 4), c.floats(3), transB=1, beta=0.5, activation="Sigmoid", domain=MS)
    c.node("FusedGemm", rows, c.floats(4, 3), activation="LeakyRelu", activation_alpha=0.25, domain=MS)
    c.node("TransposeMatMul", rows, rows, transA=1, alpha=2.0, domain=MS)

    x, pair = c.input(c.floats(1, 2, 32), S=1), c.input(c.floats(1, 2, 16), S=1)
    past = c.input(c.floats(1, 1, 3, 16), P=2)
    cached = [x, pair, pair, past, past, c.input(np.array([4], np.int32)), c.input(np.array(5, np.int32))]
    heads: dict[str, Any] = {"num_heads": 2, "kv_num_heads": 1, "outputs": (0, 1, 2), "domain": MS}
    c.node("GroupQueryAttention", *cached, "", "", "", c.floats(1, 2, 2, 5), **heads)
    c.node("GroupQueryAttention", *cached, "", "", "", c.floats(1, 1, 2, 5), c.floats(2), softcap=0.75, **heads)
    c.node("GroupQueryAttention", *cached, smooth_softmax=1, **heads)
    c.node("MatMulNBits", x, c.codes(3, 2, 8), c.floats(6), c.floats(6), K=32, N=3, bits=4, block_size=16, domain=MS)
    picks = c.input(np.array([[2, 0, -1]]), T=1)
    c.node("GatherBlockQuantized", c.codes(4, 24), picks, c.floats(4, 3), c.codes(4, 2), block_size=16, domain=MS)
    c.node("GatherBlockQuantized", c.codes(4, 20), picks, c.floats(4, 2), bits=8, block_size=16, domain=MS)


def optimised_integers(c: Case) -> None:
    def coded(codes: Any, scale: float, zero: int) -> list[Any]:
        return [codes, np.float32(scale), np.uint8(zero)]

    x, y = coded(c.input(c.codes(2, 3, 3, 3), N=0), 0.031, 60), coded(c.codes(3, 1, 3), 0.017, 9)
    result, chances = [np.float32(0.0213), np.uint8(101)], [np.float32(1 / 256), np.uint8(0)]
    c.node("QLinearAdd", *x, *y, *result, domain=MS)
    c.node("QLinearMul", *x, *y, *result, domain=MS)
    c.node("QLinearSigmoid", *x, *chances, domain=MS)
    c.node("QLinearLeakyRelu", *x, *result, alpha=0.3, domain=MS)
    c.node("QLinearConcat", *result, *x, *coded(x[0], 0.011, 3), axis=-2, domain=MS)
    c.node("QLinearWhere", c.codes(3) < 64, *x, *y, *result, domain=MS)
    for opset in [12, 13]:
        c.node("QLinearSoftmax", *x, *chances, axis=2, opset=opset, domain=MS)
    for last in [0, 1]:
        c.node("QLinearGlobalAveragePool", *x, *result, channels_last=last, domain=MS)
        c.node("QLinearAveragePool", *x, *result, kernel_shape=[2, 3], pads=[0, 1] * 2, channels_last=last, domain=MS)
    c.node("QuantizeLinear", c.node("DequantizeLinear", *x, domain=MS), *result, domain=MS)

    rows, scales = coded(c.input(c.codes(2, 8), N=0), 0.01, 50), np.abs(c.floats(12)) / 50
    sums = c.codes(12).astype(np.int32) * 9
    c.node("QGemm", *rows, c.codes(12, 8), scales, c.codes(12), sums, transB=1, alpha=0.5, domain=MS)
    c.node("QGemm", *rows, *coded(c.codes(8, 12), 0.02, 64), sums, *result, domain=MS)
    tokens = c.input(c.codes(2, 3, 4), N=0)
    projection = [tokens, c.codes(4, 12), c.floats(12), np.float32(0.01), scales, np.array([3, 2], np.int32)]
    zeros = [np.uint8(60), c.codes(12)]
    c.node("QAttention", *projection, *zeros, num_heads=2, domain=MS)
    c.node(
        "QAttention",
        *projection[:5],
        "",
        *zeros,
        c.floats(2, 2, 2, 1, 2),
        num_heads=2,
        unidirectional=1,
        outputs=(0, 1),
        domain=MS,
    )
    ids = c.input(np.array([[1, 0, 1], [0, 1, 1]], np.int32), N=0)
    tables = [c.codes(2, 4), c.codes(3, 4), c.codes(2, 4), c.codes(4), c.codes(4)]
    c.node("QEmbedLayerNormalization", ids, ids, *tables, "", *scales[:5], *c.codes(5), outputs=(0, 1), domain=MS)


def integer_convolutions(c: Case) -> None:
    def full_range(*shape: int) -> Array:
        return c.random.integers(0, 256, shape).astype(np.uint8)

    # Wide enough for Winograd's algorithm, which must not be used.
    image, zero = c.input(full_range(1, 16, 12, 12), N=0), c.input(np.array(3, np.uint8))
    c.node("ConvInteger", image, full_range(16, 16, 3, 3), zero, np.uint8(7), pads=[1, 1, 1, 1])
    c.node("ConvInteger", image, full_range(4, 8, 2, 3), zero, group=2, strides=[4, 3], dilations=[2, 1])
    c.node("ConvInteger", image, full_range(16, 1, 3, 3), zero, np.uint8(200), group=16, strides=[5, 5])
    c.node("ConvInteger", image, c.input(full_range(2, 16, 5, 5)), strides=[4, 4])
    for groups in (1, 2):
        filters = [c.codes(4, 16 // groups, 3, 3), (c.floats(4) ** 2 + 1) / 997, c.codes(4)]
        result = [np.float32(0.937), np.uint8(100), c.codes(4).astype(np.int32) * 77]
        c.node("QLinearConv", image, np.float32(0.0213), np.uint8(120), *filters, *result, group=groups, strides=[4, 4])


def long_transforms(c: Case) -> None:
    real, pairs = c.input(c.floats(2, 150, 1) / 300, N=0), c.input(c.floats(1, 132, 2, 2) / 300)
    c.node("DFT", real, onesided=1)
    c.node("DFT", real, np.int64(160))
    c.node("DFT", pairs, "", np.int64(1), inverse=1)
    c.node("STFT", real, np.int64(7), c.floats(135))


CASES: list[Callable[[Case], None]] = [
    contractions_and_selections,
    conv_transpose_phases,
    integer_convolutions,
    long_transforms,
    optimised_decoder,
    optimised_encoder,
    optimised_integers,
    optimised_layers,
    recurrent_lengths,
    run_time_settings,
    symbolic_sizes,
]

if __name__ == "__main__":
    builders = {build.__name__: build for build in CASES}
    for name in sys.argv[2:] or builders:
        case = Case()
        builders[name](case)
        case.save(Path(sys.argv[1]) / name)
