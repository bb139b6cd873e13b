"""Sequences as lists, empty optionals as None, and narrow types as those of ml_dtypes."""

import pickle
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest

import axlane

ROW = np.array([1, 2], np.float32)


def session(graph: str) -> axlane.Session:
    model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : 23]> main {graph}')
    return axlane.Session(model.SerializeToString())


def as_lists(arrays: Any) -> list[Any]:
    assert isinstance(arrays, list)
    return [array.tolist() for array in arrays]


def test_a_sequence_is_a_list() -> None:
    appending = session("""(seq(float[]) old, float[2] x) => (int64 count, seq(float[]) new) {
        new = SequenceInsert(old, x)
        count = SequenceLength(new)
    }""")
    assert [(x.name, x.type) for x in appending.get_inputs()] == [("old", "seq(tensor(float))"), ("x", "tensor(float)")]
    assert [y.name for y in appending.get_outputs()] == ["count", "new"]
    for same in (appending, pickle.loads(pickle.dumps(appending))):
        count, new = same.run(None, {"old": [ROW.reshape(2, 1), ROW[0], ROW[:0]], "x": ROW})
        assert (count, as_lists(new)) == (4, [[[1], [2]], 1, [], [1, 2]])
    new, x = appending.run(["new", "x"], {"old": (), "x": ROW})
    assert (as_lists(new), x.tolist()) == ([[1, 2]], [1, 2])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, 'missing input "list"'),
        ({"list": None}, "is given as nothing"),
        ({"list": ROW}, "is given as a tensor"),
        ({"list": [ROW, ROW.astype(np.float64)]}, "tensor 1 of .* element type f64, expected f32"),
        ({"list": [[1.0, 2.0]]}, "expected a NumPy array"),
        ({"list": [ROW[:1], np.ones(3, np.float32)]}, r"sequence of f32\[2\] does not have that shape"),
    ],
)
def test_a_wrong_sequence_is_explained(feeds: dict[str, Any], message: str) -> None:
    joining = session("(seq(float[2]) list) => (float[N] y) { y = ConcatFromSequence<axis = 0>(list) }")
    with pytest.raises(axlane.Error, match=message):
        joining.run(None, feeds)


def test_a_rank_that_only_a_result_declares_is_checked() -> None:
    picking = session("(seq(float[]) list, int64 place) => (float[N] y) { y = SequenceAt(list, place) }")
    items = [ROW.reshape(2, 1), ROW, ROW[0]]
    assert picking.run(None, {"list": items, "place": 1})[0].tolist() == [1, 2]
    for place in (0, 2):
        with pytest.raises(axlane.Error, match="does not have the declared rank 1"):
            picking.run(None, {"list": items, "place": place})


def test_an_empty_optional_is_none() -> None:
    both = session("""(optional(seq(float[2])) list, optional(float[2]) x)
            => (optional(seq(float[2])) same, float[2] y) {
        same = Identity(list)
        y = OptionalGetElement(x)
    }""")
    assert [x.type for x in both.get_inputs()] == ["optional(seq(tensor(float)))", "optional(tensor(float))"]
    assert both.run(["same"], {"list": None}) == both.run(["same"]) == [None]
    same, y = both.run(None, {"list": [], "x": ROW})
    assert (as_lists(same), y.tolist()) == ([], [1, 2])
    with pytest.raises(axlane.Error, match="the optional value is empty"):
        both.run(["y"], {"x": None})


def test_an_endless_loop_meets_its_timeout() -> None:
    endless = session("""() => (bool y) <bool yes = {1}> {
        y = Loop("", yes, yes) <body = b (int64 i, bool c, bool x) => (bool c, bool z) { z = Not(x) }>
    }""")
    with pytest.raises(axlane.Error, match="deadline"):
        endless.run(timeout=0.01)


@pytest.mark.parametrize("code", range(onnx.TensorProto.FLOAT8E4M3FN, onnx.TensorProto.FLOAT6E3M2 + 1))
def test_narrow_types_convert_as_ml_dtypes_does(code: int) -> None:
    dtype, name = onnx.helper.tensor_dtype_to_np_dtype(code), onnx.TensorProto.DataType.Name(code).lower()
    casting = session(f"""({name}[N] codes, float[M] x) => (float[N] wide, {name}[M] narrow) {{
        wide = Cast<to = 1>(codes)
        narrow = Cast<to = {code}, saturate = 0, round_mode = "nearest">(x)
    }}""")
    assert casting.get_inputs()[0].type == f"tensor({name})"
    bits = ml_dtypes.iinfo(dtype).bits if "int" in name else ml_dtypes.finfo(dtype).bits
    codes, x = np.arange(2**bits, dtype=np.uint8).view(dtype), np.geomspace(1e-6, 1e6, 999, dtype=np.float32)
    wide, narrow = casting.run(None, {"codes": codes, "x": x})
    np.testing.assert_array_equal(wide, codes.astype(np.float32))
    assert narrow.dtype == dtype
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(narrow.astype(np.float32), x.astype(dtype).astype(np.float32))
