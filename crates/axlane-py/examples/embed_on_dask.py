"""Embeds the lines of a file on a Dask cluster, with one session per worker.

Usage: python embed_on_dask.py CORPUS.txt OUT.npy [--workers N | --scheduler ADDRESS]
Needs `pip install "dask[distributed]" tokenizers`.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, WorkerPlugin, get_worker
from numpy.typing import NDArray
from tokenizers import Tokenizer

import axlane

MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH = 32


class Embedder(WorkerPlugin):
    """Is pickled, weights and all, to each worker once, so that only the client needs the model's files."""

    name = "embedder"

    def __init__(self) -> None:
        self.session = axlane.Session(f"hf:{MODEL}", threads=1)
        self.tokenizer = Tokenizer.from_pretrained(MODEL)
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(256)

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        encodings = self.tokenizer.encode_batch(texts)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        [hidden] = self.session.run(None, feeds)
        sums = (hidden * mask[..., None]).sum(axis=1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def embed_on_worker(texts: list[str]) -> Any:
    return get_worker().plugins[Embedder.name].embed(texts)


def embed(client: Client, texts: list[str]) -> NDArray[np.float32]:
    """A unit vector for each text, in order."""
    client.register_plugin(Embedder())
    # Texts of like length share a batch, so that little is padding.
    order = sorted(range(len(texts)), key=lambda line: len(texts[line]))
    batches = [[texts[line] for line in order[start : start + BATCH]] for start in range(0, len(order), BATCH)]
    vectors: NDArray[np.float32] = np.concatenate(client.gather(client.map(embed_on_worker, batches)))
    return vectors[np.argsort(order)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--workers", type=int, help="processes of a local cluster (default: one for each core)")
    parser.add_argument("--scheduler", help="the address of a running cluster")
    arguments = parser.parse_args()
    with arguments.corpus.open(encoding="utf-8-sig") as lines:
        texts = [line.removesuffix("\n") for line in lines]
    if not texts:
        parser.error(f"{arguments.corpus} has no lines")
    local = {"n_workers": arguments.workers, "threads_per_worker": 1, "dashboard_address": None}
    with Client(arguments.scheduler) if arguments.scheduler else Client(**local) as client:
        vectors = embed(client, texts)
    draft = arguments.out.with_name(f".{arguments.out.name}.npy")
    np.save(draft, vectors)
    draft.replace(arguments.out)


if __name__ == "__main__":
    main()
