"""Gradients of programs."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import axlane
from models import assert_close, mlp, noise, one_node

X, UP, DOWN, COTANGENT = noise(3, 8), noise(8, 16), noise(16, 4), noise(3, 4)
OF_BEFORE = (COTANGENT @ DOWN.T) * (X @ UP > 0)


def outputs(program: axlane.Program, feeds: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(program.output_names, axlane.Session(program).run(None, feeds), strict=True))


def test_the_gradient_of_an_imported_model() -> None:
    program = axlane.load(one_node("ReduceL2", [2, 3], [1, 1]))
    x = noise(2, 3)
    found = outputs(program.grad("X"), {"X": x})
    assert list(found) == ["Y", "X.grad"]
    assert_close(found["X.grad"], x / np.linalg.norm(x))
    assert not outputs(program.grad("X"), {"X": 0 * x})["X.grad"].any()


def test_cotangents_sums_and_kept_values() -> None:
    program = mlp().grad(["up", "before"], cotangents=True, accumulate=True, keep="hidden")
    sums = {"up.sum": UP, "before.sum": np.zeros((3, 16), np.float32)}
    found = outputs(program, {"x": X, "y.cotangent": COTANGENT, **sums})
    assert list(found) == ["y", "up.grad", "before.grad", "hidden"]
    assert_close(found["up.grad"], UP + X.T @ OF_BEFORE)
    assert_close(found["before.grad"], OF_BEFORE)
    assert str(program.type_of("up.grad")) == "f32[D=8, H=16]"


def test_a_jacobian() -> None:
    program = mlp().grad("x", jacobian=True)
    assert program.same_bindings(mlp())
    jacobian = outputs(program, {"x": X})["x.grad"]
    assert jacobian.shape == (3, 4, 3, 8)
    assert_close(np.tensordot(COTANGENT, jacobian), OF_BEFORE @ UP.T)


@pytest.mark.parametrize(
    ("wrt", "settings", "message"),
    [
        ("x", {}, "a gradient needs a scalar"),
        ("side", {"jacobian": True}, 'no value "side"'),
        ("x", {"jacobian": True, "cotangents": True}, "choose one"),
        ("x", {"cotangents": True, "memory_budget": 9}, "a value for the size N"),
        ("x", {"cotangents": True, "memory_budget": 9, "sizes": {"N": 3}}, "9 bytes cannot be met"),
        ("x", {"memory_budget": -1}, "memory_budget must be a whole number"),
        ("x", {"sizes": {"N": 3}}, "without a memory_budget"),
        ([3], {}, "Program.grad"),
    ],
)
def test_mistakes(wrt: Any, settings: dict[str, Any], message: str) -> None:
    with pytest.raises(axlane.Error, match=message):
        mlp().grad(wrt, **settings)


def test_the_manual() -> None:
    page = Path(__file__).parents[3] / "docs" / "guides/gradients.md"
    names: dict[str, Any] = {}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(example, names)
    assert_close(names["w"], np.array([2, -3], np.float32))
    assert_close(names["hessian"], 2 * names["x"].T @ names["x"] / len(names["x"]))
