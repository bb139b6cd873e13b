"""Writing a program by axis name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeAlias, Union

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native, _program
from ._guard import expect, guarded, guarded_methods
from ._native import Error, Type
from ._source import Source

Axes: TypeAlias = str | Sequence[str]
Operand: TypeAlias = Union["Value", float]
Size: TypeAlias = int | str
Each: TypeAlias = int | Sequence[int]


@guarded_methods
class Builder:
    """A program under construction. Each line is checked at once, and one that fails leaves the program as it was.

    With `bindings_of`, it starts with the bindings of that program, which `builder[name]` finds. `seed` settles the
    first values of the weights that layers declare.
    """

    def __init__(self, bindings_of: "_program.Program | None" = None, *, seed: int = 0) -> None:
        source = None if bindings_of is None else expect(bindings_of, _program.Program, "bindings_of")._native
        self._native = _native.Builder(source, False, seed)
        self._source: Source | None = None if bindings_of is None else bindings_of._source

    @staticmethod
    def continuing(model: "_program.Model", *, seed: int = 0) -> "Builder":
        """Goes on from a model, such as an encoder that is to get a new head. `builder[name]` finds its outputs."""
        builder, program = Builder(), _program.load(model)
        builder._native, builder._source = _native.Builder(program._native, True, seed), program._source
        return builder

    def input(self, name: str, type: str | Type) -> "Value":
        """Declares a tensor that the caller supplies, with a type such as "f32[B, Q=S, D=64]".

        An axis is `name=size`. A name alone has the symbolic size of that name.
        """
        return Value(self, self._native.input(name, str(type)))

    def bank(
        self, name: str, array: NDArray[Any], axes: Axes = (), *, provenance: Mapping[str, str] | None = None
    ) -> "Value":
        """Declares a weight that holds a copy of `array`, and names its axes."""
        notes = _notes(provenance)
        return self._noted(self._native.bank(name, listed(axes), array), notes)

    def empty_bank(self, name: str, type: str | Type, *, provenance: Mapping[str, str] | None = None) -> "Value":
        """Declares a weight whose tensor comes later: with the inputs, or from `Program.with_banks`."""
        notes = _notes(provenance)
        return self._noted(self._native.empty_bank(name, str(type)), notes)

    def parameter(self, name: str, type: str | Type, bound: float = 0.0) -> "Value":
        """Declares a weight of a type such as "f32[K=10, D=64]", whose first values are uniform within ±`bound`."""
        return Value(self, self._native.parameter(name, str(type), bound))

    def _noted(self, bank: _native.Var, notes: dict[str, str]) -> "Value":
        for key, note in notes.items():
            self._native.set_provenance(bank, key, note)
        return Value(self, bank)

    def literal(self, array: NDArray[Any] | np.generic, axes: Axes = ()) -> "Value":
        """A tensor that is part of the program, and that no caller can replace."""
        return Value(self, self._native.literal(listed(axes), array))

    def set_metadata(self, key: str, note: str) -> None:
        """Adds a note on the program as a whole."""
        self._native.set_metadata(key, note)

    def output(self, name: str, value: "Value") -> None:
        """Adds an output."""
        self._native.output(name, _var(value))

    def finish(self, **outputs: "Value") -> "_program.Program":
        """Adds any outputs given by keyword, and gives the program so far."""
        for name, value in outputs.items():
            self.output(name, value)
        return _program.Program(self._native.finish(), self._source)

    def __getitem__(self, name: str) -> "Value":
        """The binding or the earlier value with this name."""
        return Value(self, self._native.value(name))

    def __str__(self) -> str:
        return str(self.finish())


def _map(function: str) -> Callable[["Value"], "Value"]:
    def method(self: "Value") -> "Value":
        return self.map(function)

    method.__doc__, method.__qualname__ = f"The {function} of each element.", f"Value.{function}"
    return method


def _operator(function: str, reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        a, b = (_operand(other), self._var) if reflected else (self._var, _operand(other))
        return self._next(self._lines.zip(function, a, b))

    return method


def _comparison(operator: str) -> Callable[["Value", Any], Any]:
    def method(self: "Value", other: Operand) -> "Value":
        return self._next(self._lines.compare(operator, self._var, _operand(other)))

    return method


@guarded_methods
class Value:
    """A value in a `Builder`. Operands align by axis name, and a Python number takes the type of the value beside it.

    `accumulate` is a type in which a line computes before it converts its result back.
    """

    # Makes NumPy's scalars leave `scalar * value` to this class.
    __array_ufunc__ = None

    def __init__(self, builder: Builder, var: _native.Var) -> None:
        self.builder = builder
        self._lines, self._var = builder._native, var

    def _next(self, var: _native.Var) -> "Value":
        return Value(self.builder, var)

    @property
    def type(self) -> Type:
        """The element type and the axes."""
        return self._lines.type_of(self._var)

    def size(self, axis: str) -> Size:
        """The size of one axis: a number, or a formula such as "2*S"."""
        return self._lines.size(self._var, axis)

    def named(self, name: str) -> "Value":
        """Gives the value a name by which edits and runs find it."""
        return self._next(self._lines.name(self._var, name))

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    minimum, maximum = _operator("min"), _operator("max")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __neg__, __abs__, __invert__ = _map("neg"), _map("abs"), _map("not")
    relu, gelu, silu, sigmoid, tanh = _map("relu"), _map("gelu"), _map("silu"), _map("sigmoid"), _map("tanh")
    exp, log, sqrt, rsqrt, erf = _map("exp"), _map("log"), _map("sqrt"), _map("rsqrt"), _map("erf")

    def map(self, function: str) -> "Value":
        """Any scalar function by its name, such as "softplus". An unknown name's error lists them all."""
        return self._next(self._lines.map(function, self._var))

    def zip(self, function: str, other: Operand) -> "Value":
        """Any function of two scalars by its name, such as "rem"."""
        return self._next(self._lines.zip(function, self._var, _operand(other)))

    def select(self, if_true: Operand, if_false: Operand) -> "Value":
        """`if_true` where this bool value holds, and `if_false` elsewhere."""
        return self._next(self._lines.select(self._var, _operand(if_true), _operand(if_false)))

    def cast(self, dtype: DTypeLike) -> "Value":
        """The value in another element type: a NumPy type, or a name such as "f32"."""
        return self._next(self._lines.cast(self._var, dtype))

    def contract(
        self,
        other: "Value",
        over: Axes | Mapping[str, str],
        *,
        output: Axes | None = None,
        accumulate: DTypeLike | None = None,
    ) -> "Value":
        """The sum of `self * other` over some axes; a mapping pairs ours with theirs. Other shared axes are batch axes.

        Unless `output` gives an order, the result has our remaining axes, then those that only `other` has.
        """
        pairs = list(over.items()) if isinstance(over, Mapping) else _paired(listed(over))
        order = None if output is None else listed(output)
        return self._next(self._lines.contract(self._var, _var(other), (pairs, order, accumulate)))

    def __matmul__(self, other: "Value") -> "Value":
        """The contraction over our last axis, which `other` must have too."""
        return self._next(self._lines.matmul(self._var, _var(other)))

    def __floordiv__(self, other: Operand) -> "Value":
        return self._next(self._lines.floor_div(self._var, _operand(other)))

    def __rfloordiv__(self, other: Operand) -> "Value":
        return self._next(self._lines.floor_div(_operand(other), self._var))

    def linear(self, name: str, over: Axes, to: str) -> "Value":
        """A product with a new NAME.weight, plus a new NAME.bias. The axes `over` give way to one such as "K=10"."""
        return self._next(self._lines.linear(name, self._var, listed(over), to))

    def embedding(self, name: str, rows: int, to: str) -> "Value":
        """The rows that these integers name in a new table NAME.weight, along one more axis such as "D=64"."""
        return self._next(self._lines.embedding(name, self._var, rows, to))

    def conv(
        self,
        name: str,
        channels: str,
        over: Axes,
        size: Each,
        *,
        stride: Each = 1,
        padding: Each = 0,
        dilation: Each = 1,
        groups: int = 1,
    ) -> "Value":
        """A convolution along the axes `over`, with a new NAME.weight and NAME.bias.

        `channels`, such as "C=32", names the axis of the channels and gives it its new size.
        """
        windows = _windows(over, size, stride, padding, dilation)
        return self._next(self._lines.conv(name, self._var, channels, (windows, groups)))

    def convolve(
        self,
        filters: "Value",
        channels: str,
        over: Axes,
        *,
        stride: Each = 1,
        padding: Each = 0,
        dilation: Each = 1,
        groups: int = 1,
    ) -> "Value":
        """The same with given filters, whose axes are by position [outputs, inputs of a group, taps...]."""
        taps = [int(size) for size in expect(filters, Value, "the filters").type.shape[2:]]
        windows = _windows(over, taps, stride, padding, dilation)
        return self._next(self._lines.convolve(self._var, filters._var, channels, (windows, groups)))

    def max_pool(self, over: Axes, size: Each, *, stride: Each | None = None, padding: Each = 0) -> "Value":
        """The largest element of each window along the axes `over`. By default, windows do not overlap."""
        return self._next(self._lines.pool(True, self._var, (_windows(over, size, stride or size, padding, 1), 1)))

    def average_pool(self, over: Axes, size: Each, *, stride: Each | None = None, padding: Each = 0) -> "Value":
        """The mean of each window. As in PyTorch, padding counts as zeros."""
        return self._next(self._lines.pool(False, self._var, (_windows(over, size, stride or size, padding, 1), 1)))

    def attention(
        self,
        keys: "Value",
        values: "Value",
        along: str,
        over: str,
        *,
        mask: "Value | None" = None,
        causal: bool = False,
    ) -> "Value":
        """`softmax(self keys / sqrt(size of over)) values`, where keys and values have their positions `along` an axis.

        Axes that all three have, such as heads, are batch axes. `mask` is true for the keys that count. If `causal`, a
        query sees no later key.
        """
        operands, kept = (self._var, _var(keys), _var(values)), None if mask is None else _var(mask)
        return self._next(self._lines.attention(operands, along, over, kept, causal))

    def dropout(self, probability: float) -> "Value":
        """While a `Trainer` takes gradients, each element is 0 with this probability, and the others grow."""
        return self._next(self._lines.dropout(self._var, probability))

    def cross_entropy(self, targets: "Value", over: str) -> "Value":
        """The mean loss of these logits, with classes along `over`, for integer targets. A negative one is left out."""
        return self._next(self._lines.cross_entropy(self._var, _var(targets), over))

    def _reduce(self, reduction: str, axes: Sequence[str], accumulate: DTypeLike | None = None) -> "Value":
        if not axes:
            raise Error(f"{reduction}: name the axes of {self.type} to reduce")
        return self._next(self._lines.reduce(reduction, self._var, (_paired(axes), None, accumulate)))

    def sum(self, *axes: str, accumulate: DTypeLike | None = None) -> "Value":
        """The sum along some axes, which the result lacks."""
        return self._reduce("reduce_sum", axes, accumulate)

    def mean(self, *axes: str, accumulate: DTypeLike | None = None) -> "Value":
        """The mean along some axes."""
        return self._reduce("reduce_mean", axes, accumulate)

    def product(self, *axes: str, accumulate: DTypeLike | None = None) -> "Value":
        """The product along some axes."""
        return self._reduce("reduce_product", axes, accumulate)

    def max(self, *axes: str) -> "Value":
        """The largest element along some axes."""
        return self._reduce("reduce_max", axes)

    def min(self, *axes: str) -> "Value":
        """The smallest element along some axes."""
        return self._reduce("reduce_min", axes)

    def arg_max(self, axis: str) -> "Value":
        """The position of the first largest element along one axis."""
        return self._reduce("arg_max", [axis])

    def arg_min(self, axis: str) -> "Value":
        """The position of the first smallest element along one axis."""
        return self._reduce("arg_min", [axis])

    def cumulative_sum(self, axis: str, *, accumulate: DTypeLike | None = None) -> "Value":
        """The running sum along one axis."""
        return self._next(self._lines.cumulative_sum(self._var, (_paired([axis]), None, accumulate)))

    def softmax(self, axis: str, *, mask: "Value | None" = None, accumulate: DTypeLike | None = None) -> "Value":
        """The softmax along one axis. Elements where `mask` is false are 0, and so is a row with no other."""
        kept = None if mask is None else _var(mask)
        return self._next(self._lines.softmax(self._var, kept, (_paired([axis]), None, accumulate)))

    def log_softmax(self, axis: str, *, accumulate: DTypeLike | None = None) -> "Value":
        """The logarithm of the softmax along one axis."""
        return self._next(self._lines.log_softmax(self._var, (_paired([axis]), None, accumulate)))

    def layer_norm(self, *axes: str, epsilon: float = 1e-5, accumulate: DTypeLike | None = None) -> "Value":
        """`(x - mean) / sqrt(variance + epsilon)` over some axes."""
        return self._next(self._lines.norm("layer", self._var, (_paired(axes), None, accumulate), epsilon))

    def rms_norm(self, *axes: str, epsilon: float = 1e-5, accumulate: DTypeLike | None = None) -> "Value":
        """`x / sqrt(mean(x^2) + epsilon)` over some axes."""
        return self._next(self._lines.norm("rms", self._var, (_paired(axes), None, accumulate), epsilon))

    def with_axes(self, *axes: str) -> "Value":
        """The value with these names for all its axes. Values of an ONNX model have none until then."""
        return self._next(self._lines.with_axes(self._var, axes))

    def rename(self, old: str, new: str) -> "Value":
        """The value with another name for one axis."""
        return self._next(self._lines.rename(self._var, old, new))

    def permute(self, *axes: str) -> "Value":
        """The value with its axes in this order."""
        return self._next(self._lines.permute(self._var, axes))

    def reshape(self, *axes: str) -> "Value":
        """The same row-major elements under other axes, such as "B", "H=8", "E=64"."""
        return self._next(self._lines.reshape(self._var, axes))

    def split(self, axis: str, *parts: str) -> "Value":
        """The value with `parts`, outermost first, in the place of one axis."""
        return self._next(self._lines.split(self._var, axis, parts))

    def merge(self, *parts: str, into: str) -> "Value":
        """The value with `parts`, outermost first, as one axis."""
        return self._next(self._lines.merge(self._var, parts, into))

    def broadcast(self, *axes: str) -> "Value":
        """The value repeated to these axes, which include all of its own."""
        return self._next(self._lines.broadcast(self._var, axes))

    def slice(self, axis: str, start: Size, stop: Size, step: int = 1) -> "Value":
        """The positions from `start` up to `stop` along one axis. All must exist: write "S - 1", not -1."""
        return self._next(self._lines.slice(self._var, axis, start, stop, step))

    def pad(self, axis: str, before: Size, after: Size, fill: Operand = 0) -> "Value":
        """The value with copies of a scalar before and after it along one axis."""
        return self._next(self._lines.pad(self._var, axis, before, after, _operand(fill)))

    def positions(self, axis: str) -> "Value":
        """The int64 vector 0, 1, ... along one axis."""
        return self._next(self._lines.positions(self._var, axis))

    def arg_sort(self, axis: str, *, descending: bool = False) -> "Value":
        """The positions that sort the value along one axis, stably."""
        return self._next(self._lines.arg_sort(self._var, axis, descending))

    def gather(self, axis: str, indices: "Value") -> "Value":
        """The elements at `indices` along one axis. Other axes that the indices share are batch axes."""
        return self._next(self._lines.gather(self._var, axis, _var(indices)))

    def scatter(
        self,
        axis: str,
        indices: "Value",
        updates: "Value",
        combine: Literal["replace", "add", "mul", "max", "min"] = "replace",
    ) -> "Value":
        """A copy with `updates` put where `gather` would read them."""
        return self._next(self._lines.scatter(self._var, axis, _var(indices), _var(updates), combine))

    def __bool__(self) -> NoReturn:
        raise Error("a Value has no elements until its program runs; choose with `condition.select(a, b)`")

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<Value {self.type}>"


