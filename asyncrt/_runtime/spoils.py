"""The spoils of one allocation, kept so that a use of its bytes looks at few of them.

Calling off a backlog leaves a spoil for each operation, and mostly of the same bytes. Those form a
pile in the order of their origins, where the first that holds is the only one that matters.
"""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Iterator
from itertools import takewhile
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .failures import Failure
    from .spoilage import Spoilage

_origin = attrgetter("origin")


class Kind(NamedTuple):
    """What the spoils of a pile have in common."""

    start: int
    end: int
    ran: bool
    lost: bool  # in a recovery, and so with the origin 0


@dataclasses.dataclass(eq=False, slots=True)
class Spoil:
    spoilage: Spoilage
    key: int  # the allocation's: a reference would keep it alive
    start: int
    end: int
    root: Failure
    origin: int
    ran: bool  # so the bytes really are bad, even for earlier work that starts only now
    until: float = math.inf
    # The numbers of the root's later dependants that spoiled the same bytes, in order.
    repeats: list[int] = dataclasses.field(default_factory=list)

    @property
    def kind(self) -> Kind:
        return Kind(self.start, self.end, self.ran, lost=not self.origin)


class Pile:
    def __init__(self) -> None:
        self.items: list[Spoil] = []
        self.newest: dict[Failure, Spoil] = {}  # of each root

    def before(self, number: float) -> Iterator[Spoil]:
        return takewhile(lambda spoil: spoil.origin < number, self.items)


class Spoils:
    def __init__(self) -> None:
        self.piles: dict[Kind, Pile] = {}
        self._kinds: list[Kind] = []  # in order, and so by start
        self._longest = 0

    def overlapping(self, start: int, end: int) -> list[Kind]:
        low = bisect.bisect_left(self._kinds, (start - self._longest,))
        high = bisect.bisect_left(self._kinds, (end,))
        return [kind for kind in self._kinds[low:high] if kind.end > start] if start < end else []

    def add(self, spoil: Spoil) -> None:
        if (pile := self.piles.get(kind := spoil.kind)) is None:
            pile = self.piles[kind] = Pile()
            bisect.insort(self._kinds, kind)
            self._longest = max(self._longest, kind.end - kind.start)
        bisect.insort(pile.items, spoil, key=_origin)
        pile.newest[spoil.root] = spoil

    def discard(self, spoil: Spoil) -> None:
        if (pile := self.piles.get(kind := spoil.kind)) is None:
            return
        low = bisect.bisect_left(pile.items, spoil.origin, key=_origin)
        for place in range(low, bisect.bisect_right(pile.items, spoil.origin, key=_origin)):
            if pile.items[place] is spoil:
                del pile.items[place]
                break
        if pile.newest.get(spoil.root) is spoil:
            del pile.newest[spoil.root]
        if not pile.items:
            del self.piles[kind], self._kinds[bisect.bisect_left(self._kinds, kind)]
