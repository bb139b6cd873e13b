"""Models whose ranks or sizes are known only in a run, and rare operators, against onnxruntime."""

import itertools

import numpy as np
import pytest
from onnx import helper

import axlane
from models import noise
from test_onnx_import import assert_same, model, ours, peer

SQUEEZED = (
    "then_branch = t () => (float[] a) { a = Squeeze(x, one) }, else_branch = e () => (float[] b) { b = Identity(x) }"
)
# The graph, and the shapes of its inputs in some runs.
OPEN = {
    "no rank": ("(float[] x) => (float[] y) { y = Softmax(x) }", [[(3,)], [(2, 4, 5)], [(7,)]]),
    "two ranks": (
        "(float[] x, float[] w) => (float[N, 2] y) { y = MatMul(x, w) }",
        [[(4, 3), (3, 2)], [(3,), (5, 3, 2)]],
    ),
    "one name": (
        "(float[B, S] x, float[B, S] w) => (float[B, T] y) { y = Concat<axis = 1>(x, w) }",
        [[(1, 3), (1, 5)], [(2, 2), (2, 2)], [(4, 0), (4, 1)]],
    ),
    "squeeze": (
        "(float[N, 1, M] x) => (float[] y) { s = Squeeze(x) y = Transpose(s) }",
        [[(n, 1, m)] for n in [1, 2, 0, 1] for m in [1, 3]],
    ),
    "branches": (
        "(float[2, T, 3] x) => (float[] y) <int64[1] one = {1}> "
        f"{{ n = Shape<start = 1, end = 2>(x) c = Equal(n, one) z = If<{SQUEEZED}>(c) y = Softmax<axis = 1>(z) }}",
        [[(2, steps, 3)] for steps in [4, 1, 2, 1]],
    ),
    "determinant": ("(float[N, N] x) => (float y) { y = Det(x) }", [[(size, size)] for size in [*range(1, 11), 2]]),
}


def feeds(shapes):
    return {name: noise(*shape) for name, shape in zip("xw", shapes, strict=False)}


@pytest.mark.parametrize("case", OPEN)
def test_each_run_has_its_own_ranks_and_sizes(case):
    graph, runs = OPEN[case]
    session, other = ours(model(graph)), peer(model(graph))
    for shapes in runs:
        assert_same(session, other, feeds(shapes))


@pytest.mark.parametrize(
    ("graph", "shapes", "named"),
    [
        (OPEN["two ranks"][0], [(4, 3)], 'missing input "w"'),
        (OPEN["two ranks"][0], [(4, 3), (2, 2)], "MatMul"),
        (OPEN["one name"][0], [(2, 3), (3, 3)], 'B is 2 in input "x".*Concat'),
        (OPEN["branches"][0], [(2, 3)], "expected rank 3"),
        ("(float[N] x) => (int64[] y) { n = NonZero(x) y = Squeeze(n) }", [(1,)], "Squeeze.*depends on data is 1"),
        ("(float[N] x) => (float[] y) <int64[2] s = {-1, 4}> { h = Reshape(x, s) y = Add(h, x) }", [(6,)], "Reshape"),
        (
            "(float[N] x) => (float[] y) <int64[2] s = {-1, 4}> { h = Reshape(x, s) y = Det<a = 1>(h) z = Neg(y) }",
            [(8,)],
            "Det",
        ),
    ],
)
def test_a_failure_is_told_without_a_formula(graph, shapes, named):
    with pytest.raises(axlane.Error, match=named) as raised:
        ours(model(graph)).run(None, feeds(shapes))
    assert "floor_div" not in str(raised.value) and "if_negative" not in str(raised.value)


def test_what_awaits_its_inputs_is_checked_at_load_and_never_saved(tmp_path):
    with pytest.raises(axlane.Error, match="Swirl"):
        axlane.load(model("(float[] x) => (float[] y) { y = Swirl(x) }"))
    program = axlane.load(model(OPEN["no rank"][0]))
    for save in [program.save, program.save_onnx]:
        with pytest.raises(axlane.Error, match="declare those shapes"):
            save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())
    axlane.load(model(OPEN["squeeze"][0])).save(tmp_path / "squeeze.json")
    with pytest.raises(axlane.Error, match=r"Squeeze.*a size is undefined for M = 3, N = 1"):
        ours(tmp_path / "squeeze.json").run(None, feeds([(1, 1, 3)]))


def one_node(operator, inputs, outputs=1, opset=21, is_open=False, **attributes):
    names = [f"y{index}" for index in range(outputs)]
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim if is_open else x.shape
        )
        for name, x in inputs.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(operator, inputs, names, **attributes)],
        "g",
        declared,
        list(map(helper.make_empty_tensor_value_info, names)),
    )
    data = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10).SerializeToString()
    for found, expected in zip(ours(data).run(None, inputs), peer(data).run(None, inputs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True, err_msg=str(attributes))


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
def test_a_pool_may_be_wider_than_its_input(operator):
    for (size, stride, pad), is_open, ceil_mode in itertools.product(
        [(3, 1, 0), (3, 2, 0), (4, 2, 0), (4, 3, 0), (5, 2, 1)], [False, True], [0, 1]
    ):
        counting = {"count_include_pad": 1} if operator == "AveragePool" else {}
        one_node(
            operator,
            {"x": noise(2, 3, 4, 2)},
            is_open=is_open,
            kernel_shape=[2, size],
            strides=[1, stride],
            pads=[0, pad] * 2,
            ceil_mode=ceil_mode,
            **counting,
        )


@pytest.mark.parametrize(("operator", "gates", "count"), [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Softsign", 0),
        ("LeakyRelu", 1),
        ("ThresholdedRelu", 1),
        ("Elu", 1),
        ("Affine", 2),
        ("ScaledTanh", 2),
        ("HardSigmoid", 2),
    ],
)
def test_a_recurrence_takes_every_activation(operator, gates, count, name, parameters):
    inputs = {
        "x": noise(4, 2, 3),
        "w": noise(2, 5 * gates, 3) / 3,
        "r": noise(2, 5 * gates, 5) / 3,
        "b": noise(2, 10 * gates) / 3,
        "n": np.int32([4, 2]),
    }
    given = dict(
        itertools.islice([("activation_alpha", [0.3] * 2 * count), ("activation_beta", [0.6] * 2 * count)], parameters)
    )
    one_node(operator, inputs, 2, hidden_size=5, direction="bidirectional", activations=[name] * 2 * count, **given)
    if operator == "LSTM" and parameters:
        mixed = ["HardSigmoid", "Tanh", name, "Sigmoid", name, "Elu"]
        one_node(
            operator,
            inputs,
            3,
            hidden_size=5,
            direction="bidirectional",
            activations=mixed,
            activation_alpha=[0.1, 0.2, 0.3, 0.4],
            activation_beta=[0.5, 0.6, 0.7],
        )


def test_operators_that_left_the_standard():
    x = {"x": noise(2, 3, 5, 6)}
    one_node("ImageScaler", x, opset=8, scale=0.5, bias=[1.0, 2.0, 3.0])
    for operator in ["Affine", "ScaledTanh", "ParametricSoftplus"]:
        one_node(operator, x, opset=8, alpha=0.5, beta=2.0)
    one_node("Crop", x, opset=8, border=[1, 2, 0, 1])
    one_node("Crop", x, opset=8, border=[1, 2, 0, 0], scale=[2, 3])
    one_node("DynamicSlice", x | {"a": np.int64([1, -4]), "b": np.int64([9, -1]), "c": np.int64([1, 3])}, opset=9)
