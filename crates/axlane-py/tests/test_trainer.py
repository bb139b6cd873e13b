"""The builder's layers and the trainer, against PyTorch."""

import runpy
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
from torch import nn
from torch.nn import functional

import axlane
from encoders import write_encoder
from exports import export
from models import assert_close

RANDOM = np.random.default_rng(0)
BATCHES = [{"x": RANDOM.normal(size=(6, 2, 9, 8)).astype(np.float32), "y": RANDOM.integers(0, 3, 6)} for _ in range(8)]
EXAMPLES = Path(__file__).parents[1] / "examples"


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(4, 6, (3, 2), (2, 1), groups=2, padding=1)
        self.head = nn.Linear(6 * 2 * 3, 3)

    def forward(self, x):
        x = self.second(functional.max_pool2d(self.first(x).relu(), 2)).tanh()
        return {"logits": self.head(functional.avg_pool2d(x, 2, padding=1).flatten(1))}


def built():
    b = axlane.Builder()
    x = b.input("x", "f32[B, C=2, H=9, W=8]").conv("first", "C=4", ["H", "W"], 3, padding=1).relu()
    x = x.max_pool(["H", "W"], 2).conv("second", "C=6", ["H", "W"], (3, 2), stride=(2, 1), groups=2, padding=1).tanh()
    logits = x.average_pool(["H", "W"], 2, padding=1).linear("head", ["C", "H", "W"], "K=3")
    return b.finish(loss=logits.cross_entropy(b.input("y", "i64[B]"), "K"))


def twin(program):
    network = Network()
    for name, weight in network.named_parameters():
        weight.data = torch.tensor(program.binding(name).array()).reshape(weight.shape)
    return network


def losses_of(network, optimizer, clip=None):
    losses = []
    for batch in BATCHES:
        loss = functional.cross_entropy(network(torch.tensor(batch["x"]))["logits"], torch.tensor(batch["y"]))
        optimizer.zero_grad()
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(network.parameters(), clip)
        optimizer.step()
        losses.append(loss.item())
    return pytest.approx(losses, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "settings", "clip"),
    [
        ("AdamW", {"lr": 0.02}, None),
        ("AdamW", {"lr": 0.02, "betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.5}, 0.1),
        ("SGD", {"lr": 0.3}, 0.1),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}, None),
    ],
)
def test_a_built_network_has_pytorchs_losses(name, settings, clip):
    program = built()
    trainer, network = axlane.Trainer(program, getattr(axlane, name)(**settings), clip=clip), twin(program)
    expected = losses_of(network, getattr(torch.optim, name)(network.parameters(), **settings), clip)
    assert [trainer.step(batch) for batch in BATCHES] == expected
    [logits] = axlane.Session(trainer.program().cut("x", "head")).run(None, {"x": BATCHES[0]["x"]})
    assert_close(logits, network(torch.tensor(BATCHES[0]["x"]))["logits"].detach().numpy())


@pytest.mark.parametrize("train", [None, "head"])
def test_an_imported_network_has_them_too(tmp_path, train):
    network = twin(built())
    export(network, {"x": torch.tensor(BATCHES[0]["x"])}, "logits", tmp_path / "model.onnx", ["B"])
    b = axlane.Builder.continuing(tmp_path / "model.onnx")
    loss = b["logits"].with_axes("B", "K").cross_entropy(b.input("y", "i64[B]"), "K")
    trainer = axlane.Trainer(b.finish(loss=loss), axlane.AdamW(0.02), train=train)
    expected = losses_of(network, torch.optim.AdamW((network.head if train else network).parameters(), 0.02))
    assert [trainer.step(batch) for batch in BATCHES] == expected


def test_a_saved_trainer_goes_on_bit_for_bit(tmp_path):
    first, second = (axlane.Trainer(built(), schedule="cosine", steps=8, warmup=2) for _ in range(2))
    for batch in BATCHES[:4]:
        first.step(batch)
    first.save(tmp_path / "state")
    second.restore(tmp_path / "state")
    assert [first.step(batch) for batch in BATCHES[4:]] == [second.step(batch) for batch in BATCHES[4:]]
    assert (first.program(), second.steps) == (second.program(), 8)
    with pytest.raises(axlane.Error, match="does not change"):
        axlane.Trainer(built(), train="head").restore(tmp_path / "state")
    with pytest.raises(axlane.Error, match='no stored weight in "tail"'):
        axlane.Trainer(built(), train="tail")


