"""Times one engine on a list of workloads. ../src/engine.rs defines the job and the answers.

Usage: python worker.py CACHE_DIR --job JSON
"""

import argparse
import importlib
import json
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any

from decode import measure_decoding
from engines import ENGINES, optimize_offline
from finetune import measure_finetuning
from train import measure_training
from workloads import PEERS_LEAST_COSINE, Workload, prepare

SAMPLES = 50


def sample(call: Callable[[], Any], warmup: int, max_time: float) -> list[float]:
    """The time of one call in each sample. Fast calls are timed in batches, as in ../src/worker.rs."""
    start = perf_counter()
    for _ in range(warmup):
        if perf_counter() - start < max_time:
            call()
    samples: list[float] = []
    spent, batch = 0.0, 1
    while spent < max_time or len(samples) < 2:
        start = perf_counter()
        for _ in range(batch):
            call()
        time = perf_counter() - start
        if not samples and time < max_time / SAMPLES:
            batch *= 2
        else:
            samples.append(time / batch)
            spent += time
    return samples


def memory(field: str) -> int | None:
    """A line of Linux's account of this process, in bytes."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(field)), None)


def measure(job: dict[str, Any], workload: Workload, model: Path | None) -> dict[str, Any]:
    start_engine, threads = ENGINES[job["engine"]][1], job["threads"]
    with tempfile.TemporaryDirectory() as scratch:
        # What a library loads on first use is no part of a model's set-up time or memory.
        trivial = prepare({"kind": "abs", "size": 1}, Path(scratch))
        start_engine(trivial, threads).bind(trivial.feeds)()

        problem = prepare(workload, Path(scratch))
        problem.model = model or problem.model
        if not job["engine"].startswith("axlane"):
            problem.least_cosine = PEERS_LEAST_COSINE
        resident = memory("VmRSS:")
        start = perf_counter()
        runner = start_engine(problem, threads)
        call = runner.bind(problem.feeds)
        first = call()
        setup_seconds = perf_counter() - start
        kernels = runner.take_kernels()
        error = problem.check(runner.outputs(first))
        del first

        if calls := [runner.bind(feeds) for feeds in problem.calls]:
            start = perf_counter()
            for call in calls:
                call()
            seconds = [perf_counter() - start]
        else:
            seconds = sample(call, job["warmup"], job["max_time"])
    peak = memory("VmHWM:")
    return {
        "seconds": seconds,
        "setup_seconds": setup_seconds,
        "peak_bytes": max(peak - resident, 0) if peak and resident else None,
        "error": error,
        "kernels": kernels,
    }


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """A fork starts with the imports done, and leaves no threads or memory behind for the next case."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(function, *arguments).result()


def answer(job: dict[str, Any], workload: Workload, cache: Path) -> dict[str, Any]:
    try:
        importlib.import_module(ENGINES[job["engine"]][0])
        if workload["kind"] == "decode":
            return {"Ok": in_own_process(measure_decoding, job, workload)}
        if workload["kind"] == "finetune":
            return {"Ok": in_own_process(measure_finetuning, job, workload, sample, memory)}
        if workload["kind"] == "train":
            return {"Ok": in_own_process(measure_training, job, workload, sample, memory)}
        model = None
        if job["engine"] == "onnxruntime-optimized":
            model = in_own_process(optimize_offline, Path(workload["folder"]), cache)
        return {"Ok": in_own_process(measure, job, workload, model)}
    except Exception as error:  # One engine's failure on one case is a result, and the rest goes on.
        return {"Err": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--job", type=json.loads, required=True)
    arguments = parser.parse_args()
    for workload in arguments.job["workloads"]:
        # The first newline ends any line that a library left open.
        print("\n" + json.dumps(answer(arguments.job, workload, arguments.cache)), flush=True)


if __name__ == "__main__":
    main()
