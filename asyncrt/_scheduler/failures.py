"""Who has been told of which failure, so that none is lost."""

from __future__ import annotations

import bisect
import logging
import math
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._errors import (
    AsyncRTError,
    DeviceLostError,
    HardwareFaultError,
    KernelAbortedError,
    KernelError,
    KernelTimeoutError,
    duplicate,
    text_of,
)
from . import native

_T = TypeVar("_T")

MAX_KEPT = 1000  # unreceived failures, and likewise those waiting in one `faults()`
_MAX_NOTES = 20

logger = logging.getLogger("asyncrt")


def headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {text_of(error, str).partition(chr(10))[0]}"


def ends_an_engine(error: BaseException) -> bool:
    return isinstance(error, HardwareFaultError | KernelTimeoutError | KernelAbortedError)


def _appended(items: Sequence[_T], item: _T) -> list[_T]:
    items = items if isinstance(items, list) else []
    items.append(item)
    return items


class Failure:
    """The first of a chain. All work that fails because of it shares this object."""

    number = 0  # of the work that failed first, if any did
    work: weakref.ref[Any] | None = None  # that work
    from_user_code = False  # the error is what a user's function raised
    # A state of things that nobody can await, so the work that it stops is itself a first failure.
    is_condition = False
    known = False  # the program has been told of it, or asked for it
    ledger: Ledger | None = None  # in which it is unreceived
    queue: int | None = None  # the serial number of its lane

    # These start empty and shared. Thousands of failures may be alive, and each container that
    # they own brings Python's next full collection nearer.
    dependants: Sequence[weakref.ref[Any]] = ()  # other work whose awaiters will be told of it
    awaited_at: Sequence[int] = ()  # the moments at which its own operation raised it
    _spoiled: set[weakref.ref[native.Contents]] | None = None

    def __init__(self, error: BaseException) -> None:
        self.error = error
        self._traceback = error.__traceback__

    def add_dependant(self, work: object) -> None:
        self.dependants = _appended(self.dependants, weakref.ref(work))

    def add_spoiled(self, contents: native.Contents) -> None:
        if self._spoiled is None:
            self._spoiled = set()
        self._spoiled.add(weakref.ref(contents, self._spoiled.discard))

    def note_awaited(self, number: int) -> list[native.Contents]:
        """Returns what it has spoiled since the last time."""
        self.awaited_at = _appended(self.awaited_at, number)
        spoiled = [contents for each in list(self._spoiled or ()) if (contents := each())]
        if self._spoiled:
            self._spoiled.clear()
        return spoiled

    def exception(self) -> BaseException:
        if isinstance(self.error, AsyncRTError) and not self.from_user_code:
            return duplicate(self.error)
        return self.error.with_traceback(self._traceback)  # other classes cannot be copied safely

    def awaited_after(self, number: int) -> float:
        place = bisect.bisect(self.awaited_at, number)
        return self.awaited_at[place] if place < len(self.awaited_at) else math.inf

    @property
    def is_orphan(self) -> bool:
        """Its own operation is gone, so no await can make what it spoiled sound."""
        return self.work is not None and self.work() is None

    def is_awaited(self) -> bool:
        references = filter(None, (self.work, *self.dependants))
        return any((work := each()) and work.awaiting for each in references)

    def mark_received(self) -> bool:
        """Takes it out of its ledger. Returns whether it was unreceived."""
        ledger, self.ledger = self.ledger, None
        return ledger is not None and ledger.remove(self)

    def log(self) -> None:
        logger.error("a detached operation failed", exc_info=self.error)


class Ledger:
    """A device's unreceived failures."""

    def __init__(self) -> None:
        self._unreceived: dict[Failure, None] = {}
        self._overflow: Counter[int | None] = Counter()
        self._closed = False
        self.on_fault: Callable[[AsyncRTError], None] = lambda error: None

    def publish(self, error: BaseException) -> None:
        if isinstance(error, KernelError | DeviceLostError):
            self.on_fault(error)

    def add(self, failure: Failure) -> None:
        failure.ledger = self
        if len(self._unreceived) < MAX_KEPT or failure.is_awaited():
            self._unreceived[failure] = None
        else:
            self.count(failure.queue)
        if self._closed:
            self.log_unreceived()

    def count(self, queue: int | None) -> None:
        """A failure that is not kept."""
        self._overflow[queue] += 1

    def remove(self, failure: Failure) -> bool:
        if self._unreceived.pop(failure, True) is None:
            return True
        counted = self._overflow[failure.queue] > 0
        self._overflow[failure.queue] -= counted
        return counted

    def take_unreceived(self, queue: int | None = None) -> BaseException | None:
        """The first unreceived failure of a queue, or of all, with the others as notes."""
        failures = [
            each
            for each in self._unreceived
            if queue in (None, each.queue)
            if not each.is_awaited()
        ]
        queues = [*self._overflow] if queue is None else [queue]
        overflow = sum(self._overflow.pop(each, 0) for each in queues)
        if not failures:
            message = f"{overflow} operations failed unseen while {MAX_KEPT} failures were kept"
            return AsyncRTError(message) if overflow else None
        for each in failures:
            each.mark_received()
            each.known = True
        first, *others = sorted(failures, key=lambda each: each.number)
        error = first.exception()
        notes = [f"also failed: {headline(other.error)}" for other in others[:_MAX_NOTES]]
        if more := len(others[_MAX_NOTES:]) + overflow:
            notes.append(f"and {more} more operations failed")
        if notes:  # not by `add_note`, which a frozen dataclass refuses
            vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), *notes]
        return error

    def close(self) -> None:
        """Nothing will raise a failure from now on, so each is logged."""
        self._closed = True
        self.log_unreceived()

    def log_unreceived(self) -> None:
        if (error := self.take_unreceived()) is not None:
            logger.error("an operation failed, and nobody awaited it", exc_info=error)
