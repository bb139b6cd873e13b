"""The stubs describe the module that was built."""

import subprocess
import sys
from pathlib import Path

import axlane


def test_the_stubs_match_the_native_module(tmp_path: Path) -> None:
    assert Path(axlane.__file__).with_name("py.typed").exists()
    command = [sys.executable, "-m", "mypy.stubtest", "axlane._native"]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout + checked.stderr
