"""GGUF files give the `gguf` package's weights, and what transformers computes from those."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import pytest
import torch
import transformers
from gguf import GGMLQuantizationType as Type

import axlane
from gguf_files import TOKENS, interleaved, random_llama, write
from language_models import DOCS, TEMPLATE, VOCABULARY, byte_level, continuation, update
from language_models import axlane as command

ENCODINGS = "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS"
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
ORIGINAL = "original_max_position_embeddings"
# The type of the matrices, transformers' settings, and the keys that say the same in a file.
MODELS: dict[str, tuple[Type, dict[str, Any], dict[str, Any]]] = {
    "llama": (Type.Q4_0, {"model_type": "llama", "tie_word_embeddings": True}, {}),
    "biases": (Type.F16, {"model_type": "llama", "attention_bias": True, "mlp_bias": True}, {}),
    "wide heads": (Type.Q5_1, {"model_type": "llama", "head_dim": 32}, {"attention.key_length": 32}),
    "linear": (
        Type.BF16,
        {"model_type": "llama", "rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}},
        {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0, "rope.freq_base": 500.0},
    ),
    "llama3": (Type.Q5_0, {"model_type": "llama", "rope_parameters": {"rope_type": "llama3", **LLAMA3}}, {}),
    "mistral": (Type.Q4_1, {"model_type": "mistral", "sliding_window": 5}, {"attention.sliding_window": 5}),
    "qwen2": (Type.Q8_0, {"model_type": "qwen2"}, {}),
    "qwen3": (
        Type.Q8_0,
        {"model_type": "qwen3", "head_dim": 32, "rope_parameters": {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 128}},
        {"attention.key_length": 32, "rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
        | {"rope.scaling.original_context_length": 128},
    ),
    "qwen3moe": (
        Type.Q4_0,
        {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
        | {"norm_topk_prob": True},
        {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 32},
    ),
    "gemma3": (
        Type.Q8_0,
        {"model_type": "gemma3_text", "head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 5},
        {"attention.key_length": 16, "attention.sliding_window": 5, "rope.freq_base": 1e6},
    ),
    "phi3": (
        Type.Q5_0,
        {"model_type": "phi3", "partial_rotary_factor": 0.5, "pad_token_id": 2},
        {"rope.dimension_count": 8},
    ),
    "gpt2": (
        Type.Q8_0,
        {"model_type": "gpt2", "n_inner": 96},
        {
            "attention.head_count_kv": None,
            "attention.layer_norm_rms_epsilon": None,
            "attention.layer_norm_epsilon": 1e-5,
        },
    ),
}


def twins(folder: Path, case: str) -> tuple[Path, Any]:
    """A GGUF file, and transformers' model of the weights that it stands for, which is saved in `folder`."""
    kind, settings, own = MODELS[case]
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    sizes |= {"vocab_size": VOCABULARY, "num_hidden_layers": 2, "max_position_embeddings": 512}
    config = transformers.AutoConfig.for_model(**sizes | settings, bos_token_id=0, eos_token_id=1)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    architecture = "llama" if settings["model_type"] in ["llama", "mistral"] else case
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 2), {}
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, mean=float("norm" in name), std=0.2)
        stored_as = kind if weight.ndim > 1 and not name.endswith(("gate.weight", "wpe.weight")) else Type.F32
        values = weight.detach().T if ".c_" in name and weight.ndim == 2 else weight.detach()
        offset = float(case == "gemma3" and "norm" in name)
        stored = gguf.quants.quantize(values.numpy().copy(), stored_as)
        values.copy_(torch.tensor(gguf.quants.dequantize(stored, stored_as)) - offset)
        if architecture == "llama" and (heads := {"q_proj": 4, "k_proj": 2}.get(name.split(".")[-2])):
            stored = interleaved(stored, heads)
        if ".experts." in name:
            parts = name.split(".")[-1].split("_")[:-1]
            for part, rows in zip(parts, np.split(stored, len(parts), axis=1), strict=True):
                tensors[f"blk.{name.split('.')[2]}.ffn_{part}_exps.weight"] = rows.copy(), stored_as
        else:
            tensors[names.get_name(name, try_suffixes=[".weight", ".bias"])] = stored, stored_as
    if case == "llama3":
        plain = 10_000 ** -(np.arange(8) / 8)
        tensors["rope_freqs.weight"] = (plain / model.model.rotary_emb.inv_freq.numpy()).astype(np.float32), Type.F32

    tokenizer = byte_level(["<s>", "</s>"])
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    update(folder / "tokenizer_config.json", {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE})
    tokens = [tokenizer.id_to_token(index) for index in range(tokenizer.get_vocab_size())]
    merges = [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]
    text = {"model": "gpt2", "pre": "gpt-2", "tokens": tokens, "merges": merges, "bos_token_id": 0, "eos_token_id": 1}
    text["token_type"] = [3, 3] + [1] * (len(tokens) - 2)
    usual = {"context_length": 512, "embedding_length": 64, "feed_forward_length": 96, "block_count": 2}
    usual |= {"attention.head_count": 4, "attention.head_count_kv": 2}
    own = usual | {"attention.layer_norm_rms_epsilon": getattr(config, "rms_norm_eps", None)} | own
    keys = {"general.architecture": architecture, "tokenizer.chat_template": TEMPLATE}
    keys |= {f"{architecture}.{key}": value for key, value in own.items()}
    keys |= {f"tokenizer.ggml.{key}": value for key, value in text.items()}
    return write(folder / "twin.gguf", keys, tensors), model


