"""Exported models, judged by the ONNX checker and by onnxruntime."""

import ctypes
import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy.typing import NDArray

import axlane
from models import CASES

FLOATS = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
INTEGERS = {f"{sign[0]}{bits}": np.dtype(f"{sign}{bits}") for sign in ("int", "uint") for bits in (8, 16, 32, 64)}
NUMBERS: dict[str, Any] = FLOATS | INTEGERS
TYPES: dict[str, Any] = NUMBERS | {"bool": np.bool_}
TOLERANCES = {"float32": 1e-5, "float64": 1e-13, "float16": 1e-2, "bfloat16": 3e-2}

Array = NDArray[Any]


def run_in_onnxruntime(model: bytes | Path, feeds: Mapping[str, Array]) -> list[Array]:
    onnx.checker.check_model(model, full_check=True)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options)

    # Its NumPy interface lacks bf16.
    def give(x: Array) -> Any:
        if x.dtype == ml_dtypes.bfloat16:
            return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(x.view(np.uint16), onnx.TensorProto.BFLOAT16)
        return ort.OrtValue.ortvalue_from_numpy(x)

    def take(y: Any) -> Array:
        if y.data_type() != "tensor(bfloat16)":
            return np.array(y.numpy())
        data = ctypes.string_at(y.data_ptr(), y.tensor_size_in_bytes()) if y.tensor_size_in_bytes() else b""
        return np.frombuffer(data, ml_dtypes.bfloat16).reshape(y.shape())

    return [take(y) for y in session.run_with_ort_values(None, {name: give(x) for name, x in feeds.items()})]


def assert_same_results(program: axlane.Program, feeds: Mapping[str, Array], opset: int | None = None) -> None:
    expected = axlane.Session(program, threads=1).run(None, dict(feeds))
    found = run_in_onnxruntime(program.to_onnx(opset=opset), feeds)
    wrong = []
    for name, ours, theirs in zip(program.output_names, expected, found, strict=True):
        tolerance = TOLERANCES.get(ours.dtype.name)
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            wrong.append(f"{name} is {theirs.dtype}{theirs.shape}, expected {ours.dtype}{ours.shape}")
            continue
        same = ours == theirs
        if tolerance:
            same = np.isclose(theirs.astype(float), ours.astype(float), tolerance, tolerance, equal_nan=True)
        if not same.all():
            wrong.append(f"{name} has {theirs[~same][:4]}, expected {ours[~same][:4]}")
    assert not wrong, "\n".join(wrong)


class Draft:
    """A program in the saved format, in which every instruction's results are outputs."""

    def __init__(self, dtype: str = "f32", dynamic: bool = False) -> None:
        self.dtype, self.dynamic = dtype, dynamic
        self.random = np.random.default_rng(0)
        self.steps: list[dict[str, Any]] = []
        self.outputs: list[str] = []
        self.feeds: dict[str, Array] = {}

    def size(self, size: int) -> str:
        return f"n{size}" if self.dynamic else str(size)

    def given(self, values: Any, dtype: str | None = None) -> str:
        dtype, name = dtype or self.dtype, f"x{len(self.feeds)}"
        self.feeds[name] = np.array(values).astype(TYPES[dtype])
        sizes = ", ".join("1" if size == 1 else self.size(size) for size in self.feeds[name].shape)
        self.steps.append({"input": name, "type": f"{dtype}[{sizes}]"})
        return name

    def any(self, *shape: int, dtype: str | None = None) -> str:
        """Floats around 0, and integers from their whole range."""
        dtype = dtype or self.dtype
        if dtype in FLOATS:
            return self.given(self.random.standard_normal(shape), dtype)
        bits = self.random.integers(0, 2 if dtype == "bool" else 2**64, shape, np.uint64)
        return self.given(bits, dtype)

    def literal(self, value: float, dtype: str | None = None) -> str:
        return self.add("constant", value={"type": f"{dtype or self.dtype}[]", "values": [value]})

    def add(self, op: str, *operands: str, results: int = 1, **keys: Any) -> str:
        names = [f"{op} {len(self.steps)}.{index} {keys}" for index in range(results)]
        self.steps.append({"let": names, "op": op, "of": operands, **keys})
        self.outputs += names
        return names[0] if names else ""

    def check(self, opset: int | None = None) -> None:
        outputs = [{"name": name, "value": name} for name in self.outputs]
        text = json.dumps({"format": "axlane", "version": 1, "steps": self.steps, "outputs": outputs})
        assert_same_results(axlane.load(text.encode()), self.feeds, opset)


