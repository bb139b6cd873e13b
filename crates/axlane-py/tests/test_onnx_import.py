"""Supplied defaults, 16-bit floats and the edges of Slice and Reshape, against onnxruntime."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest

import axlane

X = np.arange(6, dtype=np.float32).reshape(2, 3) ** 2 % 7


def model(graph, *stored, version=10):
    parsed = onnx.parser.parse_model(f'<ir_version: {version}, opset_import: ["" : 21]> g {graph}')
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in stored)
    return parsed.SerializeToString()


def peer(data):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    options.intra_op_num_threads = 1
    return ort.InferenceSession(data, options)


def ours(source):
    return axlane.Session(source, threads=1)


def assert_same(session, other, feeds):
    for found, expected in zip(session.run(None, feeds), other.run(None, feeds), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, strict=True, err_msg=str(feeds))


BRANCHES = "then_branch = t () => (float[] a) {{ a = {} }}, else_branch = e () => (float[] b) {{ b = {} }}"
LOOP = "body = b (int64 i, bool c, float[] s) => (bool e, float[] t) { e = Identity(c) r = Gather(x, d) t = Add(s, r) }"

# The declaration of `d` with its default, the nodes, and other values.
DEFAULTS = {
    "speaker": ("int64[1] d = {0}", "y = Gather(x, d)", [[1], [-1], [0]]),
    "top_k": ("int64[1] d = {1}", "y, places = TopK(x, d)", [[3], [2]]),
    "target": ("int64[2] d = {3, 2}", "y = Reshape(x, d)", [[1, 6], [-1, 1], [0, -1]]),
    "axes": ("int64[1] d = {0}", "y = ReduceSum<keepdims = 0>(x, d)", [[1], [-2]]),
    "arithmetic": ("int64[1] d = {1}", "n = Add(d, d) t = Concat<axis = 0>(n, d) y = Tile(x, t)", [[2]]),
    "scales": ("float[2] d = {1, 1}", 'y = Resize<mode = "linear">(x, "", d)', [[2, 1.5]]),
    "condition": ("bool d = {1}", f"y = If<{BRANCHES.format('Neg(x)', 'Sqrt(x)')}>(d)", [False, True]),
    "captured": ("int64 d = {0}", f"n = Constant<value_int = 2>() y = Loop<{LOOP}>(n, , x)", [1]),
}


def with_default(name):
    declared, nodes, values = DEFAULTS[name]
    dtype = {"int64": np.int64, "float": np.float32, "bool": np.bool_}[declared.split()[0].split("[")[0]]
    return model(f"(float[N, 3] x, {declared}) => (float[] y) {{ {nodes} }}"), [np.array(d, dtype) for d in values]


def saved(program, folder):
    program.save(folder / "first.json")
    axlane.load(folder / "first.json").save(folder / "second.json")
    return ours(folder / "second.json")


ROUTES = {
    "as_loaded": lambda program, _: ours(program),
    "saved": saved,
    "pickled": lambda program, _: pickle.loads(pickle.dumps(ours(program))),
    "exported": lambda program, _: ours(program.to_onnx()),
    "exported_to_onnxruntime": lambda program, _: peer(program.to_onnx()),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", DEFAULTS)
def test_a_supplied_default_is_honoured(name, route, tmp_path):
    data, values = with_default(name)
    session, other = ROUTES[route](axlane.load(data), tmp_path), peer(data)
    for supplied in [{}, *({"d": value} for value in values), {}]:
        assert_same(session, other, {"x": X} | supplied)


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_new_default_is_honoured(name):
    data, [value, *_] = with_default(name)
    [found] = ours(axlane.load(data).with_banks({"d": value})).run(None, {"x": X})
    np.testing.assert_allclose(found, peer(data).run(None, {"x": X, "d": value})[0], rtol=1e-5, strict=True)


def test_runs_that_supply_nothing_keep_the_folded_program(tmp_path):
    program = axlane.load(with_default("condition")[0])
    for session in ours(program), saved(program, tmp_path):
        session.run(None, {"x": X, "d": False})
        assert [step.operation for step in session.optimized_program().instructions] == ["neg"]


def test_a_value_may_decide_a_rank():
    sides = BRANCHES.format("Neg(x)", "ReduceSum<keepdims = 0>(x)")
    branches = model(f"(float[N, 3] x, bool d = {{1}}) => (float[] y) {{ y = If<{sides}>(d) }}")
    session = ours(branches)
    assert [session.run(None, {"x": X, "d": d})[0].shape for d in (False, True, False)] == [(), (2, 3), ()]
    target = model("(float[N, 3] x, int64[R] d) => (float[] y) { y = Reshape(x, d) }", ("d", np.array([3, 2])))
    session = ours(target)
    for rank in [*range(1, 12), 1]:
        assert_same(session, peer(target), {"x": X, "d": np.array([-1] + [1] * (rank - 1))})


def test_a_default_takes_any_shape_that_is_declared_and_no_other():
    data = model("(float[N, 3] x, float[M, 3] d) => (float[] y) { y = Concat<axis = 0>(x, d) }", ("d", X[:1]))
    session = ours(data)
    for rows in (2, 0, 1):
        assert_same(session, peer(data), {"x": X, "d": X[:rows]})
    with pytest.raises(axlane.Error, match=r'"d".*\[2, 2\]'):
        session.run(None, {"x": X, "d": X[:, :2]})


def test_any_weight_that_was_read_is_honoured_and_others_keep_their_new_values():
    data = model("(float[N, 3] x) => (float[] y) <int64 row = {0}, float w = {1}> { r = Gather(x, row) y = Mul(r, w) }")
    session = ours(axlane.load(data).with_banks({"w": np.array(2, np.float32)}))
    assert session.run(None, {"x": X, "row": 1})[0].tolist() == (2 * X[1]).tolist()
    assert session.run(None, {"x": X, "row": 1, "w": 3})[0].tolist() == (3 * X[1]).tolist()


def test_a_gradient_follows_a_supplied_default(tmp_path):
    data = model("(float[N, 3] x, int64 d = {0}) => (float y) { r = Gather(x, d) y = ReduceSum<keepdims = 0>(r) }")
    gradient = axlane.load(data).grad("x")
    for session in ours(gradient), saved(gradient, tmp_path):
        assert session.run(["x.grad"], {"x": X, "d": 1})[0].tolist() == [[0, 0, 0], [1, 1, 1]]
        assert session.run(["x.grad"], {"x": X})[0].tolist() == [[1, 1, 1], [0, 0, 0]]


def test_dropout_that_is_switched_on_draws_anew_for_each_run():
    session = ours(model("(float[N] x, bool d = {0}) => (float[] y) <float p = {0.5}> { y = Dropout(x, p, d) }"))
    first, second = (session.run(None, {"x": np.ones(200, np.float32), "d": True})[0] for _ in range(2))
    assert set(first) == {0, 2} and (first != second).any()


def test_a_program_with_no_way_back_to_its_model_refuses_another_value(tmp_path):
    nodes = "r = Gather(x, d) s = Gather(x, d) f = Cast<to = 1>(d) t = Mul(r, f) y = Add(t, s)"
    program = axlane.load(model(f"(float[N, 3] x) => (float[] y) <int64 d = {{0}}> {{ {nodes} }}"))
    program.save_arti(tmp_path / "program.json")
    edited = program.insert_after("r", lambda r: r * 2)
    for session in ours(edited), saved(program, tmp_path), ours(program.to_onnx()), ours(tmp_path / "program.json"):
        with pytest.raises(axlane.Error, match='"d"'):
            session.run(None, {"x": X, "d": np.array(1)})
    assert ours(edited).run(None, {"x": X, "d": 0})[0].tolist() == X[0].tolist()
    for edit in (
        lambda: edited.with_banks({"d": np.array(1)}),
        lambda: program.insert_after("d", lambda d: d + 1),
        lambda: program.cut(["x", "d"], ["y"]),
    ):
        with pytest.raises(axlane.Error, match='"d"'):
            edit()


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Mul(x, x) y = Sqrt(s)",
        "s = Mul(x, x) t = Transpose(s) c = Concat<axis = 0>(t, x) m = ReduceMax(c) y = Sqrt(m)",
        "s = Mul(x, x) b = Less(x, s) v = Where(b, s, x) y = Sqrt(v)",
        "s = ReduceSumSquare(x) y = Sqrt(s)",
        "s = Mul(x, x) e = Elu(s) y = Div(e, x)",
        "s = Mul(x, x) c = Cast<to = 1>(s) r = Sqrt(c) y = Cast<to = 10>(r)",
        "s = Mul(w, w) y = Div(s, x)",
        "s = Mul(x, x) y = Div(s, w)",
        "s = Gemm<transB = 1>(x, x) y = Sqrt(s)",
    ],
)
def test_inner_values_stay_in_f32(nodes):
    """The yardstick is the same model in f32."""
    graph, x = f"(float16[2, 2] x) => (float16[] y) {{ {nodes} }}", np.float16([[300, 400], [500, 1000]])
    wide = model(graph.replace("float16", "float").replace("to = 10", "to = 1"), ("w", np.float32([400])))
    [expected] = peer(wide).run(None, {"x": np.float32(x)})
    [found] = ours(model(graph, ("w", np.float16([400])))).run(None, {"x": x})
    assert np.isfinite(found).all()
    np.testing.assert_array_equal(found, np.float16(expected), strict=True)


@pytest.mark.parametrize(("name", "code", "dtype"), [("float16", 10, np.float16), ("bfloat16", 16, ml_dtypes.bfloat16)])
def test_casts_and_outputs_round_and_nothing_else_does(name, code, dtype):
    nodes = "sum = Add(x, y) kept = Sub(sum, x) "
    nodes += f"wide = Cast<to = 1>(sum) narrow = Cast<to = {code}>(wide) lost = Sub(narrow, x)"
    session = ours(
        model(f"({name}[1] x, {name}[1] y) => ({name}[1] sum, {name}[1] kept, {name}[1] lost) {{ {nodes} }}")
    )
    found = session.run(None, {"x": np.array([4096], dtype), "y": np.array([1], dtype)})
    assert [(y.dtype, float(y[0])) for y in found] == [(dtype, 4096), (dtype, 1), (dtype, 0)]


def test_the_finite_check_sees_an_output_overflow_and_no_inner_value():
    data = model("(float16[1] x) => (float16[1] y) { s = Mul(x, x) r = Sqrt(s) y = Add(r, r) }")
    session = axlane.Session(data, check_finite=True)
    assert session.run(None, {"x": np.float16([300])})[0] == 600
    with pytest.raises(axlane.Error, match="Add"):
        session.run(None, {"x": np.float16([60000])})


def test_a_16_bit_gradient_is_computed_in_f32():
    data = model("(float16[2] x) => (float16 y) { s = Mul(x, x) t = ReduceSum<keepdims = 0>(s) y = Sqrt(t) }")
    found = ours(axlane.load(data).grad("x")).run(None, {"x": np.float16([300, 400])})
    assert [y.tolist() for y in found] == [500, np.float16([0.6, 0.8]).tolist()]


@pytest.mark.parametrize("weights", ["m = Identity(w)", "m = Transpose(w)", "s = Add(w, w) m = Transpose(s)"])
def test_16_bit_weights_stay_16_bits_wide(weights):
    nodes = f"{weights} h = MatMul(x, m) r = Relu(h) y = MatMul(r, m)"
    session = ours(model(f"(float16[1, 256] x) => (float16[] y) {{ {nodes} }}", ("w", np.eye(256, dtype=np.float16))))
    lines = str(session.optimized_program()).splitlines()
    assert [line.split(" = ")[1] for line in lines if "constant<" in line] == ["constant<f16[256, 256]>()"]


EDGES = [-(2**63), -(2**31), -6, -2, -1, 0, 1, 4, 2**31 - 1, 2**31, 2**62, 2**63 - 1]


@pytest.mark.parametrize("step", [1, 2, -1, -2, 2**31 - 1, -(2**31)])
@pytest.mark.parametrize("size", ["5", "N"])
def test_slices_with_stored_bounds(size, step):
    bounds = list(itertools.product(range(len(EDGES)), repeat=2))
    nodes = " ".join(f"y{a}_{b} = Slice(x, e{a}, e{b}, , step)" for a, b in bounds)
    stored = [("step", np.array([step])), *((f"e{index}", np.array([edge])) for index, edge in enumerate(EDGES))]
    data = model(f"(float[{size}] x) => ({', '.join(f'float[] y{a}_{b}' for a, b in bounds)}) {{ {nodes} }}", *stored)
    for length in [5] if size == "5" else [5, 1, 0]:
        assert_same(ours(data), peer(data), {"x": np.arange(length, dtype=np.float32)})


@pytest.mark.parametrize(("name", "dtype"), [("int64", np.int64), ("int32", np.int32)])
def test_slices_with_bounds_that_are_inputs(name, dtype):
    data = model(f"(float[N] x, {name}[1] a, {name}[1] b, {name}[1] c) => (float[] y) {{ y = Slice(x, a, b, , c) }}")
    session, other, limits = ours(data), peer(data), np.iinfo(dtype)
    edges = [edge for edge in EDGES if limits.min <= edge <= limits.max]
    for length, *bounds in itertools.product([5, 0], edges, edges, [1, -1, -2, 2**31 - 1]):
        feeds = {name: np.array([bound], dtype) for name, bound in zip("abc", bounds, strict=True)}
        assert_same(session, other, feeds | {"x": np.arange(length, dtype=np.float32)})


@pytest.mark.parametrize("source", ["x", "other"])
def test_a_computed_size_of_0_copies_and_one_of_minus_1_is_inferred(source):
    """The target is two sizes of `source`, each less 0 or 2, and perhaps -1."""
    compared = 0
    for picks, less, rest in itertools.product([[0, 1], [1, 0], [1, 1]], [[0, 0], [2, 0], [0, 2]], [[], [-1]]):
        nodes = (
            f"s = Shape({source}) p = Gather(s, picks) d = Sub(p, less) t = Concat<axis = 0>(d, rest) y = Reshape(x, t)"
        )
        stored = [(name, np.array(x, np.int64)) for name, x in [("picks", picks), ("less", less), ("rest", rest)]]
        data = model(f"(float[A, B] x, float[C, D] other) => (float[] y) {{ {nodes} }}", *stored)
        session, other = ours(data), peer(data)
        for shape in itertools.product(range(4), repeat=2):
            feeds = {"x": X, "other": X} | {source: np.ones(shape, np.float32)}
            try:
                other.run(None, feeds)
            except (ort.capi.onnxruntime_pybind11_state.Fail, ort.capi.onnxruntime_pybind11_state.RuntimeException):
                continue
            assert_same(session, other, feeds)
            compared += 1
    assert compared > 50


def test_a_size_that_depends_on_data_copies_when_it_is_0():
    nodes = "z = NonZero(mask) s = Shape<start = 1>(z) t = Concat<axis = 0>(s, rest) y = Reshape(x, t)"
    data = model(f"(float[N, 3] x, bool[3] mask) => (float[] y) <int64[1] rest = {{-1}}> {{ {nodes} }}")
    for count in range(4):
        assert_same(ours(data), peer(data), {"x": X, "mask": np.arange(3) < count})
