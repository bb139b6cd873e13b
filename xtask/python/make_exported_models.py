"""Export two tiny untrained transformers with both of PyTorch's exporters, for the tests that count fused steps.

Usage: python xtask/python/make_exported_models.py
"""

import tempfile
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers

FOLDER = Path(__file__).parents[2] / "crates/axlane/tests/published/exported"
SIZES: dict[str, Any] = {
    "vocab_size": 16,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 32,
    "use_cache": False,
}


class HiddenStates(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def export(model: torch.nn.Module, path: Path, dynamo: bool) -> None:
    names = ["input_ids", "attention_mask"]
    example = (torch.randint(16, (2, 7)), torch.tril(torch.ones(2, 7, dtype=torch.int64), 5))
    free: dict[str, Any] = {"dynamic_axes": {name: {0: "batch", 1: "length"} for name in names}}
    if dynamo:
        free = {"dynamic_shapes": [dict.fromkeys([0, 1], torch.export.Dim.DYNAMIC) for _ in names]}
    with tempfile.TemporaryDirectory() as folder:
        whole = Path(folder) / "model.onnx"
        torch.onnx.export(HiddenStates(model).eval(), example, whole, input_names=names, dynamo=dynamo, **free)
        proto = onnx.load(whole)
    # Stack traces name the folders of whoever exports, and are most of the file.
    graph = proto.graph
    for part in [graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.save(proto, path)


def main() -> None:
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    models = {
        "bert": transformers.BertModel(transformers.BertConfig(**SIZES), add_pooling_layer=False),
        "llama": transformers.LlamaModel(transformers.LlamaConfig(**SIZES, num_key_value_heads=2)),
    }
    for name, model in models.items():
        # An exporter drops biases of 0 and scales of 1.
        for parameter in model.parameters():
            torch.nn.init.normal_(parameter, std=0.5)
        export(model, FOLDER / f"{name}_torchscript.onnx", dynamo=False)
        export(model, FOLDER / f"{name}_torch_export.onnx", dynamo=True)


if __name__ == "__main__":
    main()
