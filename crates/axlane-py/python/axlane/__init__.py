"""A tensor runtime: load a model, or write one, and run it.

session = axlane.Session("model.onnx", threads=2)
outputs = session.run(None, {"X": array})
"""

from . import onnxruntime, schedule
from ._adapter import Adapter
from ._arena import Arena
from ._builder import Builder, Value, concat
from ._finetune import Evaluation, Losses, evaluate, finetune, merge, quantize
from ._generation import Generation, Generator, Stream
from ._native import VERSION as _VERSION
from ._native import Error, Type, detect_simd_level
from ._profile import Change, Comparison, Group, Profile, Step, Usage
from ._program import Binding, Instruction, Node, Program, load, lora
from ._registry import Registry
from ._session import Session, ValueInfo
from ._tasks import Classifier, Embedder, Prediction, Ranked, Reranker, Tokenizer
from ._trainer import SGD, AdamW, Trainer
from ._tuning import Convolution, Pin, TuningWarning

__version__: str = _VERSION

__all__ = [
    "SGD",
    "AdamW",
    "Adapter",
    "Arena",
    "Binding",
    "Builder",
    "Change",
    "Classifier",
    "Comparison",
    "Convolution",
    "Embedder",
    "Error",
    "Evaluation",
    "Generation",
    "Generator",
    "Group",
    "Instruction",
    "Losses",
    "Node",
    "Pin",
    "Prediction",
    "Profile",
    "Program",
    "Ranked",
    "Registry",
    "Reranker",
    "Session",
    "Step",
    "Stream",
    "Tokenizer",
    "Trainer",
    "TuningWarning",
    "Type",
    "Usage",
    "Value",
    "ValueInfo",
    "concat",
    "detect_simd_level",
    "evaluate",
    "finetune",
    "load",
    "lora",
    "merge",
    "onnxruntime",
    "quantize",
    "schedule",
]
