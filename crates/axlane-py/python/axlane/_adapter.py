"""LoRA adapters."""

from collections.abc import Sequence

from . import _builder, _native, _program
from ._guard import FilePath, count, expect, guarded_methods


@guarded_methods
class Adapter:
    """Two thin matrices beside each of some products of a program. A new one changes nothing until it is trained.

    `targets` are the ends of modules' names, or "all-linear". The modules or banks in `whole`, such as a new head, are
    trained whole. The change is scaled by `alpha / rank`, and `alpha` is twice the rank by default.
    """

    def __init__(
        self,
        program: "_program.Program",
        targets: str | Sequence[str] = "all-linear",
        rank: int = 8,
        *,
        alpha: float | None = None,
        whole: str | Sequence[str] = (),
        seed: int = 0,
    ) -> None:
        names = _builder.listed(targets), _builder.listed(whole)
        self._native = _native.Adapter(_of(program), *names, count(rank, "rank"), alpha, count(seed, "seed"))

    @staticmethod
    def load(folder: FilePath) -> "Adapter":
        """Reads a folder in PEFT's format."""
        return wrap(_native.Adapter.load(folder))

    def save(self, folder: FilePath) -> None:
        """Writes PEFT's two files into a folder."""
        self._native.save(folder)

    def attach(self, program: "_program.Program") -> "_program.Program":
        """A copy of the program with the matrices beside its weights."""
        return program._edited(self._native.attach(_of(program)))

    def merge(self, program: "_program.Program") -> "_program.Program":
        """A copy of the program with the matrices added into its weights."""
        return program._edited(self._native.merge(_of(program)))

    @property
    def modules(self) -> list[str]:
        """The names of the adapted modules."""
        return self._native.modules()

    @property
    def labels(self) -> list[str]:
        """The classes of its head, if it has one."""
        return self._native.labels()

    @property
    def parameter_count(self) -> int:
        """The number of values that it trains."""
        return self._native.parameter_count()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Adapter) and self._native == other._native

    def __repr__(self) -> str:
        return f"<Adapter of {self.parameter_count} parameters in {len(self.modules)} modules>"


def _of(program: "_program.Program") -> _native.Program:
    return expect(program, _program.Program, "program")._native


def wrap(native: _native.Adapter) -> Adapter:
    adapter = Adapter.__new__(Adapter)
    adapter._native = native
    return adapter


def native_adapter(adapter: Adapter | FilePath | None) -> _native.Adapter | None:
    """An argument that is an adapter or its folder."""
    if adapter is None:
        return None
    return adapter._native if isinstance(adapter, Adapter) else _native.Adapter.load(adapter)
