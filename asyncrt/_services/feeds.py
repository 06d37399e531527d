"""`Device.faults()`."""

from __future__ import annotations

import weakref
from collections import deque
from typing import Self

from .._errors import AsyncRTError, duplicate
from .._loop import Loop, Parked
from .._scheduler.failures import MAX_KEPT


class FaultFeed:
    """What `Device.faults()` returns. `dropped` counts the faults that it had no room for."""

    def __init__(self, loop: Loop) -> None:
        self.dropped = 0
        self._loop = loop
        self._waiting: deque[AsyncRTError] = deque()
        self._parked: Parked = {}
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AsyncRTError:
        await self._loop.checkpoint()
        while not self._waiting:
            if self._ended:
                raise StopAsyncIteration
            await self._loop.park(self._parked)
        return self._waiting.popleft()

    def _offer(self, error: AsyncRTError) -> None:
        if len(self._waiting) == MAX_KEPT:  # the oldest goes, so that a loss of the device stays
            self._waiting.popleft()
            self.dropped += 1
        self._waiting.append(duplicate(error))
        self._loop.wake(self._parked)

    def _end(self) -> None:
        self._ended = True
        self._loop.wake(self._parked)


class Feeds:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._open: weakref.WeakSet[FaultFeed] = weakref.WeakSet()
        self._ended = False

    def open(self) -> FaultFeed:
        self._open.add(feed := FaultFeed(self._loop))
        feed._ended = self._ended
        return feed

    def publish(self, error: AsyncRTError) -> None:
        for feed in self._open:
            feed._offer(error)

    def end(self) -> None:
        self._ended = True
        for feed in self._open:
            feed._end()
