"""Trains a small CNN on a Dask cluster: each worker takes a part of every batch, and all apply the summed gradients.

Usage: python train_on_dask.py [--workers N | --scheduler ADDRESS]
Needs `pip install "dask[distributed]" scikit-learn`.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
from distributed import Client
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import axlane

Arrays = dict[str, NDArray[Any]]


def network() -> axlane.Program:
    b = axlane.Builder()
    x = b.input("x", "f32[B, C=1, H=8, W=8]").conv("conv", "C=16", ["H", "W"], 3, padding=1).relu()
    logits = x.max_pool(["H", "W"], 2).linear("head", ["C", "H", "W"], "K=10")
    return b.finish(loss=logits.cross_entropy(b.input("y", "i64[B]"), "K"))


def batches(steps: int) -> Iterator[Arrays]:
    pixels, digits = load_digits(return_X_y=True)
    for rows in np.random.default_rng(0).integers(0, len(digits), (steps, 65)):
        yield {"x": (pixels[rows] / 16).astype(np.float32).reshape(-1, 1, 8, 8), "y": digits[rows]}


class Replica:
    """A worker's own trainer. All start alike and apply the same gradients, so no weight is sent again."""

    def __init__(self, program: axlane.Program) -> None:
        self.trainer = axlane.Trainer(program, axlane.AdamW(3e-3), threads=1)

    def gradients(self, part: Arrays, share: float) -> tuple[float, Arrays]:
        """The loss is a mean, so each part counts by its `share` of the batch."""
        loss = self.trainer.accumulate(part)
        return share * loss, {name: share * gradient for name, gradient in self.trainer.gradients().items()}

    def apply(self, gradients: Arrays) -> None:
        self.trainer.set_gradients(gradients)
        self.trainer.apply()

    def program(self) -> axlane.Program:
        return self.trainer.program()


def train(client: Client, program: axlane.Program, steps: int) -> tuple[list[float], axlane.Program]:
    """Gives the loss of each step, and the trained program."""
    starts = [client.submit(Replica, program, actor=True, workers=[x], pure=False) for x in client.nthreads()]
    replicas, losses = client.gather(starts), []
    for batch in batches(steps):
        size = len(batch["y"])
        parts = zip(replicas, np.array_split(np.arange(size), len(replicas)), strict=True)
        calls = [own.gradients({k: x[rows] for k, x in batch.items()}, len(rows) / size) for own, rows in parts]
        shares, gradients = zip(*(call.result() for call in calls), strict=True)
        total = {name: np.sum([own[name] for own in gradients], axis=0) for name in gradients[0]}
        for call in [replica.apply(total) for replica in replicas]:
            call.result()
        losses.append(sum(shares))
    return losses, replicas[0].program().result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2, help="processes of a local cluster")
    parser.add_argument("--scheduler", help="the address of a running cluster")
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    local = {"n_workers": arguments.workers, "threads_per_worker": 1, "dashboard_address": None}
    with Client(arguments.scheduler) if arguments.scheduler else Client(**local) as client:
        print(*train(client, network(), arguments.steps)[0], sep="\n")


if __name__ == "__main__":
    main()
