"""The loss and gradient of the classifier in ../src/workload/mlp.rs: by hand in f64, by axlane and by PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(x: NDArray[Any], labels: NDArray[Any], *parameters: NDArray[Any]) -> list[NDArray[Any]]:
    layers = list(zip(parameters[::2], parameters[1::2], strict=True))
    inputs: list[NDArray[Any]] = []
    y = x.astype(np.float64)
    for weight, bias in layers:
        inputs.append(np.maximum(y, 0) if inputs else y)
        y = inputs[-1] @ weight.T + bias
    logs = y - np.logaddexp.reduce(y, axis=1, keepdims=True)
    one_hot = np.eye(y.shape[1])[labels]
    cotangent = (np.exp(logs) - one_hot) / len(x)
    gradients: list[NDArray[Any]] = []
    for (weight, _), active in zip(layers[::-1], inputs[::-1], strict=True):
        gradients = [cotangent.T @ active, cotangent.sum(0), *gradients]
        cotangent = cotangent @ weight * (active > 0)
    return [np.asarray(-(logs * one_hot).sum() / len(x)), *gradients]


def axlane_program(batch: int, widths: list[int]) -> Any:
    import axlane

    builder, parameters = axlane.Builder(), []
    x, labels = builder.input("x", f"f32[B={batch}, In={widths[0]}]"), builder.input("labels", f"i64[B={batch}]")
    for layer, width in enumerate(widths[1:]):
        weight = builder.input(f"weight{layer}", f"f32[Out={width}, In={widths[layer]}]")
        bias = builder.input(f"bias{layer}", f"f32[Out={width}]")
        x = ((x.map("relu") if layer else x).contract(weight, "In") + bias).rename("Out", "In")
        parameters += [f"weight{layer}", f"bias{layer}"]
    return builder.finish(loss=-x.log_softmax("In").gather("In", labels).mean("B")).grad(parameters)


def torch_step(*arrays: NDArray[Any]) -> Callable[[], list[Any]]:
    """`autograd.grad` on plain tensors, which is quicker than modules and `backward`."""
    import torch

    torch.set_grad_enabled(True)
    x, labels, *parameters = map(torch.from_numpy, arrays)
    parameters = [parameter.requires_grad_() for parameter in parameters]
    first, *rest = zip(parameters[::2], parameters[1::2], strict=True)
    linear, cross_entropy = torch.nn.functional.linear, torch.nn.functional.cross_entropy

    def step() -> list[Any]:
        y = linear(x, *first)
        for weight, bias in rest:
            y = linear(y.relu_(), weight, bias)
        loss = cross_entropy(y, labels)
        return [loss, *torch.autograd.grad(loss, parameters)]

    return step
