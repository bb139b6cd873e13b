"""The Dask examples, on a local cluster."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "embed_on_dask.py"


@pytest.mark.network
def test_two_workers_give_the_vectors_of_one_session_in_order(tmp_path):
    texts = [f"line {line} " + "word " * (line * 7 % 11) for line in range(70)]
    (tmp_path / "corpus.txt").write_text("\r\n".join(texts), encoding="utf-8-sig")
    subprocess.run([sys.executable, EXAMPLE, "corpus.txt", "out.npy", "--workers", "2"], cwd=tmp_path, check=True)
    expected = runpy.run_path(str(EXAMPLE))["Embedder"]().embed(texts)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-5)


def test_two_workers_follow_the_losses_of_one_process():
    script = EXAMPLE.with_name("train_on_dask.py")
    printed = subprocess.run([sys.executable, script, "--steps", "40"], stdout=subprocess.PIPE, text=True, check=True)
    example = runpy.run_path(str(script))
    trainer = example["Replica"](example["network"]()).trainer
    alone = [trainer.step(batch) for batch in example["batches"](40)]
    assert [float(line) for line in printed.stdout.split()] == pytest.approx(alone, abs=1e-5)
    assert alone[-1] < 0.8 * alone[0]
