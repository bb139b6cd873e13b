"""Sessions, with the interface of onnxruntime's."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from . import _native
from ._arena import Arena
from ._guard import FilePath, count, expect, guarded_methods
from ._profile import Profile
from ._program import Model, Program, load
from ._registry import Registry
from ._tuning import Convolution, Pin, decode_layers, encode_pins, warn

_ONNX_TYPES = {"f32": "float", "f64": "double", "f16": "float16", "bf16": "bfloat16", "bool": "bool"} | {
    f"{prefix[0]}{bits}": f"{prefix}{bits}" for prefix in ("int", "uint") for bits in (2, 4, 8, 16, 32, 64)
}
_STRUCTURES = {"sequence": "seq({})", "optional tensor": "optional({})", "optional sequence": "optional(seq({}))"}


@dataclass(frozen=True)
class ValueInfo:
    """An input or an output. A size is a number, a name, or None if the model gives it neither."""

    name: str
    shape: list[int | str | None]
    type: str


@guarded_methods
class Session(_native.Session):
    """A model that is ready to run, from any number of threads at once.

    `model` is a path, "hf:OWNER/NAME[/FILE]", the bytes of a model file, or a `Program`. By default, `threads` is the
    number of physical cores that the process may use, and `simd` is what AXLANE_SIMD names or else the CPU's best.
    `device="gpu"` runs on the best adapter all that it has kernels for, and the rest on the CPU.
    `winograd` allows faster 3x3 convolutions and matrix products that round more.
    `byte_activations` rounds activations to 8 bits for products with quantised weights, which is faster.
    `check_finite` fails a run at the first NaN or infinity.
    `plan_cache` is how many sets of input shapes keep their plans. `tuning` is a file from `tune`; a stale or damaged
    one gives a `TuningWarning` and the defaults. `pins` fixes how convolutions are computed, by their nodes' names.
    `memory_limit` is the most bytes of intermediates and outputs that a run may hold; by default, the machine's memory.
    `seed` makes random operators that have none of their own repeat from session to session.
    """

    _program: Program
    _options: dict[str, Any]
    _title: str

    def __new__(
        cls,
        model: Model,
        threads: int | None = None,
        simd: str | None = None,
        *,
        device: Literal["cpu", "gpu"] = "cpu",
        registry: Registry | None = None,
        winograd: bool = True,
        byte_activations: bool = True,
        check_finite: bool = False,
        plan_cache: int | None = None,
        tuning: FilePath | None = None,
        pins: Mapping[str, Pin] | None = None,
        memory_limit: int | None = None,
        seed: int | None = None,
    ) -> "Session":
        options: dict[str, Any] = {
            "threads": None if threads is None else count(threads, "threads"),
            "device": expect(device, str, "device"),
            "simd": None if simd is None else expect(simd, str, "simd"),
            "registry": Registry() if registry is None else expect(registry, Registry, "registry"),
            "winograd": bool(winograd),
            "byte_activations": bool(byte_activations),
            "check_finite": bool(check_finite),
            "plan_cache": None if plan_cache is None else count(plan_cache, "plan_cache"),
            "memory_limit": None if memory_limit is None else count(memory_limit, "memory_limit"),
            "seed": None if seed is None else count(seed, "seed"),
        }
        program = load(model, registry=options["registry"])
        native = {"registry": options["registry"]._native, "tuning": (tuning, encode_pins(pins or {}))}
        shared = {key: value for key, value in options.items() if key not in ("threads", "device")}
        session = super().__new__(cls, program._native, (options["threads"], device), **shared | native)
        session._program, session._options = program, options | {"tuning": tuning, "pins": dict(pins or {})}
        warn([_native.tuning_warning(session)])
        # A path that is not UTF-8 cannot be a title as it is.
        name = os.fsencode(model) if isinstance(model, str | os.PathLike) else b"program"
        session._title = name.decode(errors="replace")
        return session

    def get_inputs(self) -> list[ValueInfo]:
        """What every run must supply: the inputs, and the banks that hold no tensor."""
        notes = self._program.metadata

        def declared(name: str, axis: int, size: int | str) -> int | str | None:
            return notes.get(f"onnx.dim_param.{name}.{axis}") if self._is_made_up(name, axis, size) else size

        tensors = [
            _describe(name, dtype, [declared(name, axis, size) for axis, size in enumerate(shape)])
            for name, dtype, shape in self._program._native.inputs()
        ]
        return _grouped(tensors, self._groups()[0])

    def get_outputs(self) -> list[ValueInfo]:
        """What a run gives."""
        notes = self._program.metadata
        known = {size for value in self.get_inputs() for size in value.shape}

        def declared(name: str, axis: int, size: int | str) -> int | str | None:
            if isinstance(size, int) or not self._is_onnx:
                return size
            return notes.get(f"onnx.dim_param.{name}.{axis}", size if size in known else None)

        tensors = [
            _describe(name, dtype, [declared(name, axis, size) for axis, size in enumerate(shape)])
            for name, dtype, shape in self._program._native.outputs()
        ]
        return _grouped(tensors, self._groups()[1])

    @functools.cached_property
    def _is_onnx(self) -> bool:
        return "onnx.ir_version" in self._program.metadata

    def _is_made_up(self, name: str, axis: int, size: int | str) -> bool:
        """Whether the importer named this size, which it does after its input and its axis."""
        return self._is_onnx and re.fullmatch(rf"{re.escape(name)}_{axis}\d*", str(size)) is not None

    @property
    def program(self) -> Program:
        """The program as it was given."""
        return self._program

    def optimized_program(self) -> Program:
        """The program as the optimiser left it."""
        return Program(self._optimized_program())

    @property
    def threads(self) -> int:
        """The number of threads that a run uses, the caller's included."""
        return self._threads()

    @property
    def device(self) -> str:
        """The GPU adapter's name and interface, or else `cpu`."""
        return self._device()

    @property
    def simd(self) -> str:
        """The SIMD level of the kernels."""
        return self._simd_level()

    @property
    def io_arena(self) -> Arena:
        """The arena that leases outputs."""
        return Arena(self._arenas()[0])

    @property
    def execution_arena(self) -> Arena:
        """The arena of intermediates."""
        return Arena(self._arenas()[1])

    def record_kernels(self, on: bool = True) -> None:
        """Switches the recording of kernel names on or off."""
        self._record_kernels(bool(on))

    def used_kernel_names(self) -> list[str]:
        """The distinct kernels that ran while recording was on, such as "axlane::abs_f32_avx2"."""
        return self._used_kernel_names()

    def clear_used_kernel_names(self) -> None:
        """Forgets the recorded names."""
        self._clear_used_kernel_names()

    def record_profile(self, on: bool = True) -> None:
        """Switches the timing of steps on or off. Only recent runs are kept, so it may stay on."""
        self._record_profile(bool(on))

    def profiles(self, title: str | None = None) -> list[Profile]:
        """A profile for each set of shapes that was timed, the most recent first.

        The first call measures the machine's limits.
        """
        return [Profile(native) for native in self._profiles(self._title if title is None else title)]

    def clear_profiles(self) -> None:
        """Forgets the timed runs."""
        self._clear_profiles()

    def convolutions(self, input_feed: Mapping[str, Any]) -> list[Convolution]:
        """How each convolution is computed for these inputs. This compiles and runs a copy of the session."""
        return decode_layers(_native.convolutions(self, input_feed), self.simd)

    def tune(self, input_feed: Mapping[str, Any], path: FilePath, seconds: float = 60) -> None:
        """Times the ways to compute each convolution, and adds the winners to a file for new sessions' `tuning`."""
        warn(_native.tune(self, input_feed, path, seconds))

    def __reduce__(self) -> tuple[Callable[[Program], "Session"], tuple[Program], dict[str, Any]]:
        return functools.partial(type(self), **self._options), (self._program,), vars(self)

    def __repr__(self) -> str:
        return f"Session({self._title!r}, threads={self.threads}, simd={self.simd!r})"


def _describe(name: str, dtype: str, shape: list[int | str | None]) -> ValueInfo:
    # The narrow floats differ only in their prefix: f8e5m2 is float8e5m2.
    return ValueInfo(name, shape, f"tensor({_ONNX_TYPES.get(dtype, 'float' + dtype[1:])})")


def _grouped(tensors: list[ValueInfo], groups: list[tuple[str, str, list[str], bool]]) -> list[ValueInfo]:
    """`tensors`, with the parts of each value that is no plain tensor as one."""
    by_name = {tensor.name: tensor for tensor in tensors}
    for name, structure, (first, *others), has_strings in groups:
        forms = _STRUCTURES | {
            "maps": f"seq(map({'string' if has_strings else 'int64'},{{}}))",
            "tensor": "tensor(string)",
        }
        by_name[first] = ValueInfo(
            name, [] if others else by_name[first].shape, forms[structure].format(by_name[first].type)
        )
        for part in others:
            del by_name[part]
    return list(by_name.values())
