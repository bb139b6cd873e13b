"""`axlane finetune` against PEFT on SmolLM2. It needs peft, and the command in $AXLANE or on the path."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest

pytestmark = pytest.mark.network
peft = pytest.importorskip("peft")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DOCS = Path(__file__).parents[3] / "docs"
COMMAND = os.environ.get("AXLANE") or shutil.which("axlane")
STEPS, BATCH, RATE, SEED = 20, 2, 1e-3, 5


def axlane(*arguments: object) -> str:
    if COMMAND is None:
        pytest.skip("the axlane command is not installed")
    return subprocess.run([COMMAND, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def base_model() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


def lines() -> list[dict[str, Any]]:
    """Some of the docs' conversations, in all three forms."""
    records = []
    for index, line in enumerate((DOCS / "data/lighthouse.jsonl").read_text().splitlines()[:15]):
        chat = json.loads(line)
        question, answer = (turn["content"] for turn in chat["messages"])
        records.append([chat, {"prompt": question, "completion": " " + answer}, {"text": answer}][index % 3])
    return records


def labelled(tokenizer: Any, record: dict[str, Any]) -> tuple[list[int], list[int]]:
    if "messages" in record:
        prompt = tokenizer.apply_chat_template(record["messages"][:1], add_generation_prompt=True, tokenize=False)
        rest = record["messages"][1]["content"]
    else:
        prompt, rest = record.get("prompt", ""), record.get("completion") or record["text"]
    tokens, start = tokenizer.encode(prompt + rest + tokenizer.eos_token), len(tokenizer.encode(prompt))
    return tokens, [-100] * start + tokens[start:]


def documented_batches(count: int) -> Any:
    page: dict[str, Any] = {}
    exec((DOCS / "finetuning.md").read_text().split("```python\n")[1].split("```")[0], page)
    return page["batches"](count, STEPS, BATCH, SEED)


def peft_losses(model: Any, tokenizer: Any) -> list[float]:
    examples = [labelled(tokenizer, record) for record in lines()]
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=RATE)
    losses = []
    for batch in documented_batches(len(examples)):
        tokens, labels = (
            torch.nn.utils.rnn.pad_sequence([torch.tensor(examples[index][part]) for index in batch], True, padding)
            for part, padding in enumerate([0, -100])
        )
        loss = model(input_ids=tokens, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def test_losses_follow_pefts_and_peft_generates_the_same_text(tmp_path: Path) -> None:
    data, initial, out = tmp_path / "data.jsonl", tmp_path / "initial", tmp_path / "out"
    data.write_text("".join(json.dumps(record) + "\n" for record in lines()))
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    theirs = peft.get_peft_model(base_model(), config)
    theirs.save_pretrained(initial)

    flags = ["--steps", STEPS, "--batch", BATCH, "--lr", RATE, "--seed", SEED, "--init-adapter", initial, "--json"]
    ours = json.loads(axlane("finetune", f"hf:{MODEL}", "--data", data, "--out", out, *flags))["losses"]
    gap = max(abs(a - b) for a, b in zip(ours, peft_losses(theirs, tokenizer), strict=True))
    print(f"losses from {ours[0]:.4f} to {ours[-1]:.4f}, at most {gap:.1e} from PEFT's")
    assert gap < 1e-3

    question, loaded = "Who are you?", peft.PeftModel.from_pretrained(theirs.unload(), out)
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)

    def answer() -> str:
        tokens = loaded.generate(**prompt, max_new_tokens=24, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        return str(tokenizer.decode(tokens, skip_special_tokens=True)).strip()

    text = axlane("generate", f"hf:{MODEL}", question, "--adapter", out, "--max-tokens", 24).strip()
    assert text == answer()
    with loaded.disable_adapter():
        assert text != answer()
