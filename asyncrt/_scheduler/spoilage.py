"""Which bytes cannot be trusted, because the operation that should have written them failed.

Outcomes must not depend on how fast the device is. So a spoil holds for the work whose submission
number lies in an interval: it opens at the failed work's number, and closes at the moment that the
bytes became sound again. A closed spoil is kept only for the sake of unfinished work from that
interval which uses the same allocation. Work on other allocations never looks at it.
"""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any

from . import native
from .failures import Failure
from .intervals import Intervals, Range
from .native import Contents, next_number

_Span = tuple[native.Allocation, int, int]
_EarlierUsers = dict[Contents, Any]  # as from `Work.earlier_users`
_CANDIDATES = 8  # of the failures that spoil some work, the earliest of this many is named
_origin = attrgetter("origin")


@dataclasses.dataclass(eq=False, slots=True)
class _Spoil:
    """Without a failure, it is an `accept()` at `until`, of what work after `origin` may spoil."""

    range: Range
    failure: Failure | None
    origin: int  # 0 for bytes that a recovery lost
    until: float = math.inf
    # The numbers of later dependants that spoiled the same bytes, while that can still matter.
    repeats: Sequence[int] = ()


class _History:
    """The spoils of one range. Each list is in the order of their origins."""

    __slots__ = ("closed", "closed_until", "newest", "open")

    def __init__(self) -> None:
        self.open: list[_Spoil] = []
        self.closed: list[_Spoil] = []
        self.closed_until = 0.0
        self.newest: dict[Failure | None, _Spoil] = {}

    def holding(self, number: float) -> Iterator[_Spoil]:
        for spoils in self.closed if number <= self.closed_until else (), self.open:
            for spoil in spoils:
                if spoil.origin >= number:
                    break
                if number <= spoil.until:
                    yield spoil


class _Spoils:
    """All that bears on one `Contents`. It is dropped when nothing does."""

    def __init__(self) -> None:
        self.histories: Intervals[_History] = Intervals()
        self.acceptances: Intervals[_History] = Intervals()
        self.open: dict[Failure, dict[_Spoil, None]] = {}
        self.kept: dict[int, list[_Spoil]] = {}  # closed ones, by the newest work that needs each
        # Failures that overtook earlier work. The bytes really are bad, should that start now.
        self.overtaking: Intervals[_Spoil] = Intervals()
        self.overtaken_until = 0

    def holding(self, start: int, end: int, number: int, starting: bool) -> Iterator[_Spoil]:
        for history in self.histories.overlapping(start, end):
            yield from islice(history.holding(number), 2)  # the first may be a loss
        if starting and number < self.overtaken_until:
            yield from (x for x in self.overtaking.overlapping(start, end) if number < x.origin)

    def add(self, contents: Contents, spoil: _Spoil, user: native.Work[Any] | None) -> None:
        """`user` is the newest unfinished work that the spoil could hold for, if it is closed."""
        if spoil.until < math.inf and not self.keep(spoil, user):
            return
        index = self.histories if spoil.failure else self.acceptances
        history = index.get(spoil.range) or index.add(spoil.range, _History())
        history.newest[spoil.failure] = spoil
        if spoil.failure and spoil.until == math.inf:
            bisect.insort(history.open, spoil, key=_origin)
            self.open.setdefault(spoil.failure, {})[spoil] = None
            spoil.failure.add_spoiled(contents)
        else:
            bisect.insort(history.closed, spoil, key=_origin)
            history.closed_until = max(history.closed_until, spoil.until)

    def shed(self, contents: Contents, range: Range) -> None:
        """Forgets the newest open spoil if whatever closes the one before must close it too.

        Cancelled work that nobody awaits would otherwise leave one spoil each.
        """
        last_two = self.histories[range].open[-2:] if range in self.histories else []
        if len(last_two) == 2 and all(x.failure and x.failure.is_orphan for x in last_two):
            newest, user = last_two[1], contents.oldest_user
            if not newest.repeats and user and user.number > newest.origin:
                self.remove(newest)

    def keep(self, spoil: _Spoil, user: native.Work[Any] | None) -> bool:
        if user is None or user.number <= spoil.origin:
            return False
        self.kept.setdefault(user.number, []).append(spoil)
        return True

    def remove(self, spoil: _Spoil) -> None:
        index = self.histories if spoil.failure else self.acceptances
        if (history := index.get(spoil.range)) is None:
            return
        spoils = history.open if spoil.until == math.inf else history.closed
        place = bisect.bisect_left(spoils, spoil.origin, key=_origin)
        same = spoils[place : bisect.bisect_right(spoils, spoil.origin, place, key=_origin)]
        if spoil not in same:
            return
        del spoils[place + same.index(spoil)]
        if history.newest.get(spoil.failure) is spoil:
            del history.newest[spoil.failure]
        if not (history.open or history.closed):
            index.remove(spoil.range)
        if spoil.failure and spoil.until == math.inf:
            del self.open[spoil.failure][spoil]
            if not self.open[spoil.failure]:
                del self.open[spoil.failure]

    def close(
        self, contents: Contents, range: Range, number: float, user: native.Work[Any] | None
    ) -> None:
        """The range is sound for work after `number`. `user` is the newest work from before it."""
        histories = self.histories.overlapping(*range)
        for spoil in reversed([x for each in histories for x in each.holding(number + 0.5)]):
            self.remove(spoil)
            (low, high), failure, until = spoil.range, spoil.failure, spoil.until
            inside = max(low, range[0]), min(high, range[1])
            for part in (low, inside[0]), (inside[1], high):
                if part[0] < part[1]:
                    rest = _Spoil(part, failure, spoil.origin, until, spoil.repeats[:])
                    self.add(contents, rest, contents.newest_user)
            # Dependants fail out of turn, so some that come after this may have failed already.
            place = bisect.bisect(spoil.repeats, number)
            if later := spoil.repeats[place:]:
                rest = _Spoil(inside, failure, later[0], until, later[1:])
                self.add(contents, rest, contents.newest_user)
            closed = _Spoil(inside, failure, spoil.origin, number, spoil.repeats[:place])
            self.add(contents, closed, user)


