"""The files of `axlane quantize`, as the `gguf` package reads them."""

import inspect
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import pytest
import transformers
from safetensors.numpy import load_file
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from language_models import TEMPLATE, TEXTS, axlane, byte_level, update, write_model
from test_tokenizer import framed_llama

# The root mean square of the error, over that of weights from a bell curve.
ERRORS = {
    "F32": 0,
    "Q8_0": 0.0055,
    "Q6_K": 0.018,
    "Q5_K": 0.037,
    "Q5_1": 0.037,
    "Q5_0": 0.041,
    "Q4_K": 0.073,
    "Q4_0": 0.085,
}


def quantized(folder: Path, kind: str) -> Any:
    axlane("quantize", folder, folder / "model.gguf", "--type", kind)
    return gguf.GGUFReader(folder / "model.gguf")


@pytest.fixture(scope="module")
def wide(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """All rows but those of the down projections are whole blocks of 256."""
    folder = tmp_path_factory.mktemp("wide")
    write_model(folder)
    config = transformers.AutoConfig.from_pretrained(folder, hidden_size=256, head_dim=64, intermediate_size=96)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("kind", "encodings"),
    [
        ("Q8_0", {"Q8_0"}),
        ("Q4_0", {"Q4_0", "Q6_K"}),
        ("Q4_K_M", {"Q4_K", "Q5_0", "Q6_K", "Q8_0"}),
        ("Q5_K_M", {"Q5_K", "Q5_1", "Q6_K", "Q8_0"}),
        ("Q6_K", {"Q6_K", "Q8_0"}),
    ],
)
def test_every_weight_is_in_its_place(wide: Path, kind: str, encodings: set[str]) -> None:
    file, names = quantized(wide, kind), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    assert file.fields["general.file_type"].contents() == gguf.LlamaFileType[f"MOSTLY_{kind}"]
    assert {tensor.tensor_type.name for tensor in file.tensors} == encodings | {"F32"}
    source = {names.get_name(name, [".weight"]): value for name, value in load_file(wide / "model.safetensors").items()}
    for tensor in file.tensors:
        values, exact = gguf.dequantize(tensor.data, tensor.tensor_type), source.pop(tensor.name)
        if "attn_q" in tensor.name or "attn_k" in tensor.name:
            # In each head, the two elements that turn together are neighbours.
            values = np.concatenate([np.concatenate([head[::2], head[1::2]]) for head in values.reshape(-1, 64, 256)])
        assert np.linalg.norm(values - exact) <= ERRORS[tensor.tensor_type.name] * np.linalg.norm(exact), tensor.name
    assert not source


def test_the_metadata_has_the_templates_tokens_and_the_settings(tmp_path: Path) -> None:
    write_model(tmp_path)
    update(tmp_path / "generation_config.json", {"eos_token_id": [1, 70], "top_k": 7, "temperature": 0.5})
    update(tmp_path / "tokenizer_config.json", {"added_tokens_decoder": {"400": {"content": "<tool>"}}})
    fields = {key: field.contents() for key, field in quantized(tmp_path, "Q8_0").fields.items()}
    keys, kinds = gguf.Keys.Tokenizer, gguf.TokenType
    assert [fields[key] for key in (keys.BOS_ID, keys.EOS_ID, keys.EOT_ID, keys.ADD_BOS)] == [0, 1, 70, False]
    assert fields[keys.CHAT_TEMPLATE] == TEMPLATE
    assert (
        fields[keys.TOKEN_TYPE]
        == [kinds.CONTROL] * 2 + [kinds.NORMAL] * 398 + [kinds.USER_DEFINED] + [kinds.UNUSED] * 111
    )
    assert (fields[gguf.Keys.General.SAMPLING_TOP_K], fields[gguf.Keys.General.SAMPLING_TEMP]) == (7, 0.5)


def cutting(*steps: Any, regex: bool = False, whole_words: bool = False, nfc: bool = False) -> Tokenizer:
    tokenizer = byte_level(["<s>", "</s>"])
    cuts = [pre_tokenizers.Split(Regex(step), "isolated") if isinstance(step, str) else step for step in steps]
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=regex)
    tokenizer.pre_tokenizer, tokenizer.model.ignore_merges = pre_tokenizers.Sequence([*cuts, last]), whole_words
    if nfc:
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer


LLAMA3 = inspect.signature(TikTokenConverter).parameters["pattern"].default
TOKENIZERS = {
    "gpt-2": lambda: cutting(regex=True),
    "smollm": lambda: cutting(pre_tokenizers.Digits(individual_digits=True), regex=True),
    "llama-bpe": lambda: cutting(LLAMA3, whole_words=True),
    "smaug-bpe": lambda: cutting(LLAMA3),
    "qwen2": lambda: cutting(PRETOKENIZE_REGEX, nfc=True),
    "default": framed_llama,
}


@pytest.mark.parametrize("name", TOKENIZERS)
def test_the_tokenizer_is_named_and_gives_the_same_tokens(tmp_path: Path, name: str) -> None:
    write_model(tmp_path)
    tokenizer, text = TOKENIZERS[name](), " ".join(TEXTS[:6]) + "\n\n  The keeper's 12345 lámps</s> 灯台<s>lit"
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    update(tmp_path / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})
    assert quantized(tmp_path, "Q8_0").fields[gguf.Keys.Tokenizer.PRE].contents() == name
    report = axlane("generate", tmp_path / "model.gguf", text, "--raw", "--max-tokens", 1)
    assert report["prompt_tokens"] == tokenizer.encode(text).ids
