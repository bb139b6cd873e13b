"""Programs: loading, reading, editing and saving them."""

import functools
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, Union

from numpy.typing import NDArray

from . import _adapter, _builder, _native
from ._guard import FilePath, count, expect, guarded, guarded_methods
from ._native import Error, Type
from ._registry import Registry
from ._source import Source

Model: TypeAlias = Union[FilePath, bytes, bytearray, memoryview, "Program"]

_PICKLED_FILE = "program.json"


@dataclass(frozen=True)
class Binding:
    """An input or a bank. Equal bindings have the same name, kind, type, provenance and stored bits."""

    name: str
    kind: Literal["input", "bank"]
    type: Type
    provenance: dict[str, str] = field(hash=False)
    _stored: _native.Constant | None = field(repr=False)

    def array(self) -> NDArray[Any] | None:
        """A copy of the stored tensor, if there is one."""
        return None if self._stored is None else self._stored.to_array()


@dataclass(frozen=True)
class Instruction:
    """One operation on earlier values. A value without a name is "%" and a number."""

    operation: str
    """Such as "contract"."""
    text: str
    """The operation with its settings."""
    operands: list[str]
    results: list[str]
    types: list[Type]
    """The types of the results."""
    node: str | None
    """The node of the file, or the line of the builder, that it stands for."""


@dataclass(frozen=True)
class Node:
    """A node of the model's file, or a line of a builder."""

    name: str
    operator: str
    inputs: list[str]
    """What a rule that replaces the node is given."""
    outputs: list[str]


