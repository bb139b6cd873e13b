"""Models as onnxruntime's own tools quantise and export them."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from workloads import Feeds

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
# QDQ has the tool's default types, and QOperator the unsigned activations that it advises on x86.
FORMS = {
    "qdq": (quantization.QuantFormat.QDQ, quantization.QuantType.QInt8),
    "qop": (quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8),
}


class OneBatch:
    def __init__(self, feeds: Feeds) -> None:
        self.left = [feeds]

    def get_next(self) -> Feeds | None:
        return self.left.pop() if self.left else None


def with_int8_values(build: Callable[[Path], Feeds], form: str, path: Path) -> Feeds:
    """Quantise what `build` writes, for each channel, calibrated on its own input."""
    feeds, (layout, activations) = build(path), FORMS[form]
    model = onnx.load(path)
    # An exporter's stale shapes would fail the tool's inference.
    del model.graph.value_info[:]
    onnx.save(model, path)
    quantization.quantize_static(path, path, OneBatch(feeds), layout, per_channel=True, activation_type=activations)
    return feeds


def with_int4_weights(path: Path, feeds: Feeds) -> Feeds:
    """Replace the model at `path`."""
    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, accuracy_level=4)
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    return feeds


def decoder_step(precision: str, past: int, path: Path) -> Feeds:
    """One token after `past` others, as onnxruntime-genai exports the model."""
    with tempfile.TemporaryDirectory() as scratch:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", DECODER, "-p", precision]
        options = ["-o", str(path.parent), "-e", "cpu", "-c", scratch, "--extra_options", "hf_token=false"]
        subprocess.run([*builder, *options], check=True, capture_output=True)
    session, ids = onnxruntime.InferenceSession(path), np.random.default_rng(0).integers(1000, 20000, (1, past + 1))
    names = [i.name for i in session.get_inputs() if i.name.startswith("past")]
    empty = dict.fromkeys(names, np.zeros((1, 3, 0, 64), np.float32))
    prompt = {"input_ids": ids[:, :-1], "attention_mask": np.ones_like(ids[:, :-1])}
    cache = session.run([name.replace("past_key_values", "present") for name in names], prompt | empty)
    return {"input_ids": ids[:, -1:], "attention_mask": np.ones_like(ids)} | dict(zip(names, cache, strict=True))
