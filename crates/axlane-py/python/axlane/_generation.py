"""Text generation."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from . import _native
from ._adapter import Adapter, native_adapter
from ._builder import listed
from ._guard import FilePath, count, guarded_methods
from ._native import Error
from ._program import Program
from ._source import Source

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]] | Sequence[int]


@dataclass(frozen=True)
class Generation:
    """A continuation. `tokens` includes the end token, if there was one."""

    text: str
    tokens: list[int]
    stop: Literal["end_token", "stop_string", "max_tokens", "context_full", "cancelled"]

    def __str__(self) -> str:
        return self.text


class Stream(Iterator[str]):
    """The pieces of a continuation's text. Each is computed when it is asked for."""

    def __init__(self, native: _native.Stream) -> None:
        self._native = native

    def __next__(self) -> str:
        while (piece := self._native.advance()) == "":
            pass
        if piece is None:
            raise StopIteration
        return piece

    def finish(self) -> Generation:
        """Computes no more, and gives all that there has been."""
        return Generation(*self._native.finish())


@guarded_methods
class Generator:
    """A language model: a folder of safetensors, a GGUF file, "hf:OWNER/NAME", or a `Program` that came from one.

    Threads that share a generator share its steps, and a prompt that starts as an earlier text did reads only the rest.
    A `Program` may have been edited in any way, so it runs without a cache: it reads the whole text for each token.
    """

    def __init__(
        self,
        model: FilePath | Program,
        *,
        adapter: Adapter | FilePath | None = None,
        threads: int | None = None,
        device: Literal["cpu", "gpu"] = "cpu",
    ) -> None:
        attached = native_adapter(adapter)
        if isinstance(model, Program):
            self._native = _native.Generator(model._files(), model._native, attached, (threads, device))
        else:
            self._native = _native.Generator(Source(model, checkpoint=True).find(), None, attached, (threads, device))

    def encode(
        self, prompt: Prompt, *, system: str | None = None, raw: bool = False, tools: Sequence[Mapping[str, Any]] = ()
    ) -> list[int]:
        """The tokens of a prompt: a user's message, a list of {"role", "content"}, or tokens.

        With `raw`, or without a chat template, a `str` is a text to continue.
        """
        if isinstance(prompt, str):
            if system is None and not tools and (raw or not self._native.has_chat_template()):
                return self._native.encode(prompt)
            prompt = [{"role": "user", "content": prompt}]
        items: list[Any] = list(prompt)
        if system is None and not tools and not any(isinstance(item, Mapping) for item in items):
            return [count(token, "a token") for token in items]
        if raw:
            raise Error("a raw prompt has no messages, no system message and no tools")
        opening = [] if system is None else [{"role": "system", "content": system}]
        return self._native.encode_chat(json.dumps([[*opening, *map(dict, items)], list(tools)]))

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of some tokens."""
        return self._native.decode(list(tokens))

    def stream(
        self,
        prompt: Prompt,
        max_tokens: int = 256,
        *,
        system: str | None = None,
        raw: bool = False,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        seed: int | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        stop: str | Sequence[str] = (),
        schema: Mapping[str, Any] | None = None,
        tools: Sequence[Mapping[str, Any]] = (),
    ) -> Stream:
        """Continues a prompt, piece by piece. It is greedy without `temperature`, `top_k`, `top_p`, `min_p` or `seed`.

        The text ends before any of the strings `stop`, and is held to any JSON `schema`.
        """
        sampling: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
        sampling |= {"seed": seed, "max_tokens": count(max_tokens, "max_tokens"), "stop": listed(stop)}
        sampling |= {"presence_penalty": presence_penalty, "frequency_penalty": frequency_penalty}
        sampling |= {"repetition_penalty": repetition_penalty, "schema": None if schema is None else json.dumps(schema)}
        return Stream(self._native.stream(self.encode(prompt, system=system, raw=raw, tools=tools), sampling))

    def generate(self, prompt: Prompt, max_tokens: int = 256, **settings: Any) -> Generation:
        """The whole continuation. The keywords are those of `stream`."""
        stream = self.stream(prompt, max_tokens, **settings)
        for _ in stream:
            pass
        return stream.finish()
