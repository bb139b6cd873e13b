"""`axlane serve` under load on loopback, beside its peers.

python benches/python/serve.py target/release/axlane clients MODEL.gguf --llama-batched-bench PATH
python benches/python/serve.py target/release/axlane turns MODEL
python benches/python/serve.py target/release/axlane embed FOLDER
python benches/python/serve.py target/release/axlane soak MODEL --seconds 600
"""

import argparse
import base64
import http.client
import json
import random
import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

PROMPT, WRITTEN, BATCH = 32, 128, 32


@dataclass
class Server:
    pid: int
    port: int

    def send(self, path: str, body: object) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("POST", f"/v1/{path}", json.dumps(body))
        return connection

    def ask(self, path: str, body: object) -> tuple[int, Any]:
        connection = self.send(path, body)
        response = connection.getresponse()
        answer = response.status, json.load(response)
        connection.close()
        return answer

    def megabytes(self) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


@contextmanager
def serving(options: argparse.Namespace, *more: str) -> Iterator[Server]:
    line = [options.axlane, "serve", options.model, "--port", "0", "--threads", str(options.threads), *more]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(note for note in process.stderr or [] if note.startswith("Listening"))
            yield Server(process.pid, int(address.split(":")[-1].split("/")[0]))
        finally:
            process.kill()


