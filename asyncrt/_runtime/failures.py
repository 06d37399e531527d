"""Who has been told of which failure, so that none is lost."""

from __future__ import annotations

import bisect
import logging
import math
import traceback
import weakref
from collections import Counter, deque
from collections.abc import Iterator
from types import FunctionType, TracebackType
from typing import TYPE_CHECKING, Self, TypeVar

from .._errors import (
    AsyncRTError,
    ClosedError,
    DeviceLostError,
    KernelError,
    OperationCancelledError,
    duplicate,
    text_of,
)
from .work import Work, next_number

if TYPE_CHECKING:
    from .._loop import Loop, Parked
    from .lane import Lane
    from .spoils import Spoil

_Error = TypeVar("_Error", bound=BaseException)

MAX_KEPT = 1000  # unreceived failures, and likewise those waiting in one `faults()`
_MAX_NOTES = 20

logger = logging.getLogger("asyncrt")


def headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {text_of(error, str).partition(chr(10))[0]}"


def _blank() -> Iterator[None]:
    yield


def _lines_only(original: TracebackType | None) -> TracebackType | None:
    """The same traceback over empty frames.

    Clearing the real frames would leave their closures, and close any that is suspended.
    """
    copy = None
    for frame, line in reversed(list(traceback.walk_tb(original))):
        code = frame.f_code
        blank = _blank.__code__.replace(
            co_filename=code.co_filename,
            co_name=code.co_name,
            co_qualname=code.co_qualname,
            co_firstlineno=code.co_firstlineno,
        )
        copy = TracebackType(copy, FunctionType(blank, {})().gi_frame, -1, line or 0)
    return copy


def shed_frames(error: _Error) -> _Error:
    """Keeps the lines of a traceback, but not its variables, which may be buffers."""
    waiting: list[BaseException | None] = [error]
    seen = set()
    while waiting:
        if (each := waiting.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            each.with_traceback(_lines_only(each.__traceback__))  # a frozen dataclass allows this
            waiting += each.__cause__, each.__context__
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return error


class Failure:
    def __init__(
        self, error: BaseException, work: Work | None = None, cause: Failure | None = None
    ) -> None:
        self.error = error
        self._traceback = error.__traceback__
        self.is_condition = False  # a state of things that no operation owns
        # Nobody can await a condition, so the work that it stops is itself a first failure.
        self.is_refusal = cause is not None and cause.is_condition
        self._cause = cause.root if cause and not self.is_refusal else None
        self.lane = work.lane if work else None
        self.number = work.number if work else 0
        self.is_users = work is not None and work.raised
        # Operations whose awaiters are about to be told of this failure.
        self.carriers = [weakref.ref(work)] if work else []
        if self._cause and work and work.awaiting:
            self._cause.carriers += self.carriers
        self.spoils: dict[Spoil, None] = {}  # that awaiting its operation would clear
        self.awaited_at: list[int] = []  # the moments at which that raised it
        self.known = False  # the program has been told of it, or asked for it
        self.overflowed = False

    @property
    def root(self) -> Failure:
        """The first failure: this one, unless it merely depends on another."""
        return self._cause or self

    def exception(self) -> BaseException:
        if isinstance(self.error, AsyncRTError) and not self.is_users:
            return duplicate(self.error)
        return self.error.with_traceback(self._traceback)  # other classes cannot be copied safely

    def awaited_after(self, number: int) -> float:
        place = bisect.bisect(self.awaited_at, number)
        return self.awaited_at[place] if place < len(self.awaited_at) else math.inf

    def is_awaited(self) -> bool:
        return any((work := carrier()) and work.awaiting for carrier in self.carriers)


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


class Ledger:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._unreceived: dict[Failure, None] = {}
        self._overflow: Counter[Lane | None] = Counter()
        self._feeds: weakref.WeakSet[FaultFeed] = weakref.WeakSet()
        self._ended = False

    def feed(self) -> FaultFeed:
        feed = FaultFeed(self._loop)
        self._feeds.add(feed)
        if self._ended:
            feed._end()
        return feed

    def publish(self, error: BaseException) -> None:
        if isinstance(error, KernelError | DeviceLostError):
            for feed in self._feeds:
                feed._offer(error)

    def end_feeds(self) -> None:
        self._ended = True
        for feed in self._feeds:
            feed._end()

    def record(self, work: Work, failure: Failure) -> None:
        if failure.root is not failure or failure.is_refusal:
            return
        if not failure.is_users:
            # A `ClosedError` was asked for only if it is this work's own queue that is closing.
            closing = work.runtime.closed or (work.lane and work.lane.closed)
            if isinstance(failure.error, OperationCancelledError) or (
                closing and isinstance(failure.error, ClosedError)
            ):
                failure.known = True
                return
            if isinstance(failure.error, KernelError):  # the loss of a device is published once
                self.publish(failure.error)
        if work.detached:
            _log("a detached operation failed", failure.error)
        elif len(self._unreceived) < MAX_KEPT or work.awaiting:
            self._unreceived[failure] = None
        else:
            failure.overflowed = True
            self._overflow[failure.lane] += 1

    def _strike(self, failure: Failure) -> bool:
        """Returns whether it was unreceived."""
        if failure.overflowed and self._overflow[failure.lane]:
            failure.overflowed = False
            self._overflow[failure.lane] -= 1
            return True
        return self._unreceived.pop(failure, True) is None

    def receive(self, failure: Failure) -> BaseException:
        """The exception for a task that awaited the failed operation."""
        root = failure.root
        (root.lane.runtime.ledger if root.lane else self)._strike(root)
        root.known = True
        if root is failure:
            root.awaited_at.append(number := next_number())
            for spoil in list(root.spoils):
                spoil.spoilage.clear(spoil, number)
        return failure.exception()

    def detach(self, failure: Failure) -> None:
        if self._strike(failure):
            _log("a detached operation failed", failure.error)

    def take_unreceived(self, lane: Lane | None = None) -> BaseException | None:
        """The first unreceived failure of a lane, or of all, with the others as notes."""
        failures = [
            each
            for each in self._unreceived
            if (lane is None or each.lane is lane) and not each.is_awaited()
        ]
        overflow = sum(
            self._overflow.pop(each, 0) for each in ([lane] if lane else [*self._overflow])
        )
        if not failures:
            message = f"{overflow} operations failed unseen while {MAX_KEPT} failures were kept"
            return AsyncRTError(message) if overflow else None
        for each in failures:
            del self._unreceived[each]
            each.known = True
        first, *others = sorted(failures, key=lambda each: each.number)
        error = first.exception()
        notes = [f"also failed: {headline(other.error)}" for other in others[:_MAX_NOTES]]
        if more := len(others[_MAX_NOTES:]) + overflow:
            notes.append(f"and {more} more operations failed")
        if notes:  # not by `add_note`, which a frozen dataclass refuses
            vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), *notes]
        return error

    def log_unreceived(self) -> None:
        if (error := self.take_unreceived()) is not None:
            _log("an operation failed, and nobody awaited it", error)


def _log(message: str, error: BaseException) -> None:
    logger.error(message, exc_info=error)
