"""Real networks for the back ends that are checked against the CPU."""

import warnings

import huggingface_hub
import numpy as np
import torch
import torchvision

from models import noise


def minilm():
    ids = np.array([[101, 7592, 2088, 102], [101, 4937, 102, 0]])
    feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
    return huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), feeds


def convnet(name, folder, side=224):
    """One of torchvision's, with random weights."""
    torch.manual_seed(0)
    network, images = torchvision.models.get_model(name), noise(2, 3, side, side)
    # Statistics of real activations keep a random network's values from fading away.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    network(torch.from_numpy(images))
    model = folder / "model.onnx"
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(network.eval(), (torch.from_numpy(images[:1]),), model, input_names=["x"], dynamo=False)
    return model, {"x": images[:1]}
