"""Kernels and custom operators written in Python."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from . import _native
from ._guard import guarded_methods
from ._native import Error, Type

Kernel: TypeAlias = Callable[..., Any]
TypeRule: TypeAlias = Callable[..., Type | str | Sequence[Type | str]]


def _like_first_operand(*operands: Type, **_attributes: object) -> Type:
    if not operands:
        raise Error("an operator without operands needs `result_types`")
    return operands[0]


@guarded_methods
class Registry:
    """The kernels that a session may use. A session reads it on its first run, and keeps what it found.

    With `portable`, it starts with the plain kernels alone, which are much slower than the SIMD ones.
    """

    def __init__(self, *, portable: bool = False) -> None:
        self._portable = bool(portable)
        self._native = _native.Registry(self._portable)
        self._calls: list[tuple[str, tuple[Any, ...]]] = []

    def register(self, library: str, operation: str, dtype: DTypeLike, kernel: Kernel) -> None:
        """Runs `kernel(*arrays, **settings)` for an operation such as "abs" whose first operand has this type."""
        self._add("register", (library, operation, dtype, _callable(kernel, "kernel")))

    def register_custom(
        self, library: str, operator: str, kernel: Kernel, result_types: TypeRule | None = None
    ) -> None:
        """Adds the ONNX operator `domain.OpType`, which `kernel(*arrays, **attributes)` computes.

        `result_types(*types, **attributes)` gives the type of each result. By default there is one, of the first
        operand's type. Register an operator before loading a model that uses it.
        """
        rule = _like_first_operand if result_types is None else _callable(result_types, "result_types")
        self._add("register_custom", (library, operator, rule, _callable(kernel, "kernel")))

    def _add(self, method: str, arguments: tuple[Any, ...]) -> None:
        getattr(self._native, method)(*arguments)
        self._calls.append((method, arguments))

    def __getstate__(self) -> tuple[bool, list[tuple[str, tuple[Any, ...]]]]:
        return self._portable, self._calls

    def __setstate__(self, state: tuple[bool, list[tuple[str, tuple[Any, ...]]]]) -> None:
        Registry.__init__(self, portable=state[0])
        for method, arguments in state[1]:
            self._add(method, arguments)


def _callable(found: Kernel, what: str) -> Kernel:
    if not callable(found):
        raise Error(f"{what} must be callable, not {type(found).__name__}")
    return found
