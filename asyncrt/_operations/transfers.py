"""Operations that move bytes in one go.

A device can reach only pinned host memory, so a small array goes through a staging block.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from .._engine import commands
from .._errors import ArgumentError
from .._resources.allocation import Span
from .._resources.runtime import Runtime
from .._scheduler.work import Work
from .staging import StagedWork

LARGEST_STAGED = 1 << 20  # which the loop copies in some tens of microseconds
_TILE = 1 << 16
# Of one queue: the reads in flight, and the addresses of the users' arrays that they will fill.
PendingReads = dict[Work, tuple[int, int]]


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view if the array is contiguous, else a copy."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def fill_by_unit(to: Span, pattern: bytes) -> bytes | None:
    """`None` unless the pattern repeats a unit that a device can fill with."""
    for unit in (pattern[:width] for width in (1, 2, 4) if to.address % width == 0):
        if len(unit) != 3 and unit * (len(pattern) // len(unit)) == pattern:
            return commands.fill(to.address, unit, to.size // len(unit))
    return None


def doubling(to: Span, tile: int) -> bytes:
    """Repeats the span's first bytes over the rest of it."""
    built = b""
    while tile < to.size:
        built += commands.copy(to.address + tile, to.address, min(tile, to.size - tile))
        tile *= 2
    return built


class Commands(Work):
    """Commands that are already built, and what they need kept alive."""

    def __init__(self, built: bytes, held: object, name: str = "copy") -> None:
        self.commands, self._held, self.name = built, held, name

    def build(self) -> bytes:
        return self.commands

    def ended(self) -> None:
        self._held = None


class Transfer(StagedWork):
    """Replaces `writes`, if it has any, with what `_move` puts there."""

    overwrites = True

    def _move(self) -> bytes | None:
        raise NotImplementedError

    def build(self) -> bytes | None:
        if (waits := self.approach()) is None or (built := self._move()) is None:
            return None
        built = waits + built
        for allocation, _, _ in self.writes:
            if mirror := allocation.mirror:
                built += commands.copy(mirror.address, allocation.address, allocation.nbytes)
        return built

    def conclude(self, finished: bool) -> list[BaseException]:
        for allocation, _, _ in self.writes if finished else ():
            if allocation.mirror:
                allocation.note_mirrored()
        return []


class Copy(Transfer):
    def __init__(self, to: Span, source: Span, name: str = "copy", result: Any = None) -> None:
        self.declare((source,), (to,))
        self.name, self.result = name, result

    def _move(self) -> bytes:
        (source,), (to,) = self.reads, self.writes
        return commands.copy(to.address, source.address, source.size)


class Fill(Transfer):
    name = "fill"

    def __init__(self, runtime: Runtime, to: Span, pattern: bytes) -> None:
        self.declare(writes=(to,))
        self._runtime, self._pattern = runtime, pattern

    def _move(self) -> bytes | None:
        (to,), pattern = self.writes, self._pattern
        if (built := fill_by_unit(to, pattern)) is not None:
            return built
        # Devices fill with 4 bytes at most. So send one tile, then double what is there.
        tile = min(to.size, max(_TILE // len(pattern), 1) * len(pattern))
        if not (scratch := self.stage(self._runtime, tile)):
            return None
        scratch.view()[:] = pattern * (tile // len(pattern))
        return commands.copy(to.address, scratch.address, tile) + doubling(to, tile)


class Upload(Transfer):
    name = "write"

    def __init__(
        self, runtime: Runtime, to: Span, array: NDArray[Any], pending_reads: PendingReads
    ) -> None:
        self.declare(writes=(to,))
        self._runtime, self._pending_reads = runtime, pending_reads
        self._array: NDArray[Any] | None = array  # until it is staged

    def _move(self) -> bytes | None:
        (to,), array = self.writes, self._array
        if array is not None and array.nbytes != to.size:
            message = f"array was resized before {self.describe()} started"
            raise ArgumentError(message, parameter="array")
        if array is not None and self._pending_reads:  # an earlier read may be on its way into it
            low, high = byte_bounds(array)
            self.needs_head = any(a < high and low < b for a, b in self._pending_reads.values())
            if self.needs_head and self.lane and self.lane.in_flight:
                return None
        if not (scratch := self.stage(self._runtime, to.size)):
            return None
        if array is not None:  # and not at submission: an earlier `call` may fill the array
            scratch.view()[:], self._array = as_bytes(array).data, None
        return commands.copy(to.address, scratch.address, to.size)

    def ended(self) -> None:
        self._array = self.scratch = None


class Download(Transfer):
    name = "read"

    def __init__(
        self, runtime: Runtime, source: Span, out: NDArray[Any], pending_reads: PendingReads | None
    ) -> None:
        """`pending_reads` is `None` for an array that nobody else has yet."""
        self.declare((source,))
        self._runtime, self._pending_reads = runtime, pending_reads
        self._out: Any = out

    def _move(self) -> bytes | None:
        (source,) = self.reads
        if not (scratch := self.stage(self._runtime, source.size)):
            return None
        if self._pending_reads is not None:
            self._pending_reads[self] = byte_bounds(self._out)
        return commands.copy(scratch.address, source.address, source.size)

    def conclude(self, finished: bool) -> list[BaseException]:
        if finished and self.scratch and not self.cause:
            if not self._out.flags.writeable or self._out.nbytes != self.scratch.nbytes:
                message = f"out was frozen or resized before {self.describe()} ended"
                return [ArgumentError(message, parameter="out")]
            as_bytes(self._out).data[:] = self.scratch.view()
        return []

    def ended(self) -> None:
        self.scratch = self._out = None
        if self._pending_reads:
            self._pending_reads.pop(self, None)
