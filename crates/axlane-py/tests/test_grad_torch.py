"""The gradients of exported PyTorch models, through the `axlane` command, against PyTorch's own.

The command is `$AXLANE`, or the checkout's debug build. Run with `-s` to see the errors.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import axlane

COMMAND = Path(os.environ.get("AXLANE", Path(__file__).parents[3] / "target" / "debug" / "axlane"))


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 7, 2, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.branch = nn.Sequential(
            nn.Conv2d(16, 32, 3, 2, 1, bias=False),
            nn.BatchNorm2d(32),
            nn.Hardswish(),
            nn.Conv2d(32, 32, 3, 1, 2, dilation=2, groups=4),
        )
        self.shortcut = nn.Conv2d(16, 32, 1, 2)
        self.head = nn.Sequential(
            nn.ReLU6(),
            nn.ConvTranspose2d(32, 24, 3, 2),
            nn.Conv2d(24, 24, 5, 2, 2, groups=24),
            nn.SiLU(),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(24, 10),
        )

    def forward(self, x, labels):
        x = self.stem(x)
        return nn.functional.cross_entropy(self.head(self.branch(x) + self.shortcut(x)), labels)


class TransformerBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(48), nn.LayerNorm(48)
        self.qkv, self.out = nn.Linear(48, 144), nn.Linear(48, 48)
        self.mlp = nn.Sequential(nn.Linear(48, 96), nn.GELU(), nn.Linear(96, 48))

    def forward(self, x, labels):
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, 4, 12)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return nn.functional.cross_entropy((x + self.mlp(self.second(x))).mean(1), labels)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [14, 20])
@pytest.mark.parametrize(("kind", "shape"), [(Convolutional, (4, 3, 45, 38)), (TransformerBlock, (4, 19, 48))])
def test_gradients_match(kind: type, shape: tuple[int, ...], opset: int, tmp_path: Path) -> None:
    assert COMMAND.exists(), f"build {COMMAND}, or name the command in $AXLANE"
    torch.manual_seed(0)
    model, x, labels = kind().eval(), torch.randn(shape, requires_grad=True), torch.tensor([3, 1, 4, 1])
    with torch.no_grad():
        # The exporter merges equal tensors, such as the ones and zeros that norms start with.
        for tensor in model.state_dict().values():
            if tensor.is_floating_point():
                tensor += 0.1 * torch.randn_like(tensor)
    source, result = tmp_path / "model.onnx", tmp_path / "gradient.json"
    torch.onnx.export(
        model,
        (x[:2], labels[:2]),
        source,
        input_names=["x", "labels"],
        dynamic_axes={"x": {0: "batch"}, "labels": {0: "batch"}},
        opset_version=opset,
        do_constant_folding=False,
        dynamo=False,
    )
    variables = {"x": x, **dict(model.named_parameters())}
    subprocess.run([COMMAND, "grad", source, result, "--wrt", ",".join(variables)], check=True)
    found = axlane.Session(result).run(None, {"x": x.detach().numpy(), "labels": labels.numpy()})

    loss = model(x, labels)
    expected = [tensor.detach().numpy() for tensor in (loss, *torch.autograd.grad(loss, list(variables.values())))]
    assert [ours.shape for ours in found] == [theirs.shape for theirs in expected]
    errors = [np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in zip(found, expected, strict=True)]
    print(f"{kind.__name__}, opset {opset}: {len(variables)} gradients within {np.max(errors):.1e}")
    assert np.max(errors) <= 1e-4, dict(zip(["loss", *variables], errors, strict=True))
