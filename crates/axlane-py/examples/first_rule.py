"""Your first rule: change what a LoRA computes, keep its weights, and compare.

Usage: python first_rule.py [FOLDER]
Writes program.json, its weights and result.json to FOLDER, which is `first-rule` by default.
"""

import json
import sys
from pathlib import Path

import numpy as np

import axlane

WIDTH, RANK = 1024, 32


def my_rule(hidden: axlane.Value) -> axlane.Value:
    """What happens between the two contractions. Change it: try `hidden.silu()`, or `hidden * hidden.sigmoid()`."""
    return hidden.relu()


def with_my_rule(lora: axlane.Program) -> axlane.Program:
    b = axlane.Builder(bindings_of=lora)
    hidden = my_rule(b["x"].contract(b["lora.A"], "Din"))
    return b.finish(y=b["base"] + hidden.contract(b["lora.B"], "R") * b["lora.gain"])


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    banks = {
        "lora.A": random.standard_normal((RANK, WIDTH), np.float32) / WIDTH**0.5,
        "lora.B": random.standard_normal((WIDTH, RANK), np.float32) / RANK**0.5,
    }
    original = axlane.lora(WIDTH, WIDTH, RANK).with_banks(banks)
    edited = with_my_rule(original)
    print(edited)

    x, base = random.standard_normal((2, 1, 4, WIDTH), np.float32)
    feeds = {"x": x, "base": base, "lora.gain": 1.0}
    [before] = axlane.Session(original).run(None, feeds)
    [after] = axlane.Session(edited).run(None, feeds)

    folder.mkdir(parents=True, exist_ok=True)
    edited.save(folder / "program.json")
    [reloaded] = axlane.Session(folder / "program.json").run(None, feeds)

    result = {
        "input_shape": x.shape,
        "rank": RANK,
        "bank_values": sum(bank.size for bank in banks.values()),
        "instructions_before": len(original.instructions),
        "instructions_after": len(edited.instructions),
        "same_bindings": edited.same_bindings(original),
        "max_output_change": float(np.abs(after - before).max()),
        "max_reload_difference": float(np.abs(reloaded - after).max()),
        "sample_before": before.item(0),
        "sample_after": after.item(0),
    }
    text = json.dumps(result, indent=2)
    (folder / "result.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "first-rule"))
