"""What other libraries say of their arrays and streams. None of them is ever imported.

These are the full rules. bindings/scheduler/arrays.c reads the commonest arrays sooner.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import sys
from typing import Any, NamedTuple, cast

import numpy as np

from .._binding import extension
from .._dlpack_codes import TORCH_DEVICES, TYPES
from .._errors import ArgumentError

HOST_KINDS = 1, 3  # of DLPack's devices: plain and pinned memory
_NAMES = {(*code, 1): name for name, code in TYPES.items()}
_LEGACY_STREAM = 1  # which the driver and PyTorch also call 0
_REFUSALS = AttributeError, BufferError, RuntimeError, TypeError, ValueError


class View(NamedTuple):
    """An array as it is at this moment."""

    address: int  # of its first element
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements, and None if it is contiguous
    owner: object  # of its memory
    capsule: object = None


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class Strided:
    """What `strided` returns."""

    array: Any

    def __repr__(self) -> str:
        return f"asyncrt.strided({type(self.array).__name__})"


def strided(array: object) -> Strided:
    """A kernel's argument for another library's array that need not be contiguous.

    The kernel gets the address of its first element, and must follow the strides itself.
    """
    return array if isinstance(array, Strided) else Strided(array)


def unwrap(value: object) -> tuple[Any, bool]:
    """An argument, and whether `strided` was around it."""
    return (value.array, True) if isinstance(value, Strided) else (value, False)


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_cupy(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def locate(array: Any) -> tuple[int, int]:
    """DLPack's kind of device, and its number. Like the rest, it raises `ValueError` with why."""
    if is_tensor(array):
        if array.is_meta:
            raise ValueError(
                "the tensor is on the meta device, and has no data; in a custom op, give such "
                "tensors a function of their own with register_fake"
            )
        return TORCH_DEVICES.get(array.device.type, 0), array.device.index or 0
    try:
        kind, number = array.__dlpack_device__()
        return int(kind), int(number)
    except _REFUSALS as error:
        raise ValueError(f"the {type(array).__name__} cannot be shared: {error}") from error


def check_tensor(tensor: Any) -> None:
    """That it has plain memory which means what it holds."""
    if tensor.is_nested:
        raise ValueError("the tensor is nested; pass its values(), or to_padded_tensor()")
    if str(tensor.layout) != "torch.strided":
        raise ValueError(f"the tensor is sparse or opaque ({tensor.layout}); pass to_dense()")
    if tensor.is_conj():
        raise ValueError("the tensor is only marked as conjugated; pass resolve_conj()")
    if tensor.is_neg():
        raise ValueError("the tensor is only marked as negated; pass resolve_neg()")


def dtype_of_tensor(tensor: Any) -> np.dtype[Any]:
    if (name := str(tensor.dtype).removeprefix("torch.")) not in TYPES:
        raise ValueError(f"the tensor holds {name}, which NumPy lacks; pass .view(torch.uint8)")
    return np.dtype(name)


def _strides(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> tuple[int, ...] | None:
    dense = (
        side == 1 or stride == math.prod(shape[axis + 1 :])
        for axis, (side, stride) in enumerate(zip(shape, strides or (), strict=False))
    )
    return None if not math.prod(shape) or all(dense) else strides


def _read_tensor(tensor: Any) -> View:
    """Not through DLPack, which refuses one that needs gradients or is on another GPU."""
    check_tensor(tensor)
    dtype, shape, steps = dtype_of_tensor(tensor), tuple(tensor.shape), tensor.stride()
    try:
        storage = tensor.untyped_storage()
        start, address = storage.data_ptr(), tensor.data_ptr()
    except RuntimeError as error:
        kind = type(tensor).__name__
        raise ValueError(f"the {kind} has no memory of its own: {error}") from error
    last = tensor.storage_offset() + sum((n - 1) * s for n, s in zip(shape, steps, strict=True))
    if math.prod(shape) and not (start and (last + 1) * dtype.itemsize <= storage.nbytes()):
        raise ValueError(
            f"the {type(tensor).__name__} has no memory for its elements: it stands for another "
            "tensor, or its storage was resized; pass a plain tensor that has its storage"
        )
    return View(address, dtype, shape, _strides(shape, steps), storage)


def read(array: Any, stream: int | None) -> View:
    """A library whose current stream is unknown is asked to make `stream` wait for its work."""
    _admit(cast(type, type(array)))
    if is_tensor(array):
        return _read_tensor(array)
    kind = type(array).__name__
    try:
        capsule = array.__dlpack__(stream=_LEGACY_STREAM if stream == 0 else stream)
        address, _, code, shape, strides = extension("dlpack").describe(capsule)
    except _REFUSALS as error:
        raise ValueError(f"the {kind} cannot be shared: {error}") from error
    if is_cupy(array):  # whose DLPack, up to CuPy 14.2, garbles negative ones
        strides = tuple(each // array.itemsize for each in array.strides)
    if code not in _NAMES:
        raise ValueError(f"the {kind} has a type that NumPy lacks (DLPack's {code})")
    return View(address, np.dtype(_NAMES[code]), shape, _strides(shape, strides), array, capsule)


def _exchange(kind: type) -> object:
    return getattr(kind, "__dlpack_c_exchange_api__", None)


@functools.lru_cache(maxsize=64)
def _admit(kind: type) -> None:
    """Lets C read arrays of a class. A subclass of `Tensor` may hold anything, or nothing."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    find_stream, methods = _cupy_stream if cupy and kind is cupy.ndarray else None, None
    if torch and issubclass(kind, tensor := torch.Tensor):
        if kind not in (tensor, torch.nn.Parameter):
            return
        methods = (
            tensor.is_neg,
            tensor.is_conj,
            tensor.untyped_storage,
            torch.UntypedStorage.nbytes,
            tensor.record_stream,
        )
    extension("scheduler").admit_arrays(kind, _exchange(kind), find_stream, methods)


def _cupy_stream(ordinal: int) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr)


def _torch_stream(ordinal: int) -> int:
    torch = sys.modules["torch"]
    stream = extension("scheduler").current_stream(_exchange(torch.Tensor), 2, ordinal)
    return int(torch.cuda.current_stream(ordinal).cuda_stream if stream is None else stream)


def current_stream(array: object, place: tuple[int, int]) -> int | None:
    """Of the array's library on that GPU, if it tells."""
    if is_tensor(array):
        return _torch_stream(place[1])
    if is_cupy(array):
        return _cupy_stream(place[1])
    stream: int | None = extension("scheduler").current_stream(_exchange(type(array)), *place)
    return stream


def ambient_stream(ordinal: int) -> int | None:
    """For a call with no array to go by: the current stream of a library that is in use."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return _torch_stream(ordinal)
    return _cupy_stream(ordinal) if "cupy" in sys.modules else None


def read_stream(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__") and not isinstance(stream, type):
        handle = stream.__cuda_stream__()[1]
    else:  # PyTorch's and CuPy's own names, from before that protocol
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    if not isinstance(handle, int) or not 0 <= handle < 1 << 64:
        message = f"{stream!r} is not a stream of PyTorch or CuPy, and has no __cuda_stream__"
        raise ArgumentError(message, parameter="stream")
    return handle
