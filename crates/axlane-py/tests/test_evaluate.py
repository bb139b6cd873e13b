"""`axlane evaluate` gives the loss that transformers gives."""

import json
import math
from pathlib import Path
from typing import Any

import peft
import pytest
import torch
from tokenizers import Tokenizer, processors

from language_models import TEXTS, axlane, load, write_model


def mean_loss(model: Any, examples: list[tuple[list[int], int]]) -> tuple[float, int]:
    """Of each example's tokens from the given one on, and how many those are."""
    total, count = 0.0, 0
    for tokens, first in examples:
        labels = torch.tensor([[-100] * first + tokens[first:]])
        with torch.no_grad():
            total += model(input_ids=torch.tensor([tokens]), labels=labels).loss.item() * (len(tokens) - first)
        count += len(tokens) - first
    return total / count, count


def check(report: Any, model: Any, examples: list[tuple[list[int], int]]) -> None:
    loss, count = mean_loss(model, examples)
    assert (report["tokens"], report["examples"]) == (count, len(examples))
    assert report["loss"] == pytest.approx(loss, rel=1e-5)
    assert report["perplexity"] == pytest.approx(math.exp(loss), rel=1e-4)


@pytest.mark.parametrize("start", [[], [0]])
def test_plain_text_is_cut_into_windows(tmp_path: Path, start: list[int]) -> None:
    write_model(tmp_path)
    tokenizer, text = Tokenizer.from_file(str(tmp_path / "tokenizer.json")), "\n\n".join(TEXTS[:12])
    tokens, step = tokenizer.encode(text).ids, 50 - len(start)
    if start:
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
        tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "prose.txt").write_text(text + "\n", encoding="utf-8")
    report = axlane("evaluate", tmp_path, "--data", tmp_path / "prose.txt", "--length", 50)
    check(report, load(tmp_path), [(start + tokens[at : at + step], 1) for at in range(0, len(tokens), step)])


def test_examples_count_their_answers_with_an_adapter(tmp_path: Path) -> None:
    write_model(tmp_path)
    adapted: Any = peft.get_peft_model(load(tmp_path), peft.LoraConfig(target_modules=["q_proj", "down_proj"]))
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.3)
    adapted.save_pretrained(tmp_path / "adapter")
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    pairs = [(prompt, " " + answer) for prompt, answer in zip(TEXTS[:20:2], TEXTS[1:20:2], strict=True)]
    lines = "\n".join(json.dumps({"prompt": prompt, "completion": answer}) for prompt, answer in pairs)
    examples = [([*tokenizer.encode(a + b).ids, 1], len(tokenizer.encode(a).ids)) for a, b in pairs]
    check(axlane("evaluate", tmp_path, "--data", "-", stdin=lines), load(tmp_path), examples)
    check(
        axlane("evaluate", tmp_path, "--data", "-", "--adapter", tmp_path / "adapter", stdin=lines), adapted, examples
    )
