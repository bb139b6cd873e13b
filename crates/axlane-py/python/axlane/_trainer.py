"""Gradient descent on any program with a scalar loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._adapter import Adapter, native_adapter, wrap
from ._builder import listed
from ._guard import FilePath, count, expect, guarded_methods
from ._native import Error
from ._profile import Profile
from ._program import Program


@dataclass(frozen=True)
class AdamW:
    """As `torch.optim.AdamW`."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01


@dataclass(frozen=True)
class SGD:
    """As `torch.optim.SGD`."""

    lr: float = 1e-3
    momentum: float = 0.0
    weight_decay: float = 0.0


@guarded_methods
class Trainer:
    """Lowers a program's first output, or the value `loss`, which is a scalar. The optimiser is AdamW by default.

    It changes all the weights; or those of the modules or banks in `train`; or only an `adapter`. The learning rate
    rises over `warmup` steps, and with a `schedule` falls to 0 after `steps`. `clip` is the gradients' greatest norm.
    `memory_budget` and `sizes` are those of `Program.grad`. `seed` settles dropout, which is on only for gradients.
    """

    def __init__(
        self,
        program: Program,
        optimizer: AdamW | SGD | None = None,
        *,
        train: str | Sequence[str] | None = None,
        adapter: Adapter | FilePath | None = None,
        loss: str | None = None,
        schedule: Literal["constant", "linear", "cosine"] = "constant",
        steps: int | None = None,
        warmup: int = 0,
        clip: float | None = None,
        memory_budget: int | None = None,
        sizes: Mapping[str, int] | None = None,
        threads: int | None = None,
        device: Literal["cpu", "gpu"] = "cpu",
        seed: int | None = None,
    ) -> None:
        if train is not None and adapter is not None:
            raise Error("with an adapter, name the weights to train as its `whole`")
        if (schedule == "constant") != (steps is None):
            raise Error("a schedule that falls and its number of steps go together")
        request = {
            "optimizer": checked(optimizer) or AdamW(),
            "train": None if train is None else listed(train),
            "loss": loss,
            "schedule": schedule,
            "steps": count(steps or 0, "steps"),
            "warmup": count(warmup, "warmup"),
            "clip": clip,
            "memory_budget": memory_budget,
            "sizes": list((sizes or {}).items()),
            "compute": (threads, device),
            "seed": seed,
        }
        self._program = expect(program, Program, "program")
        self._native = _native.Trainer(program._native, native_adapter(adapter), request)

    def step(self, inputs: Mapping[str, Any]) -> float:
        """One update from one batch. Gives the loss before it."""
        loss = self.accumulate(inputs)
        self.apply()
        return loss

    def accumulate(self, inputs: Mapping[str, Any]) -> float:
        """Adds a batch's gradients to those since the last update. Gives its loss."""
        return self._native.accumulate(inputs)

    def apply(self, scale: float = 1.0) -> float:
        """Updates the weights by `scale` times the gradients so far, and forgets those. Gives their norm."""
        return self._native.apply(scale)

    def evaluate(self, inputs: Mapping[str, Any]) -> float:
        """The loss alone."""
        return self._native.evaluate(inputs)

    def gradients(self) -> dict[str, NDArray[np.float32]]:
        """Copies of the gradients since the last update, by weight."""
        return self._native.gradients()

    def set_gradients(self, gradients: Mapping[str, NDArray[np.float32]]) -> None:
        """Puts these in their place, such as their sums over several machines."""
        self._native.set_gradients(gradients)

    @property
    def trained(self) -> list[str]:
        """The names of the banks that it changes."""
        return self._native.names()

    @property
    def steps(self) -> int:
        """The number of updates so far."""
        return self._native.steps()

    def program(self) -> Program:
        """The program with the weights as they are now, and any adapter attached."""
        return self._program._edited(self._native.program())

    def adapter(self) -> Adapter:
        """The adapter as it is now."""
        trained = self._native.adapter()
        if trained is None:
            raise Error("this trainer was given no adapter")
        return wrap(trained)

    def record_profile(self, on: bool = True) -> None:
        """Switches the timing of the forward and backward passes on or off."""
        self._native.record_profile(bool(on))

    def profiles(self) -> list[Profile]:
        """A profile for each set of shapes that was timed, the most recent first."""
        return [Profile(native) for native in self._native.profiles()]

    def save(self, path: FilePath) -> None:
        """Writes the weights that it changes and the optimiser's state to one safetensors file."""
        self._native.save(path)

    def restore(self, path: FilePath) -> None:
        """Goes back to what a trainer of the same weights saved."""
        self._native.restore(path)


def checked(optimizer: AdamW | SGD | None) -> AdamW | SGD | None:
    if not isinstance(optimizer, AdamW | SGD | None):
        raise Error(f"the optimizer must be an axlane.AdamW or an axlane.SGD, not {optimizer!r}")
    return optimizer
