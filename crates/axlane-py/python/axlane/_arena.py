"""The two pools of storage of a session."""

from . import _native
from ._guard import count, guarded_methods


@guarded_methods
class Arena:
    """A live view of a pool of storage. Sizes are in bytes."""

    __slots__ = ("_native",)

    def __init__(self, native: _native.Arena) -> None:
        self._native = native

    @property
    def leased_count(self) -> int:
        """The blocks in use now."""
        return self._native.stats()["leased_count"]

    @property
    def leased_size(self) -> int:
        """The size of the blocks in use now."""
        return self._native.stats()["leased_size"]

    @property
    def peak_leased_size(self) -> int:
        """The largest `leased_size` so far."""
        return self._native.stats()["peak_leased_size"]

    @property
    def retained_count(self) -> int:
        """The blocks kept for the next lease."""
        return self._native.stats()["retained_count"]

    @property
    def retained_size(self) -> int:
        """The size of the blocks kept for the next lease."""
        return self._native.stats()["retained_size"]

    @property
    def allocated_count(self) -> int:
        """The blocks ever taken from the system."""
        return self._native.stats()["allocated_count"]

    @property
    def allocated_size(self) -> int:
        """The size of the blocks ever taken from the system."""
        return self._native.stats()["allocated_size"]

    @property
    def retention(self) -> tuple[int, bool]:
        """The `size` and `keep_last_run` of `set_retention`."""
        return self._native.retention()

    def set_retention(self, size: int, keep_last_run: bool = False) -> None:
        """Retains at most `size` bytes, or with `keep_last_run` what the last run used if that is more."""
        self._native.set_retention(count(size, "size"), bool(keep_last_run))

    def trim(self) -> int:
        """Frees every retained block, and gives the bytes freed. Leases are not affected."""
        return self._native.trim()

    def __repr__(self) -> str:
        return f"Arena({', '.join(f'{name}={value}' for name, value in sorted(self._native.stats().items()))})"
