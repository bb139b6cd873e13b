"""transformers' models as ONNX files."""

import warnings
from pathlib import Path
from typing import Any

import torch


class OneOutput(torch.nn.Module):
    def __init__(self, model: Any, inputs: list[str], output: str) -> None:
        super().__init__()
        self.model, self.inputs, self.output = model, inputs, output

    def forward(self, *values: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.inputs, values, strict=True)))[self.output]


def export(model: Any, example: dict[str, torch.Tensor], output: str, path: Path, open_axes: list[str]) -> None:
    """The inputs' first axes are left open, under the names in `open_axes`."""
    # The older exporter is deprecated, but many times as fast.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            OneOutput(model, list(example), output).eval(),
            tuple(example.values()),
            str(path),
            input_names=list(example),
            output_names=[output],
            dynamic_axes={name: dict(enumerate(open_axes)) for name in example},
            dynamo=False,
        )
