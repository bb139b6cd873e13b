"""Greedy decoding by transformers in f32, timed and checked as ../src/workload/decode.rs does for axlane."""

from time import perf_counter
from typing import Any

from workloads import TOLERANCE, Workload


class Clock:
    """A streamer that notes when the prompt, and then each token, arrives."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: Any) -> None:
        self.times.append(perf_counter())

    def end(self) -> None:
        pass


def measure_decoding(job: dict[str, Any], workload: Workload) -> dict[str, Any]:
    import torch
    import transformers

    torch.set_num_threads(job["threads"])
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    start = perf_counter()
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        workload["model"].removeprefix("hf:"), dtype=torch.float32
    )
    # Leaves out the model's end tokens and penalties.
    model.generation_config = transformers.GenerationConfig(do_sample=False)
    prompt, count = torch.tensor([workload["prompt"]]), workload["tokens"]
    model.generate(prompt[:, :1], max_new_tokens=1)
    setup_seconds = perf_counter() - start

    seconds: list[float] = []
    while not seconds or sum(seconds) * count < job["max_time"]:
        clock = Clock()
        tokens = model.generate(prompt, max_new_tokens=count + 1, streamer=clock)
        seconds.append((clock.times[count + 1] - clock.times[1]) / count)

    logits = model(tokens[:, :-1], use_cache=False, logits_to_keep=count + 1).logits[0]
    chosen = logits.gather(1, tokens[0, prompt.shape[1] :, None])[:, 0]
    error = float(((logits.amax(1) - chosen) / logits.abs().amax(1)).max())
    if not error <= TOLERANCE:
        raise ValueError(f"wrong result: a token's logit is {error:.1e} below the best")
    return {"seconds": seconds, "setup_seconds": setup_seconds, "peak_bytes": None, "error": error, "kernels": []}
