"""Small models, and just enough protobuf to write an ONNX file."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import axlane

CASES = Path(__file__).parents[2] / "axlane-onnx" / "tests" / "cases"
FLOAT = 1

Shape = Sequence[int | str | None]


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(*fields: tuple[int, int | float | str | bytes]) -> bytes:
    encoded = b""
    for tag, value in fields:
        if isinstance(value, int):
            encoded += _varint(tag << 3) + _varint(value)
        elif isinstance(value, float):
            encoded += _varint(tag << 3 | 5) + struct.pack("<f", value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += _varint(tag << 3 | 2) + _varint(len(data)) + data
    return encoded


def _value(name: str, element: int, shape: Shape) -> bytes:
    sizes = [b"" if size is None else _message((1 if isinstance(size, int) else 2, size)) for size in shape]
    tensor = _message((1, element), (2, _message(*((1, size) for size in sizes))))
    return _message((1, name), (2, _message((1, tensor))))


def one_node(
    operator: str, shape: Shape, output_shape: Shape | None = None, domain: str = "", **floats: float
) -> bytes:
    """The ONNX model `Y = operator(X)`, in f32."""
    attributes = [(5, _message((1, name), (2, value), (20, FLOAT))) for name, value in floats.items()]
    node = _message((1, "X"), (2, "Y"), (3, "only"), (4, operator), (7, domain), *attributes)
    output = _value("Y", FLOAT, shape if output_shape is None else output_shape)
    graph = _message((1, node), (2, "graph"), (11, _value("X", FLOAT, shape)), (12, output))
    opsets = [(8, _message((1, name), (2, 1 if name else 17))) for name in sorted({"", domain})]
    return _message((1, 8), (7, graph), *opsets)


def convolution(shape: Shape, weights: NDArray[np.float32]) -> bytes:
    """The ONNX model `Y = Conv(X, weights)`, whose node is named "conv"."""
    stored = _message(*((1, size) for size in weights.shape), (2, FLOAT), (8, "W"), (9, weights.tobytes()))
    node = _message((1, "X"), (1, "W"), (2, "Y"), (3, "conv"), (4, "Conv"))
    values = (11, _value("X", FLOAT, shape)), (12, _value("Y", FLOAT, [None] * len(shape)))
    return _message((1, 8), (7, _message((1, node), (2, "graph"), (5, stored), *values)), (8, _message((2, 17))))


def unary(function: str, type: str) -> axlane.Program:
    b = axlane.Builder()
    return b.finish(y=b.input("x", type).map(function))


def noise(*shape: int, seed: int = 0) -> NDArray[np.float32]:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def mlp() -> axlane.Program:
    """`y = relu(x up) down`, with the values `before` and `hidden` on either side of the relu."""
    b = axlane.Builder()
    up = b.bank("up", noise(8, 16), ["D", "H"], provenance={"source": "noise"})
    before = b.input("x", "f32[N, D=8]").contract(up, "D").named("before")
    return b.finish(y=before.relu().named("hidden").contract(b.bank("down", noise(16, 4), ["H", "E"]), "H"))


def run(model: axlane.Program | bytes | Path, **feeds: Any) -> NDArray[Any]:
    """The one output of a model."""
    [output] = axlane.Session(model).run(None, feeds)
    return output


def assert_close(found: NDArray[Any], expected: NDArray[Any]) -> None:
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
