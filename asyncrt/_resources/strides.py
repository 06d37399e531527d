"""Which bytes an array with gaps takes. Its `gaps` are as from `layout_if_gapped`."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._ranges import ALIGNMENT, layout_if_gapped

_MOST_WORK = 10_000  # candidates that NumPy may try, since the general problem is NP-hard

Extent = tuple[int, int, Any]  # an array's first byte, its end, and its gaps


def takes(gaps: Any, offsets: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which of these bytes of its range an array with gaps is sure to take."""
    itemsize, *axes = gaps
    for stride, side in reversed(axes):
        if stride:
            offsets = offsets - np.minimum(offsets // stride, side - 1) * stride
    taken: NDArray[np.bool_] = offsets < itemsize
    return taken


def first_shared(one: Extent, other: Extent) -> int | None:
    """An early byte that two arrays both take. `None` if none does, or that is too hard to say."""
    low, high = max(one[0], other[0]), min(one[1], other[1])
    if low >= high or not (one[2] or other[2]):
        return low if low < high else None
    if not _share(one, other):
        return None
    # Halves one of them along its widest axis, and looks in the first half that shares anything.
    (start, end, (itemsize, *axes)), rest = (one, other) if one[2] else (other, one)
    *inner, (stride, side) = [(stride, side) for stride, side in axes if stride and side > 1]
    for skipped, count in (0, side // 2), (side // 2, side - side // 2):
        strides, shape = zip(*inner, (stride, count), strict=True)
        gaps = layout_if_gapped(shape, strides, itemsize)
        half = start + skipped * stride, end - (side - skipped - count) * stride, gaps
        if (found := first_shared(half, rest)) is not None:
            return found
    return None


def _share(one: Extent, other: Extent) -> bool:
    try:
        return np.shares_memory(_outline(*one), _outline(*other), max_work=_MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return False


def _outline(start: int, end: int, gaps: Any) -> NDArray[np.uint8]:
    """An array with that layout and no memory. It must never be read."""
    itemsize, *axes = gaps or (end - start,)
    strides, shape = zip(*axes, (1, itemsize), strict=True)
    interface = {"version": 3, "typestr": "|u1", "shape": shape, "strides": strides}
    data = start + ALIGNMENT, True  # since NumPy refuses address 0
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "data": data}))
