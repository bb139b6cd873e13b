"""Write real models, with inputs and onnxruntime's outputs, in the ONNX backend-test layout.

Usage: python make_zoo.py OUT_DIR [NAME ...]
Each model becomes OUT_DIR/NAME/model.onnx and OUT_DIR/NAME/test_data_set_0/{input,output}_N.pb.
A model that is there already is kept. The file OUT_DIR/complete says that all of them are.
"""

import argparse
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download

from quantizers import FORMS, decoder_step, with_int4_weights, with_int8_values
from workloads import Feeds, write_case

MINILM = "Xenova/all-MiniLM-L6-v2"


class Text(torch.nn.Module):
    """A text model reduced to (input_ids, attention_mask) -> its first output."""

    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__()
        self.model, self.options = model, options

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **self.options)[0]


class Image(torch.nn.Module):
    """A transformers image model reduced to x -> its first output."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x)[0]


class Detector(Image):
    """An object detector reduced to x -> its scores and boxes."""

    def forward(self, x: Any) -> Any:
        result = self.model(x)
        return result.logits, result.pred_boxes


class Transcriber(Image):
    """A speech model reduced to (features, tokens so far) -> logits."""

    def forward(self, x: Any, decoder_input_ids: Any = None) -> Any:
        return self.model(x, decoder_input_ids=decoder_input_ids, use_cache=False).logits


def tokens(batch: int, length: int) -> Feeds:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[1:, length * 3 // 4 :] = 0
    return {"input_ids": ids, "attention_mask": mask}


def export(module: Any, feeds: Feeds, free_axes: list[int], path: Path) -> Feeds:
    example = tuple(torch.from_numpy(np.concatenate([v, v])) for v in feeds.values())
    shapes = [dict.fromkeys(free_axes, torch.export.Dim.DYNAMIC) for _ in feeds]
    torch.onnx.export(module.eval(), example, path, input_names=list(feeds), dynamic_shapes=shapes, verbose=False)
    return feeds


def image(module: Any, path: Path) -> Feeds:
    return export(module, {"x": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}, [0], path)


def with_fitted_norms(module: Any) -> Any:
    """Give an untrained network usable batch statistics, so that its output is not all zeros."""
    with torch.no_grad():
        for _ in range(20):
            module.train()(torch.randn(2, 3, 128, 128))
    return module


def published_minilm(file: str, batch: int, length: int, path: Path) -> Feeds:
    shutil.copy(hf_hub_download(MINILM, file), path)
    feeds = tokens(batch, length)
    return feeds | {"token_type_ids": np.zeros_like(feeds["input_ids"])}


def causal(name: str, length: int, path: Path) -> Feeds:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return export(Text(model, use_cache=False), tokens(1, length), [0, 1], path)


def whisper(path: Path) -> Feeds:
    model = Transcriber(transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny"))
    features = np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)
    return export(model, {"x": features, "decoder_input_ids": tokens(1, 16)["input_ids"]}, [0], path)


def detr(path: Path) -> Feeds:
    model = Detector(transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"))
    return export(model, {"x": np.random.default_rng(0).standard_normal((1, 3, 480, 640), np.float32)}, [0], path)


def piper(path: Path) -> Feeds:
    shutil.copy(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), path)
    phonemes = np.random.default_rng(0).integers(14, 120, (1, 64))
    # With both noise scales at zero, the voice is deterministic.
    return {"input": phonemes, "input_lengths": np.array([64]), "scales": np.array([0, 1, 0], np.float32)}


MODELS: dict[str, Callable[[Path], Feeds]] = {
    "resnet18": lambda p: image(timm.create_model("resnet18.a1_in1k", pretrained=True), p),
    "resnet50": lambda p: image(timm.create_model("resnet50.a1_in1k", pretrained=True), p),
    "mobilenet_v2": lambda p: image(with_fitted_norms(timm.create_model("mobilenetv2_100")), p),
    "vit_base": lambda p: image(
        Image(transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")), p
    ),
    "minilm_1x16": lambda p: published_minilm("onnx/model.onnx", 1, 16, p),
    "minilm_8x128": lambda p: published_minilm("onnx/model.onnx", 8, 128, p),
    "minilm_int8_8x128": lambda p: published_minilm("onnx/model_quantized.onnx", 8, 128, p),
    "minilm_int4_1x16": lambda p: with_int4_weights(p, published_minilm("onnx/model.onnx", 1, 16, p)),
    "smollm2_int4_past16": lambda p: decoder_step("int4", 16, p),
    "smollm2_f32_past2000": lambda p: decoder_step("fp32", 2000, p),
    "distilgpt2_1x64": lambda p: causal("distilbert/distilgpt2", 64, p),
    "smollm2_1x64": lambda p: causal("HuggingFaceTB/SmolLM2-135M-Instruct", 64, p),
    "piper_1x64": piper,
    "whisper_tiny": whisper,
    "detr_480x640": detr,
}
for original in ("resnet18", "resnet50", "mobilenet_v2"):
    MODELS |= {f"{original}_int8_{form}": partial(with_int8_values, MODELS[original], form) for form in FORMS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in MODELS]:
        parser.error(f"unknown models {unknown}: the models are {', '.join(MODELS)}")
    for name in arguments.names or MODELS:
        if not (arguments.out / name).exists():
            draft = arguments.out / f".{name}"
            shutil.rmtree(draft, ignore_errors=True)
            torch.manual_seed(0)
            write_case(MODELS[name], draft)
            draft.rename(arguments.out / name)
            print("wrote", name, flush=True)
    if all((arguments.out / name).exists() for name in MODELS):
        (arguments.out / "complete").touch()


if __name__ == "__main__":
    main()
