"""Kernels and custom operators written in Python."""

import pickle
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray

import axlane
from models import assert_close, noise, one_node

Array = NDArray[Any]
SWIRL = one_node("Swirl", ["N"], domain="com.example", turn=0.5)
X = noise(20)


def swirl(x: Array, turn: float) -> Array:
    return x[::-1] * np.float32(turn)


def with_swirl(kernel: Any, result_types: Any = None) -> axlane.Session:
    registry = axlane.Registry()
    registry.register_custom("mine", "com.example.Swirl", kernel, result_types)
    return axlane.Session(SWIRL, registry=registry)


def test_a_custom_operator_runs_and_pickles() -> None:
    with pytest.raises(axlane.Error, match="Swirl"):
        axlane.Session(SWIRL)
    for session in with_swirl(swirl), pickle.loads(pickle.dumps(with_swirl(swirl))):
        assert_close(session.run(None, {"X": X})[0], X[::-1] / 2)


def test_a_type_rule_gives_symbolic_sizes() -> None:
    session = with_swirl(lambda x, turn: np.tile(x, 2), lambda x, turn: f"f32[2*{x.shape[0]}]")
    assert_close(session.run(None, {"X": X})[0], np.tile(X, 2))


def test_a_kernel_overrides_ours_for_sessions_that_have_not_run() -> None:
    registry = axlane.Registry()
    early, late = (axlane.Session(one_node("Abs", ["N"]), registry=registry) for _ in range(2))
    early.run(None, {"X": X})
    registry.register("mine", "abs", np.float32, lambda x: x + 1)
    late.record_kernels(True)
    assert_close(early.run(None, {"X": X})[0], np.abs(X))
    assert_close(late.run(None, {"X": X})[0], X + 1)
    assert late.used_kernel_names() == ["mine::abs_f32"]


def test_a_kernel_is_told_its_settings() -> None:
    registry, b = axlane.Registry(), axlane.Builder()
    registry.register("mine", "contract", "f32", lambda a, b, equation: np.einsum(equation, a, b))
    registry.register("mine", "reduce_sum", "f32", lambda x, axes, keepdims: x.sum(axes, keepdims=keepdims))
    value = b.input("x", "f32[M, K]")
    session = axlane.Session(b.finish(y=value.contract(value.rename("M", "N"), "K").sum("N")), registry=registry)
    session.record_kernels(True)
    x = noise(3, 5)
    assert_close(session.run(None, {"x": x})[0], (x @ x.T).sum(1))
    assert session.used_kernel_names() == ["mine::contract_f32", "mine::reduce_sum_f32"]


def test_a_kernel_may_keep_and_change_its_operands() -> None:
    kept = []

    def keep(x: Array, turn: float) -> Array:
        kept.append(x)
        x += 1
        return x

    session, x = with_swirl(keep), X.copy()
    session.run(None, {"X": x})
    session.run(None, {"X": x * 2})
    assert np.array_equal(x, X)
    assert np.array_equal(kept[0], X + 1)


@pytest.mark.parametrize(
    ("result", "message"),
    [(X[:3], r"f32\[3\].*f32\[20\]"), (X.astype(float), "f64"), (None, "NoneType"), ((X, X), "2 results")],
)
def test_a_wrong_result_names_the_node(result: Any, message: str) -> None:
    with pytest.raises(axlane.Error, match=f"only.*{message}"):
        with_swirl(lambda x, turn: result).run(None, {"X": X})


def test_an_exception_is_the_cause_and_an_interrupt_passes() -> None:
    def interrupt(x: Array, turn: float) -> None:
        raise KeyboardInterrupt

    with pytest.raises(axlane.Error, match=r"only.*ZeroDivisionError") as raised:
        with_swirl(lambda x, turn: 1 // 0).run(None, {"X": X})
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    with pytest.raises(KeyboardInterrupt):
        with_swirl(interrupt).run(None, {"X": X})
    with pytest.raises(axlane.Error, match="expected a type"):
        with_swirl(swirl, lambda x, turn: 3)
    with pytest.raises(axlane.Error, match="callable"):
        with_swirl(None)
