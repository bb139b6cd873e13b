"""Every ONNX operator that import expands, with its inputs and its counterpart in PyTorch."""

import math

import numpy as np
import torch
from torch.nn import functional as F

from torch_operators import (
    Case,
    Positive,
    activation,
    adam,
    aligned_region,
    attend,
    attend_merged,
    deformed,
    delta_rule,
    determinant,
    first_of_each,
    ints,
    leading,
    length,
    loss,
    ordinary,
    padded,
    pooled_length,
    recurrent,
    resized,
    rotate,
    rotate_pairs,
    sampled,
    scattered,
    softly_gated,
    spectra,
    standardized,
    tanh_gelu,
    unit,
)

IMAGE, ROWS, SQUARE = (2, 4, 3, 3), (4, 5), (4, 4)
CHANNELS = [ordinary(4), ordinary(4)]
LAST = ints(-1)
HEADS = [(1, 2, 3, 4), ordinary(1, 2, 3, 4), ordinary(1, 2, 3, 4)]
TOKENS = [(1, 3, 4), ordinary(1, 3, 4), ordinary(1, 3, 4)]
SEEN = np.array([[False, False, False], [True, False, True], [True, True, True]])
HIDDEN = torch.where(torch.from_numpy(SEEN), 0, -math.inf)
STEP = [np.array(0.125, np.float32), np.array(2), (8,), (8,)]
BYTES = np.array([[0, 255, 7], [128, 1, 7]], np.uint8)
FLOATS = torch.from_numpy(BYTES).double()
MICROSOFT, TRAINING = "com.microsoft.", "ai.onnx.preview.training."

