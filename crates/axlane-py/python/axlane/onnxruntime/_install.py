"""Standing in for the package `onnxruntime`."""

import importlib
import importlib.metadata
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from ._environment import get_version_string

_NAME = "onnxruntime"
_PARTS = ["", ".capi", ".capi.onnxruntime_pybind11_state"]


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: {_NAME}\nVersion: {get_version_string()}\n" if filename == "METADATA" else None

    def locate_file(self, path: "str | os.PathLike[str]") -> Path:
        return Path(__file__).parent / path


class _Finder(importlib.metadata.DistributionFinder):
    """For the libraries that ask which version is installed before they import it."""

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterator[_Distribution]:
        if context is not None and context.name == _NAME:
            yield _Distribution()


def install() -> None:
    """From here on, `import onnxruntime` gives `axlane.onnxruntime`, whether or not the real one is installed."""
    own = sys.modules[f"axlane.{_NAME}"]
    if sys.modules.get(_NAME) is own:
        return
    if sys.modules.pop(_NAME, None) is not None:
        warnings.warn("onnxruntime was imported before install(); the modules that imported it keep it", stacklevel=2)
    real = importlib.util.find_spec(_NAME)
    # Its tools, such as `onnxruntime.quantization`, are plain Python.
    own.__path__.extend((real and real.submodule_search_locations) or [])
    for part in _PARTS:
        sys.modules[_NAME + part] = importlib.import_module(own.__name__ + part)
    for alias in ["_pybind_state", "onnxruntime_inference_collection"]:
        sys.modules[f"{_NAME}.capi.{alias}"] = getattr(own.capi, alias)
    sys.meta_path.append(_Finder())
