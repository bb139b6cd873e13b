"""Tensors that stay where they are from run to run."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .capi import onnxruntime_pybind11_state as errors

if TYPE_CHECKING:
    from ._session import InferenceSession

# From 1, in the order of ONNX's numbers. NumPy knows bfloat16 once ml_dtypes is imported.
_ONNX_NAMES = (
    "float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64 complex128 bfloat16"
)
NUMPY_NAMES = {
    name: {"float": "float32", "double": "float64", "string": "object"}.get(name, name) for name in _ONNX_NAMES.split()
}


def _dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    if isinstance(element_type, int):
        return np.dtype(dict(enumerate(NUMPY_NAMES.values(), 1)).get(element_type, f"ONNX's type {element_type}"))
    return np.dtype(element_type)


def _check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise errors.InvalidArgument(f"axlane has only the device 'cpu', not {device_type!r}")


def _array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> NDArray[Any]:
    dtype = _dtype(element_type)
    length = math.prod(shape) * dtype.itemsize
    if length and not address:
        raise errors.InvalidArgument("the buffer's address is 0")
    return np.frombuffer(
        memoryview((ctypes.c_byte * length).from_address(address)) if length else bytearray(), dtype
    ).reshape(shape)


class OrtValue:
    """An array, whose memory it shares; or the list or `None` that a run gave."""

    def __init__(self, content: Any) -> None:
        self._content = content

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """A value that shares the array's memory."""
        _check_device(device_type)
        return OrtValue(np.asarray(numpy_obj, order="C"))

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: NDArray[Any], onnx_element_type: int) -> "OrtValue":
        """The same bits as another type."""
        return OrtValue(np.asarray(data, order="C").view(_dtype(onnx_element_type)))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: DTypeLike | int, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """A tensor of zeros."""
        return OrtValue.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    @staticmethod
    def from_dlpack(data: Any) -> "OrtValue":
        """A value that shares the memory of another library's tensor."""
        return OrtValue.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        """The array itself."""
        if not isinstance(self._content, np.ndarray):
            raise errors.InvalidArgument("the value is no tensor")
        return self._content

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return (np.array if copy else np.asarray)(self.numpy(), dtype)

    def __dlpack__(self, **settings: Any) -> Any:
        return self.numpy().__dlpack__(**settings)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Copies a tensor of the same type and shape into its memory."""
        own, other = self.numpy(), np.asarray(data)
        if (own.dtype, own.shape) != (other.dtype, other.shape):
            raise errors.InvalidArgument(f"{other.dtype}{list(other.shape)} does not fit {own.dtype}{list(own.shape)}")
        np.copyto(own, other)

    def shape(self) -> list[int]:
        """The tensor's sizes."""
        return list(self.numpy().shape)

    def element_type(self) -> int:
        """ONNX's number for its type."""
        return list(NUMPY_NAMES.values()).index(self.numpy().dtype.name) + 1

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        return f"tensor({list(NUMPY_NAMES)[self.element_type() - 1]})"

    def data_ptr(self) -> int:
        """The address of its first element."""
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """The size of its elements together."""
        return self.numpy().nbytes

    def device_name(self) -> str:
        """Always "cpu"."""
        return "cpu"

    def has_value(self) -> bool:
        """False for an empty optional."""
        return self._content is not None

    def is_tensor(self) -> bool:
        """Whether it holds an array."""
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it holds a list."""
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        """Never."""
        return False


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. An output that has memory of its own is copied there."""

    def __init__(self, session: "InferenceSession") -> None:
        self._inputs: dict[str, Any] = {}
        self._targets: dict[str, OrtValue | None] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """Each run reads the array as it is then."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Each run reads the value as it is then."""
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Each run reads this memory, which must outlive it."""
        _check_device(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each run writes to the value."""
        self._targets[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Each run computes this output, and writes it to the memory if there is some."""
        _check_device(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise ValueError("a buffer needs its `element_type` and its `shape`")
        else:
            self._targets[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def _receive(self, results: Sequence[Any]) -> None:
        self._outputs = []
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            try:
                if target is not None:
                    target.update_inplace(result)
            except errors.InvalidArgument as cause:
                raise errors.InvalidArgument(f"output {name!r}: {cause}") from None
            self._outputs.append(OrtValue(result) if target is None else target)

    def get_outputs(self) -> list[OrtValue]:
        """The last run's, in the order in which they were bound."""
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Copies of those."""
        return [value.numpy().copy() if value.is_tensor() else value._content for value in self._outputs]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._targets, self._outputs = {}, []

    def synchronize_inputs(self) -> None:
        """On the CPU there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs
