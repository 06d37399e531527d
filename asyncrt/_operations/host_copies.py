"""Copies of the program's arrays, for the CPU device, whose engine cannot reach those.

They are made in shared memory before the work, and what it changed is copied back. Arrays that
overlap share one copy, so they still overlap.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine import memory
from .._ranges import ALIGNMENT, index_of, merged
from .._resources.allocation import Allocation, Span
from .._resources.runtime import Runtime
from .._scheduler.work import Work
from .transfers import LARGEST_STAGED

_PIECE = 1 << 18  # elements that are compared at a time


def _elements(address: int, size: int, itemsize: int = 1) -> NDArray[Any]:
    return np.frombuffer(memory.view(address, size), f"u{min(itemsize, 8)}")


def _copy_changes(to: NDArray[Any], new: NDArray[Any], old: NDArray[Any]) -> None:
    """The rest may be read-only, or another queue's to write."""
    for start in range(0, len(to), _PIECE):
        part = slice(start, start + _PIECE)
        np.copyto(to[part], new[part], where=new[part] != old[part])


class HostCopies:
    def __init__(self, runtime: Runtime, work: Work) -> None:
        self._runtime, self._work = runtime, work
        self._arrays = [span for span in work.spans if span.allocation.host_only]
        self._outputs = [span for span in work.writes if span.allocation.host_only]
        self._ranges = merged(range(span.start, span.end) for span in self._arrays)
        self._blocks: list[Allocation] = []
        self._originals: list[NDArray[Any]] = []

    def of(self, span: Span) -> Span:
        """Where the engine finds it."""
        if not span.allocation.host_only:
            return span
        index = index_of(self._ranges, span.start)
        return self._blocks[index].whole.part(span.start - self._ranges[index].start, span.size)

    def _copied(self, span: Span) -> NDArray[Any]:
        return _elements(self.of(span).address, span.size, span.allocation.itemsize)

    async def copy_in(self) -> None:
        def move() -> None:
            for whole, block in zip(self._ranges, self._blocks, strict=True):
                np.copyto(_elements(block.address, len(whole)), _elements(whole.start, len(whole)))
            self._originals = [self._copied(span).copy() for span in self._outputs]

        self._blocks = [await self._allocate(each) for each in self._ranges]
        await self._copy(move, self._arrays)

    async def copy_out(self) -> None:
        def move() -> None:
            for span, original in zip(self._outputs, self._originals, strict=True):
                to = _elements(span.start, span.size, span.allocation.itemsize)
                _copy_changes(to, self._copied(span), original)

        await self._copy(move, self._outputs)

    async def _allocate(self, whole: range) -> Allocation:
        runtime = self._runtime
        padding = whole.start % ALIGNMENT
        block = await runtime.host_pool.allocate(padding + len(whole), runtime.options.checked)
        block.address, block.nbytes = block.address + padding, len(whole)
        block.label = f"an array of {len(whole):,} bytes at {whole.start:#x}"
        block.paint_guards()
        return block

    async def _copy(self, move: Callable[[], None], arrays: list[Span]) -> None:
        for span in arrays:
            span.allocation.check(self._work, span)
        if sum(span.size for span in arrays) > LARGEST_STAGED:
            await self._runtime.loop.in_thread(move)
        else:
            move()
