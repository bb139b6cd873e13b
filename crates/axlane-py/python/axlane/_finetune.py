"""What the commands `finetune`, `evaluate`, `merge` and `quantize` do."""

import json
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from . import _native
from ._adapter import Adapter, native_adapter
from ._builder import listed
from ._download import DownloadProgress
from ._guard import FilePath, guarded
from ._native import Error
from ._source import Source
from ._trainer import SGD, AdamW, checked

Data: TypeAlias = FilePath | Iterable[Mapping[str, Any]]


@dataclass(frozen=True)
class Losses:
    """Of each step; and of the held-out examples by step, with a classifier's final accuracy on those."""

    training: list[float]
    validation: dict[int, float]
    accuracy: float | None


@dataclass(frozen=True)
class Evaluation:
    """The mean cross-entropy of some tokens or classes, and a classifier's accuracy."""

    loss: float
    predictions: int
    accuracy: float | None

    @property
    def perplexity(self) -> float:
        """`e` to the power of the loss."""
        return math.exp(self.loss)


@guarded
def finetune(
    model: FilePath,
    data: Data,
    out: FilePath,
    *,
    format: str | None = None,
    columns: Mapping[str, str] | None = None,
    length: int | None = None,
    validation: Data | float = 0.0,
    steps: int | None = None,
    epochs: float | None = None,
    batch: int = 4,
    all_weights: bool = False,
    rank: int | None = None,
    alpha: float | None = None,
    targets: str | Sequence[str] | None = None,
    init_adapter: Adapter | FilePath | None = None,
    lr: float | None = None,
    optimizer: AdamW | SGD | None = None,
    schedule: Literal["constant", "linear", "cosine"] = "constant",
    warmup: int = 0,
    clip: float | None = None,
    micro_batch: int | None = None,
    memory_budget: int | None = None,
    seed: int = 0,
    shuffle: bool = True,
    resume: bool = False,
    overwrite: bool = False,
    threads: int | None = None,
    device: Literal["cpu", "gpu"] = "cpu",
    on_step: Callable[[int, int, float], object] | None = None,
) -> Losses:
    """Trains a language model, or an encoder as a classifier, and writes the adapter or the model to the folder `out`.

    `data` is a file or the rows themselves. The keywords are the command's flags. `on_step` gets each step's number,
    the number of all, and its loss.
    """
    if lr is not None and optimizer is not None:
        raise Error("give the learning rate either as lr or in the optimizer")
    request = {
        "out": out,
        "share": validation if isinstance(validation, int | float) else 0.0,
        "held_out": None if isinstance(validation, int | float) else _rows(validation, format, columns),
        "targets": None if targets is None else listed(targets),
        "optimizer": checked(optimizer),
        "lr": lr if optimizer is None else optimizer.lr,
    }
    request |= {"steps": steps, "epochs": epochs, "batch": batch, "all_weights": all_weights, "rank": rank}
    request |= {"alpha": alpha, "schedule": schedule, "warmup": warmup, "clip": clip, "micro_batch": micro_batch}
    request |= {"memory_budget": memory_budget, "seed": seed, "shuffle": shuffle}
    request |= {"resume": resume, "overwrite": overwrite}
    job = _job(model, _rows(data, format, columns), length, (threads, device))
    losses, held_out, accuracy, notes = _native.finetune(
        job, request, native_adapter(init_adapter), on_step or (lambda *_: None)
    )
    _warn(notes)
    return Losses(losses, dict(held_out), accuracy)


@guarded
def evaluate(
    model: FilePath,
    data: Data,
    *,
    adapter: Adapter | FilePath | None = None,
    format: str | None = None,
    columns: Mapping[str, str] | None = None,
    length: int | None = None,
    threads: int | None = None,
    device: Literal["cpu", "gpu"] = "cpu",
) -> Evaluation:
    """How well a model predicts a file, or rows, of the kinds that `finetune` takes."""
    job = _job(model, _rows(data, format, columns), length, (threads, device))
    loss, predictions, accuracy, notes = _native.evaluate(job, native_adapter(adapter))
    _warn(notes)
    return Evaluation(loss, predictions, accuracy)


@guarded
def merge(model: FilePath, adapter: Adapter | FilePath, out: FilePath, *, overwrite: bool = False) -> None:
    """Writes a folder that transformers loads: the model with the adapter in its weights, its tokenizer and labels."""
    merged = native_adapter(adapter)
    if merged is None:
        raise Error("expected an adapter, or its folder")
    _native.merge(Source(model, checkpoint=True).find(), merged, out, overwrite)


@guarded
def quantize(model: FilePath, out: FilePath, type: str, *, threads: int | None = None) -> None:
    """Writes a language model as a GGUF file of the type Q8_0, Q4_0, Q4_K_M, Q5_K_M or Q6_K."""
    _warn(_native.quantize(Source(model, checkpoint=True).find(), out, type, threads))


def _rows(data: Data, format: str | None, columns: Mapping[str, str] | None) -> tuple[object, ...]:
    names = ",".join(f"{known}={own}" for known, own in (columns or {}).items()) or None
    if isinstance(data, str | os.PathLike):
        return data, "", format, names
    # NumPy's numbers, as a table's rows hold them, are not JSON's.
    return None, "\n".join(json.dumps(dict(row), default=lambda x: x.tolist()) for row in data), "json", names


def _job(
    model: FilePath, rows: tuple[object, ...], length: int | None, compute: tuple[int | None, str]
) -> dict[str, Any]:
    name = os.fsdecode(model)
    return {"model": name, "data": rows, "length": length, "compute": compute, "progress": DownloadProgress()}


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=4)
