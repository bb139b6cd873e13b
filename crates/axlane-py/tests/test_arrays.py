"""Arrays on their way in, and leases on their way out."""

import gc
import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.typing import NDArray

import axlane
from models import mlp, noise, one_node, run, unary

Array = NDArray[Any]


def unaligned(x: Array) -> Array:
    moved = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape)
    moved[...] = x
    assert not moved.flags.aligned
    return moved


LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "plain": lambda x: x,
    "transposed": lambda x: x.T,
    "strided": lambda x: x[::2, 1::3],
    "reversed": lambda x: x[::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], (5, x.shape[1])),
    "unaligned": unaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read(layout: str) -> None:
    x = LAYOUTS[layout](noise(7, 11))
    y = run(unary("abs", "f32[M, N]"), x=x)
    assert (y.dtype, y.shape, y.tobytes()) == (np.dtype("f4"), x.shape, np.abs(x).tobytes())


@pytest.mark.parametrize("dtype", [*"efdbhilqBHILQ", ml_dtypes.bfloat16])
def test_every_element_type_comes_back(dtype: Any) -> None:
    b = axlane.Builder()
    value = b.input("x", axlane.Type("f32[N=N]").with_dtype(dtype))
    x = np.arange(0, 60, dtype=np.uint8).astype(dtype)[::2]
    y = run(b.finish(y=value + value), x=x)
    assert y.dtype == x.dtype
    assert y.tobytes() == (x + x).tobytes()


def test_a_narrow_float_is_not_taken_for_another_type() -> None:
    with pytest.raises(axlane.Error, match=r'"x".*f8e5m2, expected u8'):
        run(unary("abs", "u8[N]"), x=np.zeros(3, ml_dtypes.float8_e5m2))


def test_any_nonzero_byte_is_true() -> None:
    assert run(unary("not", "bool[N]"), x=np.array([0, 1, 2, 255], np.uint8).view(bool)).tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("x", [np.array(-2, np.float32), np.float32(-2), np.array(-2, ">f4"), -2.0, -2])
def test_scalars(x: Any) -> None:
    y = run(unary("abs", "f32[]"), x=x)
    assert (type(y), y.shape, y.dtype, y.item()) == (np.ndarray, (), np.dtype("f4"), 2)


def test_a_python_integer_is_exact() -> None:
    assert run(unary("abs", "i64[]"), x=-(2**62) - 1).item() == 2**62 + 1


@pytest.mark.parametrize(
    ("dtype", "x"), [("f32", np.float64(1)), ("i8", 300), ("u8", -1), ("i32", 1.5), ("i64", 2**70)]
)
def test_scalars_are_not_cast(dtype: str, x: Any) -> None:
    with pytest.raises(axlane.Error, match='"x"'):
        run(unary("abs", f"{dtype}[]"), x=x)


def test_dense_inputs_are_neither_copied_nor_kept() -> None:
    session, x = axlane.Session(unary("abs", "f32[N]")), noise(1 << 18)
    references = sys.getrefcount(x)

    def traced_bytes(x: Array) -> int:
        tracemalloc.start()
        session.run(None, {"x": x})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert traced_bytes(x) < x.nbytes / 10 < traced_bytes(x[::-1])
    assert sys.getrefcount(x) == references


def test_an_output_is_a_lease() -> None:
    session, feeds = axlane.Session(one_node("Abs", ["N"])), {"X": noise(1000)}
    arena = session.io_arena
    [y] = session.run(None, feeds)
    address, view = y.ctypes.data, y[10:]
    assert address % 64 == 0
    assert (arena.leased_count, arena.retained_size, session.execution_arena.allocated_count) == (1, 0, 0)
    del y
    assert arena.leased_count == 1
    del view
    assert (arena.leased_count, arena.leased_size, arena.retained_count) == (0, 0, 1)
    assert session.run(None, feeds)[0].ctypes.data == address
    assert arena.allocated_count == 1
    assert arena.retained_size == arena.allocated_size == arena.peak_leased_size >= 4000


def test_outputs_are_independent_and_outlive_their_session() -> None:
    b, x = axlane.Builder(), noise(50)
    value = b.input("x", "f32[N]")
    negated = -value
    session = axlane.Session(b.finish(same=value, first=negated, second=negated))
    same, first, second = session.run(None, {"x": x})
    same[:] = first[:] = 0
    session.run(None, {"x": x * 2})
    del session
    gc.collect()
    assert np.array_equal(x, noise(50))
    assert np.array_equal(second, -x)


def test_retention_and_trim() -> None:
    session, feeds = axlane.Session(mlp()), {"x": noise(64, 8)}
    session.run(None, feeds)
    for arena in session.io_arena, session.execution_arena:
        retained = arena.retained_size
        assert arena.trim() == retained > 0
        assert arena.retained_size == 0
    session.io_arena.set_retention(0)
    session.run(None, feeds)
    assert (session.io_arena.retention, session.io_arena.retained_size) == ((0, False), 0)
    session.io_arena.set_retention(0, keep_last_run=True)
    session.run(None, feeds)
    assert session.io_arena.retained_count == 1
    with pytest.raises(axlane.Error, match="size"):
        session.io_arena.set_retention(-1)


def test_ml_dtypes_is_needed_for_bf16_alone() -> None:
    script = """
import sys
sys.modules["ml_dtypes"] = None
import axlane
b = axlane.Builder()
x = b.input("x", "f32[]")
session = axlane.Session(b.finish(wide=-x, narrow=x.cast("bf16")))
print(session.run(["wide"], {"x": 1.0})[0])
try:
    session.run(None, {"x": 1.0})
except axlane.Error as error:
    print(error)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("-1.0\n")
    assert "pip install ml_dtypes" in printed
