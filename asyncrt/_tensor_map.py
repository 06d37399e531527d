"""`TensorMap`, and the driver's rules for one.

It is only a description. The engine encodes it at each launch, with the address that it has.
"""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np

from ._engine import commands
from ._errors import ArgumentError, LaunchConfigError, public, refuse_pickling
from ._values import is_integer, read_sides

TENSOR_MAP_BYTES = 128
_MAX_RANK, _MAX_SIDE, _MAX_BOX_SIDE, _ALIGNMENT = 5, 1 << 32, 256, 16
# The numbers of CUtensorMapDataType. Any other type is moved as an unsigned integer of its size.
_TYPES = {"int32": 3, "int64": 5, "float16": 6, "float32": 7, "float64": 8, "bfloat16": 9}
_UNSIGNED = {1: 0, 2: 1, 4: 2, 8: 4}
_SWIZZLES = [None, 32, 64, 128]  # likewise, of CUtensorMapSwizzle


def _refuse(problem: str, value: object, limit: object) -> NoReturn:
    raise LaunchConfigError(f"tensor_map(): {problem}", value=value, limit=limit)


def _check_multiple(what: str, value: int) -> None:
    if value % _ALIGNMENT:
        _refuse(f"{what}, which is no multiple of {_ALIGNMENT}", value, _ALIGNMENT)


def _check_buffer(shape: tuple[int, ...], dtype: np.dtype[Any], address: int) -> None:
    if dtype.itemsize not in _UNSIGNED:
        problem = f"an element of {dtype} has {dtype.itemsize} bytes, not 1, 2, 4 or 8"
        _refuse(f"{problem}; map a view(dtype) of the buffer", dtype.itemsize, 8)
    if not 1 <= len(shape) <= _MAX_RANK:
        _refuse(f"the buffer has {len(shape)} sides, not 1 to {_MAX_RANK}", len(shape), _MAX_RANK)
    for side in shape:
        if not 1 <= side <= _MAX_SIDE:
            _refuse(f"the buffer has a side of {side:,}, not 1 to {_MAX_SIDE:,}", side, _MAX_SIDE)
    _check_multiple(f"the buffer's address is {address:#x}", address)
    if len(shape) > 1:
        row = shape[-1] * dtype.itemsize
        _check_multiple(f"a row of the buffer has {row:,} bytes", row)


def _check_box(box: tuple[int, ...], itemsize: int, swizzle: int | None, shared: int) -> None:
    for side in box:
        if not 1 <= side <= _MAX_BOX_SIDE:
            problem = f"the box has a side of {side:,}, not 1 to {_MAX_BOX_SIDE}"
            _refuse(problem, side, _MAX_BOX_SIDE)
    row, size = box[-1] * itemsize, math.prod(box) * itemsize
    _check_multiple(f"a row of the box has {row:,} bytes", row)
    if swizzle and row > swizzle:
        _refuse(f"a row of the box has {row:,} bytes, more than swizzle={swizzle}", row, swizzle)
    if size > shared:
        _refuse(f"the box has {size:,} bytes, and shared memory {shared:,}", size, shared)


@public
class TensorMap:
    """An argument for a `CUtensorMap` parameter. Get one from `Buffer.tensor_map`."""

    __slots__ = ("_box", "_buffer", "_swizzle")

    def __init__(self, buffer: Any, box: object, swizzle: int | None) -> None:
        runtime, sides = buffer._runtime, read_sides(box)
        if sides is None or len(sides) != len(buffer.shape):
            message = f"tensor_map(): box needs an int for each side of {buffer!r}, not {box!r}"
            raise ArgumentError(message, parameter="box")
        if not (swizzle is None or (is_integer(swizzle) and swizzle in _SWIZZLES)):
            message = f"tensor_map(): swizzle is None, 32, 64 or 128, not {swizzle!r}"
            raise ArgumentError(message, parameter="swizzle")
        _check_buffer(buffer.shape, buffer.dtype, buffer.address)
        _check_box(sides, buffer.dtype.itemsize, swizzle, runtime.info.max_shared_bytes)
        first, architecture = runtime.capabilities.tensor_maps_since, runtime.info.architecture
        if first is None or int(architecture.removeprefix("sm_")) < first:
            problem = f"{runtime.name} has no tensor maps, which need NVIDIA's sm_90 or later"
            _refuse(problem, architecture, "sm_90")
        self._buffer, self._box, self._swizzle = buffer, sides, swizzle

    def _pack(self) -> bytes:
        buffer, dtype = self._buffer, self._buffer.dtype
        codes = _TYPES.get(dtype.name, _UNSIGNED[dtype.itemsize]), _SWIZZLES.index(self._swizzle)
        fields = buffer.address, buffer.shape, self._box, dtype.itemsize, *codes
        return commands.tensor_map(*fields).ljust(TENSOR_MAP_BYTES, b"\0")

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        swizzle = f", swizzle {self._swizzle}" if self._swizzle else ""
        return f"<asyncrt.TensorMap of {self._buffer!r}: box {list(self._box)}{swizzle}>"