@guarded
def concat(parts: Sequence[Value], axis: str) -> Value:
    """`parts` joined along one axis. They have the same axes in any order, and the result has the first's."""
    variables = [_var(part) for part in parts]
    if not variables:
        raise Error("concat needs at least one value")
    return parts[0]._next(parts[0]._lines.concat(variables, axis))


def native_rule(rule: Callable[..., Any]) -> Callable[[_native.Builder, list[_native.Var]], list[_native.Var]]:
    """A user's rule as the native edits call it."""

    def apply(native: _native.Builder, inputs: list[_native.Var]) -> list[_native.Var]:
        builder = Builder()
        builder._native = native
        results = rule(*(Value(builder, var) for var in inputs))
        results = results if isinstance(results, list | tuple) else [results]
        return [expect(result, Value, "a rule's result")._var for result in results]

    return apply


def listed(names: Axes) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _windows(over: Axes, *settings: Each) -> list[tuple[str, tuple[int, ...]]]:
    """Each axis with its size, stride, padding and dilation."""
    axes = listed(over)
    columns = [list(each) if isinstance(each, Sequence) else [each] * len(axes) for each in settings]
    if any(len(column) != len(axes) for column in columns):
        raise Error(f"expected one size, stride, padding and dilation, or one for each of {axes}")
    return list(zip(axes, zip(*columns, strict=True), strict=True))


def _paired(axes: Sequence[str]) -> list[tuple[str, str]]:
    return [(expect(axis, str, "an axis"), axis) for axis in axes]


def _notes(provenance: Mapping[str, str] | None) -> dict[str, str]:
    return {expect(key, str, "a note's key"): expect(note, str, "a note") for key, note in (provenance or {}).items()}


def _var(value: Value) -> _native.Var:
    return expect(value, Value, "an operand")._var


def _operand(operand: Operand) -> _native.Var | float:
    if isinstance(operand, Value):
        return operand._var
    if not isinstance(operand, int | float | np.integer | np.floating | np.bool_):
        raise Error(f"an operand is a Value or a number, not {type(operand).__name__}; for an array, declare a bank")
    if isinstance(operand, int | np.integer) and float(operand) != int(operand):
        raise Error(f"{operand} would be rounded; use `Builder.literal`")
    return float(operand)