either_kind_of_size = pytest.mark.parametrize("dynamic", [False, True])


@pytest.mark.parametrize("opset", [18, 26])
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions(dtype: str, opset: int) -> None:
    d = Draft(dtype)
    x = d.given([-9, -6, -2.5, -1, -0.7, -1e-3, 0, 1e-12, 0.3, 0.5, 1, 1.001, 1.5, 4, 5.9, 10, np.nan])
    functions = """abs neg sign relu floor ceil round sqrt rsqrt reciprocal exp expm1 log log1p sin cos tan asin acos
        atan sinh cosh tanh asinh acosh atanh erf sigmoid softplus gelu gelu_tanh silu hard_swish is_nan"""
    for function in functions.split():
        d.add(function, x)
    extremes = d.given([-np.inf, -6e4, 6e4, np.inf])
    for function in ["expm1", "log1p", "atan", "sinh", "cosh", "asinh", "acosh", "erf"]:
        d.add(function, extremes)
    a, b = d.given([[-3.5], [-2], [0], [1.25], [4]]), d.given([[-2, -0.75, 1.25, 3]])
    for function in ["add", "sub", "mul", "div", "rem", "mod", "pow", "min", "max", "equal", "less", "less_equal"]:
        d.add(function, a, b)
    d.check(opset)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions(dtype: str) -> None:
    d = Draft(dtype)
    a, b = d.any(9, 1), d.given([[-3, -2, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 100]])
    for function in ["abs", "neg", "sign", "relu", "not"]:
        d.add(function, a)
    functions = "add sub mul div rem mod pow min max and or xor shift_left shift_right equal less less_equal"
    for function in functions.split():
        d.add(function, a, b)
    d.add("pow", d.given([[-1], [1]]), b)
    for function in ["pow", "shift_left", "shift_right"]:
        d.add(function, a, d.literal(5))
    d.check()


@pytest.mark.parametrize("dtype", TYPES)
def test_casts(dtype: str) -> None:
    d = Draft(dtype)
    edges = [0, 0.9, -1.5, 127.5, 255.5, -129, 4e4, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, 1e30, -np.inf, np.nan]
    with np.errstate(over="ignore"):
        x = d.given(edges) if dtype in FLOATS else d.any(20)
    for other in TYPES:
        d.add("cast", x, to=other)
        if np.dtype(TYPES[other]).itemsize == np.dtype(TYPES[dtype]).itemsize:
            d.add("bit_cast", d.any(5), to=other)
    d.check()


@either_kind_of_size
@pytest.mark.parametrize("dtype", TYPES)
def test_movement(dtype: str, dynamic: bool) -> None:
    d = Draft(dtype, dynamic)
    x, nothing, n = d.any(2, 3, 5), d.any(2, 0, 5), d.size
    d.add("reshape", x, axes=[n(5), f"{n(2)}*{n(3)}"])
    d.add("reshape", x, axes=["1", n(2), n(3), "1", n(5)])
    d.add("reshape", nothing, axes=[n(5), n(0)])
    d.add("permute", x, order=[2, 0, 1])
    d.add("broadcast", d.any(1, 3, 1), axes=[n(2), n(3), n(0)])
    d.add("broadcast", d.any(), axes=[n(2), "1"])
    for start, length, step in [("1", n(3), 1), ("4", n(5), -1), ("3", n(2), -2), ("0", n(3), 2), ("-1", n(0), -1)]:
        d.add("slice", x, axis=2, start=start, length=length, step=step)
    d.add("concat", x, nothing, x, axis=1)
    d.add("pad", x, d.any(), padding=[["0", "1"], [n(2), "0"], ["1", n(3)]])
    d.add("select", d.any(2, 1, 5, dtype="bool"), x, d.any())
    rows, columns = d.given([[-1], [0], [2], [2]], "i8"), d.given([[4, 0]], "u16")
    d.add("gather", x, rows, axis=1)
    d.add("gather", x, rows, columns, axis=1)
    for combine in ["replace"] if dtype == "bool" else ["replace", "add", "mul", "max", "min"]:
        d.add("scatter", x, d.any(2, 4, 2), rows, columns, axis=1, combine=combine)
        d.add("scatter", x, d.any(3, 5), d.given(-1, "i64"), axis=0, combine=combine)
    d.add("non_zero", d.given([[0, 1, 0], [2, 0, 3]]), count="found")
    d.add("non_zero", d.given(1), count="one")
    d.add("read_sizes", d.given([[2, 1]], "i32"), results=0, defines=["$a", "$b"])
    d.add("iota", axis="found*$a + $b + one")
    d.add("require", x, d.given([True, True], "bool"), message="")
    d.check()


