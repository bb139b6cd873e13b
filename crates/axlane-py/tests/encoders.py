"""A tiny random BERT that transformers writes, with a tokenizer for the docs' conversations."""

import re

import torch
import transformers

from language_models import TEXTS

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(re.findall(r"\w+|\S", " ".join(TEXTS).lower())))]


def write_encoder(folder, head="", **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    usual = {"initializer_range": 0.2, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    config = transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=128, **sizes | usual | settings)
    model = getattr(transformers, f"AutoModel{head}").from_config(config).eval()
    model.save_pretrained(folder)
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=128).save_pretrained(folder)
    return model
