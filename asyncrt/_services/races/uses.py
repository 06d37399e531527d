"""Which work has used which bytes, for as long as later work could race with it."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

from ..._resources.allocation import Span
from ..._resources.borrowed import Borrowed
from ..._resources.strides import first_shared
from ..._scheduler.clocks import MAX_LANES, Stamp, Timeline, may_be_ordered, reach
from ..._scheduler.intervals import Intervals
from ..._scheduler.native import Contents

MAX_RANGES = 1024  # that are remembered of one lane's reads, or writes, of one allocation


@dataclasses.dataclass(eq=False, slots=True)
class Use:
    """It keeps neither the work nor the memory alive."""

    user: User
    start: int
    end: int
    gaps: Any  # as from `layout_if_gapped`
    writes: bool
    kernel: str | None
    is_same_memory: Callable[[], bool] | None = None  # of another library, which may free it

    @property
    def counts(self) -> bool:
        return self.user.counts() and (not self.is_same_memory or self.is_same_memory())


class User(Stamp):
    """With what a report says of the work, which may have gone by then."""

    queue = kind = action = ""
    launched_at: str | None = None
    is_holding = False  # it is counted among those that hold back its lane
    is_void = False  # it has failed, or will be placed again
    race: BaseException | None = None  # with which it fails in place of starting
    rival: User | None = None  # in that race
    direct_call: weakref.ref[Any] | None = None

    def counts(self) -> bool:
        if self.direct_call:  # the program may have waited for it through its stream
            call = self.direct_call()
            return bool(call and not call.done and call.sequence > call.lane.finished)
        return not self.is_void


class _Track:
    """One lane's reads of an allocation, or its writes: the last of each range, oldest first."""

    def __init__(self) -> None:
        self.ranges: Intervals[dict[object, Use]] = Intervals()
        self.latest = 0

    def add(self, use: Use, observed: int) -> None:
        ranges, key = self.ranges, (use.start, use.end)
        self.latest = max(self.latest, use.user.number)
        layouts = ranges.pop(key, None)
        if layouts:
            ranges[key] = layouts  # now the newest
        ranges.add(key, layouts or {})[use.gaps] = use
        while (oldest := next(iter(ranges))) != key and (
            len(ranges) > MAX_RANGES
            or all(x.user.number <= observed for x in ranges[oldest].values())
        ):
            ranges.remove(oldest)


_Tracks = dict[Timeline, _Track]
# The reads, then the writes. Not by device, since a copy can use another's buffers.
_tracks: weakref.WeakKeyDictionary[Contents, tuple[_Tracks, _Tracks]] = weakref.WeakKeyDictionary()


def make_use(user: User, span: Span, writes: bool, kernel: str | None, gaps: object) -> Use:
    use = Use(user, span.start, span.end, gaps or span.allocation.gaps, writes, kernel)
    if isinstance(span.allocation, Borrowed) and not user.direct_call:
        use.is_same_memory = span.allocation.follow(span)
    return use


def record(contents: Contents, use: Use) -> None:
    timeline = use.user.timeline
    assert timeline
    tracks = _tracks.setdefault(contents, ({}, {}))[use.writes]
    if timeline not in tracks:
        if len(tracks) >= MAX_LANES:
            del tracks[next(iter(tracks))]
        tracks[timeline] = _Track()
    tracks[timeline].add(use, timeline.observed)


def find_race(contents: Contents, use: Use) -> tuple[Use, int] | None:
    """The latest use that nothing orders with this one, and the first byte that they share."""
    reads, writes = _tracks.get(contents, ({}, {}))
    clock, found = use.user.past, list[Use]()
    for tracks in (writes, reads) if use.writes else (writes,):
        for timeline, track in list(tracks.items()):
            if track.latest <= timeline.observed:
                tracks.pop(timeline, None)
            elif timeline is not use.user.timeline and track.latest > (n := reach(clock, timeline)):
                overlapping = track.ranges.overlapping(use.start, use.end)
                found += (x for each in overlapping for x in each.values() if x.user.number > n)
    for other in sorted(found, key=lambda each: (-each.user.number, not each.writes)):
        if other.counts and not may_be_ordered(clock, other.user.clock or {}):
            ends = ((each.start, each.end, each.gaps) for each in (use, other))
            if (shared := first_shared(*ends)) is not None:
                return other, shared
    return None
