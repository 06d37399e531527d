"""Which step of a graph a kernel is, from the id that CUDA gave its grid."""

from __future__ import annotations

from collections.abc import Iterator

from .._engine.control import lib


class GridIds:
    """Of one executable, as the probes of bindings/cuda/grid_ids.c report them.

    Steps are counted from 1. An offset is how far an id should be from the first probe's.
    """

    def __init__(self, first_id: int, steps: int) -> None:
        self._first_id, self._steps = first_id, steps
        self._runs: list[tuple[int, int]] = []  # a step and its offset, from which both count up
        self._end = 0  # the second probe's offset
        self._surplus = 0  # ids that went before that probe, beyond those which were expected

    def add(self, grid_id: int, step: int, offset: int) -> None:
        """The second probe has no step."""
        if step:
            self._runs.append((step, offset))
        else:
            self._end, self._surplus = offset, self._offset_of(grid_id) - offset

    def _offset_of(self, grid_id: int) -> int:
        offset: int = (grid_id - self._first_id) % lib.ASYNCRT_GRID_IDS
        return offset

    def steps_of(self, grid_id: int) -> Iterator[int]:
        """Those that it may be, with some transfers. It yields none if the id tells nothing."""
        if (highest := self._offset_of(grid_id)) >= self._end + self._surplus:
            return
        ends = [*(step for step, _ in self._runs[1:]), self._steps + 1]
        for (first, offset), end in zip(self._runs, ends, strict=False):
            last = first + highest - offset
            yield from range(max(first, last - self._surplus), min(end, last + 1))
