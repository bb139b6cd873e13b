"""A LoRA step by PEFT in f32, timed and checked as ../src/workload/finetune.rs does for axlane."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from workloads import TOLERANCE, Workload


def measure_finetuning(
    job: dict[str, Any],
    workload: Workload,
    sample: Callable[[Callable[[], Any], int, float], list[float]],
    memory: Callable[[str], int | None],
) -> dict[str, Any]:
    import peft
    import torch
    import transformers

    torch.set_num_threads(job["threads"])
    transformers.logging.disable_progress_bar()
    learns = workload["pass"] != "forward"
    tokens = (32 + torch.arange(workload["batch"] * workload["length"]) * 7919 % 200).view(workload["batch"], -1)
    # Looking the class up imports its code, which is no part of the set-up.
    loader, resident, start = transformers.AutoModelForCausalLM, memory("VmRSS:"), perf_counter()
    base: Any = loader.from_pretrained(workload["model"].removeprefix("hf:"), dtype=torch.float32, use_cache=False)
    if workload["pass"] == "recomputed":
        base.activation_checkpointing_enable({"use_reentrant": False})
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    model = peft.get_peft_model(base, config).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 2e-4, fused=True)
    losses: list[float] = []

    def call() -> None:
        with torch.set_grad_enabled(learns):
            loss = model(input_ids=tokens, labels=tokens).loss
        if learns:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())

    call()
    setup_seconds = perf_counter() - start
    seconds, peak = sample(call, job["warmup"], job["max_time"]), memory("VmHWM:")

    with torch.no_grad(), model.disable_adapter():
        plain = model(input_ids=tokens, labels=tokens).loss.item()
    error = abs(losses[0] - plain) / plain
    if not error <= TOLERANCE or (learns and not losses[-1] < losses[0]):
        raise ValueError(f"wrong result: the loss went from {losses[0]} to {losses[-1]}, and the model's is {plain}")
    growth = max(peak - resident, 0) if peak and resident else None
    return {"seconds": seconds, "setup_seconds": setup_seconds, "peak_bytes": growth, "error": error, "kernels": []}
