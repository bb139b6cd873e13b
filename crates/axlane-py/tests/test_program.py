"""Reading, editing and saving programs."""

import importlib.util
import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import axlane
from models import assert_close, mlp, noise, one_node, run

X, UP, DOWN = noise(3, 8), noise(8, 16), noise(16, 4)


def test_a_program_describes_itself() -> None:
    program = mlp()
    assert [(b.name, b.kind) for b in program.bindings] == [("up", "bank"), ("x", "input"), ("down", "bank")]
    up = program.binding("up")
    assert (str(up.type), up.provenance) == ("f32[D=8, H=16]", {"source": "noise"})
    assert np.array_equal(np.asarray(up.array()), UP)
    assert program.binding("x").array() is None
    lines = [(line.operation, line.operands, line.results) for line in program.instructions]
    assert lines == [
        ("contract", ["x", "up"], ["before"]),
        ("relu", ["before"], ["hidden"]),
        ("contract", ["hidden", "down"], ["y"]),
    ]
    assert program.node_names("contract") == ["contract_1", "contract_2"]
    assert program.node("contract_1") == axlane.Node("contract_1", "contract", ["x", "up"], ["before"])
    assert program.type_of("hidden").shape == ("N", 16)
    assert "relu(before)" in str(program)


def test_bindings_compare_by_their_bits() -> None:
    program, changed = mlp(), mlp().with_banks({"up": UP + 1})
    assert program.bindings == mlp().bindings != changed.bindings
    assert program.binding("down") == changed.binding("down")
    assert program.same_bindings(mlp())
    assert not program.same_bindings(changed)


def test_edits_give_copies() -> None:
    program, hidden = mlp(), np.maximum(X @ UP, 0)
    doubled = program.insert_after("hidden", lambda value: value * 2)
    assert_close(run(doubled, x=X), 2 * hidden @ DOWN)
    assert_close(run(program.replace("hidden", lambda before: before.tanh()), x=X), np.tanh(X @ UP) @ DOWN)
    assert_close(run(program.cut("before", "hidden"), before=X @ UP), hidden)
    assert "mul" in program.diff(doubled)
    assert program.diff(mlp()) == ""
    assert program == mlp() != doubled


def test_a_rule_may_add_a_bank() -> None:
    edited = mlp().insert_after("hidden", lambda value: value + value.builder.bank("bias", noise(16), "H"))
    assert_close(run(edited, x=X), (np.maximum(X @ UP, 0) + noise(16)) @ DOWN)


def test_an_onnx_node_is_replaced() -> None:
    edited = axlane.load(one_node("Abs", ["N", 8])).replace_node("only", lambda x: [x.with_axes("N", "D").softmax("D")])
    assert_close(run(edited, X=X), np.exp(X) / np.exp(X).sum(1, keepdims=True))


@pytest.mark.parametrize(
    ("name", "rule", "message"),
    [
        ("hiden", lambda value: value, "hidden"),
        ("hidden", lambda value: value.sum("H"), "H"),
        ("hidden", lambda value: None, "NoneType"),
        ("hidden", lambda value: [value, value], "one value"),
        ("hidden", lambda value: value.swish(), "AttributeError"),
        ("hidden", 3, "callable"),
        (3, lambda value: value, "str"),
    ],
)
def test_a_bad_edit_is_an_error(name: Any, rule: Any, message: str) -> None:
    with pytest.raises(axlane.Error, match=message):
        mlp().insert_after(name, rule)


def test_a_saved_program_reloads_exactly(tmp_path: Path) -> None:
    mlp().save(tmp_path / "mlp.json")
    assert axlane.Program.load(tmp_path / "mlp.json") == mlp()
    assert run(tmp_path / "mlp.json", x=X).tobytes() == run(mlp(), x=X).tobytes()
    with pytest.raises(axlane.Error, match="absent"):
        mlp().save(tmp_path / "absent" / "mlp.json")


def test_lora_takes_its_banks_as_arrays() -> None:
    x, base, down, up = noise(2, 3, 40), noise(2, 3, 24), noise(5, 40), noise(24, 5)
    feeds = {"x": x, "base": base, "lora.gain": 0.5, "lora.A": down, "lora.B": up}
    assert_close(run(axlane.lora(40, 24, 5), **feeds), base + 0.5 * (x @ down.T @ up.T))
    with pytest.raises(axlane.Error, match="rank"):
        axlane.lora(40, 24, 0)


def test_a_program_goes_to_arti_and_back(tmp_path: Path) -> None:
    plain = axlane.lora(8, 4, 16).with_banks({"lora.A": UP.T, "lora.B": DOWN.T})
    program = plain.insert_after("lora.hidden", lambda hidden: hidden.silu())
    assert program.save_arti(tmp_path / "program.json") == {}
    assert (tmp_path / "program.json").read_text() == program.to_arti_json()
    loaded = axlane.load(tmp_path / "program.json")
    assert (len(loaded.instructions), loaded.output_names) == (5, ["output_0"])
    assert loaded.arti_fingerprint() == program.arti_fingerprint() != plain.arti_fingerprint()
    feeds = {"x": noise(2, 3, 8), "base": noise(2, 3, 4), "lora.gain": 0.5}
    assert_close(run(loaded, **feeds), run(program, **feeds))
    with pytest.raises(axlane.Error, match="atan"):
        plain.insert_after("lora.hidden", lambda hidden: hidden.map("atan")).to_arti_json()


def test_your_first_rule(tmp_path: Path) -> None:
    spec = importlib.util.spec_from_file_location("first_rule", Path(__file__).parents[1] / "examples/first_rule.py")
    assert spec and spec.loader
    example: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    samples = set()
    for rule in example.my_rule, lambda hidden: hidden.silu():
        example.my_rule = rule
        example.main(tmp_path)
        result = json.loads((tmp_path / "result.json").read_text())
        assert (result["input_shape"], result["rank"], result["bank_values"]) == ([1, 4, 1024], 32, 65536)
        assert (result["instructions_before"], result["instructions_after"], result["same_bindings"]) == (4, 5, True)
        assert result["max_output_change"] > 0.1
        assert result["max_reload_difference"] == 0
        samples |= {result["sample_before"], result["sample_after"]}
    assert len(samples) == 3
