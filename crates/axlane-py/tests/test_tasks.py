"""Embedding, reranking, classifying and generating, from Python and from the command, on checkpoints and edits."""

import pickle

import numpy as np
import pytest
import sentence_transformers
import torch
import transformers
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer

import axlane
from encoders import write_encoder
from exports import export
from language_models import TEXTS as ALL_TEXTS
from language_models import axlane as command
from language_models import continuation, load, write_model
from models import assert_close

TEXTS = ALL_TEXTS[:5]


def test_dense_layers_and_prompts_are_followed(tmp_path):
    write_encoder(tmp_path / "bert")
    steps = sentence_transformers.sentence_transformer.modules
    dense = [steps.Dense(32, 12), steps.Dense(12, 6, bias=False, activation_function=torch.nn.Identity())]
    modules = [steps.Transformer(str(tmp_path / "bert")), steps.Pooling(32), *dense, steps.Normalize()]
    theirs = SentenceTransformer(modules=modules, prompts={"query": "the tide: "})
    theirs.save(str(tmp_path / "model"), create_model_card=False)

    ours = axlane.Embedder(tmp_path / "model", prompt_name="query")
    assert_close(ours.embed(TEXTS), theirs.encode(TEXTS, prompt_name="query"))
    assert_close(ours.embed(TEXTS[0]), theirs.encode(TEXTS[0], prompt_name="query"))
    assert len(ours.embed([])) == 0
    with pytest.warns(UserWarning, match="1 of the texts were cut"):
        ours.embed(["tide " * 200])

    axlane.load(tmp_path / "model").save_onnx(tmp_path / "saved.onnx")
    assert_close(np.array(command("embed", "-m", tmp_path / "saved.onnx", *TEXTS)["vectors"]), theirs.encode(TEXTS))


@pytest.mark.parametrize("file", ["", "model.onnx"])
def test_reranking(tmp_path, file):
    model = write_encoder(tmp_path, "ForSequenceClassification", num_labels=1)
    if file:
        ids = torch.tensor([[2, 8, 9, 3], [2, 8, 3, 0]])
        example = {"input_ids": ids, "attention_mask": (ids != 0).long(), "token_type_ids": ids % 2}
        export(model, example, "logits", tmp_path / file, ["batch", "length"])
    query, reranker = "Who keeps the light?", axlane.Reranker(tmp_path / file)
    theirs = CrossEncoder(str(tmp_path)).predict([(query, text) for text in TEXTS])
    assert_close(reranker.score(query, TEXTS), theirs)
    order = np.argsort(-theirs).tolist()
    assert [(best.position, best.text) for best in reranker.rank(query, TEXTS, 2)] == [(x, TEXTS[x]) for x in order[:2]]
    (tmp_path / "texts.csv").write_text("id;Text\n" + "".join(f'{n};"{text}"\n' for n, text in enumerate(TEXTS)))
    report = command("rerank", query, "--model", tmp_path / file, "--file", tmp_path / "texts.csv")
    assert [best["index"] for best in report["results"]] == order


@pytest.mark.parametrize("settings", [{}, {"problem_type": "multi_label_classification"}])
def test_classifying_texts(tmp_path, settings):
    write_encoder(tmp_path, "ForSequenceClassification", id2label={0: "ebb", 1: "flood", 2: "slack"}, **settings)
    theirs = transformers.pipeline("text-classification", str(tmp_path), top_k=None)(TEXTS)
    printed = command("classify", "-m", tmp_path, *TEXTS)["results"]
    for expected, ours, shown in zip(theirs, axlane.Classifier(tmp_path).classify_all(TEXTS), printed, strict=True):
        assert [x.label for x in ours] == [x["label"] for x in expected] == [x["label"] for x in shown["classes"]]
        assert [x.probability for x in ours] == pytest.approx([x["score"] for x in expected], abs=1e-5)