def timed(work: Callable[..., Any], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def sentences(options: argparse.Namespace) -> list[str]:
    return re.split(r"(?<=[.?!]) ", " ".join(options.text.read_text(encoding="utf-8").split()))


def clients(options: argparse.Namespace) -> None:
    """Each client has its own prompt, which is timed too, and reads a stream."""
    rates: dict[str, list[float]] = {}

    def stream(prompt: list[int] | str) -> float:
        """Gives the rate after the first token."""
        body = {"prompt": prompt, "max_tokens": WRITTEN, "temperature": 0, "ignore_eos": True, "stream": True}
        times = [time.perf_counter() for line in server.send("completions", body).getresponse() if line.strip()]
        return (WRITTEN - 1) / (times[-1] - times[0])

    with serving(options) as server, ThreadPoolExecutor(8) as pool:
        for _ in range(options.repeat):
            prompts = [random.sample(range(1000, 9000), PROMPT) for _ in range(8)]
            found = {"8 clients": 8 * (PROMPT + WRITTEN) / timed(lambda own: list(pool.map(stream, own)), prompts)}
            for attention in ["on", "off"]:
                flags = f"-npp {PROMPT} -ntg {WRITTEN} -npl 8 -c 2048 -t {options.threads} -fa {attention}"
                line = [options.llama_batched_bench, "-m", options.model, *flags.split(), "--output-format", "jsonl"]
                report = json.loads(subprocess.run(line, capture_output=True, check=True).stdout)
                found[f"llama-batched-bench, flash attention {attention}"] = report["speed"]
            found["1 client"] = stream("1, 2, 3, 4,")
            flags = f"--raw --json --max-tokens {WRITTEN} --threads {options.threads}"
            line = [options.axlane, "generate", options.model, "1, 2, 3, 4,", *flags.split()]
            found["generate"] = json.loads(subprocess.check_output(line))["tokens_per_second"]
            for name, rate in found.items():
                rates.setdefault(name, []).append(rate)
    for name, own in rates.items():
        print(f"{name}: {median(own):.1f} tokens/s ({min(own):.1f} to {max(own):.1f})")


def turns(options: argparse.Namespace) -> None:
    words = " ".join(sentences(options)).split()
    with serving(options) as server:
        for start in range(options.repeat):
            messages = [{"role": "user", "content": " ".join(words[start * 800 :][:800])}]
            for turn in ["first", "second"]:
                body = {"messages": messages, "max_tokens": 32, "temperature": 0}
                asked = time.perf_counter()
                usage = server.ask("chat/completions", body | {"max_tokens": 1})[1]["usage"]
                print(f"{turn} turn: {time.perf_counter() - asked:.3f} s for {usage['prompt_tokens']} tokens")
                answer = server.ask("chat/completions", body)[1]["choices"][0]["message"]
                messages = [*messages, answer, {"role": "user", "content": "Can you say that in fewer words?"}]


def embed(options: argparse.Namespace) -> None:
    """The folder has model.onnx and tokenizer.json. Both sides tokenize, pool by the mean and normalise."""
    import onnxruntime
    from tokenizers import Tokenizer

    folder, texts = Path(options.model), sentences(options)
    texts, tokenizer = texts[: len(texts) // BATCH * BATCH], Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(next(folder.glob("**/model.onnx")), settings)

    def theirs(batch: list[str]) -> Any:
        ids, mask = np.array([[row.ids, row.attention_mask] for row in tokenizer.encode_batch(batch)]).swapaxes(0, 1)
        states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        sums = np.einsum("btn,bt->bn", states, mask.astype(np.float32))
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def ours(batch: list[str]) -> Any:
        data = server.ask("embeddings", {"input": batch, "encoding_format": "base64", "truncate": True})[1]["data"]
        return np.array([np.frombuffer(base64.b64decode(entry["embedding"]), np.float32) for entry in data])

    def batches(own: list[str]) -> list[list[str]]:
        return [own[start : start + BATCH] for start in range(0, len(own), BATCH)]

    by_length = sorted(texts, key=lambda text: len(tokenizer.encode(text).ids))
    ways = {"axlane": (ours, texts), "onnxruntime": (theirs, texts), "onnxruntime, sorted": (theirs, by_length)}
    masks = [bit for batch in batches(texts) for row in tokenizer.encode_batch(batch) for bit in row.attention_mask]
    print(f"{len(texts)} sentences of {sum(masks)} tokens; padding is {1 - sum(masks) / len(masks):.0%} of a batch")
    with serving(options) as server:
        print(f"largest difference: {max(abs(ours(batch) - theirs(batch)).max() for batch in batches(texts)):.1e}")
        rounds = [
            [sum(timed(work, batch) for batch in batches(own)) for work, own in ways.values()]
            for _ in range(options.repeat)
        ]
    medians = np.median(rounds, axis=0)
    for name, seconds in zip(ways, medians, strict=True):
        print(f"{name}: {seconds:.2f} s, {seconds / medians[0]:.2f}x")


def soak(options: argparse.Namespace) -> None:
    """A good request must give the bits that it gave alone, or 429."""
    texts = [text for text in sentences(options) if len(text) < 200][:100]
    bodies = [
        {"messages": [{"role": "user", "content": text}], "seed": seed, "max_tokens": 4 + seed % 13, "logprobs": True}
        for seed, text in enumerate(texts)
    ]

    def client(seed: int) -> Counter[str]:
        draw, outcomes = random.Random(seed), Counter[str]()
        while time.monotonic() < deadline:
            index, kind = draw.randrange(len(bodies)), draw.choice(["good", "good", "good", "leaving", "bad"])
            if kind == "leaving":
                connection = server.send(
                    "chat/completions", bodies[index] | {"stream": index % 2 == 0, "max_tokens": 999}
                )
                time.sleep(draw.random() * 4)
                connection.close()
                outcomes[kind] += 1
                continue
            mistake = draw.choice([{"n": 0}, {"messages": 7}, {"tide": 1}]) if kind == "bad" else {}
            status, answer = server.ask("chat/completions", bodies[index] | mistake)
            assert status == 429 or (status == 400 if mistake else answer["choices"] == alone[index]), answer
            outcomes[f"{kind}: {status}"] += 1
            time.sleep(1 if status == 429 else 0)
        return outcomes

    with serving(options, "--queue", "48") as server, ThreadPoolExecutor(64) as pool:
        alone = [server.ask("chat/completions", body)[1]["choices"] for body in bodies]
        deadline = time.monotonic() + options.seconds
        outcomes = pool.map(client, range(64))
        for tenth in range(1, 11):
            time.sleep(options.seconds / 10)
            print(f"{tenth * options.seconds / 10:.0f} s: {server.megabytes():.0f} MB", flush=True)
        print(dict(sum(outcomes, Counter[str]())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    cases = {case.__name__: case for case in [clients, turns, embed, soak]}
    parser.add_argument("axlane", help="the built command")
    parser.add_argument("case", choices=cases)
    parser.add_argument("model")
    parser.add_argument("--llama-batched-bench", default="llama-batched-bench")
    parser.add_argument("--text", type=Path, default="/usr/share/common-licenses/GPL-3", help="a source of sentences")
    for name, usual in [("threads", 2), ("repeat", 3), ("seconds", 600)]:
        parser.add_argument(f"--{name}", type=int, default=usual)
    options = parser.parse_args()
    cases[options.case](options)


if __name__ == "__main__":
    main()