@either_kind_of_size
@pytest.mark.parametrize("dtype", TYPES)
def test_reductions(dtype: str, dynamic: bool) -> None:
    d = Draft(dtype, dynamic)
    x, small, nothing = d.any(2, 3, 5), d.given(d.random.integers(0, 3, (2, 3, 5))), d.any(2, 0, 5)
    for axes, keep in [([1], True), ([0, 2], False), ([], False)]:
        for reduction, operand in [("max", x), ("min", x), ("sum", x), ("mean", small), ("product", small)]:
            if dtype != "bool" or reduction in ("max", "min"):
                d.add(f"reduce_{reduction}", operand, axes=axes, keep=keep)
    for reduction in ["max", "min"] + ["sum", "product"] * (dtype != "bool"):
        d.add(f"reduce_{reduction}", nothing, axes=[1], keep=False)
    for operand in (x, small):
        d.add("arg_max", operand, axes=[1], keep=True)
        d.add("arg_min", operand, axes=[2], keep=False)
        d.add("arg_sort", operand, axis=1, descending=True)
        d.add("arg_sort", operand, axis=2, descending=False)
    if dtype != "bool":
        d.add("cumulative_sum", x, axis=1)
    d.check()


@either_kind_of_size
@pytest.mark.parametrize("dtype", NUMBERS)
def test_products(dtype: str, dynamic: bool) -> None:
    d = Draft(dtype, dynamic)
    sizes = {"a": 2, "b": 3, "c": 4, "d": 5, "e": 6, "z": 0}
    formulas = """ab,bc->ac abc,dc->abd ab,bc->ca a,a-> ab,b->a a,ab->b abc,adc->abd abcd,dbe->eac abc,bcde->ade a,b->ba
        ab,ab->ba ,ab->ba abcd,aecd->acbe az,zb->ab"""
    for labels in formulas.split():
        operands = labels.split("->")[0].split(",")
        d.add("contract", *(d.any(*(sizes[label] for label in own)) for own in operands), labels=labels)
    d.add("contract", d.any(3, 1, 2), d.any(4, 2, 5), labels="mbk,bkn->bmn")
    d.check()


def window(size: str, stride: int, dilation: int, before: str, after: str, round_up: bool = False) -> dict[str, Any]:
    return {"size": size, "stride": stride, "dilation": dilation, "padding": [before, after], "round_up": round_up}


@either_kind_of_size
@pytest.mark.parametrize(("dtype", "opset"), [("f32", 18), *((dtype, 23) for dtype in [*FLOATS, "i8", "u64"])])
def test_windows(dtype: str, opset: int, dynamic: bool) -> None:
    d = Draft(dtype, dynamic)
    x, filters, n = d.any(2, 4, 7, 6), d.any(6, 2, 3, 2), d.size
    for windows in [
        [window("3", 1, 1, "0", "0"), window("2", 2, 1, "0", "0")],
        [window("3", 2, 1, "2", "1"), window("2", 1, 1, "0", "1")],
        [window("3", 2, 2, "2", "1"), window("2", 1, 3, "0", "0")],
        [window("3", 3, 1, "1", "2", True), window("2", 3, 1, "1", "0", True)],
        [window(n(3), 3, 1, "0", "0", True), window("2", 2, 2, n(2), n(2))],
    ]:
        d.add("conv", x, filters, windows=windows, groups=2)
        for kind in ["max"] + ["average", "average_with_padding"] * (dtype in FLOATS):
            d.add("pool", x, windows=windows, kind=kind)
    d.add("conv", d.any(2, 4), d.any(3, 4), windows=[], groups=1)
    d.add("pool", d.any(1, 2, 2, 3, 2, 3), windows=[window("2", 1, 1, "1", "0")] * 4, kind="max")
    d.check(opset)


