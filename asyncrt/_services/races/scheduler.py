"""A scheduler that fails work which races with another queue's, and a pump that tells it what the
program has seen end.

Work is *placed* as it is submitted: it gets its clock, and its uses are checked and recorded. So a
finding does not depend on how far the device has got. The exception is work behind a *gate*, which
the program opens when it likes, perhaps after other work. That is placed as it starts.
"""

from __future__ import annotations

import threading
import types
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import Any

import trio

from ..._engine.control import Control
from ..._loop.pump import Pump
from ..._operations.call import Call
from ..._operations.compared_launch import compare_if_needed
from ..._operations.launch import KernelWork
from ..._operations.stream_wait import STREAM_WAIT
from ..._options import Options
from ..._resources.allocation import Span
from ..._resources.runtime import Runtime
from ..._resources.signals import SignalWait
from ..._scheduler import clocks
from ..._scheduler.clocks import Clock, Timeline
from ..._scheduler.failures import Failure
from ..._scheduler.scheduler import Scheduler
from ..._scheduler.work import Lane, Work
from . import reports, uses
from .accesses import accesses_of
from .uses import Use, User


class SanitizingScheduler(Scheduler):
    keeps_clocks = True

    def __init__(self, options: Options, control: Control, explain: Callable[[int], str]) -> None:
        super().__init__(options, control, explain)
        self._lock = threading.RLock()  # any thread may make a direct call
        self._signalled = clocks.Signalled()
        self.timelines: weakref.WeakSet[Timeline] = weakref.WeakSet()
        # Other libraries order their streams unseen, so all direct calls are taken as in order.
        self._direct = self._new_timeline()

    def _new_timeline(self) -> Timeline:
        self.timelines.add(timeline := Timeline(self._signalled))
        return timeline

    def observe_signals(self) -> None:
        clocks.observe(self._signalled.clock)

    def observe_pending(self) -> None:
        if not self.pending:
            clocks.observe(self.horizon())

    def horizon(self) -> Clock:
        """All that has been placed, also on queues that are gone."""
        own = {timeline: timeline.latest for timeline in self.timelines}
        return clocks.join([own, *(lane.clock for lane in self.lanes.values())])

    def _enter(self, work: Work, lane: Lane | None, ahead_of: Work | None, /) -> None:
        if work.internal:
            work.stamp = ahead_of.stamp if ahead_of else None  # for a piece's hostcalls
            return super()._enter(work, lane, ahead_of)
        if self._direct.latest > self._direct.observed:
            self.poll()  # to know which direct calls have finished
        work.plain = False
        user = work.stamp = reports.introduce(work, lane.name if lane else "")
        user.is_gate = isinstance(work, Call) and work.may_wait
        super()._enter(work, lane, ahead_of)
        if lane:
            if not (lane.holders or any(map(_holds_back, work.after))):
                self._place(work, lane, user)
            user.is_holding = user.is_gate or user.clock is None
            lane.holders += user.is_holding
            compare_if_needed(work)

    def _start(self, lane: Lane, work: Work) -> bool:
        if work.internal or not isinstance(user := work.stamp, User):
            return super()._start(lane, work)
        if user.clock is None:
            if work.needs_head and lane.in_flight:
                return super()._start(lane, work)  # which only waits
            self._place(work, lane, user)
            if not user.is_gate:
                _stop_holding(lane, user)
        if user.race:
            self._fail(work, user.race)
            return True
        return super()._start(lane, work)

    def _end(self, work: Work, failure: Failure | None, ran: bool = False) -> None:
        if isinstance(user := work.stamp, User) and not (work.done or work.internal):
            if isinstance(work, SignalWait):
                user.clock = self._signalled.clock
            elif user.clock is None:
                user.clock = clocks.join(_clocks_before(work))
            if work.lane:
                _stop_holding(work.lane, user)
            user.has_failed, user.race = failure is not None, None
            if user.is_exported or (failure and ran):  # which `faults()` may tell
                user.observe()
        super()._end(work, failure, ran)

    def _place(self, work: Work, lane: Lane, user: User) -> None:
        before = _clocks_before(work)
        if work.name == STREAM_WAIT or any(span.allocation.is_foreign for span in work.spans):
            before.append({self._direct: self._direct.latest})
        timeline = user.timeline = lane.timeline = lane.timeline or self._new_timeline()
        user.number, user.past = work.number, clocks.join(before)
        user.clock = lane.clock = {**user.past, timeline: work.number} if work.spans else user.past
        timeline.latest = work.number
        if isinstance(work, KernelWork) and work.signals:
            self._add_talker(user)
        elif not lane.is_background:  # `place` orders itself
            with self._lock:
                found = [(x.span, uses.make_use(user, *x)) for x in accesses_of(work)]
                if not (race := _first_race(work, found)):
                    _record(found)
                user.race = race

    def _add_talker(self, user: User) -> None:
        assert user.timeline
        user.timeline.add_talker(user.number)
        self._signalled.clock = clocks.join([self._signalled.clock, user.past])

    def issue(
        self, call: KernelWork, queue: str, trace: Callable[[Span], Span], issue: Callable[[], None]
    ) -> None:
        """Makes a direct call, unless it raises a race. `trace` says whose memory a span is."""
        user = reports.introduce(call, queue)
        user.timeline, user.direct_call, call.stamp = self._direct, weakref.ref(call), user
        traced = [x._replace(span=trace(x.span)) for x in accesses_of(call) if not call.signals]
        found = [(x.span, uses.make_use(user, *x)) for x in traced]
        with self._lock:
            if race := _first_race(call, found):
                raise race
        issue()
        with self._lock:
            user.number = self._direct.latest = max(self._direct.latest, call.number)
            user.clock = {self._direct: user.number}
            _record(found)


def _holds_back(earlier: Work) -> bool:
    stamp = earlier.stamp
    return bool(stamp and not earlier.done and (stamp.is_gate or stamp.clock is None))


def _stop_holding(lane: Lane, user: User) -> None:
    lane.holders, user.is_holding = lane.holders - user.is_holding, False


def _clocks_before(work: Work) -> list[Clock]:
    after = [each.stamp.clock for each in work.after if each.stamp and each.stamp.clock]
    return [work.lane.clock, *after] if work.lane else after


def _first_race(work: Work, found: list[tuple[Span, Use]]) -> BaseException | None:
    for span, use in found:
        if race := uses.find_race(span.allocation.contents, use):
            return reports.race_error(work, span, use, *race)
    return None


def _record(found: list[tuple[Span, Use]]) -> None:
    for span, use in found:
        uses.record(span.allocation.contents, use)


class SanitizingPump(Pump):
    _scheduler: SanitizingScheduler

    @trio.lowlevel.enable_ki_protection
    @types.coroutine
    def wait(self, work: Work) -> Generator[Any, Any, Any]:
        try:
            return (yield from super().wait(work))
        finally:
            if work.stamp and work.done:
                work.stamp.observe()

    async def drain(self, lanes: Iterable[Lane]) -> None:
        ends = [(lane, lane.clock, lane.holders) for lane in lanes]
        await super().drain(lane for lane, _, _ in ends)
        for lane, clock, was_held in ends:
            clocks.observe(lane.clock if was_held else clock)

    async def drain_all(self) -> None:
        horizon = self._scheduler.horizon()
        await super().drain_all()
        clocks.observe(horizon)


class SanitizingRuntime(Runtime):
    scheduler_type, pump_type = SanitizingScheduler, SanitizingPump
