"""Declarations, schedules and nests."""

import pickle
from collections.abc import Callable

import numpy as np
import pytest

import axlane
from axlane.schedule import Compute, Schedule
from models import assert_close, noise

MATMUL = Compute("c[i, j] = sum over k of a[i, k] * b[k, j]", {"a": (13, 7), "b": (7, 19)})
A, B = noise(13, 7), noise(7, 19)
TILED = (
    Schedule()
    .tile(("i", "j"), (6, 16))
    .reorder("k", "i.inner", "j.inner")
    .fuse(["i.outer", "j.outer"], "tile")
    .unroll("i.inner")
    .vectorize("j.inner")
    .accumulate("k")
    .pack("a")
    .pack("b", at="tile")
    .parallel("tile")
)


@pytest.mark.parametrize("simd", ["scalar", None])
@pytest.mark.parametrize("schedule", [Schedule(), Schedule().split("k", 3), TILED])
def test_schedules_agree_with_numpy(schedule: Schedule, simd: str | None) -> None:
    assert_close(schedule.lower(MATMUL, threads=2, simd=simd).run(A, np.asfortranarray(B)), A @ B)


def test_a_strided_filter() -> None:
    signal, taps = noise(11), noise(3)
    compute = Compute("y[i] = sum over r of x[2 * i + r] * w[2 - r]", {"x": [11], "w": [3]}, {"i": 5, "r": 3})
    assert (compute.inputs, compute.output_shape, compute.flops) == ({"x": (11,), "w": (3,)}, (5,), 30)
    assert_close(compute.reference(signal, taps), np.convolve(signal, taps, "valid")[::2])


def test_nests_print_and_are_timed() -> None:
    nest = TILED.lower(MATMUL)
    assert "parallel for tile in 0..6:" in str(nest).splitlines()
    timing = nest.time(A, B, min_seconds=0)
    assert timing.runs >= 3 and timing.best <= timing.median


def test_schedules_are_saved() -> None:
    assert Schedule.from_json(TILED.to_json()) == pickle.loads(pickle.dumps(TILED)) == TILED != Schedule()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Schedule().parallel("k").lower(MATMUL), "cannot parallelize `k`: it is a loop of the sum"),
        (lambda: Schedule().split("k", -1), "the factor of 'k' must be a whole number"),
        (lambda: Schedule.from_json("{}"), "not a saved schedule"),
        (lambda: Compute("y[i] = x[i + 1] * x[i]", {"x": [4]}), "runs from 1 to 4"),
        (lambda: TILED.lower(MATMUL).run(A), "expected 2 inputs, got 1"),
        (lambda: TILED.lower(MATMUL).run(A.T, B), r"`a` is f32\[7, 13\]; expected f32\[13, 7\]"),
        (lambda: TILED.lower(MATMUL).run(A, B.astype(float)), "`b` is f64"),
        (lambda: TILED.lower(MATMUL).time(A, B, min_seconds=-1), "not a number of seconds"),
    ],
)
def test_mistakes_are_errors(mistake: Callable[[], object], message: str) -> None:
    with pytest.raises(axlane.Error, match=message):
        mistake()