def _spoils_of(contents: Contents) -> _Spoils:
    if contents.spoils is None:
        contents.spoils = _Spoils()
    spoils: _Spoils = contents.spoils
    return spoils


def _drop_if_empty(contents: Contents) -> None:
    if not (contents.spoils.histories or contents.spoils.acceptances or contents.spoils.overtaking):
        contents.spoils = None


def cause(spans: Iterable[_Span], number: int = 0, starting: bool = False) -> Failure | None:
    """The first failure that spoils any of the spans for work of that number, or for new work."""
    found: list[_Spoil] = []
    for allocation, start, end in spans:
        if spoils := allocation.contents.spoils:
            holding = spoils.holding(start, end, number or next_number(), starting)
            found += islice(holding, _CANDIDATES)
    # What a recovery lost has the origin 0, but comes after the failure that led to it.
    return min(found, key=lambda spoil: spoil.origin or math.inf).failure if found else None


def spoil(span: _Span, failure: Failure, origin: int, users: _EarlierUsers, ran: bool) -> None:
    """The work of that number, which is about to end, should have written the span."""
    allocation, start, end = span
    if start == end:
        return
    contents, range = allocation.contents, (start, end)
    spoils, earlier = _spoils_of(contents), users[contents]
    if ran and earlier:
        spoils.overtaking.add(range, _Spoil(range, failure, origin))
        spoils.overtaken_until = max(spoils.overtaken_until, origin)
    until, partly_accepted = failure.awaited_after(origin), []
    for history in spoils.acceptances.overlapping(start, end):
        for accepted in islice(history.holding(origin), 1):
            if accepted.range[0] <= start and end <= accepted.range[1]:
                until = min(until, accepted.until)
            else:
                partly_accepted.append(accepted)
    # A long chain of dependants would otherwise leave one spoil each.
    newest = spoils.histories[range].newest.get(failure) if range in spoils.histories else None
    if not (newest and newest.origin <= origin < newest.until == until):
        spoils.shed(contents, range)
        spoils.add(contents, _Spoil(range, failure, origin, until), contents.newest_user)
    elif earlier and earlier.number > newest.origin:  # which may yet overwrite the bytes
        assert contents.oldest_user
        repeats = newest.repeats = newest.repeats if isinstance(newest.repeats, list) else []
        del repeats[: bisect.bisect(repeats, contents.oldest_user.number)]
        if not (place := bisect.bisect(repeats, origin)) or repeats[place - 1] < earlier.number:
            repeats.insert(place, origin)
    for accepted in partly_accepted:
        spoils.close(contents, accepted.range, accepted.until, contents.newest_user)


def lose(span: _Span, failure: Failure) -> None:
    """The bytes are gone, for all work that has not ended, whatever was accepted before."""
    allocation, start, end = span
    if start < end:
        spoils = _spoils_of(allocation.contents)
        history = spoils.histories.get((start, end))
        if not (history and history.open and not history.open[0].origin):
            spoils.add(allocation.contents, _Spoil((start, end), failure, 0), None)


def overwrite(span: _Span, number: int, users: _EarlierUsers) -> None:
    """The work of that number, which is about to end, has replaced the span whole."""
    contents = span[0].contents
    if contents.spoils:
        contents.spoils.close(contents, span[1:], number, users[contents])


def accept(span: _Span) -> None:
    """The span is sound for work from now on, whatever earlier work did or does."""
    contents, range, number = span[0].contents, span[1:], next_number()
    if range[0] < range[1]:
        spoils = _spoils_of(contents)
        previous = spoils.acceptances[range].closed_until if range in spoils.acceptances else 0
        spoils.add(contents, _Spoil(range, None, int(previous), number), contents.newest_user)
        spoils.close(contents, range, number, contents.newest_user)
        _drop_if_empty(contents)


def forgive(failure: Failure) -> None:
    """Its own operation has raised it, so what it spoiled is sound for work from now on."""
    number = next_number()
    for contents in failure.note_awaited(number):
        if spoils := contents.spoils:
            for each in list(spoils.open.get(failure, ())):
                spoils.remove(each)
                each.until = number
                spoils.add(contents, each, contents.newest_user)
            _drop_if_empty(contents)


def release(work: native.Work[Any], users: _EarlierUsers) -> None:
    """The work is about to end. Forgets what was kept for its sake alone."""
    for contents, earlier in users.items():
        if spoils := contents.spoils:
            for each in spoils.kept.pop(work.number, ()):
                if not spoils.keep(each, earlier):
                    spoils.remove(each)
            was_last = work is contents.newest_user or work.number > spoils.overtaken_until
            if spoils.overtaking and not earlier and was_last:
                spoils.overtaking = Intervals()
            _drop_if_empty(contents)