CASES = [
    activation("Elu", F.elu),
    activation("Elu", lambda x: F.elu(x, 0.25), alpha=0.25),
    activation("Selu", F.selu),
    activation("Celu", lambda x: F.celu(x, 0.5), alpha=0.5),
    activation("LeakyRelu", lambda x: F.leaky_relu(x, 0.25), alpha=0.25),
    activation("LeakyRelu", lambda x: F.leaky_relu(x, 3), alpha=3.0),
    activation("LeakyRelu", lambda x: F.leaky_relu(x, 0), alpha=0.0),
    activation("HardSigmoid", F.hardsigmoid, -3.0, 3.0, alpha=1 / 6),
    activation("HardSwish", F.hardswish, -3.0, 3.0),
    activation("ThresholdedRelu", lambda x: F.threshold(x, 1, 0), 1.0),
    activation("Shrink", F.softshrink, -0.5, 0.5, bias=0.5),
    activation("Shrink", F.hardshrink, -0.5, 0.5),
    activation("Softsign", F.softsign),
    activation("Softplus", F.softplus),
    activation("Mish", F.mish),
    activation("Gelu", F.gelu),
    activation("Gelu", tanh_gelu, approximate="tanh"),
    activation("Swish", F.silu, opset=24),
    activation("Swish", softly_gated, opset=24, alpha=1.702),
    activation(MICROSOFT + "QuickGelu", softly_gated),
    activation("Clip", lambda x: x.clamp(-1, 2), -1.0, 2.0, opset=10, min=-1.0, max=2.0),
    Case("Clip", [(32,), np.float32(-1), np.float32(1)], lambda x: x.clamp(-1, 1), limit=1e30),
    Case("Clip", [(32,), ()], lambda x, low: x.clamp(low), limit=1e30),
    Case("Clip", [(32,), None, ()], lambda x, high: x.clamp(None, high), limit=1e30),
    Case("PRelu", [(8, 4), ordinary(4)], F.prelu, limit=1e30),
    Case("GeGLU", [(32,), ordinary(32)], lambda x, y: F.gelu(x) * y, opset=29, limit=1e30),
    Case("SwiGLU", [(32,), ordinary(32)], lambda x, y: F.silu(x) * y, opset=29, limit=1e30),
    Case(MICROSOFT + "BiasGelu", [ROWS, (5,)], lambda x, b: F.gelu(x + b), limit=1e30),
    Case(MICROSOFT + "FastGelu", [ROWS, (5,)], lambda x, b: tanh_gelu(x + b), limit=1e30),
    Case("Max", [ROWS] * 3, lambda a, b, c: a.maximum(b).maximum(c), limit=1e30),
    Case("Min", [ROWS, (5,)], torch.minimum, limit=1e30),
    Case("Mean", [ROWS] * 3, lambda a, b, c: (a + b + c) / 3, limit=1e30),
    Case("Sum", [ROWS, (5,), ()], lambda a, b, c: a + b + c, limit=1e30),
    Case("Pow", [(32,), np.array(3)], lambda x: x**3),
    Case("Pow", [(32,), np.array(0)], lambda x: x**0),
    Case("Dropout", [ROWS, np.float32(0), np.array(True)], lambda x: x, limit=1e30),
    Case("Dropout", [ROWS, np.float32(1), np.array(True)], lambda x: F.dropout(x, 1), limit=1e30),
    Case("Softmax", [IMAGE], lambda x: x.flatten(1).softmax(1).view(IMAGE), opset=11, limit=1e30),
    Case("LogSoftmax", [IMAGE], lambda x: x.flatten(1).log_softmax(1).view(IMAGE), opset=11),
    Case("ReduceL1", [ROWS, LAST], lambda x: length(x, 1, -1), limit=1e30),
    Case("ReduceL2", [ROWS, LAST], lambda x: length(x, 2, -1), limit=1e15),
    Case("ReduceSumSquare", [ROWS, LAST], lambda x: x.square().sum(-1, keepdim=True), limit=1e15),
    Case("ReduceLogSum", [Positive(ROWS), LAST], lambda x: x.sum(-1, keepdim=True).log()),
    Case("ReduceLogSumExp", [ROWS, LAST], lambda x: x.logsumexp(-1, keepdim=True)),
    Case("ReduceProd", [ROWS, LAST], lambda x: x.prod(-1, keepdim=True)),
    Case("ReduceMax", [ROWS, LAST], lambda x: x.amax(-1, keepdim=True), limit=1e30),
    Case("ReduceMin", [ROWS, LAST], lambda x: x.amin(-1, keepdim=True), limit=1e30),
    Case("CumSum", [ROWS, np.array(1)], lambda x: x.flip(1).cumsum(1).flip(1) - x, {"exclusive": 1, "reverse": 1}),
    Case("CumProd", [ROWS, np.array(1)], lambda x: x.cumprod(1), opset=26),
    Case("LogCumSumExp", [ROWS], lambda x: x.logcumsumexp(1), {"axis": 1}, opset=29, limit=300.0),
    *(loss("NegativeLogLikelihoodLoss", F.nll_loss, reduction) for reduction in ("mean", "none")),
    *(loss("SoftmaxCrossEntropyLoss", F.cross_entropy, reduction) for reduction in ("mean", "sum")),
    Case(
        "BatchNormalization",
        [IMAGE, *CHANNELS, ordinary(4), Positive((4,))],
        lambda x, s, b, m, v: ((x.movedim(1, 3) - m) / (v + 1e-5).sqrt() * s + b).movedim(3, 1),
    ),
    Case(
        "BatchNormalization",
        [IMAGE, *CHANNELS, np.zeros(4, np.float32), np.ones(4, np.float32)],
        lambda x, s, b: F.batch_norm(x, None, None, s, b, training=True),
        {"training_mode": 1},
    ),
    Case("InstanceNormalization", [IMAGE, *CHANNELS], lambda x, s, b: F.instance_norm(x, weight=s, bias=b)),
    Case("GroupNormalization", [IMAGE, *CHANNELS], lambda x, s, b: F.group_norm(x, 2, s, b), {"num_groups": 2}),
    Case(
        "LayerNormalization",
        [SQUARE, *CHANNELS],
        lambda x, s, b: (F.layer_norm(x, [4], s, b), x.mean(1, True), (x.var(1, False, True) + 1e-5).rsqrt()),
        outputs=3,
    ),
    *(
        Case(name, [SQUARE, ordinary(4)], lambda x, s: F.rms_norm(x, [4], s, 1e-5), limit=1e15)
        for name in ("RMSNormalization", "SimplifiedLayerNormalization")
    ),
    Case(
        MICROSOFT + "SkipLayerNormalization",
        [SQUARE, SQUARE, *CHANNELS],
        lambda x, y, s, b: F.layer_norm(x + y, [4], s, b, 1e-12),
    ),
    Case(
        MICROSOFT + "SkipSimplifiedLayerNormalization",
        [SQUARE, SQUARE, ordinary(4)],
        lambda x, y, s: F.rms_norm(x + y, [4], s, 1e-12),
    ),
    Case(
        MICROSOFT + "EmbedLayerNormalization",
        [np.array([[2, 0, 2]], np.int32), None, SQUARE, (3, 4), None, *CHANNELS],
        lambda words, places, s, b: F.layer_norm(words[[2, 0, 2]] + places, [4], s, b, 1e-12)[None],
    ),
    *(Case("LpNormalization", [ROWS], lambda x, p=p: unit(x, p), {"p": p}) for p in (1, 2)),
    Case("MeanVarianceNormalization", [IMAGE], standardized),
    Case("LRN", [IMAGE], lambda x: F.local_response_norm(x, 3), {"size": 3}),
    *(
        Case("LpPool", [(2, 3, 8)], lambda x, p=p: pooled_length(x, p), {"p": p, "kernel_shape": [2], "strides": [2]})
        for p in (1, 2, 3)
    ),
    *(Case("GlobalLpPool", [IMAGE], lambda x, p=p: length(x, p, (2, 3)), {"p": p}) for p in (2, 3)),
    Case("GlobalMaxPool", [IMAGE], lambda x: x.amax((2, 3), keepdim=True), limit=1e30),
    Case(
        "MaxPool",
        [IMAGE],
        lambda x: F.max_pool2d(x, 2, 2, 1),
        {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4},
    ),
    Case(
        "AveragePool",
        [IMAGE],
        lambda x: F.avg_pool2d(x, 2, ceil_mode=True),
        {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1},
    ),
    Case(
        "MaxUnpool",
        [(1, 1, 2), ints(1, 2)[None, None]],
        lambda x: F.max_unpool1d(x, torch.tensor([[[1, 2]]]), 2),
        {"kernel_shape": [2], "strides": [2]},
    ),
    Case("Conv", [IMAGE, (6, 2, 2, 2), (6,)], lambda x, w, b: F.conv2d(x, w, b, groups=2), {"group": 2}),
    Case(
        "ConvTranspose",
        [IMAGE, (4, 2, 3, 3), (2,)],
        lambda x, w, b: F.conv_transpose2d(x, w, b, 2),
        {"strides": [2, 2]},
    ),
    Case(
        MICROSOFT + "FusedConv",
        [IMAGE, (2, 4, 1, 1)],
        lambda x, w: F.elu(F.conv2d(x, w)),
        {"activation": "Elu", "activation_params": [1.0]},
    ),
    Case(
        "CausalConvWithState",
        [(1, 2, 5), ordinary(2, 1, 3)],
        lambda x, w: F.silu(F.conv1d(F.pad(x, (2, 0)), w, groups=2)),
        {"activation": "silu"},
        opset=27,
    ),
    Case("Col2Im", [(1, 4, 4), ints(3, 3), ints(2, 2)], lambda x: F.fold(x, 3, 2)),
    Case("DeformConv", [ordinary(1, 2, 3, 3), ordinary(2, 2, 1, 1), (1, 2, 3, 3)], deformed),
    Case(
        "RoiAlign",
        [(1, 2, 5, 5), np.float32([[0.5, 1, 3.5, 3]]), ints(0)],
        aligned_region,
        {"output_height": 2, "output_width": 2, "sampling_ratio": 2},
    ),
    *(
        sampled(mode, padding, aligned)
        for mode in ("linear", "nearest", "cubic")
        for padding in ("zeros", "border", "reflection")
        for aligned in (False, True)
    ),
    Case("AffineGrid", [(2, 2, 3), ints(2, 1, 3, 4)], lambda x: F.affine_grid(x, [2, 1, 3, 4], False)),
    resized("linear", "bilinear", (7, 4)),
    resized("linear", "bilinear", (2, 2), antialias=1, exclude_outside=1),
    resized("cubic", "bicubic", (7, 4)),
    resized("nearest", "nearest-exact", (8, 5), nearest_mode="round_prefer_ceil"),
    Case("Upsample", [IMAGE, np.float32([1, 1, 2, 3])], lambda x: F.interpolate(x, scale_factor=(2, 3)), opset=9),
    Case(
        "Gemm",
        [ROWS, SQUARE, (4,)],
        lambda a, b, c: torch.addmm(c, a.T, b, alpha=2, beta=0.5),
        {"transA": 1, "alpha": 2.0, "beta": 0.5},
    ),
    Case(MICROSOFT + "FusedGemm", [SQUARE, ROWS], lambda a, b: F.selu(a @ b), {"activation": "Selu"}),
    *(
        Case(MICROSOFT + name, [ROWS, ROWS], lambda a, b: 2 * a @ b.T, {"transB": 1, "alpha": 2.0})
        for name in ("FusedMatMul", "TransposeMatMul")
    ),
    Case(
        "GroupedMatMul", [(3, 4), (2, 4, 5), ints(1, 0, 1)[:, None]], lambda x, w: x[:, None] @ w[[1, 0, 1]], opset=29
    ),
    Case("Einsum", [SQUARE, ROWS, (5,)], lambda *all: torch.einsum("ii,ij,j->j", *all), {"equation": "ii,ij,j->j"}),
    *(Case("Det", [(40, size, size)], determinant) for size in (1, 2, 3, 4)),
    Case("DFT", [(2, 6, 2)], lambda x: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x)))),
    Case("STFT", [(2, 8, 1), np.array(2), (4,)], spectra),
    Case("DequantizeLinear", [BYTES, (3,)], lambda scales: FLOATS * scales),
    Case(MICROSOFT + "DequantizeLinear", [BYTES, ()], lambda scale: FLOATS * scale),
    Case(
        MICROSOFT + "MatMulNBits",
        [(2, 16), np.full((2, 1, 8), 0x5B, np.uint8), (2,)],
        lambda x, scales: x @ (torch.tensor([3.0, -3.0] * 8)[:, None] * scales),
        {"K": 16, "N": 2, "bits": 4, "block_size": 16},
    ),
    Case(
        MICROSOFT + "MatMulBnb4",
        [(2, 16), np.full(16, 0xF0, np.uint8), (2,)],
        lambda x, scales: x @ (torch.tensor([1.0, -1.0] * 8)[:, None] * scales),
        {"K": 16, "N": 2, "quant_type": 1, "block_size": 16},
    ),
    Case(
        MICROSOFT + "GatherBlockQuantized",
        [np.full((2, 16), 130, np.uint8), ints(1, 1), (2, 1)],
        lambda scales: 2 * scales[[1, 1]].expand(2, 16),
        {"bits": 8, "block_size": 16},
    ),
    Case("Attention", [*HEADS, SEEN], lambda q, k, v: attend(q, k, v, HIDDEN)),
    Case("Attention", [*HEADS, SEEN], lambda q, k, v: attend(q, k, v, HIDDEN, cap=2), {"softcap": 2.0}),
    Case("Attention", [*HEADS, (3, 3)], lambda *all: attend(*all, causal=True), {"is_causal": 1}, limit=100.0),
    Case(MICROSOFT + "MultiHeadAttention", TOKENS, attend_merged, {"num_heads": 2}, limit=100.0),
    Case(
        MICROSOFT + "Attention",
        [ordinary(1, 3, 4), ordinary(4, 12), (12,)],
        lambda x, w, b: attend_merged(*(x @ w + b).chunk(3, -1)),
        {"num_heads": 2},
        limit=10.0,
    ),
    Case(
        MICROSOFT + "GroupQueryAttention",
        [TOKENS[0], ordinary(1, 3, 2), ordinary(1, 3, 2), None, None, np.int32([2]), np.int32(3)],
        lambda q, k, v: attend_merged(q, k, v, 1, causal=True),
        {"num_heads": 2, "kv_num_heads": 1},
        limit=100.0,
    ),
    Case(
        "LinearAttention",
        [(1, 3, 2), ordinary(1, 3, 2), (1, 3, 2), None, ordinary(1, 3, 1), ordinary(1, 3, 1)],
        delta_rule,
        {"q_num_heads": 1, "kv_num_heads": 1},
        opset=27,
    ),
    Case("RotaryEmbedding", [HEADS[0], (1, 3, 2), (1, 3, 2)], rotate),
    Case("RotaryEmbedding", [HEADS[0], (1, 3, 2), (1, 3, 2)], rotate_pairs, {"interleaved": 1}),
    Case(MICROSOFT + "RotaryEmbedding", [HEADS[0], ints(0), (3, 2), (3, 2)], rotate),
    Case("RNN", *recurrent(torch.nn.RNN, [0])),
    Case("RNN", *recurrent(torch.nn.RNN, [0], nonlinearity="relu"), {"activations": ["Relu"]}),
    Case("GRU", *recurrent(torch.nn.GRU, [1, 0, 2]), {"linear_before_reset": 1}),
    Case("LSTM", *recurrent(torch.nn.LSTM, [0, 2, 3, 1])),
    *(scattered(reduction) for reduction in ("sum", "prod", "amax", "amin", "mean")),
    Case("Scatter", [(5,), ints(3, 1), (2,)], lambda x, y: x.scatter(0, torch.tensor([3, 1]), y), opset=10),
    Case("ScatterND", [ROWS, ints(3, 1)[:, None], (2, 5)], lambda x, y: x.index_copy(0, torch.tensor([3, 1]), y)),
    Case("TensorScatter", [(1, 4, 2), (1, 2, 2), ints(1)], lambda x, y: x.slice_scatter(y, 1, 1, 3), opset=24),
    Case("GatherElements", [(5,), ints(3, -2, 0)], lambda x: x[[3, 3, 0]]),
    Case("GatherND", [ROWS, np.array([[1, 2], [1, 2], [3, 0]])], lambda x: x[[1, 1, 3], [2, 2, 0]]),
    Case("Compress", [ROWS, np.array([True, False, True])], lambda x: x[[0, 2]], {"axis": 0}),
    Case("TopK", [ROWS, ints(3)], lambda x: leading(x, 3), limit=1e30),
    Case("Unique", [(12,)], first_of_each, limit=1e30),
    Case("OneHot", [ints(2, 0), np.array(3), (2,)], lambda values: values[F.one_hot(torch.tensor([2, 0]))]),
    Case("ReverseSequence", [(3, 2), ints(3, 2)], lambda x: x.gather(0, torch.tensor([[2, 1], [1, 0], [0, 2]]))),
    Case("Trilu", [ROWS, np.array(1)], lambda x: x.triu(1), limit=1e30),
    *(padded(*modes) for modes in [("constant",) * 2, ("reflect",) * 2, ("edge", "replicate"), ("wrap", "circular")]),
    Case("CenterCropPad", [ROWS, ints(2, 7)], lambda x: F.pad(x[1:3], (1, 1))),
    Case("Slice", [ROWS, LAST, ints(2**31 - 1), LAST, ints(-2)], lambda x: x.flip(1)[:, ::2]),
    Case("Split", [ROWS], lambda x: x.chunk(2, 1), {"axis": 1, "num_outputs": 2}, outputs=2),
    Case("Tile", [ROWS, ints(2, 3)], lambda x: x.repeat(2, 3)),
    Case("DepthToSpace", [IMAGE], lambda x: F.pixel_shuffle(x, 2), {"blocksize": 2, "mode": "CRD"}),
    Case("SpaceToDepth", [(1, 1, 4, 4)], lambda x: F.pixel_unshuffle(x, 2), {"blocksize": 2}),
    Case(TRAINING + "Adagrad", [*STEP, Positive((8,))], lambda x, g, h: x - 0.125 * g / ((g * g + h).sqrt() + 1e-6)),
    Case(TRAINING + "Adam", [*STEP, (8,), Positive((8,))], adam, {"alpha": 0.5, "beta": 0.75}),
    Case(
        TRAINING + "Momentum",
        [*STEP, (8,)],
        lambda x, g, v: x - 0.125 * (0.5 * v + 0.25 * g),
        {"alpha": 0.5, "beta": 0.25, "mode": "standard"},
    ),
]
