"""Shows how far downloads have come, on standard error."""

import contextlib
import sys
import time


class DownloadProgress:
    """One line that is redrawn on a terminal; elsewhere, a line every few seconds."""

    def __init__(self) -> None:
        self._next_report = 0.0

    def __call__(self, file: str, received: int, total: int | None, finished: bool, waiting: str | None) -> None:
        if (received or waiting) and not finished and time.monotonic() < self._next_report:
            return
        name = file if file.isprintable() else ascii(file)
        size = f"{received / 1e6:.1f}" + ("" if total is None else f" of {total / 1e6:.1f}")
        line = f"{'downloaded' if finished else 'downloading'} {name}: {size} MB"
        if waiting:
            line += f" ({waiting})"
        # A closed or missing stream is no reason to lose a download.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            is_terminal = sys.stderr.isatty()
            self._next_report = time.monotonic() + (0.1 if is_terminal else 5.0)
            sys.stderr.write(
                (f"\r{line}\x1b[K" if is_terminal else line) + ("\n" if finished or not is_terminal else "")
            )
            sys.stderr.flush()
