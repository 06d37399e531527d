"""Data for transfers, as NumPy arrays or as arrays on a device, whichever library it comes from."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._buffer import Buffer
from ._dlpack_codes import CPU
from ._errors import ArgumentError
from ._services import arrays


def is_on_a_gpu(data: object) -> bool:
    """Whether it is another library's array there, which NumPy cannot fetch."""
    fetched = hasattr(data, "__array__") and not (arrays.is_tensor(data) or arrays.is_cupy(data))
    if fetched or not hasattr(data, "__dlpack_device__"):
        return False
    try:
        return arrays.locate(data)[0] not in arrays.HOST_KINDS
    except ValueError:
        return False


def compact(array: Any, dtype: np.dtype[Any] | None = None) -> Any:
    """An array on a GPU, made contiguous and converted by its own library if need be."""
    if arrays.is_tensor(array) and str(array.layout) == "torch.strided":
        wanted = getattr(sys.modules["torch"], dtype.name, array.dtype) if dtype else array.dtype
        return array.detach().to(wanted).resolve_conj().resolve_neg().contiguous()
    if arrays.is_cupy(array):
        return array.astype(dtype or array.dtype, order="C", copy=False)
    return array


def _view_of_tensor(tensor: Any) -> NDArray[Any]:
    """Through integers, since PyTorch does not know that NumPy has bfloat16 and 8-bit floats."""
    if arrays.locate(tensor) != CPU:
        raise ValueError(f'the tensor is on {tensor.device}; move it with .to("cpu")')
    arrays.check_tensor(tensor)
    dtype, tensor = arrays.dtype_of_tensor(tensor), tensor.detach()
    if dtype.itemsize <= 2:
        tensor = tensor.view(getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}"))
    array: NDArray[Any] = tensor.numpy().view(dtype)
    return array


def host_array(data: Any, name: str, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    if isinstance(data, Buffer):
        raise ArgumentError(f"{name} is a host array; between buffers use copy()", parameter=name)
    try:
        return np.asarray(_view_of_tensor(data) if arrays.is_tensor(data) else data, dtype)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ArgumentError(f"{name} is not a host array: {error}", parameter=name) from error
