"""Other libraries' device memory, mapped into an isolated engine.

The driver shares whole allocations, which a caching allocator cuts into many arrays. A mapping
keeps the memory from the rest of the GPU even after its library has freed it, so idle ones are
closed.
"""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Callable

from .. import _backends
from .._backends.protocol import Segment, Sharing
from .._engine.hosting import EngineDiedError
from .._errors import AsyncRTError
from .._loop import Parked
from .supervisor import Engine, Supervisor


class Import:
    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        # From the program's addresses to those of each engine that has mapped it.
        self.shifts: weakref.WeakKeyDictionary[Engine, int] = weakref.WeakKeyDictionary()
        self.users = 0
        self.used_at = 0.0


class Segments:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self.loop = supervisor, supervisor.loop
        self.on_idle: Callable[[], None] = lambda: None  # from any thread or finalizer
        self._imports: dict[int, Import] = {}  # by the driver's number, which is never used again
        self._busy = False
        self._parked: Parked = {}

    @property
    def sharing(self) -> Sharing:
        options = self._supervisor.options
        return _backends.sharing(options.backend, options.ordinal)

    def find(self, address: int, user: object) -> Import:
        """It stays for as long as the user does. Raises `DriverError` if it cannot be shared."""
        key = self.sharing.segment_id(address)
        if (found := self._imports.get(key)) is None:
            found = self._imports[key] = Import(self.sharing.segment_of(address))
        found.users += 1
        weakref.finalize(user, self._leave, found).atexit = False
        return found

    def _leave(self, left: Import) -> None:
        left.users, left.used_at = left.users - 1, time.monotonic()
        self.on_idle()

    def is_mapped(self, wanted: Import) -> bool:
        return self._supervisor.engine in wanted.shifts

    def shift(self, wanted: Import, engine: Engine | None = None) -> int:
        engine = engine or self._supervisor.engine
        return wanted.shifts.get(engine, 0) if engine else 0

    async def map_into(self, wanted: Import, successor: Engine) -> None:
        """The present engine has had it, so any segment that was in its way has been closed."""
        if successor not in wanted.shifts:
            address = await self._supervisor.ask(successor, "open_segment", wanted.segment.handle)
            wanted.shifts[successor] = address - wanted.segment.start

    async def map(self, wanted: Import) -> None:
        start, size, handle = wanted.segment

        def was_freed(other: Import) -> bool:
            """The driver may refuse a segment while it has another from the same addresses."""
            return other.segment.start < start + size and start < sum(other.segment[:2])

        await self._take_turn()
        try:
            await self._close(was_freed)
            if not self.is_mapped(wanted):
                address = await self._supervisor.request("open_segment", handle)
                assert self._supervisor.engine
                wanted.shifts[self._supervisor.engine] = address - start
        finally:
            self._end_turn()

    def idle(self, seconds: float = 0) -> list[Import]:
        since = time.monotonic() - seconds
        return [x for x in self._imports.values() if not x.users and x.used_at <= since]

    async def close_idle(self, seconds: float) -> None:
        await self._take_turn()
        try:
            await self._close(set(self.idle(seconds)).__contains__)
        finally:
            self._end_turn()

    async def _close(self, chosen: Callable[[Import], bool]) -> None:
        for key, each in list(self._imports.items()):
            if not each.users and chosen(each):
                del self._imports[key]
                for engine, shift in list(each.shifts.items()):
                    await self._unmap(engine, each.segment.start + shift)

    async def _unmap(self, engine: Engine, address: int) -> None:
        if engine is self._supervisor.engine:
            await self._supervisor.tell("close_segment", address)
        elif not engine.ending:
            with contextlib.suppress(AsyncRTError, EngineDiedError):
                await self._supervisor.ask(engine, "close_segment", address)

    async def _take_turn(self) -> None:
        while self._busy:
            await self.loop.park(self._parked)
        self._busy = True

    def _end_turn(self) -> None:
        self._busy = False
        self.loop.wake(self._parked)
