"""The gradient of every operator that import expands, against PyTorch's in f64, at zeros, extremes and ties."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import axlane
from operator_cases import CASES
from torch_operators import Case, Ordinary, Positive

torch.set_num_threads(1)

# One operation of the program each, or none. The tests of axlane-grad check those rules.
PLAIN = """Abs Acos Acosh Add Asin Asinh Atan Atanh Cast CastLike Ceil Concat Cos Cosh Div Erf Exp Expand Expm1 Flatten
Floor Gather GlobalAveragePool Identity If Log Log1p Loop MatMul Mod Mul Neg Reciprocal ReduceMean ReduceSum Relu
Reshape Round Sigmoid Sign Sin Sinh Sqrt Squeeze Sub Tan Tanh Transpose Unsqueeze Where com.microsoft.Gelu
ai.onnx.ml.ZipMap"""

# These only hand tensors on. One test takes them together.
CONTAINERS = """ConcatFromSequence Optional OptionalGetElement Scan SequenceAt SequenceConstruct SequenceEmpty
SequenceErase SequenceInsert SequenceMap SplitToSequence"""

# No float result varies smoothly with a float input, or the activations are quantised.
DISCRETE = r"""And Arg(Max|Min) Bernoulli Bit.* .*Window Constant.* .*Integer.* .*\bQuantizeLinear .*DynamicQuantize.*
DequantizePacked Equal EyeLike Greater.* Hardmax Is(Inf|NaN) Less.* MelWeightMatrix Non(MaxSuppression|Zero) Not Or
OptionalHasElement Pack (.*\.)?Q(Linear|Attention|Embed|Gemm).* Random.* SequenceLength Shape Size Unpack Xor
ai.onnx.ml.(Binarizer|CategoryMapper|.*Encoder|Tree.*)"""


def parsed(graph, opset=23):
    return axlane.load(
        onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : {opset}]> g {graph}').SerializeToString()
    )


def program_of(case):
    helper, names = onnx.helper, ["" if given is None else f"x{index}" for index, given in enumerate(case.inputs)]
    domain, _, operator = case.operator.rpartition(".")
    inputs, stored, outputs = [], [], [f"y{index}" for index in range(case.outputs)]
    for name, given in zip(names, case.inputs, strict=True):
        if isinstance(given, tuple):
            inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, given))
        elif given is not None:
            stored.append(onnx.numpy_helper.from_array(np.asarray(given), name))
    labels = ["label"] * operator.endswith("Classifier")
    node = helper.make_node(operator, names, labels + outputs, domain=domain, **case.attributes)
    graph = helper.make_graph([node], "g", inputs, [helper.make_empty_tensor_value_info(y) for y in outputs], stored)
    opsets = [helper.make_opsetid(domain, 1 if domain else case.opset)]
    model = helper.make_model(graph, opset_imports=opsets).SerializeToString()
    return axlane.load(model), [value.name for value in inputs], outputs


def draw(case, shape, kind, random):
    if isinstance(shape, Positive):
        return random.uniform(0.5, 2, shape)
    if isinstance(shape, Ordinary) or kind == "ordinary":
        return random.standard_normal(shape)
    magnitudes = [m for m in (1 / case.limit, 0.75, 20, 100, 1e4, 1e20, case.limit) if m <= case.limit]
    pools = {"zeros": [0.0], "ties": case.corners, "extremes": [*magnitudes, *(-m for m in magnitudes)]}
    return random.choice(pools[kind], shape)


def check(session, reference, feeds, outputs, random, message):
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in feeds.values()]
    results = reference(*tensors)
    results = results if isinstance(results, tuple) else (results,)
    weights = [random.uniform(0.5, 1.5, tuple(y.shape)).astype(np.float32) for y in results]
    slopes = torch.autograd.grad(results, tensors, [torch.tensor(w).double() for w in weights], materialize_grads=True)
    found = session.run(None, feeds | {f"{y}.cotangent": w for y, w in zip(outputs, weights, strict=True)})
    for name, ours, theirs in zip([*outputs, *feeds], found, [*results, *slopes], strict=True):
        theirs = theirs.detach().numpy()
        assert np.isfinite(theirs).all(), f"{message}: PyTorch's {name} is no yardstick"
        # A sum cancels down from its largest term. Each element of an activation stands alone.
        scale = 1 if ours.shape == (64,) else max(np.abs(theirs).max(), 1)
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * scale, err_msg=f"{message}: {name}")


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, [case.operator, *case.attributes.values()])))
def test_the_gradient_is_pytorchs(case: Case):
    program, inputs, outputs = program_of(case)
    session = axlane.Session(program.grad(inputs, of=outputs, cotangents=True), threads=1)
    shapes, random = [given for given in case.inputs if isinstance(given, tuple)], np.random.default_rng(0)
    for kind in ["ordinary", "zeros", *["ties", "extremes"] * 3]:
        feeds = {
            x: np.asarray(draw(case, shape, kind, random), np.float32) for x, shape in zip(inputs, shapes, strict=True)
        }
        check(session, case.reference, feeds, outputs, random, kind)


def test_every_operator_is_accounted_for():
    table = (Path(__file__).parents[3] / "docs" / "reference/operators.md").read_text()
    operators = set(re.findall(r"^\| ([\w.]+) \| \d", table, re.MULTILINE))
    covered = {case.operator for case in CASES} | {*PLAIN.split(), *CONTAINERS.split(), "Range"}
    assert covered <= operators
    assert [name for name in operators - covered if not re.fullmatch("|".join(DISCRETE.split()), name)] == []


def slopes(program, **feeds):
    session = axlane.Session(program.grad(list(feeds)), threads=1)
    return [slope.tolist() for slope in session.run(None, {name: np.float32(x) for name, x in feeds.items()})[1:]]


def test_sequences_and_scans_hand_gradients_on():
    program = parsed("""(float[3] x) => (float y) <int64 one = {1}> {
        parts = SplitToSequence(x)
        none = SequenceEmpty()
        second = SequenceAt(parts, one)
        only = SequenceInsert(none, second)
        pair = SequenceConstruct(x, x)
        single = SequenceErase(pair)
        maybe = Optional(single)
        surely = OptionalGetElement(maybe)
        mapped = SequenceMap<body = b (float[3] a) => (float[3] c) { c = Elu(a) }>(surely)
        joined = ConcatFromSequence<axis = 0>(mapped)
        start = ConcatFromSequence<axis = 0>(only)
        total = Scan<num_scan_inputs = 1, body = s (float[1] t, float e) => (float[1] u) {
            u = Add(t, e)
        }>(start, joined)
        y = ReduceSum<keepdims = 0>(total)
    }""")
    assert slopes(program, x=[1e30, 0, -1e30]) == [[1, 2, 0]]


def test_a_range_follows_its_start_and_its_step_even_at_their_usual_values():
    program = parsed("""() => (float y) <float start = {0}, float limit = {4}, float step = {1}> {
        r = Range(start, limit, step)
        y = ReduceSum<keepdims = 0>(r)
    }""")
    assert slopes(program, start=0, step=1) == [4, 6]


def test_the_side_that_a_selection_leaves_out_never_spoils_a_gradient():
    program = parsed("""(float[4] x) => (float y) <float zero = {0}, float one = {1}> {
        is_low = Less(x, zero)
        is_high = Greater(x, one)
        power = Exp(x)
        root = Sqrt(x)
        above = Where(is_high, root, x)
        pieces = Where(is_low, power, above)
        y = ReduceSum<keepdims = 0>(pieces)
    }""")
    assert slopes(program, x=[-np.inf, 0, 256, np.inf]) == [[0, 1, 1 / 32, 0]]


@pytest.mark.parametrize("operator", ["Elu", "Selu", "Celu", "LeakyRelu", "HardSigmoid"])
def test_infinite_inputs(operator):
    program = parsed(f"(float[2] x) => (float y) {{ a = {operator}(x) y = ReduceSum<keepdims = 0>(a) }}")
    expected = {"Selu": [0, 1.050701], "LeakyRelu": [0.01, 1], "HardSigmoid": [0, 0]}.get(operator, [0, 1])
    assert slopes(program, x=[-np.inf, np.inf]) == [pytest.approx(expected)]
