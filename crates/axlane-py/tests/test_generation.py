"""`axlane generate` decodes the tokens that transformers decodes from the same folder."""

from pathlib import Path
from typing import Any

import peft
import pytest
import torch

from language_models import axlane, continuation, load, update, write_model

PROMPT, COUNT = "Mind the tide, mind the rocks.", 40


def generated(folder: Path, *flags: object) -> tuple[list[int], list[int]]:
    report = axlane("generate", folder, "-", "--max-tokens", COUNT, *flags, stdin=PROMPT + "\n")
    return report["prompt_tokens"], report["tokens"]


# Each is made from the tokens that the model gives with no settings, so that it changes them.
SETTINGS = {
    "repetition penalty": lambda usual: {"repetition_penalty": 1.3, "do_sample": True, "temperature": 0.7},
    "no repeated token": lambda usual: {"no_repeat_ngram_size": 1},
    "no repeated pair": lambda usual: {"no_repeat_ngram_size": 2, "sequence_bias": [[[usual[0]], 50.0]]},
    "bad words": lambda usual: {"bad_words_ids": [usual[3:5], [usual[9]], [1]]},
    "biases": lambda usual: {"sequence_bias": [[[usual[2], 7], 20.0], [[7], 2.0]], "repetition_penalty": 2.0},
    "suppressed tokens": lambda usual: {"suppress_tokens": usual[1:4], "begin_suppress_tokens": usual[:1]},
    "fewest new tokens": lambda usual: {"sequence_bias": [[[1], 50.0]], "min_new_tokens": 5, "min_length": 99},
    "least length": lambda usual: {"sequence_bias": [[[1], 50.0]], "min_length": 45},
}


@pytest.mark.parametrize("case", SETTINGS)
def test_the_models_settings_are_followed(tmp_path: Path, case: str) -> None:
    write_model(tmp_path)
    prompt, usual = generated(tmp_path)
    update(tmp_path / "generation_config.json", SETTINGS[case](usual))
    assert usual != generated(tmp_path)[1] == continuation(load(tmp_path), prompt, COUNT)


def test_an_older_model_has_them_in_its_configuration(tmp_path: Path) -> None:
    write_model(tmp_path)
    prompt, usual = generated(tmp_path)
    update(tmp_path / "config.json", {"repetition_penalty": 1.3})
    assert usual == generated(tmp_path)[1] == continuation(load(tmp_path), prompt, COUNT)
    (tmp_path / "generation_config.json").unlink()
    assert usual != generated(tmp_path)[1] == continuation(load(tmp_path), prompt, COUNT)
    assert usual == generated(tmp_path, "--no-model-defaults")[1] == generated(tmp_path, "--repetition-penalty", 1)[1]


def test_an_adapter_in_the_folder_is_applied(tmp_path: Path) -> None:
    write_model(tmp_path)
    prompt, usual = generated(tmp_path)
    adapted: Any = peft.get_peft_model(load(tmp_path), peft.LoraConfig(target_modules=["q_proj", "down_proj"]))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.3)
    adapted.save_pretrained(tmp_path)
    assert usual != generated(tmp_path)[1] == continuation(load(tmp_path), prompt, COUNT)