@either_kind_of_size
@pytest.mark.parametrize(("dtype", "opset"), [("f32", 18), *((dtype, 23) for dtype in FLOATS)])
def test_composites(dtype: str, opset: int, dynamic: bool) -> None:
    d = Draft(dtype, dynamic)
    x, hidden = d.any(2, 4, 3, 6), d.given([[[[0, -np.inf, 1]]], [[[-np.inf] * 3]]])
    d.add("log_softmax", x, axis=1)
    for kind, axis, terms in itertools.product(["layer", "rms"], [2, 3], range(3)):
        d.add("norm", x, *(d.any(*(3, 6)[axis - 2 :]) for _ in range(terms)), kind=kind, axis=axis, epsilon=0.125)
    for rows, causal in itertools.product(["nan", "zero"], [False, True]):
        d.add("softmax", hidden, axis=3, empty_rows=rows)
        for keys, bias in [(3, []), (3, [hidden]), (3, [d.any()]), (5, []), (2, [d.any(1, 4, 3, 2)])]:
            operands = [x, d.any(2, 2, keys, 6), d.any(2, 2, keys, 5), *bias]
            d.add("attention", *operands, scale=0.25, causal=causal, empty_rows=rows)
    d.add("rotary", x, d.any(1, 1, 3, 6), d.any(1, 1, 3, 6))
    d.add("attention_backward", x, x, x, x, results=3, scale=0.25, causal=True, empty_rows="zero")
    d.add("norm_backward", x, d.any(2, 4, 3, 6), kind="layer", axis=3, epsilon=0.125)
    d.add("projected_cross_entropy", d.any(3, 4), d.any(5, 4), d.given([4, -100, 0], "i64"), results=2)
    d.check(opset)


@either_kind_of_size
@pytest.mark.parametrize("dtype", ["u8", "i8"])
def test_quantization(dtype: str, dynamic: bool) -> None:
    d = Draft(dtype, dynamic)
    x = d.any(3, 40, dtype="f32")
    d.add("dynamic_quantize", x, results=3)
    for scale, zero in itertools.product([0.015625, [[0.5], [0.25], [2**-8]]], [d.any(), d.any(3, 1), d.any(1, 40)]):
        d.add("quantize", x, d.given(scale, "f32"), zero)
        d.add("dequantize", d.any(3, 40), d.given(scale, "f32"), zero)
    for other in ["u8", "i8"]:
        for lhs_zero, rhs_zero in [((), ()), ((), (1, 5)), ((3, 1), ())]:
            operands = [d.any(3, 40), d.any(40, 5, dtype=other), d.any(*lhs_zero), d.any(*rhs_zero, dtype=other)]
            d.add("integer_contract", *operands, labels="mk,kn->mn")
            d.add("integer_contract", *operands, labels="mk,kn->nm")
    d.check()


@either_kind_of_size
@pytest.mark.parametrize("dtype", FLOATS)
def test_recurrences(dtype: str, dynamic: bool) -> None:
    d = Draft(dtype, dynamic)
    cells = [("plain", 1, 1), ("gru", 3, 2), ("gru_reset_after", 3, 2), ("lstm", 4, 3), ("coupled_lstm", 4, 3)]
    for (cell, gates, functions), (steps, clip) in itertools.product(cells, [(5, "inf"), (2, 0.5), (0, "inf")]):
        operands = [d.any(steps, 2, 3 * gates), d.any(3 * gates, 3), d.any(3 * gates), d.any(1 + (gates == 4), 2, 3)]
        operands += [d.any(9)] if gates == 4 and steps == 2 else []
        d.add("recurrent", *operands, cell=cell, activations=["sigmoid", "tanh", "softplus"][:functions], clip=clip)
    d.check()


@pytest.mark.parametrize("case", sorted(folder.name for folder in CASES.iterdir() if folder.is_dir()))
def test_imported_models(case: str) -> None:
    program = axlane.load(CASES / case / "model.onnx")
    names = [value.name for value in axlane.Session(program).get_inputs()]
    tensors = [onnx.load_tensor(CASES / case / "test_data_set_0" / f"input_{index}.pb") for index in range(len(names))]
    assert_same_results(program, {n: onnx.numpy_helper.to_array(x) for n, x in zip(names, tensors, strict=True)})


