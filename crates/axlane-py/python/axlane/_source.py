"""Where a model's tokenizer and settings are."""

import os
import warnings

from . import _native
from ._download import DownloadProgress
from ._guard import FilePath
from ._native import Error


class Source:
    """A model's name, and its files once they are needed. Only the name is pickled."""

    def __init__(self, model: FilePath, *, checkpoint: bool = False) -> None:
        if not isinstance(model, str | os.PathLike):
            raise Error(f'a model is a path or "hf:OWNER/NAME", not {type(model).__name__}')
        self._name, self._checkpoint = os.fsdecode(model), checkpoint
        self._found: _native.Source | None = None
        self._folder = os.getcwd()

    def find(self) -> _native.Source:
        is_moved = not self._name.startswith("hf:") and os.getcwd() != self._folder
        if self._found is None or is_moved:
            name = os.path.join(self._folder, self._name) if is_moved else self._name
            self._found = _native.Source(name, self._checkpoint, DownloadProgress())
        return self._found

    def save_beside(self, saved: FilePath) -> None:
        """Copies the tokenizer and the settings to SAVED.files."""
        try:
            self.find().save_companions(saved)
        except Error as cause:
            warnings.warn(f"{saved} is saved without its tokenizer and settings: {cause}", stacklevel=4)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_found": None}
