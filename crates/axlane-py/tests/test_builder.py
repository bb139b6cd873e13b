"""Each line of the builder, against NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import axlane
from models import assert_close, noise, run

X, W = noise(3, 4), noise(4, 3)
EXP = np.exp(X)

# From the values x[M, K] and w[K, M].
Line = Callable[[Any, Any], Any]
LINES: dict[str, tuple[Line, Any]] = {
    "aligned": (lambda x, w: x + w, X + W.T),
    "arithmetic": (lambda x, w: (1 - x) * 2 / (3 + abs(w)) - x, (1 - X) * 2 / (3 + abs(W.T)) - X),
    "reflected": (lambda x, w: np.float32(2) * 2**x + 1 / x.exp(), 2 * 2**X + 1 / EXP),
    "power and modulo": (lambda x, w: -(x**2) % 3, -(X**2) % 3),
    "maps": (lambda x, w: x.silu().tanh().map("softplus"), np.log1p(np.exp(np.tanh(X * EXP / (1 + EXP))))),
    "extremes": (lambda x, w: x.maximum(w).minimum(0.5), np.maximum(X, W.T).clip(max=0.5)),
    "select": (lambda x, w: ((x > 0) & ~(x <= w)).select(x, 7), np.where((X > 0) & (X > W.T), X, 7)),
    "equal": (lambda x, w: (x == x.relu()).cast(np.int32) - (x != x.relu()).cast("i32"), np.sign(X)),
    "batched": (lambda x, w: x.contract(w, "K"), np.einsum("mk,km->m", X, W)),
    "several": (lambda x, w: x.contract(w, ["K", "M"], accumulate="f64"), np.einsum("mk,km", X, W)),
    "paired": (lambda x, w: x.contract(w.with_axes("P", "N"), {"K": "P"}, output=["N", "M"]), (X @ W).T),
    "sums": (lambda x, w: x.sum("K") + w.mean("K") + x.product("K"), X.sum(1) + W.mean(0) + X.prod(1)),
    "range": (lambda x, w: x.max("M", "K") - x.min("M", "K"), np.ptp(X)),
    "positions": (
        lambda x, w: x.arg_max("K") * x.positions("M") - x.arg_min("K"),
        X.argmax(1) * range(3) - X.argmin(1),
    ),
    "running": (lambda x, w: x.cumulative_sum("M"), X.cumsum(0)),
    "softmax": (lambda x, w: x.softmax("M") + x.log_softmax("M"), EXP / EXP.sum(0) + X - np.log(EXP.sum(0))),
    "masked": (
        lambda x, w: x.softmax("K", mask=x.positions("K") < 2),
        np.pad(EXP[:, :2] / EXP[:, :2].sum(1, keepdims=True), [(0, 0), (0, 2)]),
    ),
    "layer norm": (lambda x, w: x.layer_norm("M", epsilon=0.1), (X - X.mean(0)) / np.sqrt(X.var(0) + 0.1)),
    "rms norm": (lambda x, w: x.rms_norm("M", epsilon=0.1), X / np.sqrt((X * X).mean(0) + 0.1)),
    "split": (lambda x, w: x.split("K", "A=2", "B=2").permute("B", "M", "A"), X.reshape(3, 2, 2).transpose(2, 0, 1)),
    "merge": (lambda x, w: x.merge("K", "M", into="All"), X.T.ravel()),
    "reshape": (lambda x, w: x.reshape("A=2*M", "B=2"), X.reshape(6, 2)),
    "broadcast": (lambda x, w: x.broadcast("T=2", "M", "K"), np.stack([X, X])),
    "slice and pad": (lambda x, w: x.slice("M", 1, x.size("M")).pad("K", 1, 0), np.pad(X[1:], [(0, 0), (1, 0)])),
    "concat": (lambda x, w: axlane.concat([x, w], "K"), np.hstack([X, W.T])),
    "gather": (lambda x, w: x.gather("K", x.arg_sort("K", descending=True)), -np.sort(-X)),
    "scatter": (
        lambda x, w: x.scatter("K", x.builder.literal(np.array([1, 1]), "I"), x.sum("K"), "add"),
        X + 2 * np.outer(X.sum(1), [0, 1, 0, 0]),
    ),
}


def values() -> tuple[axlane.Value, axlane.Value]:
    b = axlane.Builder()
    return b.input("x", "f32[M, K=4]"), b.input("w", "f32[K=4, M]")


@pytest.mark.parametrize("name", LINES)
def test_a_line_computes_what_numpy_does(name: str) -> None:
    (line, expected), (x, w) = LINES[name], values()
    assert_close(run(x.builder.finish(y=line(x, w)), x=X, w=W), np.asarray(expected))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (lambda x, w: x.contract(w, "Q"), "no axis Q"),
        (lambda x, w: x + values()[0], "another builder"),
        (lambda x, w: x + X, "ndarray"),
        (lambda x, w: x * (2**60 + 1), "rounded"),
        (lambda x, w: x.map("swish"), "silu"),
        (lambda x, w: x.cast("f33"), "element type"),
        (lambda x, w: x.sum(), "name the axes"),
        (lambda x, w: x.sum(1), "axis"),
        (lambda x, w: x.permute(1, 0), "permute"),
        (lambda x, w: bool(x), "select"),
        (lambda x, w: x.builder["z"], '"z"'),
        (lambda x, w: x.builder.bank("b", X, "M"), "2 axes"),
        (lambda x, w: x.builder.bank("b", X, ["M", "K"], provenance={"step": 3}), "note"),
        (lambda x, w: axlane.concat([], "K"), "at least one"),
    ],
)
def test_a_mistake_is_an_error_and_changes_nothing(line: Line, message: str) -> None:
    x, w = values()
    before = x.builder.finish()
    with pytest.raises(axlane.Error, match=message):
        line(x, w)
    assert x.builder.finish() == before


def test_types() -> None:
    found = values()[0].type
    assert (found.dtype, found.axes, found.shape) == (np.dtype("f4"), ("M", "K"), ("M", 4))
    assert found == axlane.Type("f32[M=M, K=4]") != found.with_dtype("f16")