def test_an_adapter_trains_and_peft_loads_it(tmp_path):
    model = write_encoder(tmp_path / "base")
    base, feeds = axlane.load(tmp_path / "base"), axlane.Tokenizer(tmp_path / "base")(["the tide", "a light at night"])
    b = axlane.Builder.continuing(base)
    loss = (b["last_hidden_state"] - 1).relu().mean("batch", "time", "embed")
    trainer = axlane.Trainer(
        b.finish(loss=loss), axlane.AdamW(0.01), adapter=axlane.Adapter(base, ["query", "value"], 2)
    )
    losses = [trainer.step(feeds) for _ in range(10)]
    assert losses[-1] < losses[0]
    trainer.adapter().save(tmp_path / "adapter")
    adapter = axlane.Adapter.load(tmp_path / "adapter")
    assert (len(adapter.modules), adapter.parameter_count) == (4, 4 * 2 * 64)
    theirs = peft.PeftModel.from_pretrained(model, tmp_path / "adapter")(
        **{k: torch.tensor(v) for k, v in feeds.items()}
    )
    for program in [adapter.attach(base), adapter.merge(base), axlane.load(tmp_path / "base", adapter=adapter)]:
        assert_close(axlane.Session(program).run(None, feeds)[0], theirs[0].detach().numpy())


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_attention_and_embedding(causal, masked):
    b = axlane.Builder()
    ids = b.input("ids", "i64[B, T]")
    q, k, v = (ids.embedding(name, 9, "D=12").split("D", "H=3", "E=4") for name in "qkv")
    y = q.attention(k, v, "T", "E", mask=ids != 0 if masked else None, causal=causal)
    program, ids = b.finish(y=y.permute("B", "H", "T", "E")), np.array([[3, 1, 0, 8, 0], [2, 2, 5, 0, 7]])
    tables = [torch.tensor(program.binding(f"{name}.weight").array()) for name in "qkv"]
    mask = torch.tensor((ids != 0) | (not masked))[:, None, None] & torch.ones(5, 5, dtype=bool).tril(
        0 if causal else 5
    )
    theirs = functional.scaled_dot_product_attention(*(x[ids].view(2, 5, 3, 4).transpose(1, 2) for x in tables), mask)
    assert_close(axlane.Session(program).run(None, {"ids": ids})[0], theirs.numpy())


def test_dropout_is_on_only_for_gradients():
    b = axlane.Builder()
    program = b.finish(loss=(b.parameter("w", "f32[N=20000]") + 1).dropout(0.25).sum("N"))
    trainer, seen = axlane.Trainer(program, axlane.SGD(0), seed=1), []
    for _ in range(2):
        trainer.accumulate({})
        seen.append(trainer.gradients()["w"])
        trainer.apply()
    assert np.unique(seen).tolist() == [0, pytest.approx(4 / 3)]
    assert (seen[0] == 0).mean() == pytest.approx(0.25, abs=0.015)
    assert ((seen[0] == 0) & (seen[1] == 0)).mean() == pytest.approx(0.25**2, abs=0.01)
    assert trainer.evaluate({}) == axlane.Session(trainer.program()).run(None, {})[0] == 20000


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int8])
def test_matmul_and_floor_division_are_numpys(dtype):
    x, y = np.array([[7, -7, 6], [0, -1, 5]], dtype), np.array([[2, -2], [-3, 3], [1, 4]], dtype)
    b = axlane.Builder()
    p, q = b.bank("x", x, ["M", "K"]), b.bank("y", y, ["K", "N"])
    ours = axlane.Session(b.finish(product=p @ q, left=p // -2, right=7 // q)).run(None, {})
    for found, expected in zip(ours, [x @ y, x // -2, 7 // y], strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_the_cnn_example_learns():
    assert runpy.run_path(str(EXAMPLES / "train_cnn.py"))["accuracy"] > 0.9


@pytest.mark.network
def test_the_new_head_example_learns():
    assert runpy.run_path(str(EXAMPLES / "new_head.py"))["predicted"].tolist() == [0, 1]
