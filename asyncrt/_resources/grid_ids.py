"""Which step of a graph a kernel is, from the id that CUDA gave its grid."""

from __future__ import annotations

from collections.abc import Iterator

from .._engine.control import lib


class GridIds:
    """Of one executable, as _backends/cuda/probe.py reports them. Steps are counted from 1."""

    def __init__(self, last_step: int) -> None:
        self._last_step = last_step
        self._runs: list[tuple[int, int]] = []  # the id and the step from which both count up

    def add(self, grid_id: int, step: int) -> None:
        self._runs.append((grid_id, step))

    def steps_of(self, grid_id: int) -> Iterator[int]:
        """At most one is a launch. Any other is a copy that took no id."""
        end = self._last_step + 1
        for first_id, first_step in reversed(self._runs):
            if (step := first_step + (grid_id - first_id) % lib.ASYNCRT_GRID_IDS) < end:
                yield step
            end = first_step