@guarded_methods
class Program:
    """A pure, well-typed function from bindings to outputs. It never changes: every edit gives a copy.

    Get one from `load`, `lora` or `Builder.finish`. A rule is a function from `Value`s to a `Value`.
    """

    def __init__(self, native: _native.Program, source: Source | None = None) -> None:
        if not isinstance(native, _native.Program):
            raise Error("a Program comes from axlane.load(model) or from a Builder")
        self._native, self._source = native, source

    def _edited(self, native: _native.Program) -> "Program":
        return Program(native, self._source)

    def _files(self) -> _native.Source:
        if self._source is None:
            raise Error("this program has no tokenizer or settings: it must come from a path or a hub name")
        return self._source.find()

    @staticmethod
    def load(model: Model, *, registry: Registry | None = None) -> "Program":
        """The same as `axlane.load`."""
        return load(model, registry=registry)

    def save(self, path: FilePath) -> None:
        """Writes readable JSON to `path`, and any stored tensors to NAME.weights.safetensors beside it.

        The tokenizer and settings of the model that it came from go to the folder PATH.files.
        """
        self._native.save(path)
        if self._source:
            self._source.save_beside(path)

    def to_json(self) -> str:
        """The saved form as one text, with every tensor written out in it."""
        return self._native.to_json()

    def save_onnx(self, path: FilePath, *, opset: int | None = None, external_data: bool = False) -> None:
        """Writes an ONNX model to `path`. Fails, naming the nodes, if some cannot be expressed.

        `opset` is from 18 to 29, and 23 by default. Past 2 GiB, or with `external_data`, the weights go to a file
        beside it. Any tokenizer and settings go to the folder PATH.files.
        """
        self._native.save_onnx(path, opset, external_data)
        if self._source:
            self._source.save_beside(path)

    def to_onnx(self, *, opset: int | None = None) -> bytes:
        """The bytes of the ONNX model, which must be under 2 GiB."""
        return self._native.to_onnx(opset)

    def save_arti(self, path: FilePath) -> dict[str, str]:
        """Writes ARTI's `program.json` to `path`, and any stored tensors to NAME.banks.safetensors beside it.

        Gives the new name of each binding whose name ARTI would refuse. Fails, naming the instruction, if the format
        cannot express one.
        """
        return dict(self._native.save_arti(path))

    def to_arti_json(self) -> str:
        """The text of ARTI's `program.json`, which holds no tensors."""
        return self._native.to_arti_json()

    def arti_fingerprint(self) -> str:
        """ARTI's fingerprint of the program."""
        return self._native.arti_fingerprint()

    @property
    def metadata(self) -> dict[str, str]:
        """The notes on the program as a whole."""
        return self._native.metadata()

    @functools.cached_property
    def bindings(self) -> tuple[Binding, ...]:
        """The inputs and banks, in the order they were declared."""
        return tuple(Binding(**fields) for fields in self._native.bindings())

    @functools.cached_property
    def instructions(self) -> tuple[Instruction, ...]:
        """The instructions, in order."""
        return tuple(Instruction(**fields) for fields in self._native.instructions())

    @property
    def output_names(self) -> list[str]:
        """The names of the outputs, in order."""
        return [name for name, _, _ in self._native.outputs()]

    def binding(self, name: str) -> Binding:
        """The input or bank with this name."""
        for binding in self.bindings:
            if binding.name == name:
                return binding
        raise Error(f"the program has no input or bank {name!r}")

    def node_names(self, operator: str | None = None) -> list[str]:
        """The names of the nodes, in order, or of those with one operator, such as "Erf"."""
        return [name for name, own in self._native.nodes() if operator in (None, own)]

    def node(self, name: str) -> Node:
        """The node, or the module such as "encoder.layer.0.attention", with this name."""
        return Node(*self._native.node(name))

    def type_of(self, name: str) -> Type:
        """The type of the value, or of the node's one output, with this name."""
        return self._native.type_of(name)

    def same_bindings(self, other: "Program") -> bool:
        """Whether both have equal bindings, in any order."""
        return self._native.same_bindings(expect(other, Program, "other")._native)

    def diff(self, other: "Program") -> str:
        """What changes from this program to `other`, a step to a line. It is empty if nothing does."""
        return self._native.diff(expect(other, Program, "other")._native)

    def with_banks(self, banks: Mapping[str, NDArray[Any]]) -> "Program":
        """A copy whose banks hold copies of these arrays."""
        native = self._native
        for name, array in banks.items():
            native = native.with_bank(name, array)
        return self._edited(native)

    def insert_after(self, name: str, rule: Callable[["_builder.Value"], "_builder.Value"]) -> "Program":
        """A copy in which whatever read the value or node `name` reads `rule(value)` instead."""
        return self._edited(self._native.insert_after(name, _builder.native_rule(rule)))

    def replace(self, name: str, rule: Callable[..., "_builder.Value"]) -> "Program":
        """A copy in which `rule(*inputs)` computes the value or node `name`, from the inputs of its node."""
        return self._edited(self._native.replace(name, _builder.native_rule(rule)))

    def replace_node(self, name: str, rule: Callable[..., Sequence["_builder.Value"]]) -> "Program":
        """A copy in which `rule(*inputs)` computes all the outputs of a node."""
        return self._edited(self._native.replace_node(name, _builder.native_rule(rule)))

    def cut(self, inputs: str | Sequence[str], outputs: str | Sequence[str]) -> "Program":
        """The program that computes the values or nodes `outputs` from the values or nodes `inputs`."""
        return self._edited(self._native.cut(_builder.listed(inputs), _builder.listed(outputs)))

    def grad(
        self,
        wrt: str | Sequence[str],
        *,
        of: str | Sequence[str] | None = None,
        keep: str | Sequence[str] = (),
        cotangents: bool = False,
        jacobian: bool = False,
        accumulate: bool = False,
        memory_budget: int | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> "Program":
        """The program that gives the values `of`, then `NAME.grad` for each name in `wrt`, then the values `keep`.

        `of` is the first output unless given. It must hold scalars, which are summed, unless `cotangents` weights each
        value by a new input `OUTPUT.cotangent`, or `jacobian` differentiates each element apart. With `accumulate`,
        each gradient is added to a new input `NAME.sum`. With a `memory_budget` in bytes, parts of the forward pass
        are recomputed so that the intermediate values fit it when the program's symbols have these `sizes`.
        """
        if cotangents and jacobian:
            raise Error("a Jacobian takes no cotangents: choose one of the two")
        if sizes is not None and memory_budget is None:
            raise Error("sizes have no use without a memory_budget")
        request = {
            "wrt": _builder.listed(wrt),
            "of": None if of is None else _builder.listed(of),
            "keep": _builder.listed(keep),
            "cotangents": cotangents,
            "jacobian": jacobian,
            "accumulate": accumulate,
            "memory_budget": None if memory_budget is None else count(memory_budget, "memory_budget"),
            "sizes": [(name, count(size, f"the size {name!r}")) for name, size in (sizes or {}).items()],
        }
        return self._edited(self._native.grad(request))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._native == other._native

    def __hash__(self) -> int:
        return hash(tuple(self.output_names))

    def __str__(self) -> str:
        return self._native.text()

    def __repr__(self) -> str:
        inputs = [name for name, _, _ in self._native.inputs()]
        return f"<Program from {inputs} to {self.output_names}>"

    def __reduce__(self) -> tuple[Callable[..., "Program"], tuple[dict[str, bytes], Source | None]]:
        # By way of files, whose weights are binary: as JSON they would be several times the size.
        with tempfile.TemporaryDirectory() as folder:
            self._native.save(Path(folder, _PICKLED_FILE))
            return _unpickle, ({file.name: file.read_bytes() for file in Path(folder).iterdir()}, self._source)


@guarded
def _unpickle(files: dict[str, bytes], source: Source | None = None) -> Program:
    # Weights outlive their file.
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in files.items():
            Path(folder, name).write_bytes(contents)
        return Program(load(Path(folder, _PICKLED_FILE))._native, source)


@guarded
def load(
    model: Model, *, registry: Registry | None = None, adapter: "_adapter.Adapter | FilePath | None" = None
) -> Program:
    """Reads a model from a path, from "hf:OWNER/NAME[/FILE]" or from bytes. Formats are told apart by content.

    Downloads show their progress on standard error. `registry` has the custom operators that the model uses.
    An `adapter`, or its folder, is attached, with any head that it has.
    """
    kernels = (Registry() if registry is None else expect(registry, Registry, "registry"))._native
    attached = _adapter.native_adapter(adapter)
    if isinstance(model, str | os.PathLike):
        source = Source(model, checkpoint=attached is not None)
        return Program(_native.Program.load(source.find(), kernels, attached), source)
    if isinstance(model, bytes | bytearray | memoryview):
        model = Program(_native.Program.from_bytes(bytes(model), kernels))
    if not isinstance(model, Program):
        raise Error(f'a model is a path, "hf:OWNER/NAME", bytes or a Program, not {type(model).__name__}')
    return model if attached is None else model._edited(attached.attach(model._native))


@guarded
def lora(input_size: int, output_size: int, rank: int) -> Program:
    """The program `y = base + gain * B(A x)`, in f32.

    The inputs are `x[B, S, Din]`, `base[B, S, Dout]` and the scalar `lora.gain`. The banks `lora.A[R, Din]` and
    `lora.B[Dout, R]` are empty: supply them with the inputs, or store them with `Program.with_banks`. The value
    between the two contractions is named `lora.hidden`.
    """
    sizes = count(input_size, "input_size"), count(output_size, "output_size"), count(rank, "rank")
    return Program(_native.Program.lora(*sizes))
