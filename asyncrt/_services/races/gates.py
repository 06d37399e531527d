"""Which work is held back by a *gate*: something that the program ends when it likes.

A wait for a signal is one, and so is a call whose function may wait. A plain function shows that
only by returning an awaitable. Until it has returned, its call is *undecided*: the work behind it
is placed as if it were no gate, and is unplaced if it is one. A race with such work is not told
until then.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator

from ..._scheduler.clocks import Clock
from ..._scheduler.work import Lane, Work
from .uses import User


def is_held(work: Work, lane: Lane) -> bool:
    return bool(lane.holders) or any(_holds_back(each, work) for each in work.after)


def _holds_back(earlier: Work, work: Work) -> bool:
    if earlier.done:
        return False
    if not (stamp := earlier.stamp) or stamp.is_gate or stamp.clock is None:
        return True
    # Only a device's own work is ever unplaced.
    return earlier.scheduler is not work.scheduler and undecided_in(stamp.clock) is not None


def set_holding(lane: Lane, user: User, is_holding: bool) -> None:
    lane.holders += is_holding - user.is_holding
    user.is_holding = is_holding


def undecided_in(clock: Clock) -> list[Work] | None:
    """If the clock has such a call: the work that waits for its function to return."""
    for timeline, number in clock.items():
        if timeline.undecided and (first := next(iter(timeline.undecided))) <= number:
            return timeline.undecided[first]
    return None


def decide(user: User) -> None:
    for work in user.timeline.undecided.pop(user.number, ()) if user.timeline else ():
        work.scheduler.retry(work)


def make_gate(call: Work) -> None:
    """Of a call whose function has just returned an awaitable."""
    user, own = call.stamp, call.lane
    assert isinstance(user, User) and user.timeline and own
    user.is_gate = own.has_gates = True  # so that no lane has a long backlog searched twice
    set_holding(own, user, True)
    for lane in call.scheduler.lanes.values():
        is_first = True
        for work, placed in _placed_backlog(lane):
            if lane is own or placed.past.get(user.timeline, 0) >= user.number or not is_first:
                if is_first:
                    lane.clock, is_first = placed.past, False
                _unplace(work, lane, placed)
    decide(user)


def _placed_backlog(lane: Lane) -> Iterator[tuple[Work, User]]:
    work = lane.next
    while work:
        user = work.stamp
        is_waiting = work is not lane.step and not work.internal
        if is_waiting and isinstance(user, User) and user.clock is not None:
            yield work, user
        work = work.following


def _unplace(work: Work, lane: Lane, placed: User) -> None:
    user = work.stamp = copy.copy(placed)
    user.clock = user.race = user.rival = None
    set_holding(lane, user, True)
    placed.is_void = True
    decide(placed)
