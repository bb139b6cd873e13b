"""Each family against transformers: on small random checkpoints that it writes, and on published weights."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import axlane
from language_models import VOCABULARY, byte_level, continuation, update

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_hidden_layers": 2}
GROUPED = {"num_key_value_heads": 2}
SHORT = {"max_position_embeddings": 128, "original_max_position_embeddings": 16}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 24, **GROUPED}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}, **GROUPED}


def long_rope(pairs, **settings):
    factors = {
        "short_factor": [1 + pair / 8 for pair in range(pairs)],
        "long_factor": [*map(float, range(2, pairs + 2))],
    }
    return rope("longrope", **factors, **settings) | SHORT


DECODERS = {
    "llama": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, **GROUPED},
    "llama gelu": {"hidden_act": "gelu", "head_dim": 12},
    "llama dynamic": rope("dynamic", factor=4.0) | {"max_position_embeddings": 16},
    "llama yarn": rope("yarn", factor=4.0, original_max_position_embeddings=16) | {"max_position_embeddings": 64},
    "mistral": {"sliding_window": 5, **GROUPED},
    "qwen2": {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1, **GROUPED},
    "qwen3": {"head_dim": 16, **GROUPED},
    "qwen3 yarn": rope("yarn", factor=8.0, original_max_position_embeddings=8, beta_fast=4, attention_factor=1.5),
    "qwen3_moe": EXPERTS,
    "qwen3_moe normalised": {"norm_topk_prob": True, "mlp_only_layers": [0], **EXPERTS},
    "gemma3_text": {"head_dim": 16, "sliding_window": 5, "num_hidden_layers": 6, **GROUPED},
    "gemma3_text capped": {"head_dim": 8, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 5, **GROUPED},
    "phi3": {"sliding_window": 7, **GROUPED},
    "phi3 long": long_rope(4),
    "phi3 partial": long_rope(3, partial_rotary_factor=0.75),
    "gpt2": {},
    "gpt2 scaled": {"scale_attn_by_inverse_layer_idx": True, "n_inner": 40, "activation_function": "relu"},
}
ENCODERS = {
    "bert": {},
    "distilbert": {"hidden_dim": 48},
    "roberta": {"pad_token_id": 1},
    "xlm-roberta": {"pad_token_id": 1},
    "mpnet": {"pad_token_id": 1},
    "modernbert": {"local_attention": 8, "num_hidden_layers": 4, "cls_token_id": 0, "sep_token_id": 1},
    "modernbert mean": {"classifier_pooling": "mean", "norm_bias": True, "attention_bias": True, "mlp_bias": True},
}
HEADS = ["", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification"]


def saved(folder, head, case, settings):
    """No weight is left at 0 or 1, where it could be skipped unnoticed."""
    torch.manual_seed(0)
    usual = SIZES | {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    config = transformers.AutoConfig.for_model(case.split()[0], **usual | settings)
    model = getattr(transformers, f"AutoModel{head}").from_config(config, attn_implementation="eager").eval()
    for name, weight in model.named_parameters():
        is_gain = weight.ndim == 1 and name.endswith("weight") and "gemma" not in case
        torch.nn.init.normal_(weight, mean=float(is_gain), std=0.2)
    model.save_pretrained(folder)
    return model


def padded(length, pad, left=False):
    """Three rows, of which two are short."""
    mask = np.arange(length) < np.array([[length], [length // 2], [1]])
    mask = mask[:, ::-1] if left else mask
    ids = np.where(mask, np.random.default_rng(0).integers(3, VOCABULARY, mask.shape), pad)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def assert_same(session, model, feeds):
    ours = session.run(None, feeds)[0]
    with torch.no_grad():
        theirs = model(**{name: torch.tensor(array) for name, array in feeds.items()})[0].numpy()
    assert ours.shape == theirs.shape
    assert np.isfinite(ours).all()
    counts = feeds["attention_mask"] == 1 if ours.ndim == 3 and "attention_mask" in feeds else ...
    np.testing.assert_allclose(ours[counts], theirs[counts], rtol=0, atol=1e-4 * np.abs(theirs[counts]).max())


@pytest.mark.parametrize("case", DECODERS)
def test_a_decoder(tmp_path, case):
    model = saved(tmp_path, "ForCausalLM", case, DECODERS[case])
    session = axlane.Session(tmp_path, threads=1)
    assert [output.name for output in session.get_outputs()] == ["logits"]
    for length, left in [(9, False), (12, True), (40, False)]:
        assert_same(session, model, padded(length, 2, left))

    byte_level(["<s>", "</s>"]).save(str(tmp_path / "tokenizer.json"))
    model, generator = type(model).from_pretrained(tmp_path), axlane.Generator(tmp_path, threads=1)
    prompt = generator.encode("Mind the tide")
    expected = continuation(model, prompt, 30)
    assert len(prompt) < 16 < len(prompt + expected)
    assert generator.generate(prompt, 30).tokens == expected


@pytest.mark.parametrize("case", ["qwen3", "gemma3_text", "gpt2"])
def test_a_bare_decoder(tmp_path, case):
    model = saved(tmp_path, "", case, DECODERS[case])
    session = axlane.Session(tmp_path, threads=1)
    assert session.get_outputs()[0].name == "last_hidden_state"
    assert_same(session, model, padded(9, 2))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("case", ENCODERS)
def test_an_encoder(tmp_path, case, head):
    model = saved(tmp_path, head, case, ENCODERS[case] | {"num_labels": 3})
    session = axlane.Session(tmp_path, threads=1)
    assert session.get_outputs()[0].name == ("logits" if head else "last_hidden_state")
    for length in [5, 150]:
        feeds = padded(length, model.config.pad_token_id)
        if case == "bert":
            feeds["token_type_ids"] = feeds["input_ids"] % 2
        assert_same(session, model, feeds)


@pytest.mark.parametrize("head", ["", "ForImageClassification"])
@pytest.mark.parametrize("settings", [{}, {"qkv_bias": False, "num_channels": 1}])
def test_vit(tmp_path, head, settings):
    model = saved(tmp_path, head, "vit", {"image_size": 12, "patch_size": 4, "num_labels": 3, **settings})
    pixels = np.random.default_rng(0).normal(size=(2, model.config.num_channels, 12, 12)).astype(np.float32)
    assert_same(axlane.Session(tmp_path, threads=1), model, {"pixel_values": pixels})


@pytest.mark.parametrize(
    "case", ["qwen3 yarn", "qwen3_moe", "phi3 partial", "gemma3_text", "gpt2", "modernbert", "mpnet"]
)
def test_it_exports_to_onnx_and_has_transformers_gradients(tmp_path, case):
    model = saved(tmp_path, "ForCausalLM" if case in DECODERS else "ForMaskedLM", case, (DECODERS | ENCODERS)[case])
    feeds = padded(20, model.config.pad_token_id)
    assert_same(onnxruntime.InferenceSession(axlane.load(tmp_path).to_onnx()), model, feeds)

    b = axlane.Builder.continuing(tmp_path)
    logits = b["logits"].with_axes("batch", "time", "vocab")
    loss = logits.cross_entropy(b.input("labels", "i64[batch, time]"), "vocab")
    labels = np.where(feeds["attention_mask"], feeds["input_ids"][::-1], -100)
    trainer = axlane.Trainer(b.finish(loss=loss), threads=1)
    trainer.accumulate(feeds | {"labels": labels})
    theirs = model(**{name: torch.tensor(array) for name, array in feeds.items()}).logits
    torch.nn.functional.cross_entropy(theirs.flatten(0, 1), torch.tensor(labels).flatten()).backward()
    ours, shared = trainer.gradients(), {name: weight.grad.numpy() for name, weight in model.named_parameters()}
    # transformers holds the experts joined, and saves them apart.
    assert {name for name in ours if ".experts." not in name} == {name for name in shared if ".experts." not in name}
    largest = max(np.abs(gradient).max() for gradient in shared.values())
    for name in ours.keys() & shared.keys():
        np.testing.assert_allclose(ours[name], shared[name], rtol=0, atol=1e-4 * largest, err_msg=name)


@pytest.mark.parametrize(
    ("case", "key", "value"),
    [
        ("llama", "hidden_act", "xielu"),
        ("llama", "quantization_config", {"quant_method": "gptq"}),
        ("llama", "architectures", ["LlamaForQuestionAnswering"]),
        ("gemma3_text", "use_bidirectional_attention", True),
        ("gpt2", "add_cross_attention", True),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert", "is_decoder", True),
        ("bert", "model_type", "deberta-v2"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(tmp_path, case, key, value):
    saved(tmp_path, "", case, (DECODERS | ENCODERS)[case])
    update(tmp_path / "config.json", {key: value})
    with pytest.raises(axlane.Error, match=rf"config\.json.*{key}"):
        axlane.load(tmp_path)


TEXTS = ["Sarah keeps the lighthouse near Oban, and the ferry is late again.", "Mind the tide"]


@pytest.mark.network
@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "distilbert/distilgpt2",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "dslim/bert-base-NER",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "FacebookAI/roberta-base",
        "sentence-transformers/all-mpnet-base-v2",
    ],
)
def test_published_weights(name):
    model_class = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
    session = axlane.Session(f"hf:{name}/config.json")
    if session.get_outputs()[0].name == "last_hidden_state":
        model_class = transformers.AutoModel
    model, tokenizer = (
        model_class.from_pretrained(name, dtype="float32"),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    feeds = tokenizer(TEXTS, padding=True, return_tensors="np")
    assert_same(session, model, {value.name: feeds[value.name] for value in session.get_inputs()})
    if model.can_generate():
        generator = axlane.Generator(f"hf:{name}")
        prompt = generator.encode(TEXTS[0], raw=True)
        assert generator.generate(prompt, 12).tokens == continuation(model, prompt, 12)


@pytest.mark.network
def test_published_vit():
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    pixels = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)
    assert_same(axlane.Session("hf:google/vit-base-patch16-224"), model, {"pixel_values": pixels})
