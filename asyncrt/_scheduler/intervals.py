"""Values kept by a range of bytes, and found by any range that overlaps theirs."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from typing import TypeVar

_T = TypeVar("_T")
Range = tuple[int, int]  # the start and the end


class Intervals(dict[Range, _T]):
    """Change it only through `add` and `remove`."""

    def __init__(self) -> None:
        # In order, by the bit length of their size: one long range must not widen every search.
        self._ranges: dict[int, list[Range]] = {}

    def add(self, key: Range, value: _T) -> _T:
        if key not in self:
            bisect.insort(self._ranges.setdefault((key[1] - key[0]).bit_length(), []), key)
        self[key] = value
        return value

    def remove(self, key: Range) -> None:
        ranges = self._ranges[bits := (key[1] - key[0]).bit_length()]
        del self[key], ranges[bisect.bisect_left(ranges, key)]
        if not ranges:
            del self._ranges[bits]

    def overlapping(self, start: int, end: int) -> Iterator[_T]:
        """The longest first."""
        for bits in sorted(self._ranges, reverse=True) if start < end else ():
            ranges = self._ranges[bits]
            low = bisect.bisect_left(ranges, (start - (1 << bits),))
            for place in range(low, bisect.bisect_left(ranges, (end,))):
                if ranges[place][1] > start:
                    yield self[ranges[place]]
