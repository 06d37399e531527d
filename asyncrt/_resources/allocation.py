"""Memory that buffers view, and the spans of it that work uses."""

from __future__ import annotations

import ctypes
import enum
import weakref
from collections.abc import Callable
from typing import NamedTuple

from .._engine import memory
from .._engine.memory import Descriptor, Mapping
from .._interrupts import uninterruptible
from .._scheduler import native
from .._scheduler.scheduler import Scheduler
from .._scheduler.work import Work

GUARD_BYTES = 256
GUARD_BYTE = b"\xa5"


class Mark(enum.IntEnum):
    """What the CPU's sanitizer knows of a byte, as in its sanitizer_abi.h. The engine keeps the
    marks true of kernels, copies and fills, and the program of all else."""

    OUTSIDE = 0
    UNWRITTEN = 1
    WRITTEN = 0xFF


class Slab:
    def __init__(self, address: int, size: int, backing: Mapping | Descriptor | None) -> None:
        self.address, self.size = address, size
        self.backing = backing  # what keeps its contents alive when an engine dies
        self.dedicated = False
        # For one read-only buffer, and no other after it. It is `readonly` once that is filled.
        self.single_use = self.readonly = False
        self.shift: int | None = None  # once exported: from its addresses to this process's
        self.blocks_out = 0
        self.used_at = 0.0  # when a block was last handed out or returned

    def mark(self, address: int, size: int, mark: Mark) -> None:
        if isinstance(self.backing, Mapping) and self.backing.extent.has_marks:
            ctypes.memset(address + self.size, mark, size)


class Block(NamedTuple):
    slab: Slab
    address: int
    size: int


class Allocation(native.Allocation):
    """A pool's block, a module's variable or another library's array.

    Whatever uses it holds a reference to it: buffers, exports and unfinished operations. So when
    the last reference goes, the block is safe to hand out again, on any queue.
    """

    block: Block | None = None
    give_back: Callable[[Block, bool], None] | None = None  # to its pool
    label = "buffer"
    itemsize = 1
    on_host = False  # the user asked for memory="host"
    guarded = False
    last_launch: tuple[str, str] | None = None  # if guarded: a launch that wrote, and its output
    freed = False
    relocatable = False  # a recovery changes its address
    mirror: Allocation | None = None  # of a constant: a copy on the host, for when it is reloaded
    is_foreign = False  # another library's: see borrowed.py
    host_only = False  # the engine cannot reach it
    is_moved = False  # kernels see it at another address than the program does
    lead = 0  # from the start of a strided array's span to its first element
    gaps: object = None  # the layout of a strided array that leaves out bytes of its span
    exported = False  # another library's streams may still use it after it is dropped
    _loans: weakref.WeakSet[Loan] | None = None

    def __init__(
        self,
        scheduler: Scheduler,
        address: int,
        nbytes: int,
        contents: native.Contents | None = None,
    ) -> None:
        super().__init__(address, contents or native.Contents())
        self.scheduler, self.nbytes = scheduler, nbytes

    @property
    def whole(self) -> Span:
        return Span(self, 0, self.nbytes)

    @property
    def host_visible(self) -> bool:
        return self.block is not None and isinstance(self.block.slab.backing, Mapping)

    @property
    def dies_with_engine(self) -> bool:
        return self.block is not None and self.block.slab.backing is None

    def view(self) -> memoryview:
        return memory.view(self.address, self.nbytes)

    def guards(self) -> tuple[int, int]:
        return self.address - GUARD_BYTES, self.address + self.nbytes

    def paint_guards(self) -> None:
        """Of host memory."""
        for guard in self.guards() if self.guarded else ():
            memory.view(guard, GUARD_BYTES)[:] = GUARD_BYTE * GUARD_BYTES

    def shown_address(self, span: Span) -> int:
        return span.address

    def approach(self, work: Work, span: Span) -> bytes | None:
        """As `Work.build`, for what must come before work that uses the span."""
        return b""

    def check(self, work: Work, span: Span) -> None:
        """Raises if the span's memory has gone."""

    def note_spoiled(self, work: Work, span: Span) -> None:
        """The work has failed, and should have written the span."""

    def loans(self, with_reservations: bool = False) -> list[Loan]:
        return [x for x in self._loans or () if with_reservations or type(x) is not Reservation]

    def note_mirrored(self) -> None:
        """Its `mirror` has been filled."""

    @uninterruptible
    def release(self) -> None:
        """From any thread, or a finalizer: the pool does the rest when it is next used."""
        self.freed, self.owner, self.keeps = True, None, None
        block, self.block = self.block, None
        if block and self.give_back:
            self.contents.spoils = None
            self.give_back(block, self.exported)


class Pooled(Allocation):
    __del__ = Allocation.release


class Loan:
    """A use of an allocation by something other than an operation."""

    def __init__(self, allocation: Allocation, user: str) -> None:
        self.allocation, self.user = allocation, user
        if allocation._loans is None:
            allocation._loans = weakref.WeakSet()
        allocation._loans.add(self)


class Reservation(Loan):
    """One for later operations. It only stops `free()`, so the memory goes with its device."""


class Span(NamedTuple):
    """Bytes of an allocation."""

    allocation: Allocation
    start: int
    end: int

    @property
    def address(self) -> int:
        return self.allocation.address + self.start

    @property
    def size(self) -> int:
        return self.end - self.start

    def overlaps(self, other: Span) -> bool:
        shared = min(self.end, other.end) - max(self.start, other.start)
        return shared > 0 and self.allocation.contents is other.allocation.contents

    def covers(self, other: Span) -> bool:
        within = self.start <= other.start and other.end <= self.end
        if gaps := self.allocation.gaps:
            within = self[1:] == other[1:] and gaps == other.allocation.gaps
        return within and self.allocation.contents is other.allocation.contents

    def mark(self, mark: Mark) -> None:
        if block := self.allocation.block:
            block.slab.mark(self.address, self.size, mark)

    def part(self, offset: int, size: int) -> Span:
        return Span(self.allocation, self.start + offset, min(self.start + offset + size, self.end))
