"""Profiles of sessions."""

import json
import pickle
from pathlib import Path
from typing import Any

import pytest

import axlane
from models import mlp, noise


@pytest.fixture(scope="module")
def profiles() -> list[axlane.Profile]:
    session = axlane.Session(mlp(), threads=1)
    session.run(None, {"x": noise(1, 8)})
    session.record_profile(True)
    for rows in [3] * 4 + [50] * 6:
        session.run(None, {"x": noise(rows, 8)})
    found = session.profiles("two </script> layers")
    session.clear_profiles()
    assert session.profiles() == []
    return found


def test_each_set_of_shapes_has_a_profile(profiles: list[axlane.Profile]) -> None:
    assert [profile.run_count for profile in profiles] == [6, 4]
    profile = profiles[0]
    products = 2 * 50 * (8 * 16 + 16 * 4)
    assert products <= profile.total.flops == sum(step.flops for step in profile.steps) <= products + 50 * 16
    assert 0 < profile.total.seconds <= profile.seconds
    assert "contract_1" in profile.steps[0].nodes
    assert profile.peak_bytes > profile.weight_bytes > 0
    assert profile.is_steady == ("unsteady" not in profile.advice()[0])
    assert profile.steps[-1].outputs == [[50, 4]]
    assert profile.steps[0].kernel.startswith("axlane::")
    assert sorted(at for group in profile.groups("operator") for at in group.steps) == list(range(len(profile.steps)))


def test_reports(profiles: list[axlane.Profile], tmp_path: Path) -> None:
    profile = profiles[0]
    assert "contract_1" in str(profile)
    assert max(map(len, profile.table(width=70).splitlines())) <= 70
    profile.save_chrome_trace(tmp_path / "trace.json")
    profile.save_html(tmp_path / "page.html")
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) > len(profile.steps)
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == profile.to_html()
    assert "two </script>" not in profile.to_html()


def test_saving_and_comparing(profiles: list[axlane.Profile], tmp_path: Path) -> None:
    after, before = profiles
    before.save(tmp_path / "before.json")
    loaded = axlane.Profile.load(tmp_path / "before.json")
    assert loaded.steps == before.steps == pickle.loads(pickle.dumps(before)).steps
    comparison = loaded.compare(after)
    assert {(c.name, c.after) for c in comparison.changes} == {(g.name, g.seconds) for g in after.groups()}
    assert "contract_1" in str(comparison)
    assert "contract_1" in comparison.to_json()


def test_errors(profiles: list[axlane.Profile], tmp_path: Path) -> None:
    wrong: Any = "colour"
    with pytest.raises(axlane.Error, match="colour"):
        profiles[0].groups(wrong)
    with pytest.raises(axlane.Error, match="Profile"):
        profiles[0].compare(wrong)
    with pytest.raises(axlane.Error, match=r"absent\.json"):
        axlane.Profile.load(tmp_path / "absent.json")
