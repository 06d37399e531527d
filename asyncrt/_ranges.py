"""The ranges of addresses that arrays take. Those that overlap are copied as one."""

from __future__ import annotations

import bisect
from collections.abc import Iterable

ALIGNMENT = 64  # that of PyTorch's allocator, which a copy keeps


def merged(ranges: Iterable[range]) -> list[range]:
    wholes: list[range] = []
    for each in sorted(ranges, key=lambda each: each.start):
        if wholes and each.start < wholes[-1].stop:
            wholes[-1] = range(wholes[-1].start, max(wholes[-1].stop, each.stop))
        else:
            wholes.append(each)
    return wholes


def layout_if_gapped(shape: Iterable[int], strides: Iterable[int], itemsize: int) -> object:
    """`None` for an array that takes every byte that it spans. The strides are in bytes."""
    axes, reach = sorted(zip(map(abs, strides), shape, strict=True)), itemsize
    for stride, side in axes:
        if side > 1 and stride > reach:
            return itemsize, *axes
        reach += (side - 1) * stride
    return None


def index_of(wholes: list[range], address: int) -> int:
    return bisect.bisect(wholes, address, key=lambda each: each.start) - 1
