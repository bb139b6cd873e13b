"""Tiny random language models that transformers writes, and the command, from $AXLANE or the path."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

DOCS = Path(__file__).parents[3] / "docs"
CHATS = [json.loads(line) for line in (DOCS / "data/lighthouse.jsonl").read_text(encoding="utf-8").splitlines()]
TEXTS = [turn["content"] for chat in CHATS for turn in chat["messages"]]
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}{{ turn.role }}\n{{ turn.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)
VOCABULARY = 512

torch.set_num_threads(1)


def executable() -> str:
    command = os.environ.get("AXLANE") or shutil.which("axlane")
    assert command, "set AXLANE to the built command, or put it on the path"
    return command


def axlane(*arguments: object, stdin: str = "") -> Any:
    """What the command prints with --json."""
    line = [executable(), *map(str, arguments), "--json", "--threads", "1"]
    return json.loads(subprocess.run(line, input=stdin, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout)


def update(path: Path, keys: dict[str, Any]) -> None:
    known = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    path.write_text(json.dumps(known | keys), encoding="utf-8")


def byte_level(special: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    return tokenizer


def write_model(folder: Path, model_type: str = "llama") -> None:
    """With a byte-level tokenizer and a chat template. The weights are large enough for clear favourites."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=VOCABULARY, num_hidden_layers=2, initializer_range=0.2, **sizes
    )
    config.bos_token_id, config.eos_token_id = 0, 1
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    byte_level(["<s>", "</s>"]).save(str(folder / "tokenizer.json"))
    update(folder / "tokenizer_config.json", {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE})


def load(model: Path | str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)


def continuation(model: Any, prompt: list[int], count: int) -> list[int]:
    """The tokens that transformers decodes greedily."""
    tokens = torch.tensor([prompt])
    whole = model.generate(
        input_ids=tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=count, do_sample=False
    )
    return whole[0, len(prompt) :].tolist()
