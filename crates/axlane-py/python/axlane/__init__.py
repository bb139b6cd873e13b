"""A CPU tensor runtime: load a model, or write one, and run it.

session = axlane.Session("model.onnx", threads=2)
outputs = session.run(None, {"X": array})
"""

from . import schedule
from ._arena import Arena
from ._builder import Builder, Value, concat
from ._native import VERSION as _VERSION
from ._native import Error, Type, detect_simd_level
from ._profile import Change, Comparison, Group, Profile, Step, Usage
from ._program import Binding, Instruction, Node, Program, load, lora
from ._registry import Registry
from ._session import Session, ValueInfo
from ._tuning import Convolution, Pin, TuningWarning

__version__: str = _VERSION

__all__ = [
    "Arena",
    "Binding",
    "Builder",
    "Change",
    "Comparison",
    "Convolution",
    "Error",
    "Group",
    "Instruction",
    "Node",
    "Pin",
    "Profile",
    "Program",
    "Registry",
    "Session",
    "Step",
    "TuningWarning",
    "Type",
    "Usage",
    "Value",
    "ValueInfo",
    "concat",
    "detect_simd_level",
    "load",
    "lora",
    "schedule",
]
