"""`axlane embed` against sentence-transformers, on tiny random models and on the default one."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

from exports import export
from language_models import axlane
from models import assert_close

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "find", "this", ":", "a", "cat", "sleeps", "A", "<", ">", "x"]
TEXTS = ["A cat sleeps", "", " a  dog ", "cat <x> [SEP] this", "a cat " * 9 + "find"]
SIZES = {"vocab_size": 20, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
PROMPTS = {"prompts": {"query": "find this: ", "other": "this "}, "default_prompt_name": "query"}
USAGE, TRANSFORMER, POOLING = "config_sentence_transformers.json", "sentence_bert_config.json", "1_Pooling/config.json"


def write(folder: Path, files: dict[str, Any]) -> None:
    """Objects are merged into the files that exist."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(json.loads(path.read_text()) | content if path.exists() else content))


def save(folder: Path, model: Any, exported: Any, output: str) -> Path:
    model.eval().save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False, model_max_length=16).save_pretrained(folder)
    ids = torch.tensor([[2, 8, 9, 3], [2, 8, 3, 0]])
    example = {"input_ids": ids, "attention_mask": (ids != 0).long()}
    export(exported, example, output, folder / "model.onnx", ["batch", "length"])
    return folder


def embed(model: object, *flags: object) -> Any:
    return np.array(axlane("embed", "--model", model, *flags, *TEXTS)["vectors"])


@pytest.fixture(scope="module")
def bert(tmp_path_factory: pytest.TempPathFactory) -> Path:
    torch.manual_seed(0)
    model = transformers.BertModel(transformers.BertConfig(**SIZES, initializer_range=0.5))
    folder = save(tmp_path_factory.mktemp("bert"), model, model, "last_hidden_state")
    steps = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate(steps)
    ]
    pooling = {"word_embedding_dimension": 8, "pooling_mode": "mean"}
    write(folder, {"modules.json": modules, POOLING: pooling, TRANSFORMER: {"max_seq_length": 12}})
    return folder


@pytest.mark.parametrize(
    ("files", "flags", "arguments"),
    [
        ({}, [], {}),
        ({USAGE: PROMPTS}, [], {}),
        ({USAGE: PROMPTS}, ["--prompt-name", "other"], {"prompt_name": "other"}),
        ({USAGE: PROMPTS}, ["--prompt", ""], {"prompt": ""}),
        ({USAGE: {"prompts": PROMPTS["prompts"]}}, [], {}),
        ({USAGE: PROMPTS, POOLING: {"include_prompt": False}}, [], {}),
        ({USAGE: PROMPTS, POOLING: {"include_prompt": False, "pooling_mode": "cls"}}, [], {}),
        ({POOLING: {"include_prompt": False}}, [], {}),
        ({USAGE: {"truncate_dim": 3}}, [], {}),
        ({USAGE: {"truncate_dim": 30}}, [], {}),
        ({}, ["--dimensions", 3, "--normalize"], {"truncate_dim": 3, "normalize_embeddings": True}),
        ({TRANSFORMER: {"do_lower_case": True}}, [], {}),
        ({TRANSFORMER: {"tokenizer_args": {"model_max_length": 6}}}, [], {}),
        ({"tokenizer_config.json": {"truncation_side": "left", "do_lower_case": True}}, [], {}),
        ({"tokenizer_config.json": {"extra_special_tokens": ["<x>"]}}, [], {}),
    ],
)
def test_the_models_files_are_followed(
    bert: Path, tmp_path: Path, files: dict[str, Any], flags: list[object], arguments: dict[str, Any]
) -> None:
    folder = shutil.copytree(bert, tmp_path / "model")
    write(folder, files)
    assert_close(embed(folder, *flags), SentenceTransformer(str(folder)).encode(TEXTS, **arguments))


def test_a_causal_model_is_pooled_by_its_last_token(tmp_path: Path) -> None:
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, use_cache=False, initializer_range=0.5))
    save(tmp_path, model, model.model, "last_hidden_state")
    for architecture in ["LlamaForCausalLM", "LlamaModel"]:
        write(tmp_path, {"config.json": {"architectures": [architecture]}})
        assert_close(embed(tmp_path), SentenceTransformer(str(tmp_path)).encode(TEXTS, normalize_embeddings=True))


def test_a_reranker_is_refused(tmp_path: Path, capfd: pytest.CaptureFixture[str]) -> None:
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES, num_labels=1))
    with pytest.raises(subprocess.CalledProcessError):
        embed(save(tmp_path, model, model, "logits"))
    assert "not a reranker" in capfd.readouterr().err


@pytest.mark.network
def test_the_default_model_is_cut_where_its_makers_cut() -> None:
    texts = ["A cat sleeps.", "The cat sleeps in the sun. " * 40 + "Shares fell sharply on Tuesday. " * 60]
    theirs = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts)
    assert_close(np.array(axlane("embed", *texts)["vectors"]), theirs)
