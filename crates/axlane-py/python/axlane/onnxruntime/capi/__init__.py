"""Where onnxruntime keeps its exceptions, and the modules from which programs also import its classes."""

import sys

from . import onnxruntime_pybind11_state

_pybind_state = onnxruntime_pybind11_state
onnxruntime_inference_collection = sys.modules["axlane.onnxruntime"]

__all__ = ["onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
