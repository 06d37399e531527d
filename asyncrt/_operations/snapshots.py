"""Finds writes to what work should only read, by comparing those bytes before and after it.

The copy stays on the device. It is compared on the host, a window at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._errors import OutOfMemoryError
from .._ranges import merged
from .._resources.allocation import Allocation, Span
from .._resources.strides import takes
from .._scheduler.native import Contents
from .execution import Execution
from .transfers import LARGEST_STAGED, Copy, Transfer

_WINDOW = 8 << 20


class Part(NamedTuple):
    """Of a span that is only read."""

    span: Span
    position: int  # of its first byte, counted as the span's start is
    memory: Span  # where the engine finds it


def only_read(reads: Iterable[Span], writes: Iterable[Span]) -> list[Part]:
    """What none of the writes touches."""
    written: dict[Contents, list[range]] = {}
    for allocation, start, end in writes:
        written.setdefault(allocation.contents, []).append(range(start, end))
    parts = []
    for span in dict.fromkeys(reads):
        allocation, start, end = span
        if allocation.block or allocation.is_foreign:  # a kernel can write a variable by its name
            for each in (
                *merged(filter(None, written.get(allocation.contents, ()))),
                range(end, end),
            ):
                if start < min(each.start, end):
                    parts.append(Part(span, start, Span(allocation, start, min(each.start, end))))
                start = max(start, each.stop)
    return parts


class _Approach(Transfer):
    """Waits for other libraries' streams as the work will. A replay has spans just for that."""

    def __init__(self, work: Execution) -> None:
        self.declare(tuple(span for span in work.spans if span.allocation.is_foreign))

    def _move(self) -> bytes:
        return b""


class Snapshot:
    """Its copies go ahead of the work in its lane, where nothing else may be in flight."""

    def __init__(self, work: Execution, parts: list[Part]) -> None:
        self._work, self._runtime, self._parts = work, work.runtime, parts
        self._size = sum(part.memory.size for part in parts)
        self._before: Allocation | None = None
        self._recoveries = self._runtime.supervisor.recoveries

    async def take(self) -> None:
        try:
            before = self._before = await self._runtime.device_pool.allocate(self._size)
        except OutOfMemoryError as error:
            error.add_note(f"sanitize=True copies all that {self._work.describe()} only reads")
            raise
        pieces = self._within(0, self._size)
        copies = (Copy(before.whole.part(at, x.memory.size), x.memory) for at, x in pieces)
        await self._run([_Approach(self._work), *copies])

    async def find_change(self) -> tuple[Span, int] | None:
        """A span and the first byte of it that differs."""
        runtime, before, size = self._runtime, self._before, min(self._size, _WINDOW)
        assert before
        old, new = [await runtime.host_pool.allocate(size) for _ in range(2)]
        for start in range(0, self._size, _WINDOW):
            window, pieces = before.whole.part(start, size), [*self._within(start, size)]
            copies = [Copy(new.whole.part(at, x.memory.size), x.memory) for at, x in pieces]
            await self._run([Copy(old.whole.part(0, window.size), window), *copies])
            if runtime.supervisor.recoveries != self._recoveries and before.dies_with_engine:
                break
            if window.size > LARGEST_STAGED:
                change = await runtime.loop.in_thread(_first_change, old, new, pieces)
            else:
                change = _first_change(old, new, pieces)
            if change:
                return change
        return None

    def _within(self, start: int, size: int) -> Iterator[tuple[int, Part]]:
        """What a window of the copy has, and where in the window."""
        at = -start
        for span, position, memory in self._parts:
            if -memory.size < at < size:
                place, skipped = max(at, 0), max(-at, 0)
                yield place, Part(span, position + skipped, memory.part(skipped, size - place))
            at += memory.size

    async def _run(self, wanted: Iterable[Transfer]) -> None:
        runtime, pieces = self._runtime, list[Transfer]()
        runtime.check_usable()
        for piece in wanted:
            if not self._work.done:  # a run can be cancelled until it starts
                piece.internal = True
                runtime.scheduler.submit(self._work.lane, piece, ahead_of=self._work)
                pieces.append(piece)
        for piece in pieces:
            await runtime.pump.outlast(piece)
        for piece in pieces:
            if piece.failure:
                raise piece.exception()


def _first_change(
    old: Allocation, new: Allocation, pieces: list[tuple[int, Part]]
) -> tuple[Span, int] | None:
    for at, (span, position, memory) in pieces:
        before, after = (np.frombuffer(each.view(), "u1", memory.size, at) for each in (old, new))
        if not (differs := before != after).any():
            continue
        if not (gaps := span.allocation.gaps):
            return span, position + int(differs.argmax())
        for start in range(0, memory.size, LARGEST_STAGED):  # the gaps are others' to write
            found = np.flatnonzero(differs[start : start + LARGEST_STAGED]) + position + start
            if len(found := found[takes(gaps, found - span.start)]):
                return span, int(found[0])
    return None
