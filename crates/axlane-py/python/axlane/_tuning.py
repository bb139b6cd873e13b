"""How a session computes its convolutions."""

import json
import operator
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from . import _native
from ._guard import expect, guarded_methods
from .schedule import Compute, Nest, Schedule, Tiling, _wrap


class TuningWarning(UserWarning):
    """A tuning file is stale or damaged, or a search was cut short."""


@dataclass(frozen=True)
class Pin:
    """An algorithm, such as "direct" or "winograd43", and a tiling for one node. None leaves either to the default."""

    algorithm: str | None = None
    tiling: Tiling | None = None


@guarded_methods
@dataclass(frozen=True)
class Convolution:
    """A layer as a session plans it."""

    node: str
    geometry: dict[str, Any]
    algorithm: str
    tiling: Tiling
    chosen_by: Literal["default", "tuning", "pin"]
    _simd: str = field(repr=False)

    def compute(self) -> Compute:
        """The layer as a declaration, of padded NHWC `data` and HWIO `weight`."""
        return _wrap(Compute, _native.Compute.convolution(json.dumps(self.geometry)))

    def nest(self) -> Nest:
        """The loops of a direct convolution with this layer's tiling."""
        native = _native.Schedule.convolution(json.dumps(self.geometry), json.dumps(asdict(self.tiling)), self._simd)
        return _wrap(Schedule, native).lower(self.compute(), simd=self._simd)


def encode_pins(pins: Mapping[str, Pin]) -> list[tuple[str, str]]:
    return [
        (node, json.dumps(asdict(expect(pin, Pin, f"the pin on {node!r}")), default=operator.index))
        for node, pin in pins.items()
    ]


def decode_layers(text: str, simd: str) -> list[Convolution]:
    return [Convolution(**layer | {"tiling": Tiling(**layer["tiling"]), "_simd": simd}) for layer in json.loads(text)]


def warn(messages: Iterable[str | None]) -> None:
    for message in filter(None, messages):
        # Past this function, the session's method and its guard.
        warnings.warn(message, TuningWarning, stacklevel=4)
