"""Pins and tuning files."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import axlane
from axlane.schedule import Schedule, Tiling
from models import assert_close, convolution, noise

WEIGHTS = noise(16, 16, 3, 3)
MODEL, FEEDS = convolution([1, 16, 10, 10], WEIGHTS), {"X": noise(1, 16, 10, 10)}
WINDOWS = np.lib.stride_tricks.sliding_window_view(FEEDS["X"], (3, 3), (2, 3))
EXPECTED = np.einsum("nchwyx,ocyx->nohw", WINDOWS, WEIGHTS)


def test_a_schedule_is_pinned_and_printed() -> None:
    [layer] = axlane.Session(MODEL).convolutions(FEEDS)
    assert (layer.node, layer.chosen_by) == ("conv", "default")
    schedule = Schedule().fuse(["n", "y", "x"], "pixel").split("pixel", 12).parallel("pixel.outer")
    session = axlane.Session(MODEL, pins={"conv": axlane.Pin("direct", schedule.lower(layer.compute()).tiling())})
    assert_close(session.run(None, FEEDS)[0], EXPECTED)

    [layer] = pickle.loads(pickle.dumps(session)).convolutions(FEEDS)
    assert (layer.algorithm, layer.tiling, layer.chosen_by) == ("direct", Tiling(12, 16, "pixels", "outer"), "pin")
    assert "parallel for pixel.outer in 0..6:" in str(layer.nest())
    channels_last = layer.nest().run(FEEDS["X"].transpose(0, 2, 3, 1), WEIGHTS.transpose(2, 3, 1, 0))
    assert_close(channels_last.transpose(0, 3, 1, 2), EXPECTED)


@pytest.mark.parametrize(
    ("node", "algorithm", "message"),
    [
        ("other", "direct", 'take pins are "conv"'),
        ("conv", "fft", "unknown variant `fft`"),
        ("conv", "depthwise", "cannot pin depthwise"),
    ],
)
def test_bad_pins_are_errors(node: str, algorithm: str, message: str) -> None:
    with pytest.raises(axlane.Error, match=message):
        axlane.Session(MODEL, pins={node: axlane.Pin(algorithm)}).run(None, FEEDS)


@pytest.mark.filterwarnings("error")
def test_a_damaged_file_warns_until_it_is_tuned_again(tmp_path: Path) -> None:
    path = tmp_path / "tuning.json"
    path.write_text("{")
    with pytest.warns(axlane.TuningWarning, match="is damaged"):
        session = axlane.Session(MODEL, threads=1, tuning=path)
    with pytest.warns(axlane.TuningWarning, match=r"tuning\.json\.bak"):
        session.tune(FEEDS, path, seconds=600)
    assert_close(axlane.Session(MODEL, threads=1, tuning=path).run(None, FEEDS)[0], EXPECTED)
    with pytest.warns(axlane.TuningWarning, match="threads 2"):
        axlane.Session(MODEL, threads=2, tuning=path)
