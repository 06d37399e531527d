"""Which bytes cannot be trusted, because the operation that should have written them failed.

Outcomes must not depend on how fast the device is. So a spoil holds for the work whose submission
number lies in an interval: it opens at the failed work's number, and closes at the moment that the
range became sound again. It is forgotten once all work from that interval has ended.
"""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .spoils import Kind, Pile, Spoil, Spoils
from .work import Span, Work, next_number

if TYPE_CHECKING:
    from .failures import Failure
    from .runtime import Runtime


def _first(spoils: Iterator[Spoil]) -> Failure | None:
    """What a recovery lost has the origin 0, but comes after the failure that led to it."""
    first = min(spoils, key=lambda spoil: spoil.origin or math.inf, default=None)
    return first.root if first else None


class Spoilage:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._spoils = runtime.spoils
        self._closed: deque[Spoil] = deque()
        # Each `accept()`, for as long as work from before it might still fail.
        self._acceptances: deque[tuple[int, int, int, int]] = deque()
        self._visitors: deque[Work] = deque()

    def _overlapping(self, key: int, start: int, end: int) -> list[tuple[Kind, Pile]]:
        if (spoils := self._spoils.get(key)) is None:
            return []
        return [(kind, spoils.piles[kind]) for kind in spoils.overlapping(start, end)]

    def _pile(self, key: int, kind: Kind) -> Pile | None:
        return spoils.piles.get(kind) if (spoils := self._spoils.get(key)) else None

    def _matches(self, span: Span, number: int, starting: bool) -> Iterator[Spoil]:
        """The first of each pile."""
        for kind, pile in self._overlapping(span.allocation.key, span.start, span.end):
            for spoil in pile.before(math.inf if starting and kind.ran else number):
                if number <= spoil.until:
                    yield spoil
                    break

    def cause(self, span: Span, number: int | None = None) -> Failure | None:
        """The first failure that spoils the span for work of that number, or for new work."""
        return _first(self._matches(span, number or next_number(), starting=number is not None))

    def affecting(self, work: Work, starting: bool = False) -> Failure | None:
        if not self._spoils or work.internal:
            return None
        reads, writes = work.spans()
        used = reads if work.overwrites else (*reads, *writes)
        return _first(each for span in used for each in self._matches(span, work.number, starting))

    def spoil(self, span: Span, root: Failure, origin: int, ran: bool) -> None:
        if not span.size:
            return
        key, until = span.allocation.key, root.awaited_after(origin)
        # A long chain of dependants would otherwise leave one spoil each.
        pile = self._pile(key, Kind(span.start, span.end, ran, lost=not origin))
        newest = pile.newest.get(root) if pile else None
        if newest and newest.origin <= origin < newest.until == until:
            bisect.insort(newest.repeats, origin)
        else:
            self._add(Spoil(self, key, span.start, span.end, root, origin, ran, until))
        for number, accepted_key, start, end in self._acceptances:
            if accepted_key == key and number > origin:
                self._clear_range(key, start, end, number)

    def lose(self, span: Span, root: Failure) -> None:
        """The bytes are gone, for all work that has not ended, whatever was accepted before."""
        pile = self._pile(span.allocation.key, Kind(span.start, span.end, ran=True, lost=True))
        already = pile and any(each.until == math.inf for each in pile.items)
        if span.size and not already:
            self._add(Spoil(self, span.allocation.key, span.start, span.end, root, 0, ran=True))

    def _add(self, spoil: Spoil) -> None:
        if spoil.key not in self._spoils:
            self._spoils[spoil.key] = Spoils()
        self._spoils[spoil.key].add(spoil)
        if spoil.until == math.inf:
            spoil.root.spoils[spoil] = None
        else:
            self._closed.append(spoil)

    def _remove(self, spoil: Spoil) -> None:
        if spoils := self._spoils.get(spoil.key):
            spoils.discard(spoil)
            if not spoils.piles:
                del self._spoils[spoil.key]

    def clear(self, spoil: Spoil, number: int) -> None:
        """The spoil does not hold for work submitted after `number`."""
        if spoil.until == math.inf:
            del spoil.root.spoils[spoil]
            self._closed.append(spoil)
        spoil.until = min(spoil.until, number)

    def _clear_range(self, key: int, start: int, end: int, number: int) -> None:
        piles = self._overlapping(key, start, end)
        for spoil in [each for _, pile in piles for each in pile.before(number)]:
            if number < spoil.until:
                # The whole spoil closes, and what lay outside the range lives on by itself.
                repeats = spoil.repeats
                if spoil.start < start:
                    self._add(dataclasses.replace(spoil, end=start, repeats=repeats[:]))
                if end < spoil.end:
                    self._add(dataclasses.replace(spoil, start=end, repeats=repeats[:]))
                # Dependants fail out of turn, so some that come after this may have failed already.
                place = bisect.bisect(repeats, number)
                spoil.repeats, later = repeats[:place], repeats[place:]
                if later:
                    inside = max(start, spoil.start), min(end, spoil.end)
                    first = later.pop(0)
                    self._add(
                        Spoil(self, key, *inside, spoil.root, first, False, spoil.until, later)
                    )
                self.clear(spoil, number)

    def overwritten(self, span: Span, number: int) -> None:
        self._clear_range(span.allocation.key, span.start, span.end, number)

    def accept(self, span: Span) -> None:
        number = next_number()
        self._acceptances.append((number, span.allocation.key, span.start, span.end))
        self.overwritten(span, number)
        self.purge()

    def forget(self, key: int) -> None:
        """The allocation is gone."""
        self._spoils.pop(key, None)

    def admit(self, visitor: Work) -> None:
        """Work of another device, just submitted, uses this one's memory."""
        self._oldest_visitor()
        self._visitors.append(visitor)

    def _oldest_visitor(self) -> float:
        while self._visitors and self._visitors[0].done:
            self._visitors.popleft()
        return self._visitors[0].number if self._visitors else math.inf

    def purge(self) -> None:
        if self._closed or self._acceptances:
            oldest = min(self._runtime.oldest_number(), self._oldest_visitor())
            while self._closed and self._closed[0].until < oldest:
                self._remove(self._closed.popleft())
            while self._acceptances and self._acceptances[0][0] < oldest:
                self._acceptances.popleft()
