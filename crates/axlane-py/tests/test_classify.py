"""`axlane classify` against transformers' pipeline, on tiny random models."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from exports import export
from language_models import axlane

CROPPED = {"size": 10, "crop_size": 8, "do_center_crop": True}
PLAIN = {"preprocessor_config.json": {"image_processor_type": "ViTImageProcessor", "size": 8}}
NESTED = {"image_processor_type": "CLIPImageProcessor", "image_mean": [0.1, 0.9, 0.4], **CROPPED}


def processor(kind: str, **settings: Any) -> dict[str, Any]:
    return {"preprocessor_config.json": {"image_processor_type": f"{kind}ImageProcessor", **settings}}


@pytest.mark.parametrize(
    ("settings", "files"),
    [
        ({}, PLAIN),
        ({"problem_type": "multi_label_classification"}, PLAIN),
        ({"num_labels": 1}, PLAIN),
        ({}, {"processor_config.json": {"image_processor": NESTED}}),
        ({}, {"processor_config.json": {"image_processor": NESTED}, **PLAIN}),
        ({}, {"processor_config.json": {"processor_class": "CLIPProcessor"}, **PLAIN}),
        ({}, processor("ViT", default_to_square=False, **CROPPED)),
        ({}, processor("Bit", crop_pct=0.5, **CROPPED)),
        ({}, processor("PoolFormer", size={"height": 8, "width": 8}, crop_size=8, crop_pct=0.7)),
        ({}, processor("Pvt", size=8)),
    ],
)
def test_the_models_files_are_followed(tmp_path: Path, settings: dict[str, Any], files: dict[str, Any]) -> None:
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        **sizes, image_size=8, patch_size=4, initializer_range=0.3, **{"num_labels": 3, **settings}
    )
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    export(model, {"pixel_values": torch.zeros(1, 3, 8, 8)}, "logits", tmp_path / "model.onnx", [])
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    picture = tmp_path / "picture.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (15, 23, 3), np.uint8)).save(picture)

    with_pillow = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    theirs = transformers.pipeline("image-classification", model, image_processor=with_pillow)(str(picture))
    ours = axlane("classify", picture, "--model", tmp_path)["classes"]
    assert [best["label"] for best in ours] == [best["label"] for best in theirs]
    assert [best["probability"] for best in ours] == pytest.approx([best["score"] for best in theirs], abs=1e-5)
