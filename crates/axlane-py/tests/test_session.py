"""Making sessions, running them, and their errors."""

import multiprocessing
import pickle
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import axlane
from models import CASES, assert_close, mlp, noise, one_node, run, unary

ABS = one_node("Abs", ["N"])
X = noise(100)


def test_every_kind_of_model_loads(tmp_path: Path) -> None:
    path = tmp_path / "abs.onnx"
    path.write_bytes(ABS)
    models: list[Any] = [path, str(path), ABS, bytearray(ABS), memoryview(ABS), axlane.load(ABS)]
    for model in [*models, axlane.load(ABS).to_json().encode()]:
        assert run(model, X=X).tobytes() == np.abs(X).tobytes()


def test_external_weights_are_found_beside_the_model() -> None:
    model = CASES / "external_weights" / "model.onnx"
    assert run(model, x=noise(2, 5)).any()
    with pytest.raises(axlane.Error, match="external"):
        axlane.Session(model.read_bytes())


def test_inputs_and_outputs_are_described_as_onnxruntime_does() -> None:
    session = axlane.Session(one_node("Abs", ["batch", None, 3, "past + 1", None], [None, None, None, None, "last"]))
    assert session.get_inputs() == [axlane.ValueInfo("X", ["batch", None, 3, "past + 1", None], "tensor(float)")]
    assert session.get_outputs() == [axlane.ValueInfo("Y", ["batch", None, 3, "past + 1", "last"], "tensor(float)")]
    for ours, theirs in [("f64", "double"), ("bf16", "bfloat16"), ("u8", "uint8"), ("i64", "int64")]:
        assert axlane.Session(unary("abs", f"{ours}[N]")).get_inputs()[0].type == f"tensor({theirs})"


def test_names_select_outputs_and_intermediates() -> None:
    session, x = axlane.Session(mlp()), noise(3, 8)
    hidden, y = session.run(["hidden", "y"], {"x": x})
    assert_close(hidden, np.maximum(x @ noise(8, 16), 0))
    assert_close(y, hidden @ noise(16, 4))
    [same] = session.run(output_names=[], input_feed=types.MappingProxyType({"x": x}))
    assert_close(same, y)


def test_a_bank_is_replaced_for_one_run() -> None:
    session, x = axlane.Session(mlp()), noise(3, 8)
    assert not session.run(None, {"x": x, "down": np.zeros((16, 4), np.float32)})[0].any()
    assert session.run(None, {"x": x})[0].any()


@pytest.mark.parametrize("level", ["scalar", axlane.detect_simd_level()])
def test_kernel_names_are_recorded_on_request(level: str) -> None:
    session = axlane.Session(ABS, threads=2, simd=level)
    assert (session.threads, session.simd) == (2, level)
    session.run(None, {"X": X})
    assert session.used_kernel_names() == []
    session.record_kernels(True)
    session.run(None, {"X": X})
    assert session.used_kernel_names() == [f"axlane::abs_f32_{level}"]
    session.clear_used_kernel_names()
    assert session.used_kernel_names() == []


def test_check_finite_names_the_place() -> None:
    with pytest.raises(axlane.Error, match=r"only.*NaN"):
        axlane.Session(one_node("Sqrt", ["N"]), check_finite=True).run(None, {"X": X})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "no-such-file.onnx"}, "no-such-file.onnx"),
        ({"model": b"<!DOCTYPE html><html></html>"}, "HTML"),
        ({"model": ABS[:-9]}, "truncated"),
        ({"model": 3}, "not int"),
        ({"model": "hf:nothing"}, "hf:OWNER/NAME"),
        ({"model": ABS, "threads": -1}, "threads"),
        ({"model": ABS, "threads": 0}, "thread"),
        ({"model": ABS, "threads": "2"}, "threads"),
        ({"model": ABS, "threads": 10**30}, "Session"),
        ({"model": ABS, "simd": "mmx"}, "mmx"),
        ({"model": ABS, "registry": {}}, "registry"),
        ({"model": ABS, "providers": []}, "providers"),
    ],
)
def test_a_bad_session_is_an_error(arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(axlane.Error, match=message):
        axlane.Session(**arguments)


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {}, 'missing input "X"'),
        (None, {"X": X, "Z": X}, 'unknown input "Z"'),
        (None, {"X": X.astype(np.float64)}, r'"X".*f64'),
        (None, {"X": X.astype(np.complex64)}, r'"X".*complex64'),
        (None, {"X": np.array(["a"])}, r'"X".*not supported'),
        (None, {"X": np.array([None])}, r'"X".*object'),
        (None, {"X": X.reshape(10, 10)}, r'"X".*10, 10'),
        (None, {"X": [1.0]}, r'"X".*NumPy array.*list'),
        (None, {"X": None}, r'"X".*NoneType'),
        (None, {1: X}, "name"),
        (None, {"\ud800": X}, "Unicode"),
        (None, [X], "dict"),
        (["Z"], {"X": X}, '"Z"'),
        (None, None, 'missing input "X"'),
        ({"X": X}, None, "output names, found dict"),
        ("Y", {"X": X}, "list"),
        (3, {"X": X}, "list"),
        ([3], {"X": X}, "str"),
    ],
)
def test_a_bad_run_is_an_error(names: Any, feeds: Any, message: str) -> None:
    session = axlane.Session(ABS)
    session.run(None, {"X": X})
    with pytest.raises(axlane.Error, match=message):
        session.run(names, feeds)


def test_a_panic_is_an_error() -> None:
    feeds: dict[str, Any] = {}

    class Meddler:
        def __array__(self, *_: Any, **__: Any) -> Any:
            feeds["late"] = X  # Rust's iterator panics when its dict grows.
            return X

    feeds["X"] = Meddler()
    with pytest.raises(axlane.Error, match="internal error"):
        axlane.Session(ABS).run(None, feeds)


def test_many_threads_share_a_session() -> None:
    session = axlane.Session(mlp(), threads=2)
    batches = [noise(1 + seed % 5, 8, seed=seed) for seed in range(200)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: session.run(None, {"x": x})[0], batches))
    for x, y in zip(batches, outputs, strict=True):
        assert_close(y, np.maximum(x @ noise(8, 16), 0) @ noise(16, 4))


def test_the_gil_is_released() -> None:
    session, feeds = axlane.Session(ABS, threads=1), {"X": noise(1 << 20)}
    session.run(None, feeds)
    go, seen = threading.Event(), threading.Event()

    def watch() -> None:
        go.wait()
        seen.set()

    other, interval = threading.Thread(target=watch), sys.getswitchinterval()
    # Python then never takes the GIL away, so the other thread gets it only from a run.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(session.run(None, feeds) and seen.is_set() for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_session_pickles_with_its_weights_and_options() -> None:
    b = axlane.Builder()
    program = b.finish(y=b.input("x", "f32[D=1024]").contract(b.bank("w", noise(1024, 512), ["D", "E"]), "D"))
    session, feeds = axlane.Session(program, threads=1, simd="scalar"), {"x": noise(1024)}
    copy = pickle.loads(pickle.dumps(session))
    assert (copy.threads, copy.simd, copy.program) == (1, "scalar", program)
    assert copy.run(None, feeds)[0].tobytes() == session.run(None, feeds)[0].tobytes()
    assert isinstance(pickle.loads(pickle.dumps(axlane.Error("lost"))), axlane.Error)


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_session_works_after_a_fork() -> None:
    session, x = axlane.Session(ABS, threads=2), noise(1 << 22)

    def check() -> bool:
        return np.array_equal(session.run(None, {"X": x})[0], np.abs(x))

    assert check()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not check()), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert check()
