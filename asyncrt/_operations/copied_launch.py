"""A launch on the CPU device with arrays that its engine cannot reach.

They are copied into shared memory before the kernel, and what it changed is copied back. Arrays
that overlap share one copy, so they still overlap.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine import commands, memory
from .._errors import OperationCancelledError
from .._resources.allocation import Allocation, Span
from .._scheduler.failures import ends_an_engine
from .host import HostWork
from .launch import KernelWork
from .transfers import LARGEST_STAGED

_ALIGNMENT = 64  # that of PyTorch's allocator, which a copy keeps
_PIECE = 1 << 18  # elements that are compared at a time


def _elements(address: int, size: int, itemsize: int = 1) -> NDArray[Any]:
    return np.frombuffer(memory.view(address, size), f"u{min(itemsize, 8)}")


def _copy_changes(to: NDArray[Any], new: NDArray[Any], old: NDArray[Any]) -> None:
    """The rest may be read-only, or another queue's to write."""
    for start in range(0, len(to), _PIECE):
        part = slice(start, start + _PIECE)
        np.copyto(to[part], new[part], where=new[part] != old[part])


def _merged(spans: list[Span]) -> list[range]:
    ranges: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if ranges and span.start < ranges[-1].stop:
            ranges[-1] = range(ranges[-1].start, max(ranges[-1].stop, span.end))
        else:
            ranges.append(range(span.start, span.end))
    return ranges


class CopiedLaunch(HostWork, KernelWork):
    """It stands for the launch in its queue, and runs the kernel as a piece of its own."""

    may_run_again = True  # no engine runs it
    _piece: KernelWork | None = None

    def __init__(self) -> None:
        """It is filled in as any other launch is."""

    def prepare(self) -> None:
        self.runtime.signals.lend(self.signals)

    @property
    def output(self) -> str:
        return self._piece.output if self._piece else ""

    async def run(self) -> None:
        await self.runtime.loop.shielded(self._run)

    async def _run(self) -> None:
        runtime, arrays = self.runtime, [span for span in self.spans if span.allocation.host_only]
        copies = {each: await self._allocate(each) for each in _merged(arrays)}

        outputs = [span for span in self.writes if span.allocation.host_only]
        originals: list[NDArray[Any]] = []

        def copy_of(span: Span) -> Span:
            whole, block = next(each for each in copies.items() if span.start in each[0])
            return block.whole.part(span.start - whole.start, span.size)

        def copied(span: Span) -> NDArray[Any]:
            return _elements(copy_of(span).address, span.size, span.allocation.itemsize)

        def copy_in() -> None:
            for whole, block in copies.items():
                np.copyto(_elements(block.address, len(whole)), _elements(whole.start, len(whole)))
            originals.extend(copied(span).copy() for span in outputs)

        def copy_out() -> None:
            for span, original in zip(outputs, originals, strict=True):
                to = _elements(span.start, span.size, span.allocation.itemsize)
                _copy_changes(to, copied(span), original)

        await self._copy(copy_in, arrays)
        if self.stop_error:
            raise self.stop_error
        runtime.check_usable()
        piece = self._piece = self._make_piece(copy_of)
        runtime.scheduler.submit(self.lane, piece, ahead_of=self)
        await runtime.pump.outlast(piece)
        error = piece.exception() if piece.failure else None
        # As on a GPU, the other threads' results are there after one has failed an assert.
        if runtime.takes_work and not (error and (ends_an_engine(error) or piece.forced)):
            await self._copy(copy_out, outputs)
        if error or not runtime.takes_work:
            raise error or runtime.scheduler.ending_error()

    async def _allocate(self, whole: range) -> Allocation:
        runtime = self.runtime
        padding = whole.start % _ALIGNMENT
        block = await runtime.host_pool.allocate(padding + len(whole), runtime.options.checked)
        block.address, block.nbytes = block.address + padding, len(whole)
        block.label = f"an array of {len(whole):,} bytes at {whole.start:#x}"
        block.paint_guards()
        return block

    async def _copy(self, move: Callable[[], None], arrays: list[Span]) -> None:
        for span in arrays:
            span.allocation.check(self, span)
        if sum(span.size for span in arrays) > LARGEST_STAGED:
            await self.runtime.loop.in_thread(move)
        else:
            move()

    def _make_piece(self, copy_of: Callable[[Span], Span]) -> KernelWork:
        def reachable(spans: list[Span]) -> tuple[Span, ...]:
            return tuple(copy_of(span) if span.allocation.host_only else span for span in spans)

        piece, command = KernelWork(), bytearray(self.commands)
        for offset, first in self.copied if command else ():
            address = copy_of(first).address
            struct.pack_into("=Q", command, commands.ARGUMENTS_OFFSET + offset, address)
        piece.function, piece.commands, piece.timeout = self.function, bytes(command), self.timeout
        piece.code, piece.instruction = self.code, self.instruction
        piece.signals, piece.relocations = self.signals, self.relocations
        piece.declare(reachable(self.reads), reachable(self.writes))
        piece.internal, piece.idempotent = True, self.idempotent
        piece.prepare()
        return piece

    def interrupt(self, force: bool) -> None:
        if self._piece:
            self.runtime.scheduler.cancel(self._piece, force)
        else:
            message = f"{self.describe()} was cancelled before it started"
            self.stop_error = self.stop_error or OperationCancelledError(message)

    def call_off(self, error: BaseException | None = None) -> None:
        HostWork.call_off(self, error)