def test_classifying_pictures(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, image_size=8, patch_size=4, initializer_range=0.3, num_labels=3)
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 8}')
    pixels, path = np.random.default_rng(0).integers(0, 256, (15, 23, 3), np.uint8), tmp_path / "picture.png"
    Image.fromarray(pixels).save(path)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    theirs = transformers.pipeline("image-classification", model, image_processor=processor)(str(path))

    classifier = axlane.Classifier(tmp_path)
    for ours in classifier.classify_all([path, str(path), path.read_bytes(), pixels, Image.open(path)]):
        assert {x.label: x.probability for x in ours} == pytest.approx(
            {x["label"]: x["score"] for x in theirs}, abs=1e-5
        )
    with pytest.raises(axlane.Error, match="uint8"):
        classifier.classify(pixels / 255)


def test_streaming_gives_the_same_text_and_can_stop(tmp_path):
    write_model(tmp_path)
    generator, messages = axlane.Generator(tmp_path), [{"role": "user", "content": "Who are you?"}]
    prompt = transformers.AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(
        messages, add_generation_prompt=True
    )
    assert generator.encode("Who are you?") == generator.encode(messages) == prompt["input_ids"]
    whole = generator.generate(messages, 20)
    assert (whole.tokens, whole.stop) == (continuation(load(tmp_path), prompt["input_ids"], 20), "max_tokens")
    assert "".join(generator.stream(messages, 20)) == whole.text

    stream = generator.stream(messages, 20)
    first, part = next(stream), stream.finish()
    assert part.stop == "cancelled"
    assert part.text.startswith(first)
    assert part.tokens == whole.tokens[: len(part.tokens)] != whole.tokens
    assert generator.generate(messages, 20, seed=1) == generator.generate(messages, 20, seed=1) != whole


def test_an_edited_decoder_keeps_its_tokenizer(tmp_path):
    write_model(tmp_path / "model")
    theirs = load(tmp_path / "model")
    theirs.model.layers[0].mlp.register_forward_hook(lambda _module, _inputs, output: output * -2)
    edited = axlane.load(tmp_path / "model").insert_after("model.layers.0.mlp", lambda x: x * -2)
    pickle.loads(pickle.dumps(edited)).save(tmp_path / "edited.json")
    generator = axlane.Generator(edited)
    expected = continuation(theirs, generator.encode("Hello"), 10)
    assert (
        generator.generate("Hello", 10).tokens
        == expected
        != axlane.Generator(tmp_path / "model").generate("Hello", 10).tokens
    )
    (tmp_path / "model").rename(tmp_path / "gone")
    assert command("generate", tmp_path / "edited.json", "Hello", "--max-tokens", 10)["tokens"] == expected


@pytest.mark.parametrize("form", ["checkpoint", "onnx"])
def test_modules_are_addressed_by_name(tmp_path, form):
    model = write_encoder(tmp_path)
    feeds = axlane.Tokenizer(tmp_path)(TEXTS)
    tensors = {name: torch.tensor(array) for name, array in feeds.items()}
    if form == "onnx":
        export(model, tensors, "last_hidden_state", tmp_path / "model.onnx", ["batch", "length"])
    program = axlane.load(tmp_path)
    assert program.node("layer.1.intermediate").operator == "module"
    with pytest.raises(axlane.Error, match="could mean"):
        program.node("intermediate")
    edited = program.insert_after("layer.1.intermediate", lambda x: x.tanh())
    edited = edited.replace(
        "encoder.layer.0.attention.self.value", lambda x: x.with_axes("batch", "time", "heads") * 0.5
    )
    model.encoder.layer[1].intermediate.register_forward_hook(lambda _module, _inputs, output: output.tanh())
    model.encoder.layer[0].attention.self.value.register_forward_hook(lambda _module, inputs, _output: inputs[0] * 0.5)
    assert_close(axlane.Session(edited).run(None, feeds)[0], model(**tensors)[0].detach().numpy())


def test_a_program_without_files_says_so():
    with pytest.raises(axlane.Error, match="no tokenizer"):
        axlane.Embedder(axlane.lora(2, 2, 1))


@pytest.mark.network
def test_published_models():
    name = "intfloat/e5-small-v2"
    assert_close(axlane.Embedder(f"hf:{name}").embed(TEXTS), SentenceTransformer(name).encode(TEXTS))
    query = "Who keeps the light?"
    theirs = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2").predict([(query, text) for text in TEXTS])
    assert_close(axlane.Reranker().score(query, TEXTS), theirs)
    assert command("rerank", query, *TEXTS)["results"][0]["index"] == theirs.argmax()
