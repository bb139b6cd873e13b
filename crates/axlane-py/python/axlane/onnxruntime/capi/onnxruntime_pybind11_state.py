"""onnxruntime's exceptions, each of which is also an `axlane.Error`."""

import sys
from typing import Any

from ..._native import Error


class Fail(Error):
    """A model cannot be loaded, or a run failed or was terminated."""


class InvalidArgument(Error):
    """An input, a name or an option is wrong."""


class NoSuchFile(Error):
    """The model's file does not exist."""


class InvalidProtobuf(Error):
    """The file is no ONNX model, or is damaged."""


class NotImplemented(Error):
    """The model has an operator that axlane lacks, or an option cannot be honoured."""


class InvalidGraph(Error):
    """Never raised."""


class RuntimeException(Error):
    """Never raised."""


class NoModel(Error):
    """Never raised."""


class EngineError(Error):
    """Never raised."""


class ModelLoaded(Error):
    """Never raised."""


class EPFail(Error):
    """Never raised."""


def __getattr__(name: str) -> Any:
    if name not in getattr(package := sys.modules["axlane.onnxruntime"], "__all__", []):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(package, name)
