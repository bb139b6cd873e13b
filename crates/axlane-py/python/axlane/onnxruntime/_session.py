"""`InferenceSession`."""

import functools
import json
import os
import re
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._guard import FilePath
from .._native import Error
from .._program import load
from .._session import Session, ValueInfo
from . import _environment
from ._environment import CPU
from ._options import RunOptions, SessionOptions
from ._values import NUMPY_NAMES, IOBinding, OrtValue
from .capi import onnxruntime_pybind11_state as errors

NodeArg: TypeAlias = ValueInfo
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]

# The notes that the importer makes of a model's header.
_OWN_NOTES = re.compile(
    r"axlane\..*|onnx\.(ir_version|producer_name|producer_version|domain|model_version|doc_string|graph_name"
    r"|graph_doc_string|opset\..*|dim_param\..*)",
    re.DOTALL,
)
_KINDS = [
    (errors.InvalidProtobuf, "not an ONNX model|is truncated|the file is empty"),
    (errors.NotImplemented, "is not supported|are not supported"),
    (errors.InvalidArgument, "^(input |unknown input |no value is named |expected |a name |threads )"),
]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class _MissingInput(errors.InvalidArgument, ValueError):
    """onnxruntime raises a `ValueError` for this."""


def _translated(error: Error) -> Error:
    kinds = [(_MissingInput, "^missing input"), *_KINDS]
    return next((kind for kind, pattern in kinds if re.search(pattern, str(error))), errors.Fail)(str(error))


class InferenceSession:
    """A model that is ready to run. `axlane_session` is the `axlane.Session` that runs it."""

    def __init__(
        self,
        path_or_bytes: FilePath | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: object,
    ) -> None:
        options = self._sess_options = SessionOptions() if sess_options is None else sess_options
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        if self._model_path is not None and not os.path.isfile(self._model_path):
            raise errors.NoSuchFile(f"cannot load {self._model_path}: there is no such file")
        self.set_providers(providers, provider_options)
        try:
            # A path is never a name on the hub.
            program = load(path_or_bytes if self._model_path is None else os.path.abspath(self._model_path))
            if options._initializers:
                program = program.with_banks({name: value.numpy() for name, value in options._initializers.items()})
            if options.optimized_model_filepath:
                program.save_onnx(options.optimized_model_filepath)
            self.axlane_session = Session(program, max(options.intra_op_num_threads, 0) or None, seed=_environment.seed)
        except Error as cause:
            raise _translated(cause) from None
        if not options.enable_cpu_mem_arena:
            for arena in [self.axlane_session.io_arena, self.axlane_session.execution_arena]:
                arena.set_retention(0, keep_last_run=False)
        self._profile_prefix = options.profile_file_prefix if options.enable_profiling else None
        self._start, self._sizes = time.time_ns(), dict(options._sizes)
        self.axlane_session.record_profile(options.enable_profiling)
        self._run: Any = self.axlane_session.run

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs with these names, or all. An input may be an array, an `OrtValue` or nested lists."""
        try:
            for value in input_feed.values():
                if type(value) is not np.ndarray:
                    input_feed = {name: self._converted(name, given) for name, given in input_feed.items()}
                    break
            results: list[Any] = self._run(output_names, input_feed, cancel=run_options)
        except Error as cause:
            raise _translated(cause) from None
        if run_options is not None and run_options._entries.get("memory.enable_memory_arena_shrinkage"):
            self.axlane_session.execution_arena.trim()
        return results

    def _converted(self, name: str, given: Any) -> Any:
        if isinstance(given, OrtValue):
            return given._content
        if not isinstance(given, list | tuple):
            return given
        known = (
            self._ports[0] if any(port.name == name for port in self._ports[0]) else self.get_overridable_initializers()
        )
        kind = next((port.type for port in known if port.name == name), "tensor(float)")
        if not kind.startswith("tensor("):
            return given
        try:
            return np.array(given, NUMPY_NAMES[kind[7:-1]])
        except (KeyError, OverflowError, TypeError, ValueError) as cause:
            raise Error(f"input {name!r} is no {kind}: {cause}") from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, giving `OrtValue`s."""
        return [OrtValue(result) for result in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`, with "" for no error."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, failure = self.run(output_names, feed, run_options), ""
            except Error as cause:
                results, failure = [], str(cause)
            callback(results, user_data, failure)

        # Through `result`, an exception in the callback is logged and not lost.
        self._executor.submit(work).add_done_callback(lambda future: future.result())

    @functools.cached_property
    def _executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.axlane_session.threads)

    def io_binding(self) -> IOBinding:
        """An empty binding."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Computes the outputs that are bound."""
        if not iobinding._targets:
            raise errors.InvalidArgument("no output is bound")
        iobinding._receive(self.run(list(iobinding._targets), iobinding._inputs, run_options))

    @functools.cached_property
    def _ports(self) -> list[list[NodeArg]]:
        return [self.axlane_session.get_inputs(), self.axlane_session.get_outputs()]

    def _shown(self, ports: list[NodeArg]) -> list[NodeArg]:
        sizes: dict[Any, Any] = self._sizes
        return [NodeArg(port.name, [sizes.get(size, size) for size in port.shape], port.type) for port in ports]

    def get_inputs(self) -> list[NodeArg]:
        """What every run must supply."""
        return self._shown(self._ports[0])

    def get_outputs(self) -> list[NodeArg]:
        """What a run gives."""
        return self._shown(self._ports[1])

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have defaults."""
        names = {own: name for name, own in NUMPY_NAMES.items()}
        defaults = [bank for bank in self.axlane_session.program.bindings if "axlane.default" in bank.provenance]
        return [
            NodeArg(
                bank.name, list(bank.type.shape), f"tensor({names.get(bank.type.dtype.name, bank.type.dtype.name)})"
            )
            for bank in defaults
        ]

    def get_modelmeta(self) -> ModelMetadata:
        """The model's header and properties."""
        notes = self.axlane_session.program.metadata
        producer, graph, domain, text, graph_text = (
            notes.get(f"onnx.{key}", "")
            for key in ["producer_name", "graph_name", "domain", "doc_string", "graph_doc_string"]
        )
        custom = {key: value for key, value in notes.items() if not _OWN_NOTES.fullmatch(key)}
        return ModelMetadata(producer, graph, domain, text, graph_text, int(notes.get("onnx.model_version", 0)), custom)

    def get_session_options(self) -> SessionOptions:
        """Those that it was made with."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """Only the CPU's."""
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """It has none."""
        return {CPU: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        """Warns of any but the CPU's, as onnxruntime does of those that it lacks."""
        for provider in [providers] if isinstance(providers, str) else providers or []:
            if (name := provider if isinstance(provider, str) else provider[0]) != CPU:
                warnings.warn(f"axlane has no provider {name!r}, and uses {CPU!r}", stacklevel=2)
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()

    def disable_fallback(self) -> None:
        """There is only one provider."""

    enable_fallback = disable_fallback

    def get_profiling_start_time_ns(self) -> int:
        """When the session was made."""
        return self._start

    def end_profiling(self) -> str:
        """Writes the latest runs as a Chrome trace, and gives the file's name; or "" if profiling is off."""
        prefix, self._profile_prefix = self._profile_prefix, None
        if prefix is None:
            return ""
        self.axlane_session.record_profile(False)
        traces = [json.loads(profile.to_chrome_trace())["traceEvents"] for profile in self.axlane_session.profiles()]
        path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self._start % 10**9}.json"
        with open(path, "x", encoding="utf-8") as file:
            json.dump([event for trace in traces for event in trace], file)
        return path
