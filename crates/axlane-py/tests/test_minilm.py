"""The examples of docs/guides/python.md, on the real MiniLM."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import axlane
from models import assert_close

PAGE = Path(__file__).parents[3] / "docs" / "guides/python.md"

# From onnxruntime: the first values of each token's state for "hello world".
EXPECTED = [
    [0.176445, 0.039366, 0.077902],
    [-0.451381, 0.28485, 0.430927],
    [-0.101052, 0.308897, -0.243759],
    [-0.413796, 0.077548, -0.110789],
]


@pytest.mark.network
def test_the_manual(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    names: dict[str, Any] = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(example, names)
    assert_close(names["hidden"][0, :, :3], np.array(EXPECTED))
    assert names["session"].get_inputs()[0] == axlane.ValueInfo(
        "input_ids", ["batch_size", "sequence_length"], "tensor(int64)"
    )

    edited, feeds = axlane.Session(names["edited"]), names["feeds"]
    assert edited.program.same_bindings(names["original"])
    assert edited.run(None, feeds)[0].tobytes() == names["changed"].tobytes()
    assert np.abs(names["changed"] - names["hidden"]).max() > 0.01
    [after_silu] = names["original"].node(names["layer"] + "/intermediate_act_fn/Mul_1").outputs
    before, after = edited.run([names["before_gelu"], after_silu], feeds)
    assert_close(after, before / (1 + np.exp(-before)))


@pytest.mark.network
def test_the_readme_of_the_package(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    exec(example, {})
    assert all(link.startswith("https://") for link in re.findall(r"\]\((.*?)\)", readme))
