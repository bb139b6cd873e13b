"""Ctrl-C, timeouts, cancelling and the memory limit."""

import signal
import threading
import time

import numpy as np
import pytest

import axlane
from models import mlp, noise

FEEDS = {"x": noise(4)}
STEPS = 500


def slow_session(on_step):
    """A chain of steps of 10 ms each. `on_step` gets the number of each."""
    done = []

    def kernel(x):
        time.sleep(0.01)
        done.append(1)
        on_step(len(done))
        return np.abs(x)

    b = axlane.Builder()
    value = b.input("x", "f32[N]")
    for _ in range(STEPS):
        value = (value - 1).map("abs")
    registry = axlane.Registry()
    registry.register("test", "abs", "f32", kernel)
    return axlane.Session(b.finish(y=value), registry=registry), done


def test_an_event_cancels_a_run():
    event = threading.Event()
    session, done = slow_session(lambda step: step == 3 and event.set())
    with pytest.raises(axlane.Error, match="was cancelled"):
        session.run(None, FEEDS, cancel=event)
    assert 3 <= len(done) < STEPS


def test_a_run_fails_at_its_timeout():
    session, done = slow_session(lambda step: None)
    with pytest.raises(axlane.Error, match="passed its deadline"):
        session.run(None, FEEDS, timeout=0.05)
    assert len(done) < STEPS


def test_ctrl_c_stops_a_run_that_never_enters_python():
    b = axlane.Builder()
    matrix = b.input("matrix", "f32[D=512, E=512]")
    value = b.input("x", "f32[N, D=512]")
    for _ in range(4000):
        value = value.contract(matrix, "D").rename("E", "D").map("tanh")
    session = axlane.Session(b.finish(y=value), threads=1)
    session.run(None, {"matrix": noise(512, 512), "x": noise(1, 512)})
    leased_in_handler = []

    def interrupt(*_):
        leased_in_handler.append(session.execution_arena.leased_count)
        raise KeyboardInterrupt

    feeds = {"matrix": noise(512, 512), "x": noise(2048, 512)}
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            session.run(None, feeds)  # 4 TFLOP
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert (leased_in_handler, session.execution_arena.leased_count) == ([1], 0)


def test_the_memory_limit_and_wrong_arguments():
    session = axlane.Session(mlp(), memory_limit=1 << 20)
    with pytest.raises(axlane.Error, match="more than the memory limit of 1048576"):
        session.run(None, {"x": noise(20_000, 8)})
    feeds = {"x": noise(2, 8)}
    for arguments in ({"timeout": -1}, {"timeout": "soon"}, {"timeout": float("nan")}, {"cancel": True}):
        with pytest.raises(axlane.Error, match=next(iter(arguments))):
            session.run(None, feeds, **arguments)
    assert session.run(None, feeds, timeout=float("inf"), cancel=threading.Event())[0].shape == (2, 4)
