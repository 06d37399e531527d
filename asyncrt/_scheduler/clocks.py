"""Vector clocks, by which a sanitizing device knows what work is sure to come before what.

A clock gives, for each lane, the number of its last work that comes before. What the program has
seen end comes before everything that it submits later, on any device. So that is kept once, in the
lane's timeline, and clocks leave it out.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

Clock: TypeAlias = "Mapping[Timeline, int]"  # never changed, so that work can share one

NOTHING: Clock = MappingProxyType({})
MAX_LANES = 1024  # in one clock. Past that, the oldest are taken as observed


class Signalled:
    """What came before the launches of one device that were given signals.

    Nothing says which signal a kernel sets, or when. So whoever has waited for any of them is taken
    to come after all of this.
    """

    clock: Clock = NOTHING


class Timeline:
    """A lane as clocks know it. It outlives the lane, and refers to no work that has ended.

    A *talker* is a launch that can deal with the outside as it runs. Until it has been seen to end,
    it may put itself and what follows it in any order with the rest.
    """

    def __init__(self, signalled: Signalled) -> None:
        self.latest = self.observed = self._first_talker = self._last_talker = 0
        self._signalled = signalled
        # By number, its calls that may yet turn out to be gates, and the work that waits to know.
        self.undecided: OrderedDict[int, list[Any]] = OrderedDict()

    def add_talker(self, number: int) -> None:
        if self._last_talker <= self.observed or number < self._first_talker:
            self._first_talker = number
        self._last_talker = max(self._last_talker, number)

    def may_talk(self, after: int, until: int) -> bool:
        after = max(after, self.observed)
        return after < until and after < self._last_talker and self._first_talker <= until

    def observe(self, number: int) -> None:
        if number > self.observed:
            has_talked, self.observed = self.may_talk(0, number), number
            if has_talked:
                observe(self._signalled.clock)


class Stamp:
    """The place of one piece of work."""

    clock: Clock | None = None  # of itself and all before it; `None` while the host holds it back
    past: Clock = NOTHING  # without itself
    timeline: Timeline | None = None
    number = 0
    is_gate = False  # the program decides when it ends, and may do other work first
    is_exported = False  # work on a device that keeps no clocks comes after it

    def observe(self) -> None:
        """The program knows that it has ended."""
        if self.clock:
            observe(self.clock)

    def export(self) -> None:
        self.is_exported = True
        self.observe()

    def observe_start(self) -> None:
        observe(self.past)


def observe(clock: Clock) -> None:
    for timeline, number in clock.items():
        timeline.observe(number)


def join(clocks: Iterable[Clock]) -> Clock:
    joined: dict[Timeline, int] = {}
    for clock in clocks:
        for timeline, number in clock.items():
            if number > timeline.observed and number > joined.get(timeline, 0):
                joined[timeline] = number
    if len(joined) > MAX_LANES:
        for timeline in sorted(joined, key=joined.__getitem__)[: -MAX_LANES // 2]:
            timeline.observe(joined.pop(timeline))
    return joined


def reach(clock: Clock, timeline: Timeline) -> int:
    """The number of the timeline's last work that comes before."""
    return max(clock.get(timeline, 0), timeline.observed)


def may_be_ordered(one: Clock, other: Clock) -> bool:
    """Whether a talker comes before one of them, and not before the other."""
    return any(x.may_talk(*sorted((one.get(x, 0), other.get(x, 0)))) for x in {*one, *other})
