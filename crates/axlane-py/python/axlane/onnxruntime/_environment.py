"""What a process can ask and set, apart from any session."""

from .._native import VERSION

CPU = "CPUExecutionProvider"

seed: int | None = None


def get_version_string() -> str:
    """That of the onnxruntime whose interface this is."""
    return "1.32.0"


def get_build_info() -> str:
    """Says that this is axlane."""
    return f"axlane {VERSION}"


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def get_available_providers() -> list[str]:
    """Only the CPU's."""
    return [CPU]


get_all_providers = get_available_providers


def set_seed(value: int) -> None:
    """Makes the random operators of later sessions repeat."""
    global seed
    seed = value % 2**64


def _do_nothing(*_arguments: object, **_keywords: object) -> None:
    """axlane logs nothing, sends nothing and needs no other library."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _do_nothing
set_default_logger_severity = set_default_logger_verbosity = _do_nothing
