"""A whole training step with AdamW on all weights, by axlane and by PyTorch, from the same weights and batch."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from workloads import Workload

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# The input's channels and side; each 3x3 convolution's filters, padding, and whether a pool follows; the hidden units.
CONVNETS = {
    "mnist": (1, 28, [(32, 0, False), (64, 0, True)], 128),
    "cifar": (3, 32, [(32, 1, True), (64, 1, True), (128, 1, True)], 256),
}
CLASSES, RATE, CHECKED_STEPS, LOSS_TOLERANCE = 10, 1e-4, 5, 1e-3


def feeds_of(workload: Workload) -> dict[str, Any]:
    random, batch = np.random.default_rng(0), workload["batch"]
    labels = {"labels": random.integers(0, CLASSES, batch)}
    if workload["network"] in CONVNETS:
        channels, side, _, _ = CONVNETS[workload["network"]]
        return {"x": random.normal(size=(batch, channels, side, side)).astype(np.float32)} | labels
    ids = random.integers(1000, 30000, (batch, workload["length"]))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)} | labels


def program_of(network: str) -> Any:
    import axlane

    if network in CONVNETS:
        b, (channels, side, layers, hidden) = axlane.Builder(), CONVNETS[network]
        x = b.input("x", f"f32[batch, C={channels}, H={side}, W={side}]")
        for number, (filters, padding, pools) in enumerate(layers):
            x = x.conv(f"conv{number}", f"C={filters}", ["H", "W"], 3, padding=padding).relu()
            x = x.max_pool(["H", "W"], 2) if pools else x
        logits = x.linear("hidden", ["C", "H", "W"], f"D={hidden}").relu().linear("head", "D", f"K={CLASSES}")
    else:
        b = axlane.Builder.continuing(f"hf:{ENCODER}/config.json")
        logits = b["last_hidden_state"].slice("time", 0, 1).linear("head", ["time", "embed"], f"K={CLASSES}")
    return b.finish(loss=logits.cross_entropy(b.input("labels", "i64[batch]"), "K"))


def axlane_step(workload: Workload, threads: int) -> Callable[[], float]:
    import axlane

    trainer = axlane.Trainer(program_of(workload["network"]), axlane.AdamW(RATE), threads=threads)
    feeds = feeds_of(workload)
    return lambda: trainer.step(feeds)


def torch_step(workload: Workload, threads: int) -> Callable[[], float]:
    import torch
    import transformers
    from torch.nn import functional

    torch.set_num_threads(threads)
    torch.set_grad_enabled(True)
    transformers.logging.disable_progress_bar()
    network, feeds = workload["network"], {name: torch.tensor(x) for name, x in feeds_of(workload).items()}
    labels, banks = feeds.pop("labels"), program_of(network).bindings
    own = {x.name: torch.tensor(x.array()) for x in banks if x.name.startswith(("conv", "hidden", "head"))}
    own = {name: x.flatten(1) if x.ndim > 2 and not name.startswith("conv") else x for name, x in own.items()}
    weights = [x.requires_grad_() for x in own.values()]
    if network not in CONVNETS:
        # Without dropout, as in our program.
        encoder = transformers.AutoModel.from_pretrained(ENCODER, add_pooling_layer=False).eval()
        weights += encoder.parameters()
    optimizer = torch.optim.AdamW(weights, RATE, fused=True)

    def layer(name: str) -> tuple[Any, Any]:
        return own[f"{name}.weight"], own[f"{name}.bias"]

    def features() -> Any:
        if network not in CONVNETS:
            return encoder(**feeds).last_hidden_state[:, 0]
        x = feeds["x"]
        for number, (_, padding, pools) in enumerate(CONVNETS[network][2]):
            x = functional.conv2d(x, *layer(f"conv{number}"), padding=padding).relu_()
            x = functional.max_pool2d(x, 2) if pools else x
        return functional.linear(x.flatten(1), *layer("hidden")).relu_()

    def step() -> float:
        loss = functional.cross_entropy(functional.linear(features(), *layer("head")), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def measure_training(
    job: dict[str, Any],
    workload: Workload,
    sample: Callable[[Callable[[], Any], int, float], list[float]],
    memory: Callable[[str], int | None],
) -> dict[str, Any]:
    timed, other = (torch_step, axlane_step) if job["engine"] == "torch" else (axlane_step, torch_step)
    resident, start = memory("VmRSS:"), perf_counter()
    step = timed(workload, job["threads"])
    losses = [step()]
    setup_seconds = perf_counter() - start
    losses += [step() for _ in range(1, CHECKED_STEPS)]
    seconds, peak = sample(step, job["warmup"], job["max_time"]), memory("VmHWM:")

    step = other(workload, job["threads"])
    expected = [step() for _ in losses]
    error = float(np.abs(np.subtract(losses, expected)).max())
    if not error <= LOSS_TOLERANCE:
        raise ValueError(f"wrong result: the losses are {losses}, and the other engine's are {expected}")
    growth = max(peak - resident, 0) if peak and resident else None
    return {"seconds": seconds, "setup_seconds": setup_seconds, "peak_bytes": growth, "error": error, "kernels": []}
