"""A tokenizer's settings give the tokens that they give in transformers."""

import json
import re
from pathlib import Path
from typing import Any

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from language_models import TEMPLATE, TEXTS, axlane, byte_level, update, write_model

PROMPT = " The Kéeper 你好 <tool> said<s>mind</s> the <img>tide<|endoftext|>[MASK]  <mask> sailor\n "
ROBERTA = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def llama() -> Tokenizer:
    """As Llama 2's file: the normalizer puts a space before every part of a text."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    learner.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=450, special_tokens=special, show_progress=False))
    learnt = json.loads(learner.to_str())["model"]
    merges = [tuple(pair) for pair in learnt["merges"]]
    tokenizer = Tokenizer(models.BPE(learnt["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(special[:3])
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def framed_llama() -> Tokenizer:
    tokenizer = llama()
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def word_piece() -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ROBERTA]
    trainer = trainers.WordPieceTrainer(vocab_size=300, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    return tokenizer


def unigram() -> Tokenizer:
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.UnigramTrainer(vocab_size=150, special_tokens=ROBERTA, unk_token="<unk>", show_progress=False)
    tokenizer.train_from_iterator(TEXTS, trainer)
    return tokenizer


def plain() -> Tokenizer:
    return byte_level([*ROBERTA, "<|endoftext|>"])


def numbered(*tokens: dict[str, Any]) -> dict[str, Any]:
    """`added_tokens_decoder` for the plain tokenizer, with these after its vocabulary."""
    own = {number: {"content": text, "special": True} for number, text in enumerate([*ROBERTA, "<|endoftext|>"])}
    return {"added_tokens_decoder": own | dict(enumerate(tokens, 400))}


def named(name: str, **keys: Any) -> dict[str, Any]:
    return {"tokenizer_class": name, **keys}


CASES = {
    "numbered tokens": (plain, numbered({"content": "<tool>", "special": True, "lstrip": True}, {"content": "<img>"})),
    "named tokens": (plain, {"pad_token": "<img>", "eos_token": {"__type": "AddedToken", "content": "<tool>"}}),
    "a model's own names": (plain, {"image_token": "<img>", "add_bos_token": True, "bos_token": "<s>"}),
    "additional tokens": (plain, {"additional_special_tokens": ["<tool>", "<img>"]}),
    "extra tokens": (plain, {"extra_special_tokens": {"tool_token": "<tool>"}}),
    "split special tokens": (plain, {"split_special_tokens": True}),
    "not legacy": (framed_llama, named("LlamaTokenizer", legacy=False)),
    "legacy": (framed_llama, named("LlamaTokenizerFast", legacy=True)),
    "no prefix space": (framed_llama, named("LlamaTokenizer", add_prefix_space=False)),
    "a default switched off": (llama, named("LlamaTokenizer", bos_token=None, add_bos_token=True)),
    "no class": (framed_llama, {"legacy": False}),
    "a class of another kind": (plain, named("LlamaTokenizerFast", bos_token="<s>", eos_token="</s>")),
    "Code Llama": (llama, named("CodeLlamaTokenizer", legacy=True)),
    "GPT-2": (plain, named("GPT2Tokenizer", add_prefix_space=True)),
    "RoBERTa": (plain, named("RobertaTokenizer")),
    "XLM-R": (unigram, named("XLMRobertaTokenizer")),
    "BERT": (word_piece, named("BertTokenizer")),
    "cased BERT": (word_piece, named("DistilBertTokenizer", do_lower_case=False, strip_accents=True)),
    "MPNet": (word_piece, named("MPNetTokenizer", tokenize_chinese_chars=False)),
}


def write(folder: Path, tokenizer: Tokenizer, settings: dict[str, Any], model_type: str = "llama") -> None:
    write_model(folder, model_type)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").unlink()
    update(folder / "tokenizer_config.json", {"chat_template": TEMPLATE, **settings})


def assert_same_tokens(folder: Path) -> None:
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for text in PROMPT, PROMPT.strip():
        assert axlane("generate", folder, text, "--raw", "--max-tokens", 0)["prompt_tokens"] == theirs.encode(text)
    # In a message, special tokens stay text.
    message = re.sub(r"<.*?>|\[.*?\]", "", PROMPT)
    chat = theirs.apply_chat_template([{"role": "user", "content": message}], add_generation_prompt=True)
    assert axlane("generate", folder, message, "--max-tokens", 0)["prompt_tokens"] == chat["input_ids"]


@pytest.mark.parametrize("case", CASES)
def test_settings(tmp_path: Path, case: str) -> None:
    make, settings = CASES[case]
    write(tmp_path, make(), settings)
    assert_same_tokens(tmp_path)


@pytest.mark.parametrize(("model_type", "make"), [("mistral", framed_llama), ("qwen2", plain)])
def test_some_model_types_overrule_the_class(tmp_path: Path, model_type: str, make: Any) -> None:
    write(tmp_path, make(), named("LlamaTokenizer", legacy=False), model_type)
    if model_type == "qwen2":
        split = transformers.AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer.pre_tokenizer
        tokenizer = make()
        tokenizer.pre_tokenizer = split
        tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_same_tokens(tmp_path)


@pytest.mark.parametrize("settings", [{}, numbered()])
def test_the_older_files_count_unless_the_settings_number_the_tokens(tmp_path: Path, settings: dict[str, Any]) -> None:
    write(tmp_path, plain(), {"bos_token": "<s>", **settings})
    update(tmp_path / "special_tokens_map.json", {"bos_token": "<pad>", "additional_special_tokens": ["<tool>"]})
    update(tmp_path / "added_tokens.json", {"<img>": 400})
    assert_same_tokens(tmp_path)
