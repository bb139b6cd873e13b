"""Where a run's time and memory go."""

import functools
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from . import _native
from ._guard import FilePath, count, expect, guarded_methods

GroupBy: TypeAlias = Literal["node", "operator", "layer"]


@dataclass(frozen=True)
class Usage:
    """What some steps did together."""

    seconds: float
    flops: int
    bytes: int
    limit_share: float | None
    """The time at the machine's limits over the time taken."""
    bound: str | None
    """Which limit binds."""


@dataclass(frozen=True)
class Step(Usage):
    """One kernel call."""

    nodes: list[str]
    """The source nodes that were fused into it."""
    operator: str
    layer: str
    kernel: str
    simd: str
    fallback: bool
    """Whether the kernel is a portable one, used for want of a tuned one."""
    inputs: list[list[int]]
    weights: list[list[int]]
    """The shapes of those that the kernel holds, which are not among its inputs."""
    outputs: list[list[int]]
    live_bytes: int
    start: float
    """Seconds after the start of the run."""


@dataclass(frozen=True)
class Group(Usage):
    """Steps that share a node, an operator or a layer."""

    name: str
    steps: list[int]
    """Positions in `Profile.steps`."""


@dataclass(frozen=True)
class Change:
    """A group's seconds in each of two profiles, or None in one that lacks it."""

    name: str
    before: float | None
    after: float | None


@guarded_methods
class Profile:
    """A typical run of a session, from `Session.profiles` or `Profile.load`. It prints as a table."""

    def __init__(self, native: _native.Profile) -> None:
        self._native = expect(native, _native.Profile, "the source of a profile")

    @staticmethod
    def load(path: FilePath) -> "Profile":
        """Reads what `save` wrote."""
        return Profile(_native.Profile.load(path))

    @staticmethod
    def from_json(text: str) -> "Profile":
        """Reads what `to_json` gave."""
        return Profile(_native.Profile.from_json(text))

    @property
    def title(self) -> str:
        """What was run."""
        return self._native.title()

    @property
    def notes(self) -> dict[str, str]:
        """Facts about the run, such as the input sizes."""
        return self._native.notes()

    @property
    def seconds(self) -> float:
        """The time of the typical run, with what was spent between steps."""
        return self._native.seconds()

    @property
    def run_count(self) -> int:
        """How many runs it sums up."""
        return self._native.run_count()

    @property
    def peak_bytes(self) -> int:
        """The weights, and the most arena bytes that any step had in use."""
        return self._native.peak_bytes()

    @property
    def weight_bytes(self) -> int:
        """The memory that the weights take, in every form in which they are held."""
        return self._native.weight_bytes()

    @property
    def is_steady(self) -> bool:
        """Whether at most 15% of the run is noise. More means that something else had the CPU."""
        return self._native.is_steady()

    @property
    def limits(self) -> tuple[float, float]:
        """The machine's measured multiply-add rate in GFLOP/s, and its bandwidth in GB/s."""
        return self._native.limits()

    @property
    def total(self) -> Usage:
        """What all the steps did together."""
        return Usage(**self._native.total())

    @functools.cached_property
    def steps(self) -> tuple[Step, ...]:
        """The steps, in the order they run."""
        return tuple(Step(**step, **usage) for step, usage in self._native.steps())

    def groups(self, by: GroupBy = "node") -> list[Group]:
        """Every step in one group, the longest group first."""
        return [Group(name=name, steps=steps, **usage) for name, steps, usage in self._native.groups(by)]

    def advice(self) -> list[str]:
        """Where most time could be won, in plain words."""
        return self._native.advice()

    def table(self, by: GroupBy = "node", rows: int = 20, width: int | None = None) -> str:
        """The longest groups and the advice, by default as wide as the terminal."""
        return self._native.table(by, count(rows, "rows"), _columns(width))

    def to_json(self) -> str:
        """The versioned JSON form."""
        return self._native.to_json()

    def to_chrome_trace(self) -> str:
        """The run as a trace that Perfetto opens."""
        return self._native.to_chrome_trace()

    def to_html(self) -> str:
        """One self-contained page with a timeline, a roofline plot and a table."""
        return self._native.to_html()

    def save(self, path: FilePath) -> None:
        """Writes the JSON form."""
        self._native.save(path)

    def save_chrome_trace(self, path: FilePath) -> None:
        """Writes the trace."""
        self._native.save_chrome_trace(path)

    def save_html(self, path: FilePath) -> None:
        """Writes the page."""
        self._native.save_html(path)

    def compare(self, after: "Profile", by: GroupBy = "node") -> "Comparison":
        """Matches this profile with a later one, group by group."""
        return Comparison(self, after, by)

    def __str__(self) -> str:
        return self.table()

    def __repr__(self) -> str:
        return f"<Profile of {self.title!r}: {len(self.steps)} steps in {self.seconds:.3g} s>"

    def __reduce__(self) -> tuple[Callable[[str], "Profile"], tuple[str]]:
        return Profile.from_json, (self.to_json(),)


@guarded_methods
class Comparison:
    """Two profiles, matched group by group. `changes` has the largest first. It prints as a table."""

    def __init__(self, before: Profile, after: Profile, by: GroupBy = "node") -> None:
        self.before, self.after, self.by = expect(before, Profile, "before"), expect(after, Profile, "after"), by
        self.changes = [Change(*change) for change in before._native.changes(after._native, by)]

    def table(self, rows: int = 20, width: int | None = None) -> str:
        """The largest changes, and what else differs between the profiles."""
        return self.before._native.comparison_table(self.after._native, self.by, count(rows, "rows"), _columns(width))

    def to_json(self) -> str:
        """The run times and every change."""
        return self.before._native.comparison_json(self.after._native, self.by)

    def __str__(self) -> str:
        return self.table()


def _columns(width: int | None) -> int:
    return shutil.get_terminal_size((120, 24)).columns if width is None else count(width, "width")