def test_an_edited_program_with_external_data(tmp_path: Path) -> None:
    random = np.random.default_rng(0)
    banks = {"lora.A": random.random((4, 100), np.float32), "lora.B": random.random((90, 4), np.float32)}
    program = axlane.lora(100, 90, 4).with_banks(banks).insert_after("lora.hidden", lambda hidden: hidden * hidden)
    program.save_onnx(tmp_path / "lora.onnx", external_data=True)
    assert (tmp_path / "lora.onnx.data").stat().st_size > 3000
    assert [node.op_type for node in onnx.load(tmp_path / "lora.onnx").graph.node].count("MatMul") == 2
    for batch, length in [(1, 3), (2, 5)]:
        feeds = {name: random.random((batch, length, size), np.float32) for name, size in [("x", 100), ("base", 90)]}
        feeds["lora.gain"] = np.array(0.5, np.float32)
        (found,) = run_in_onnxruntime(tmp_path / "lora.onnx", feeds)
        np.testing.assert_allclose(found, axlane.Session(program).run(None, feeds)[0], rtol=1e-5)


def parsed(text: str) -> axlane.Program:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    return axlane.load(model.SerializeToString())


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_loops(trips: int) -> None:
    program = parsed("""loops (int64 trips, float[N] x) => (float[?] grown, float[?, N] rows, float[?] joined) {
        nothing = SequenceEmpty()
        proceed = Constant<value = bool {1}>()
        grown, list, rows = Loop(trips, proceed, x, nothing) <body = step (int64 i, bool go, float[?] so_far, parts)
                => (bool again, float[?] longer, more, float[N] row) {
            factor = Cast<to = 1>(i)
            row = Mul(x, factor)
            longer = Concat<axis = 0>(so_far, row)
            more = SequenceInsert(parts, longer)
            two = Constant<value_int = 2>()
            again = Less(i, two)
        }>
        whole = SequenceInsert(list, x)
        joined = ConcatFromSequence<axis = 0>(whole)
    }""")
    assert_same_results(program, {"trips": np.array(trips), "x": np.array([1, 2], np.float32)})


def test_sequences_and_optional_values_stay_what_they_are() -> None:
    model = parsed("""lists (seq(float) items, optional(float[2]) maybe, float[2] x)
            => (seq(float) longer, optional(float[2]) same) {
        longer = SequenceInsert(items, x)
        same = Identity(maybe)
    }""").to_onnx()
    onnx.checker.check_model(model, full_check=True)
    session, x = ort.InferenceSession(model), np.array([1, 2], np.float32)
    for items, maybe in [([], None), ([np.ones((2, 3), np.float32), np.ones(0, np.float32)], x)]:
        found = session.run(None, {"items": items, "maybe": maybe, "x": x})
        np.testing.assert_equal(found, [[*items, x], maybe])


@pytest.mark.parametrize("narrow", ["f8e4m3fn", "f8e5m2fnuz", "i4", "u4", "i2", "u2"])
def test_narrow_types(narrow: str) -> None:
    d = Draft()
    values = [d.add("cast", x, to=narrow) for x in [d.given([-9, -1.5, 0, 0.3, 2.7, 200]), d.given([-9, 3, 6], "i32")]]
    values.append(d.add("constant", value={"type": f"{narrow}[5]", "values": [1, 0, 0, 1, 1]}))
    joined = d.add("concat", *values, axis=0)
    d.outputs.clear()
    d.add("cast", joined, to="f64")
    d.check()


def test_a_gradient() -> None:
    program = parsed("""loss (float[N, 2, 3] x, float[3, 3] w, float[3] gain) => (float loss) {
        hidden = MatMul(x, w)
        normal = LayerNormalization(hidden, gain)
        chances = Softmax(normal)
        weighted = Mul(chances, x)
        loss = ReduceMean<keepdims = 0>(weighted)
    }""")
    random = np.random.default_rng(0)
    shapes = {"x": (4, 2, 3), "w": (3, 3), "gain": (3,)}
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    assert_same_results(program.grad(list(shapes)), feeds)


def test_a_failed_requirement_still_fails_the_run() -> None:
    steps = [{"input": "fine", "type": "bool[N]"}, {"let": ["y"], "op": "require", "of": ["fine"] * 2, "message": ""}]
    text = json.dumps({"format": "axlane", "version": 1, "steps": steps, "outputs": [{"name": "y", "value": "y"}]})
    with pytest.raises(Exception, match="out of data bounds"):
        run_in_onnxruntime(axlane.load(text.encode()).to_onnx(), {"fine": np.array([True, False])})
