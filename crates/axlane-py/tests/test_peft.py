"""`axlane finetune` against PEFT, on a tiny random model and for a few steps on SmolLM2."""

import json
from pathlib import Path
from typing import Any

import peft
import pytest
import torch
import transformers

from language_models import CHATS, DOCS, axlane, continuation, load, write_model

BATCH, SEED = 2, 5


def lines() -> list[dict[str, Any]]:
    """Some of the docs' conversations, in every form."""
    records = []
    for index, chat in enumerate(CHATS[:16]):
        question, answer = (turn["content"] for turn in chat["messages"])
        unlearnt = [turn | {"weight": 0} for turn in CHATS[-index]["messages"]]
        forms = [
            chat,
            {"prompt": question, "completion": " " + answer},
            {"text": answer},
            {"system": "Be brief.", "messages": unlearnt + chat["messages"]},
        ]
        records.append(forms[index % len(forms)])
    return records


def labelled(tokenizer: Any, record: dict[str, Any]) -> tuple[list[int], list[int]]:
    if "messages" in record:
        turns = [{"role": "system", "content": record["system"]}] if "system" in record else []
        turns += record["messages"]
        prompt = tokenizer.apply_chat_template(turns[:-1], add_generation_prompt=True, tokenize=False)
        text = tokenizer.apply_chat_template(turns, tokenize=False).rstrip()
    else:
        prompt = record.get("prompt", "")
        text = prompt + (record.get("completion") or record["text"]) + tokenizer.eos_token
    tokens, start = tokenizer.encode(text), len(tokenizer.encode(prompt))
    return tokens, [-100] * start + tokens[start:]


def documented_batches(count: int, steps: int) -> Any:
    page: dict[str, Any] = {}
    exec((DOCS / "guides/finetuning.md").read_text(encoding="utf-8").split("```python\n")[1].split("```")[0], page)
    return page["batches"](count, steps, BATCH, SEED)


def peft_losses(model: Any, tokenizer: Any, steps: int, rate: float) -> list[float]:
    examples = [labelled(tokenizer, record) for record in lines()]
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=rate)
    losses = []
    for batch in documented_batches(len(examples), steps):
        tokens, labels = (
            torch.nn.utils.rnn.pad_sequence([torch.tensor(examples[index][part]) for index in batch], True, padding)
            for part, padding in enumerate([0, -100])
        )
        loss = model(input_ids=tokens, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def assert_follows_peft(folder: Path, ours: str, theirs: str, steps: int, rate: float) -> None:
    data, initial, out = folder / "data.jsonl", folder / "initial", folder / "out"
    data.write_text("".join(json.dumps(record) + "\n" for record in lines()))
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(theirs)
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = peft.get_peft_model(load(theirs), config)
    model.save_pretrained(initial)

    flags = ["--steps", steps, "--batch", BATCH, "--lr", rate, "--seed", SEED, "--init-adapter", initial]
    losses = axlane("finetune", ours, "--data", data, "--out", out, *flags)["losses"]
    assert losses == pytest.approx(peft_losses(model, tokenizer, steps, rate), abs=1e-3)

    report = axlane("generate", ours, "Who are you?", "--adapter", out, "--max-tokens", 12)
    loaded = peft.PeftModel.from_pretrained(model.unload(), out)
    assert report["tokens"] == continuation(loaded, report["prompt_tokens"], 12)
    with loaded.disable_adapter():
        assert report["tokens"] != continuation(loaded, report["prompt_tokens"], 12)


def test_a_tiny_model(tmp_path: Path) -> None:
    write_model(tmp_path / "model")
    assert_follows_peft(tmp_path, str(tmp_path / "model"), str(tmp_path / "model"), steps=20, rate=3e-3)


@pytest.mark.network
def test_smollm2(tmp_path: Path) -> None:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert_follows_peft(tmp_path, f"hf:{name}", name, steps=4, rate=5e-3)
