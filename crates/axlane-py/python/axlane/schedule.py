"""Declare a sum of products, schedule its loops, and run them.

matmul = Compute("c[i, j] = sum over k of a[i, k] * b[k, j]", {"a": (50, 30), "b": (30, 40)})
nest = Schedule().reorder("k", "j").vectorize("j").lower(matmul)
print(nest)
c = nest.run(a, b)
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._guard import count, expect, guarded_methods

__all__ = ["Compute", "Nest", "Schedule", "Tiling", "Timing"]

T = TypeVar("T")


def _wrap(cls: type[T], native: object) -> T:
    wrapper = object.__new__(cls)
    vars(wrapper)["_native"] = native
    return wrapper


@dataclass(frozen=True)
class Timing:
    """The median and the shortest time of a run, in seconds, and the rate of the median run."""

    median: float
    best: float
    runs: int
    gflops: float


@dataclass(frozen=True)
class Tiling:
    """The two outer loops of a convolution: over blocks of this many output pixels and channels."""

    pixels: int
    channels: int
    outer: Literal["pixels", "channels"] = "pixels"
    parallel: Literal["none", "outer", "both"] = "both"


@guarded_methods
class Compute:
    """`out[AXES] = sum over AXES of a[INDICES] * b[INDICES]`, on float32 arrays, with indices affine in the axes.

    `inputs` gives each array's shape, in the order in which runs take them. `extents` gives the size of each axis; one
    that is by itself the index of some dimension may be left to take that dimension's size.
    """

    def __init__(
        self, formula: str, inputs: Mapping[str, Sequence[int]], extents: Mapping[str, int] | None = None
    ) -> None:
        shapes = [(name, [count(size, f"a size of {name!r}") for size in shape]) for name, shape in inputs.items()]
        sizes = [(axis, count(size, f"the extent of {axis!r}")) for axis, size in (extents or {}).items()]
        self._native = _native.Compute(formula, shapes, sizes)

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input."""
        return {name: tuple(shape) for name, shape in self._native.inputs()}

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The extents of the output's axes."""
        return tuple(self._native.output_shape())

    @property
    def flops(self) -> int:
        """The multiplications and additions of one run."""
        return self._native.flops()

    def reference(self, *arrays: NDArray[np.float32]) -> NDArray[np.float32]:
        """The output, by plain loops that sum in float64."""
        return self._native.reference(arrays)

    def __repr__(self) -> str:
        return self._native.formula()


@guarded_methods
class Nest:
    """Scheduled loops, from `Schedule.lower`. They print as pseudo-code."""

    _native: _native.Nest

    def run(self, *arrays: NDArray[np.float32]) -> NDArray[np.float32]:
        """Runs the loops on the inputs, in the order declared."""
        return self._native.run(arrays)

    def time(self, *arrays: NDArray[np.float32], min_seconds: float = 0.2) -> Timing:
        """Runs once to warm the caches, then repeats for at least `min_seconds` and three runs."""
        return Timing(*self._native.time(arrays, min_seconds))

    def tiling(self) -> Tiling:
        """The two outer loops of a channels-last convolution, which can be pinned on a model's node."""
        return Tiling(**json.loads(self._native.tiling()))

    def __repr__(self) -> str:
        return self._native.text()


@guarded_methods
class Schedule:
    """How to order and run a declaration's loops. Each method gives a new schedule, and `lower` checks it."""

    def __init__(self) -> None:
        self._native = _native.Schedule(None)

    def split(self, axis: str, factor: int) -> "Schedule":
        """Replaces a loop by `AXIS.outer` and `AXIS.inner`, of `factor` iterations. The last piece may be short."""
        return _wrap(Schedule, self._native.split(axis, count(factor, f"the factor of {axis!r}")))

    def tile(self, axes: tuple[str, str], factors: tuple[int, int]) -> "Schedule":
        """Splits two loops, and orders the two outer pieces before the two inner ones."""
        return _wrap(Schedule, self._native.tile(axes, [count(factor, "a factor") for factor in factors]))

    def reorder(self, *axes: str) -> "Schedule":
        """Puts these loops in this order, outermost first, in the places that they hold between them."""
        return _wrap(Schedule, self._native.reorder(axes))

    def fuse(self, axes: Sequence[str], name: str) -> "Schedule":
        """Replaces adjacent loops, outermost first, by one loop called `name`."""
        return _wrap(Schedule, self._native.fuse(axes, name))

    def unroll(self, axis: str) -> "Schedule":
        """Makes a loop the rows of a register tile, or unrolls the innermost loop that is not vectorized by 4."""
        return _wrap(Schedule, self._native.unroll(axis))

    def vectorize(self, axis: str) -> "Schedule":
        """Runs the innermost loop in SIMD lanes. Along it, each array must be contiguous or constant."""
        return _wrap(Schedule, self._native.vectorize(axis))

    def parallel(self, axis: str) -> "Schedule":
        """Shares one loop over the output among threads."""
        return _wrap(Schedule, self._native.parallel(axis))

    def accumulate(self, axis: str) -> "Schedule":
        """Keeps the results in registers for the whole of a loop of the sum, making it a register tile."""
        return _wrap(Schedule, self._native.accumulate(axis))

    def pack(self, input: str, at: str | None = None) -> "Schedule":
        """Copies an input into the order in which the loops read it: once a run, or in each iteration of `at`."""
        return _wrap(Schedule, self._native.pack(input, at))

    def lower(self, compute: Compute, threads: int | None = None, simd: str | None = None) -> Nest:
        """Applies the transformations. `threads` and `simd` are as for a session."""
        threads = None if threads is None else count(threads, "threads")
        return _wrap(Nest, self._native.lower(expect(compute, Compute, "compute")._native, threads, simd))

    def to_json(self) -> str:
        """The saved form, which carries a version."""
        return self._native.to_json()

    @staticmethod
    def from_json(text: str) -> "Schedule":
        """Reads the saved form."""
        return _wrap(Schedule, _native.Schedule(expect(text, str, "text")))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(self.to_json())

    def __reduce__(self) -> tuple[Any, ...]:
        return Schedule.from_json, (self.to_json(),)

    def __repr__(self) -> str:
        return f"Schedule.from_json({self.to_json()!r})"
