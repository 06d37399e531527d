"""Other libraries' memory, as allocations that work can use."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

from .._backends import protocol
from .._engine import commands
from .._errors import ArgumentError, AsyncRTError
from .._scheduler import spoilage
from .._scheduler.native import Contents
from .._scheduler.work import Work
from .allocation import Allocation, Span
from .segments import Import, Segments
from .supervisor import Engine


class Mark:
    """A place in another library's stream."""

    def __init__(self, event: protocol.Event) -> None:
        self.event, self.wait = event, commands.wait(event.handle)


def _extent(owner: Any) -> range | None:
    """Where a storage of PyTorch's is now. Resizing moves it, or frees its memory."""
    if not hasattr(owner, "resizable"):
        return None
    return range(start := owner.data_ptr(), start + owner.nbytes() + 1)


class ForeignMemory:
    """All of it is as one allocation from address 0, so that a spoiled range is found again when
    the same array is passed a second time."""

    def __init__(self) -> None:
        self.contents = Contents()
        self._spoiled: dict[tuple[int, int], Callable[[], object]] = {}  # with their owners

    def note_spoiled(self, span: Span) -> None:
        owner = span.allocation.keeps
        owner = owner if getattr(owner, "base", None) is None else owner.base  # of CuPy's view
        with contextlib.suppress(TypeError):
            self._spoiled[span.start, span.end] = weakref.ref(owner)

    def forget_the_freed(self, whole: Allocation) -> None:
        """A caching allocator gives a spoiled array's address to the next, which is sound."""
        for (start, end), reference in list(self._spoiled.items()):
            owner, span = reference(), Span(whole, start, end)
            extent = _extent(owner)
            if owner is None or (extent is not None and start not in extent):
                spoilage.accept(span)
            if not spoilage.cause([span]):
                del self._spoiled[start, end]


class Borrowed(Allocation):
    """An array that the engine reaches at its own address. It `keeps` the array, or its storage.

    bindings/scheduler/arrays.c makes these too, and sets no attribute of this class.
    """

    label = "another library's array"
    is_foreign = True
    capsule: object = None
    ready: Mark | None = None  # after the work that its producer had queued
    shift = 0  # from a span's offsets to addresses in this process

    def approach(self, work: Work, span: Span) -> bytes | None:
        self.check(work, span)
        return self.ready.wait if self.ready else b""

    def check(self, work: Work, span: Span) -> None:
        extent, start = _extent(self.keeps), span.start + self.shift
        if span.size and extent and not (start in extent and start + span.size in extent):
            user = work.describe() if work.lane else "a call"
            raise ArgumentError(f"a tensor was resized while {user} needed it")

    def follow(self, span: Span) -> Callable[[], bool] | None:
        """Tells later whether the span is still this array's, without keeping it alive."""
        if self.contents is not self.scheduler.foreign_memory.contents:
            return None  # one of our exports, whose contents go with it
        owner = self.keeps if getattr(self.keeps, "base", None) is None else self.keeps.base
        try:
            reference = weakref.ref(owner)
        except TypeError:
            reference = weakref.ref(self)
        start = span.start

        def is_same() -> bool:
            return (owner := reference()) is not None and start in (_extent(owner) or [start])

        return is_same

    def note_spoiled(self, work: Work, span: Any) -> None:
        memory: ForeignMemory = work.scheduler.foreign_memory
        if self.contents is memory.contents:
            memory.note_spoiled(span)


class HostArray(Borrowed):
    """An array in the program's private memory, which a CPU device's engine cannot reach."""

    host_visible = host_only = is_moved = True


class Remote(Borrowed):
    """An array of the program's process, for a GPU's engine in another.

    The engine maps its segment at an address of its own, and cannot wait for the program's events.
    """

    relocatable = True
    _segment: Import | None = None  # None for an export of ours, which the engine has anyway
    _problem: AsyncRTError | None = None

    def bind(self, segments: Segments, base: int, address: int | None) -> None:
        """`base` is that of an export. Other memory is found by an `address` in it."""
        self._segments, self._base, self._waiting = segments, base, list[Work]()
        if address is not None:
            self._segment, self.is_moved = segments.find(address, user=self), True

    @property
    def address(self) -> int:  # type: ignore[override]
        return self._segments.shift(self._segment) if self._segment else self._base

    def shown_address(self, span: Span) -> int:
        return span.start if self._segment else span.address

    async def address_in(self, successor: Engine) -> int:
        if not self._segment:
            return self._base
        await self._segments.map_into(self._segment, successor)
        return self._segments.shift(self._segment, successor)

    @property
    def is_reachable(self) -> bool:
        return not self.ready and (not self._segment or self._segments.is_mapped(self._segment))

    async def reach(self) -> None:
        segments = self._segments
        if self._segment:
            await segments.map(self._segment)
        if self.ready:
            await segments.loop.in_thread(segments.sharing.wait, self.ready.event)
            self.ready = None

    def approach(self, work: Work, span: Span) -> bytes | None:
        self.check(work, span)
        if self._problem:
            problem, self._problem = self._problem, None
            raise problem
        if self.is_reachable:
            return b""
        if not self._waiting:
            self._segments.loop.spawn(self._prepare, "asyncrt-import")
        if work not in self._waiting:
            self._waiting.append(work)
        return None

    async def _prepare(self) -> None:
        try:
            await self.reach()
        except AsyncRTError as error:
            self._problem = error.with_traceback(None)
        waiting, self._waiting = self._waiting, []
        for work in waiting:
            work.scheduler.retry(work)
