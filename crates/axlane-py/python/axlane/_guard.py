"""Makes `Error` the one exception that leaves the package."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import ParamSpec, TypeAlias, TypeVar

from ._native import Error, Panic

FilePath: TypeAlias = str | os.PathLike[str]

P = ParamSpec("P")
T = TypeVar("T")


def guarded(function: Callable[P, T]) -> Callable[P, T]:
    """Reports any failure of `function`, a wrong argument or a panic included, as an `Error`."""

    @functools.wraps(function)
    def guard(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except Error:
            raise
        except Panic as panic:
            raise Error(f"{function.__qualname__}: internal error: {panic}") from None
        except Exception as cause:
            message = ", ".join([str(cause), *getattr(cause, "__notes__", [])])
            raise Error(f"{function.__qualname__}: {message}") from cause

    return guard


def guarded_methods(cls: type[T]) -> type[T]:
    """Guards the public and special methods of a class."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and not name.endswith("__"):
            continue
        if isinstance(member, staticmethod):
            setattr(cls, name, staticmethod(guarded(member.__func__)))
        elif inspect.isfunction(member):
            setattr(cls, name, guarded(member))
    return cls


def expect(found: T, kind: type, what: str) -> T:
    """Gives `found` back if it is of this kind."""
    if not isinstance(found, kind):
        raise Error(f"{what} must be a {kind.__name__}, not {type(found).__name__}")
    return found


def count(found: int, what: str) -> int:
    """Gives `found` back if it is a whole number that is not negative."""
    if isinstance(found, bool) or not hasattr(found, "__index__") or found < 0:
        raise Error(f"{what} must be a whole number that is not negative, not {found!r}")
    return found
