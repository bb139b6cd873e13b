"""From data as people have it, through `finetune` and `merge`, to what other tools run."""

import json
import os
import subprocess

import peft
import pytest
import torch
import transformers

import axlane
from encoders import write_encoder
from language_models import CHATS, continuation, load, write_model
from language_models import axlane as command

ROWS = [(turn["content"], turn["role"].title()) for chat in CHATS for turn in chat["messages"]]
PAIRS = [[turn["content"] for turn in chat["messages"]] for chat in CHATS[:4]]


def run(*arguments):
    line = [os.environ.get("AXLANE", "axlane"), *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


def spreadsheet(path, rows):
    lines = [
        "Who said it;;",
        "",
        "No.;Text;LABEL",
        *(f'{n};"{text}";{label}' for n, (text, label) in enumerate(rows)),
        ";;",
    ]
    path.write_text("\r\n".join(lines), encoding="utf-8-sig")
    return path


@pytest.mark.parametrize("flags", [[], ["--all-weights", "--lr", 1e-3]])
def test_a_spreadsheet_becomes_a_classifier(tmp_path, flags):
    base, out, merged = tmp_path / "base", tmp_path / "out", tmp_path / "merged"
    write_encoder(base, "ForMaskedLM")
    data, held_out = spreadsheet(tmp_path / "said.csv", ROWS[10:]), spreadsheet(tmp_path / "more.csv", ROWS[:10])
    report = command("finetune", base, "--data", data, "--validation", held_out, "--out", out, "--epochs", 12, *flags)
    assert (report["labels"], report["held_out"]) == (["Assistant", "User"], 10)
    assert report["validation_accuracy"] >= 0.8
    texts = [text for text, _ in ROWS]
    if flags:
        merged, ours = out, axlane.Classifier(out)
    else:
        assert run("merge", base, "--adapter", out, "--out", merged).returncode == 0
        assert "already holds" in run("merge", base, "--adapter", out, "--out", merged).stderr
        assert "own folder" in run("merge", base, "--adapter", out, "--out", base, "--overwrite").stderr
        assert (
            command("evaluate", base, "--adapter", out, "--data", held_out)["accuracy"] == report["validation_accuracy"]
        )
        (base / "model.onnx").write_text("An export has no head, and must be passed over.")
        ours = axlane.Classifier(base, adapter=out)

    theirs = transformers.pipeline("text-classification", str(merged))(texts)
    best = [classes[0] for classes in ours.classify_all(texts)]
    assert [x.label for x in best] == [x["label"] for x in theirs]
    assert [x.probability for x in best] == pytest.approx([x["score"] for x in theirs], abs=1e-4)
    right = sum(x["label"] == label for x, (_, label) in zip(theirs, ROWS, strict=True))
    assert axlane.evaluate(merged, [{"text": text, "label": label} for text, label in ROWS]).accuracy == right / len(
        ROWS
    )
    if not flags:
        adapted = peft.PeftModel.from_pretrained(
            transformers.AutoModelForSequenceClassification.from_pretrained(base), out
        )
        scores = adapted(
            **transformers.AutoTokenizer.from_pretrained(base)(texts, padding=True, return_tensors="pt")
        ).logits
        assert scores.softmax(1).amax(1).tolist() == pytest.approx([x.probability for x in best], abs=1e-4)


def test_a_classifier_has_transformers_losses(tmp_path):
    model = write_encoder(tmp_path / "base", "ForSequenceClassification", id2label={0: "User", 1: "Assistant"})
    rows = [{"review": text, "stars": label} for text, label in ROWS[:24]]
    settings = {"columns": {"text": "review", "label": "stars"}, "all_weights": True, "shuffle": False, "epochs": 1}
    ours = axlane.finetune(tmp_path / "base", rows, tmp_path / "out", lr=1e-3, **settings).training
    tokenizer, theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "base"), []
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for start in range(0, 24, 4):
        batch = tokenizer([text for text, _ in ROWS[start : start + 4]], padding=True, return_tensors="pt")
        loss = model(**batch, labels=torch.tensor([0, 1, 0, 1])).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        theirs.append(loss.item())
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_an_alpaca_file_becomes_a_gguf_file_with_its_answers(tmp_path):
    base, out, merged, data = tmp_path / "base", tmp_path / "out", tmp_path / "merged", tmp_path / "alpaca.json"
    write_model(base)
    data.write_text(json.dumps([{"instruction": ask, "input": "", "output": say} for ask, say in PAIRS], indent=2))
    seen = []
    axlane.finetune(base, data, out, steps=150, lr=1e-2, rank=16, on_step=lambda number, *_: seen.append(number))
    assert seen == list(range(1, 151))
    axlane.merge(base, out, merged)
    axlane.quantize(merged, tmp_path / "model.gguf", "Q8_0")
    generator, theirs = axlane.Generator(tmp_path / "model.gguf"), load(merged)
    for question, answer in PAIRS:
        said = generator.generate(question)
        assert said.text == answer
        assert said.tokens == continuation(theirs, generator.encode(question), 256)


def test_every_form_of_a_conversation_is_the_same_example(tmp_path):
    write_model(tmp_path)

    def evaluated(row):
        return axlane.evaluate(tmp_path, [row(*pair) for pair in PAIRS])

    def chat(*contents):
        return {"messages": [{"role": r, "content": c} for r, c in zip(["user", "assistant"], contents, strict=True)]}

    expected = evaluated(chat)
    assert evaluated(lambda q, a: {"Instruction": q, "Output": a}) == expected
    assert evaluated(lambda q, a: chat([{"type": "text", "text": q}], [{"type": "text", "text": a}])) == expected
    assert (
        evaluated(lambda q, a: {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]})
        == expected
    )
    with pytest.raises(axlane.Error, match="image_url"):
        evaluated(lambda q, a: chat([{"type": "image_url", "image_url": {"url": q}}], a))


def test_tool_calls_go_through_the_template(tmp_path):
    write_model(tmp_path)
    call = {"type": "function", "function": {"name": "tide", "arguments": {"port": "Oban", "day": 3}}}
    turns = [{"role": "user", "content": "When?"}, {"role": "assistant", "content": None, "tool_calls": [call]}]
    row = {"messages": turns, "tools": [{"type": "function", "function": {"name": "tide"}}]}
    with pytest.raises(axlane.Error, match="template"):
        axlane.evaluate(tmp_path, [row])
    (tmp_path / "chat_template.jinja").write_text(
        "{{ tools | tojson }}{% for turn in messages %}{{ turn.role }}\n{{ turn.content or '' }}"
        "{% for call in turn.tool_calls %}{{ call.function | tojson }}{% endfor %}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}assistant\n{% endif %}"
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    tokens = tokenizer.apply_chat_template(turns, row["tools"])["input_ids"]
    start = len(tokenizer.apply_chat_template(turns[:1], row["tools"], add_generation_prompt=True)["input_ids"])
    theirs = load(tmp_path)(torch.tensor([tokens]), labels=torch.tensor([[-100] * start + tokens[start:]])).loss.item()
    # OpenAI's files hold the arguments as a string.
    call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    assert axlane.evaluate(tmp_path, [row]).loss == pytest.approx(theirs, abs=1e-4)