def inputs(vocabulary: int) -> dict[str, np.ndarray]:
    """A whole row, and rows that are padded at either end."""
    mask = np.ones((3, 12), np.int64)
    mask[1, :4] = mask[2, -3:] = 0
    return {"input_ids": np.random.default_rng(0).integers(0, vocabulary, mask.shape), "attention_mask": mask}


def run(*arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([os.environ.get("AXLANE", "axlane"), *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("encoding", ENCODINGS.split())
def test_weights_are_decoded_exactly(tmp_path: Path, encoding: str) -> None:
    keys, tensors = random_llama(Type[encoding])
    program = axlane.load(write(tmp_path / "x.gguf", keys, tensors))
    for module, name in [("self_attn.k_proj", "attn_k"), ("self_attn.v_proj", "attn_v")]:
        ours = program.binding(f"model.layers.0.{module}.weight").array()
        ours = interleaved(ours, 2) if name == "attn_k" else ours
        assert ours.tobytes() == gguf.quants.dequantize(*tensors[f"blk.0.{name}.weight"]).tobytes()


@pytest.mark.parametrize("case", MODELS)
def test_logits_are_those_of_transformers(tmp_path: Path, case: str) -> None:
    (path, model), feeds = twins(tmp_path, case), inputs(VOCABULARY)
    is_real = feeds["attention_mask"] == 1
    expected = model(**{name: torch.tensor(x) for name, x in feeds.items()}).logits.detach().numpy()[is_real]
    [exact], [usual] = (axlane.Session(path, 1, byte_activations=flag).run(["logits"], feeds) for flag in [False, True])
    np.testing.assert_allclose(exact[is_real], expected, atol=3e-4)
    assert np.isfinite(exact).all()
    assert np.linalg.norm(usual[is_real] - expected) < 0.08 * np.linalg.norm(expected)
    assert np.array_equal(usual, exact) == (MODELS[case][0] in [Type.F16, Type.BF16])


@pytest.mark.parametrize("case", ["llama", "mistral", "qwen2", "qwen3", "qwen3moe", "gemma3", "phi3", "gpt2"])
def test_generation_is_that_of_transformers(tmp_path: Path, case: str) -> None:
    (path, model), flags = twins(tmp_path, case), ["Mind the tide, it's 12:30.", "--max-tokens", 20]
    ours, folders = command("generate", path, *flags, "--f32-activations"), command("generate", tmp_path, *flags)
    assert ours["tokens"] == continuation(model, ours["prompt_tokens"], 20)
    if case in ["llama", "mistral"]:  # The others' classes in transformers split digits in another way.
        assert (ours["prompt_tokens"], ours["text"]) == (folders["prompt_tokens"], folders["text"])


def test_lora_learns_as_on_the_decoded_weights(tmp_path: Path) -> None:
    path, _ = twins(tmp_path, "llama")
    flags = ["--data", DOCS / "data/lighthouse.jsonl", "--steps", 3, "--batch", 2, "--lr", 0.1, "--length", 96]
    ours, plain = (
        command("finetune", base, "--out", tmp_path / out, *flags) for base, out in [(path, "a"), (tmp_path, "b")]
    )
    np.testing.assert_allclose(ours["losses"], plain["losses"], rtol=1e-3)

    def tokens(base: Path, *more: object) -> list[int]:
        return command("generate", base, "Who?", "--max-tokens", 12, "--f32-activations", *more)["tokens"]

    assert tokens(path) != tokens(path, "--adapter", tmp_path / "b") == tokens(tmp_path, "--adapter", tmp_path / "b")


def test_shards_alignments_and_bytes_give_one_program(tmp_path: Path) -> None:
    keys, tensors = random_llama()
    whole = write(tmp_path / "whole.gguf", keys, tensors)
    bare = {key: value for key, value in keys.items() if not key.startswith("tokenizer")}
    for other in [
        write(tmp_path / "split.gguf", keys, tensors, tensors_in_a_shard=3),
        write(tmp_path / "aligned.bin", keys | {"general.alignment": 4096}, tensors),
        write(tmp_path / "bare.gguf", bare, tensors),
        whole.read_bytes(),
    ]:
        assert axlane.load(other) == axlane.load(whole)


def test_the_commands_take_a_file(tmp_path: Path) -> None:
    keys, tensors = random_llama()
    path, feeds = write(tmp_path / "x.gguf", keys, tensors), inputs(len(TOKENS))
    report = command("inspect", path)
    assert report["weight_bytes"] == sum(stored.nbytes for stored, _ in tensors.values())
    assert [weight.get("encoding") for weight in report["weights"]].count("q8_0") == 8
    for name in ["bench", "profile"]:
        assert run(name, path, "--repeat", 1, "--threads", 1).returncode == 0

    [expected] = axlane.Session(path, 1, byte_activations=False).run(None, feeds)
    for name, array in feeds.items():
        np.save(tmp_path / f"{name}.npy", array)
    given = [part for name in feeds for part in ["--input", f"{name}={tmp_path / name}.npy"]]
    for to in ["axlane", "onnx"]:
        assert run("convert", path, tmp_path / to, "--to", to).stderr == ""
    for model in [path, tmp_path / "axlane", tmp_path / "onnx"]:
        command("run", model, *given, "--outputs", tmp_path / "logits.npy", "--f32-activations")
        np.testing.assert_allclose(np.load(tmp_path / "logits.npy"), expected, atol=1e-4)
    assert "would destroy" in run("convert", path, path, "--to", "onnx").stderr


@pytest.mark.parametrize(
    ("text", "keys", "pieces"),
    [
        ("abc", {}, "<s> ▁a bc"),
        ("a      b", {}, "<s> ▁a ▁▁▁▁ ▁▁ b"),
        ("é<tag>a</s>", {}, "<s> ▁ <0xC3> <0xA9> <tag> ▁a </s>"),
        ("ab", {"add_space_prefix": False, "add_bos_token": False, "add_eos_token": True}, "ab </s>"),
    ],
)
def test_sentencepiece_joins_by_scores(tmp_path: Path, text: str, keys: dict[str, bool], pieces: str) -> None:
    usual, tensors = random_llama()
    path = write(tmp_path / "x.gguf", usual | {f"tokenizer.ggml.{key}": flag for key, flag in keys.items()}, tensors)
    prompt = command("generate", path, text, "--raw", "--max-tokens", 0)["prompt_tokens"]
    assert [TOKENS[token] for token in prompt] == pieces.split()


@pytest.mark.parametrize("template", ["{{ bos_token }}{{ messages[0].content }}", "{{ messages[0].content }}"])
def test_a_chat_has_one_start_token_and_ends_at_the_end_of_a_turn(tmp_path: Path, template: str) -> None:
    keys, tensors = random_llama()
    keys["tokenizer.chat_template"] = template
    keys["tokenizer.ggml.suppress_tokens"] = [index for index, token in enumerate(TOKENS) if token != "<|im_end|>"]
    report = command("generate", write(tmp_path / "x.gguf", keys, tensors), "a")
    assert [TOKENS[token] for token in report["prompt_tokens"] + report["tokens"]] == ["<s>", "▁a", "<|im_end|>"]
    assert (report["stop"], report["text"]) == ("end_token", "")


ONES = np.ones(32, np.float32), Type.F32


@pytest.mark.parametrize(
    ("keys", "tensors", "cause"),
    [
        ({"general.architecture": "mamba"}, {}, '`general.architecture` is "mamba"'),
        ({"llama.expert_count": 8}, {}, "`llama.expert_count` is 8"),
        ({"llama.rope.scaling.type": "mrope"}, {}, '`llama.rope.scaling.type` is "mrope"'),
        ({"llama.rope.dimension_count": 4}, {}, "`llama.rope.dimension_count` is 4; only 8"),
        ({"llama.attention.causal": False}, {}, "`llama.attention.causal` is false"),
        ({"llama.final_logit_softcapping": 30.0}, {}, "`llama.final_logit_softcapping` is 30"),
        ({"llama.attention.head_count_kv": [2]}, {}, "`llama.attention.head_count_kv` is .an array"),
        ({"llama.rope.freq_base": float("nan")}, {}, "`llama.rope.freq_base` is .NaN"),
        ({"llama.block_count": None}, {}, "`llama.block_count` is missing"),
        ({"llama.block_count": 2}, {}, 'no tensor "blk.1.attn_norm.weight"'),
        ({"llama.feed_forward_length": 64}, {}, r'"blk.0.ffn_gate.weight" has the shape \[32, 32\]'),
        ({}, {"blk.0.attn_q_norm.weight": ONES}, 'holds "blk.0.attn_q_norm.weight"'),
        ({}, {"rope_freqs.weight": ONES}, "expected 4 positive numbers"),
        ({}, {"output.weight": (np.zeros((1, 17), np.uint8), Type.MXFP4)}, "has the type MXFP4"),
        ({"tokenizer.ggml.model": "t5"}, {}, '`tokenizer.ggml.model` is "t5"'),
        ({"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "viking"}, {}, '`tokenizer.ggml.pre` is "viking"'),
        ({"tokenizer.ggml.model": "gpt2"}, {}, "`tokenizer.ggml.pre` is missing"),
        ({"tokenizer.ggml.scores": [0.0]}, {}, "`tokenizer.ggml.scores`"),
        ({"tokenizer.ggml.eos_token_id": 999}, {}, "`tokenizer.ggml.eos_token_id` is 999"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path: Path, keys: Any, tensors: Any, cause: str) -> None:
    usual = random_llama()
    result = run("generate", write(tmp_path / "x.gguf", usual[0] | keys, usual[1] | tensors), "a")
    assert result.returncode == 1
    assert re.search(f"x.gguf.*{cause}", result.stderr), result.stderr
