"""The ONNX operators that PyTorch has no single function for, and the form of a case in `operator_cases`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional as F


@dataclass
class Case:
    """An input is a shape, an `Ordinary` shape, a constant array, or None. The shapes are differentiated by."""

    operator: str
    inputs: list
    reference: Callable
    attributes: dict = field(default_factory=dict)
    opset: int = 23
    outputs: int = 1
    # Where the function has a corner or a jump.
    corners: tuple = (-1.0, 0.0, 1.0)
    # The largest magnitude at which the operator's own result is still accurate in f32.
    limit: float = 1e4


class Ordinary(tuple):
    """The shape of an input that keeps ordinary values while the others take zeros, extremes and ties."""


class Positive(Ordinary):
    """The same, for one that must be above zero."""


def ints(*values):
    return np.array(values, np.int64)


def ordinary(*shape):
    return Ordinary(shape)


def activation(operator, reference, *corners, opset=23, **attributes):
    return Case(operator, [(64,)], reference, attributes, opset, corners=(0.0, *corners), limit=1e30)


def heads(x, count):
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


def attend(q, k, v, bias=0.0, causal=False, cap=None):
    """A query that sees no key gives zeros."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    scores = (cap * torch.tanh(scores / cap) if cap else scores) + bias
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    is_blind = scores.isneginf().all(-1, keepdim=True)
    return scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0) @ v


def attend_merged(q, k, v, groups=2, **settings):
    return attend(heads(q, 2), heads(k, groups), heads(v, groups), **settings).transpose(1, 2).flatten(2)


def bumps(x):
    return 2 * (-0.5 * x**2).exp() - (-0.5 * (x - 1) ** 2).exp()


def rotate(x, cos, sin):
    front, back = x.chunk(2, -1)
    return torch.cat([front * cos - back * sin, back * cos + front * sin], -1)


def rotate_pairs(x, cos, sin):
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * torch.complex(cos, sin)).flatten(-2)


def recurrent(layer, order, **settings):
    """`order` is where ONNX has each of PyTorch's gates."""

    def reference(x, w, r, b):
        tensors = (torch.cat([gates.chunk(len(order))[i] for i in order]) for gates in (w[0], r[0], *b[0].chunk(2)))
        names = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"]
        module = layer(3, 2, dtype=x.dtype, **settings)
        return torch.func.functional_call(module, dict(zip(names, tensors, strict=True)), x)[0][:, None]

    rows = 2 * len(order)
    return [(4, 2, 3), ordinary(1, rows, 3), ordinary(1, rows, 2), ordinary(1, 2 * rows)], reference


def delta_rule(q, k, v, decay, rate):
    state, outputs = torch.zeros(2, 2, dtype=q.dtype), []
    for t in range(q.shape[1]):
        state = state * decay[0, t].exp()
        state = state + torch.outer(k[0, t], rate[0, t] * (v[0, t] - k[0, t] @ state))
        outputs.append(q[0, t] @ state / math.sqrt(2))
    return torch.stack(outputs)[None]


def determinant(x):
    """By minors. `torch.det` has this gradient too, but for rounding, unless it finds the matrix singular."""
    if x.shape[-1] == 1:
        return x[..., 0, 0]
    minors = (determinant(torch.cat([x[..., 1:, :i], x[..., 1:, i + 1 :]], -1)) for i in range(x.shape[-1]))
    return sum((-1) ** i * x[..., 0, i] * minor for i, minor in enumerate(minors))


def at_pixels(image, rows, columns, padding):
    height, width = image.shape[2:]
    grid = torch.stack(torch.broadcast_tensors(columns * 2 / (width - 1) - 1, rows * 2 / (height - 1) - 1), -1)
    return F.grid_sample(image, grid, padding_mode=padding, align_corners=True)


def deformed(x, weights, offsets):
    """For filters of one tap."""
    steps = torch.arange(3.0)
    return F.conv2d(at_pixels(x, steps[:, None] + offsets[:, 0], steps + offsets[:, 1], "zeros"), weights)


def aligned_region(x):
    """Two by two samples in each of two by two bins, from (0.5, 1) to (3.5, 3)."""
    steps = (torch.arange(4.0, dtype=x.dtype) + 0.5) / 4
    return F.avg_pool2d(at_pixels(x, (0.5 + 2 * steps)[None, :, None], (3 * steps)[None, None], "border"), 2)


def length(x, p, axes):
    return torch.linalg.vector_norm(x, p, axes, keepdim=True)


def unit(x, p):
    """ONNX leaves a row of zeros as it is."""
    return x / torch.where(length(x, p, -1) == 0, 1, length(x, p, -1))


def pooled_length(x, p):
    return length(x.unflatten(-1, (-1, 2)), p, -1)[..., 0]


def standardized(x):
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
    return (x - mean) / (length(x - mean, 2, (0, 2, 3)) / math.sqrt(x.numel() / variance.numel()) + 1e-9)


def scattered(reduction):
    def reference(x, updates):
        return x.scatter_reduce(0, torch.tensor([1, 3, 1, 1]), updates, reduction)

    name = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}.get(reduction, reduction)
    return Case("ScatterElements", [(5,), ints(1, 3, 1, 1), (4,)], reference, {"reduction": name}, opset=29)


def sampled(mode, padding, aligned):
    def reference(x, grid):
        name = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
        return F.grid_sample(x, grid, name, padding, aligned)

    attributes = {"mode": mode, "padding_mode": padding, "align_corners": int(aligned)}
    return Case("GridSample", [ordinary(1, 2, 5, 5), (1, 4, 4, 2)], reference, attributes, limit=100.0)


def resized(mode, torch_mode, size, **attributes):
    def reference(x):
        return F.interpolate(x, size, mode=torch_mode, antialias="antialias" in attributes)

    return Case("Resize", [(1, 2, 4, 6), None, None, ints(1, 2, *size)], reference, {"mode": mode, **attributes})


def padded(mode, torch_mode):
    return Case(
        "Pad",
        [(2, 4, 3, 3), ints(0, 0, 1, 2, 0, 0, 2, 1)],
        lambda x: F.pad(x, (2, 1, 1, 2), torch_mode),
        {"mode": mode},
    )


def loss(operator, reference, reduction):
    """PyTorch does not differentiate by the classes' weights, so they are applied here."""
    targets = torch.tensor([2, 0, 1, 2])

    def weighted(x, weights):
        shares = weights[targets] * (targets != 1)
        losses = reference(x, targets, ignore_index=1, reduction="none") * shares
        return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / shares.sum()}[reduction]

    return Case(
        operator, [(4, 3), targets.numpy(), Positive((3,))], weighted, {"ignore_index": 1, "reduction": reduction}
    )


def adam(x, g, mean, squares):
    rate = 0.125 * math.sqrt(1 - 0.75**2) / (1 - 0.5**2)
    return x - rate * (mean + g) / 2 / ((0.75 * squares + 0.25 * g * g).sqrt() + 1e-6)


def spectra(x, window):
    frames = torch.stft(x[..., 0], 4, 2, window=window, center=False, return_complex=True)
    return torch.view_as_real(frames).transpose(1, 2)


def leading(x, count):
    return x.sort(stable=True, descending=True).values[..., :count]


def first_of_each(x):
    return x[np.unique(x.detach().numpy(), return_index=True)[1]]


def softly_gated(x):
    return x * torch.sigmoid(1.702 * x)


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")
