"""Embedding, reranking and classifying. A model is a path, "hf:OWNER/NAME", or a `Program` that came from one."""

import os
import warnings
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._adapter import Adapter
from ._guard import FilePath, count, expect, guarded_methods
from ._native import Error
from ._program import Program, load

Picture: TypeAlias = FilePath | bytes | NDArray[np.uint8]


class Prediction(NamedTuple):
    """A class of a text or a picture. `number` is its position among the model's scores."""

    label: str
    probability: float
    number: int


class Ranked(NamedTuple):
    """A text, its score, and its position among those given."""

    text: str
    score: float
    position: int


@guarded_methods
class Tokenizer:
    """Turns texts into the inputs of an encoder, padded on the right."""

    def __init__(self, model: FilePath | Program, *, max_length: int | None = None) -> None:
        program = load(model)
        self._inputs = {name for name, _, _ in program._native.inputs()}
        self._native = _native.Tokenizer(program._files(), {"max_length": max_length})

    def __call__(self, texts: str | Iterable[str]) -> dict[str, NDArray[np.int64]]:
        """Those of `input_ids`, `attention_mask` and `token_type_ids` that the model takes, each [texts, tokens]."""
        arrays, cut = self._native.batch(_texts(texts))
        _warn_of(cut)
        names = "input_ids", "attention_mask", "token_type_ids"
        return {name: array for name, array in zip(names, arrays, strict=True) if name in self._inputs}


@guarded_methods
class Embedder:
    """Turns texts into vectors, as the model's sentence-transformers files say. The keywords override those."""

    def __init__(
        self,
        model: FilePath | Program = _native.DEFAULT_EMBEDDER,
        *,
        adapter: Adapter | FilePath | None = None,
        threads: int | None = None,
        device: Literal["cpu", "gpu"] = "cpu",
        pooling: Literal["mean", "cls", "max", "last"] | None = None,
        normalize: bool | None = None,
        max_length: int | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        dimensions: int | None = None,
    ) -> None:
        program = load(model, adapter=adapter)
        overrides = {"pooling": pooling, "normalize": normalize, "max_length": max_length, "dimensions": dimensions}
        prompts = {"prompt": prompt, "prompt_name": prompt_name}
        self._native = _native.Embedder(program._native, program._files(), (threads, device), overrides | prompts)

    def embed(self, texts: str | Iterable[str]) -> NDArray[np.float32]:
        """A row for each text, or for a `str` its one vector."""
        vectors, cut = self._native.embed(_texts(texts))
        _warn_of(cut)
        return vectors.reshape(-1) if isinstance(texts, str) else vectors

    def __repr__(self) -> str:
        return f"<Embedder: {self._native.describe()}>"


@guarded_methods
class Reranker:
    """Scores how well texts answer a query, as sentence-transformers' `CrossEncoder` does."""

    def __init__(
        self,
        model: FilePath | Program = _native.DEFAULT_RERANKER,
        *,
        adapter: Adapter | FilePath | None = None,
        threads: int | None = None,
        device: Literal["cpu", "gpu"] = "cpu",
        max_length: int | None = None,
    ) -> None:
        program = load(model, adapter=adapter)
        self._native = _native.Reranker(
            program._native, program._files(), (threads, device), {"max_length": max_length}
        )

    def score(self, query: str, texts: str | Iterable[str]) -> NDArray[np.float32]:
        """The score of each text, in order. Higher is better."""
        scores, cut = self._native.score(expect(query, str, "the query"), _texts(texts))
        _warn_of(cut)
        return np.array(scores, np.float32)

    def rank(self, query: str, texts: str | Iterable[str], top: int | None = None) -> list[Ranked]:
        """All the texts, or the `top` ones, best first."""
        texts = _texts(texts)
        scored = map(Ranked, texts, self.score(query, texts).tolist(), range(len(texts)))
        return sorted(scored, key=lambda ranked: -ranked.score)[: None if top is None else count(top, "top")]


@guarded_methods
class Classifier:
    """Finds the likeliest classes of texts or of pictures, whichever the model reads."""

    def __init__(
        self,
        model: FilePath | Program = _native.DEFAULT_CLASSIFIER,
        *,
        adapter: Adapter | FilePath | None = None,
        threads: int | None = None,
        device: Literal["cpu", "gpu"] = "cpu",
        max_length: int | None = None,
    ) -> None:
        program = load(model, adapter=adapter)
        parts = program._native, program._files(), (threads, device)
        self._native: _native.TextClassifier | _native.ImageClassifier
        if any(dtype in ("i32", "i64") for _, dtype, _ in program._native.inputs()):
            self._native = _native.TextClassifier(*parts, {"max_length": max_length})
        elif max_length is None:
            self._native = _native.ImageClassifier(*parts)
        else:
            raise Error("max_length is for texts, and this model classifies pictures")

    def classify(self, item: str | Picture, top: int = 5) -> list[Prediction]:
        """The likeliest classes of one item, best first.

        A picture is a PNG or JPEG file, its bytes, or RGB pixels as uint8 [height, width, 3].
        """
        return self.classify_all([item], top)[0]

    def classify_all(self, items: Iterable[str | Picture], top: int = 5) -> list[list[Prediction]]:
        """The same for each of many items. Texts go through the model together."""
        if isinstance(items, str | bytes | os.PathLike):
            raise Error("expected a list of items; for one, call classify")
        if isinstance(self._native, _native.TextClassifier):
            results, cut = self._native.classify(_texts(items), count(top, "top"))
            _warn_of(cut)
        else:
            results = [self._native.classify(_picture(item), count(top, "top")) for item in items]
        return [[Prediction(label, probability, number) for number, label, probability in best] for best in results]


def _texts(texts: Iterable[Any]) -> list[str]:
    return [texts] if isinstance(texts, str) else [expect(text, str, f"text {at}") for at, text in enumerate(texts)]


def _picture(picture: Picture) -> FilePath | bytes | tuple[int, int, bytes]:
    if isinstance(picture, str | bytes | os.PathLike):
        return picture
    # Pillow's pictures of other modes, such as YCbCr, would pass for RGB.
    pixels = np.asarray(picture.convert("RGB") if hasattr(picture, "convert") else picture)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        raise Error(f"expected RGB pixels as uint8 [height, width, 3], found {pixels.dtype} {list(pixels.shape)}")
    return pixels.shape[1], pixels.shape[0], pixels.tobytes()


def _warn_of(cut: int) -> None:
    if cut:
        warnings.warn(f"{cut} of the texts were cut to the model's maximum length", stacklevel=4)
