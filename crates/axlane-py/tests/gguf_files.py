"""Tiny GGUF files, written by the `gguf` package."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

# A tensor's bytes, row by row, and their type.
Tensors = dict[str, tuple[np.ndarray, Type]]

PIECES = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -2, "bc": -1, "▁a": -3, "▁▁": -5, "▁▁▁": -5, "▁▁▁▁": -5}
TOKENS = ["<unk>", "<s>", "</s>", "<|im_end|>", "<tag>", *(f"<0x{byte:02X}>" for byte in range(256)), *PIECES]
SENTENCEPIECE = {
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.scores": [float(PIECES.get(token, 0)) for token in TOKENS],
    "tokenizer.ggml.token_type": [2, 3, 3, 3, 4] + [6] * 256 + [1] * len(PIECES),
}


def write(path: Path, keys: dict[str, Any], tensors: Tensors, tensors_in_a_shard: int = 0) -> Path:
    """Gives the path of the first shard. A key whose value is None is left out."""
    writer = gguf.GGUFWriter(path, keys["general.architecture"], split_max_tensors=tensors_in_a_shard)
    for key, value in keys.items():
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        elif key != "general.architecture" and value is not None:
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for name, (stored, kind) in tensors.items():
        writer.add_tensor(name, stored.view(np.uint8), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]


def random_blocks(shape: tuple[int, ...], kind: Type, random: np.random.Generator) -> np.ndarray:
    """Any bits that stand for finite values."""
    length, size = gguf.GGML_QUANT_SIZES[kind]
    count = int(np.prod(shape)) // length
    blocks = random.integers(0, 256, (count + count // 4, size), np.uint8)
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(gguf.quants.dequantize(blocks, kind)).all(axis=1)
    return blocks[is_finite][:count].reshape(*shape[:-1], -1)


def random_llama(kind: Type | None = None) -> tuple[dict[str, Any], Tensors]:
    """One layer, with 4 query heads and 2 key heads. Its matrices are random blocks of `kind`, or else modest Q8_0."""
    width, random = 512 if kind is not None else 32, np.random.default_rng(0)
    sizes = {"context_length": 64, "embedding_length": width, "feed_forward_length": width, "block_count": 1}
    sizes |= {"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-5}
    keys = {"general.architecture": "llama", **{f"llama.{key}": size for key, size in sizes.items()}, **SENTENCEPIECE}
    rows = {"token_embd": len(TOKENS), "blk.0.attn_k": width // 2, "blk.0.attn_v": width // 2}
    rows |= {f"blk.0.{module}": width for module in ["attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]}

    def matrix(count: int) -> tuple[np.ndarray, Type]:
        if kind is not None:
            return random_blocks((count, width), kind, random), kind
        return gguf.quants.quantize(random.normal(0, 0.3, (count, width)).astype(np.float32), Type.Q8_0), Type.Q8_0

    tensors = {f"{module}.weight": matrix(count) for module, count in rows.items()}
    for module in ["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"]:
        tensors[f"{module}.weight"] = np.ones(width, np.float32), Type.F32
    return keys, tensors


def interleaved(rows: np.ndarray, heads: int) -> np.ndarray:
    """The rows of Llama's queries or keys, from transformers' order to GGUF's."""
    first, second = np.split(np.arange(len(rows)).reshape(heads, -1), 2, axis=1)
    return rows[np.stack([first, second], axis=-1).ravel()]
