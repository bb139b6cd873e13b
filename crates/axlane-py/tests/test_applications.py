"""Published applications give the same results on `axlane.onnxruntime`, and never load onnxruntime's library."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "benches/python/applications.py"


@pytest.mark.parametrize("name", ["rapidocr", "silero", "magika", pytest.param("piper", marks=pytest.mark.network)])
def test_an_application(name):
    lines = [[sys.executable, *start, SCRIPT, name, "--repeat", "0"] for start in [["-m", "axlane.onnxruntime"], []]]
    ours, theirs = (json.loads(subprocess.check_output(line)) for line in lines)
    assert (ours["loads_onnxruntime"], theirs["loads_onnxruntime"]) == (False, True)
    found, expected = ours["applications"][name], theirs["applications"][name]
    assert found["words"] == expected["words"]
    assert len(set(expected["numbers"])) > 3
    assert found["numbers"] == pytest.approx(expected["numbers"], abs=1e-3)
