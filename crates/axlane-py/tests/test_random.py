"""When random operators repeat, and when they do not."""

from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import axlane

MODEL = """<ir_version: 10, opset_import: ["" : 21]>
draws (bool go) => (float[4] seeded, float[4] free, float[2, 4] looped, float[4] branched) {
    seeded = RandomUniform<shape = [4], seed = 7.0>()
    free = RandomNormal<shape = [4]>()
    two = Constant<value_int = 2>()
    looped = Loop(two, go) <body = step (int64 i, bool proceed) => (bool again, float[4] row) {
        again = Identity(proceed)
        row = RandomUniform<shape = [4], seed = 8.0>()
    }>
    branched = If(go) <
        then_branch = yes () => (float[4] a) { a = RandomUniform<shape = [4]>() },
        else_branch = no () => (float[4] b) { b = Identity(seeded) }
    >
}"""
FEEDS = {"go": np.array(True)}


@pytest.fixture
def program() -> axlane.Program:
    return axlane.load(onnx.parser.parse_model(MODEL).SerializeToString())


def two_runs(session: Any) -> list[set[float]]:
    """The distinct numbers of each output."""
    runs = [session.run(None, FEEDS) for _ in range(2)]
    return [set(np.ravel(output).tolist()) for output in zip(*runs, strict=True)]


def repeats(first: Any, second: Any) -> list[bool]:
    return [a == b for a, b in zip(two_runs(first), two_runs(second), strict=True)]


def test_runs_and_iterations_differ(program: axlane.Program) -> None:
    assert [len(numbers) for numbers in two_runs(axlane.Session(program, seed=0))] == [8, 8, 16, 8]


def test_only_a_seed_makes_sessions_repeat(program: axlane.Program) -> None:
    saved = axlane.load(program.to_json().encode())
    for seeds, free in [((None, None), False), ((1, 2), False), ((1, 1), True)]:
        sessions = [axlane.Session(own, seed=seed) for own, seed in zip([program, saved], seeds, strict=True)]
        assert repeats(*sessions) == [True, free, True, free]


def test_a_given_state_repeats_a_run(program: axlane.Program) -> None:
    session, feeds = axlane.Session(program), FEEDS | {"axlane.random_state": np.array([3, 4], np.uint64)}
    np.testing.assert_equal(session.run(None, feeds), session.run(None, feeds))
    assert [value.name for value in session.get_inputs()] == ["go"]


def test_an_exported_model_stays_random(program: axlane.Program) -> None:
    model = program.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert [len(numbers) for numbers in two_runs(ort.InferenceSession(model))] == [8, 8, 16, 8]
    assert repeats(ort.InferenceSession(model), ort.InferenceSession(model))[::2] == [True, True]
