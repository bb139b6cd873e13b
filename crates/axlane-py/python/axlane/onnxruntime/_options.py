"""The options of sessions and of runs."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

from ._values import OrtValue
from .capi import onnxruntime_pybind11_state as errors

# Each with the values that change nothing. Other entries tune onnxruntime's own kernels, threads and memory.
_DECISIVE_ENTRIES = {
    "session.set_denormal_as_zero": ["0"],
    "session.load_model_format": ["ONNX"],
    "session.save_model_format": ["ONNX"],
    "session.model_external_initializers_file_folder_path": [""],
}


class GraphOptimizationLevel(enum.IntEnum):
    """axlane always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """axlane runs one step at a time, on all its threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """axlane chooses its own."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class SessionOptions:
    """The first five take effect. The others change no result, and are only kept."""

    intra_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    inter_op_num_threads: int = 0
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Fails for an entry that would change results."""
        if value not in _DECISIVE_ENTRIES.get(key, [value]):
            raise errors.NotImplemented(f"axlane cannot honour {key} = {value!r}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The value of an entry that was added."""
        if key not in self._entries:
            raise RuntimeError(f"SessionOptions does not have configuration with key: {key}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, dim_name: str, dim_value: int) -> None:
        """Shapes show this size as a number. A session plans for each run's sizes anyway."""
        self._sizes[dim_name] = dim_value

    def add_free_dimension_override_by_denotation(self, dim_denotation: str, dim_value: int) -> None:
        """Changes nothing: a session plans for each run's sizes."""

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Puts a tensor in the place of the model's."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """The same for several. The model's external data must exist all the same."""
        self._initializers.update(zip(names, values, strict=True))

    def register_custom_ops_library(self, library_path: str) -> None:
        """Always fails."""
        raise errors.NotImplemented(f"axlane cannot load {library_path}; give its operators to an axlane.Registry")


@dataclass(slots=True, eq=False)
class RunOptions:
    """Setting `terminate`, from any thread, fails the runs that have these options. The others are only kept."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def is_set(self) -> bool:
        """As a `threading.Event` has it."""
        return self.terminate

    def add_run_config_entry(self, key: str, value: str) -> None:
        """With "memory.enable_memory_arena_shrinkage", a run frees the memory that the session keeps."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """The value of an entry that was added."""
        if key not in self._entries:
            raise RuntimeError(f"RunOptions does not have configuration with key: {key}")
        return self._entries[key]
