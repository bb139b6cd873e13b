"""Prints the version of each engine's package that this Python has, as JSON."""

import contextlib
import json
from importlib import metadata

versions = {}
for name in ("numpy", "onnxruntime", "openvino", "peft", "torch", "transformers"):
    with contextlib.suppress(metadata.PackageNotFoundError):
        versions[name] = metadata.version(name)
with contextlib.suppress(ImportError):
    import axlane

    versions["axlane"] = axlane.__version__
with contextlib.suppress(ImportError):
    import torch

    if torch.cuda.is_available():
        versions["CUDA"] = f"{torch.version.cuda} on {torch.cuda.get_device_name()}"
print(json.dumps(versions))
