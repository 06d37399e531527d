"""Drives a scheduler from an event loop: the await of an operation, and the signal task."""

from __future__ import annotations

import os
import threading
import time
import types
from collections.abc import Callable, Generator, Iterable
from contextvars import ContextVar
from typing import Any

import trio

from .._engine.control import Control, Doorbell
from .._scheduler.scheduler import Scheduler, State
from .._scheduler.work import Lane, Work
from .base import Loop
from .threads import DeadlineError, ThreadLoop

# With more than this many operations in flight the device stays busy while a task sleeps, so
# spinning would gain nothing.
SHALLOW = 8
# While tasks keep going to sleep on operations that keep finishing, the signal task polls between
# their turns, which spares each batch a trip through the watcher. It stops after this long without.
# It also polls when the watcher has woken it early, until this long after the wait's forecast end.
_LINGER_NS = 100_000
# Likewise while one queue's completions keep starting another's work, for the device idles until
# the host has passed each on. With 0.7 ms stages, sleeping cost a pipeline a tenth of its speed.
_RELAY_NS = 1_000_000
CORES_TO_LINGER = 3  # with fewer, polling takes a core that the work needs
_FORKED = State.FORKED

# Raises if the current task must not sleep until that work has ended.
check_deadlock: ContextVar[Callable[[Work], None] | None] = ContextVar("asyncrt", default=None)


class Pump:
    def __init__(self, loop: Loop, scheduler: Scheduler, control: Control, is_host: bool) -> None:
        """With `is_host`, kernels need the core that polling would take."""
        self.loop, self._scheduler, self._control = loop, scheduler, control
        self.wake = loop.wake
        self._may_linger = len(os.sched_getaffinity(0)) >= CORES_TO_LINGER
        self._relay_ns = 0 if is_host else _RELAY_NS
        self._sleepers_came = False
        scheduler.pump, scheduler.blocking = self, loop.blocking

    def check_thread(self) -> None:
        scheduler = self._scheduler
        if scheduler.state is _FORKED:
            raise scheduler.ending_error()
        if threading.get_ident() != scheduler.thread:
            raise RuntimeError(
                f"{scheduler.name} is a blocking device, and does not mix with an event loop's; "
                "use operation.result() in place of await"
                if scheduler.blocking
                else f"{scheduler.name} belongs to the thread whose event loop opened it; reach it "
                "through trio.from_thread or asyncio.run_coroutine_threadsafe"
            )

    def check_loop(self, has_ended: bool = True) -> None:
        """Before waiting for anything. One thread can run several loops in turn."""
        self.check_thread()
        if not (self.loop.is_current() or (has_ended and self._scheduler.state is State.CLOSED)):
            raise RuntimeError(f"{self._scheduler.name} belongs to the event loop that opened it")

    @types.coroutine
    def wait(self, work: Work) -> Generator[Any, Any, Any]:
        return (yield from self.steps_of_wait(work))

    @trio.lowlevel.enable_ki_protection
    def steps_of_wait(self, work: Work) -> Generator[Any, Any, Any]:
        """A bare generator, which `Operation.__await__` can return. Each frame or wrapper that
        a short kernel's await has to leave adds to its latency."""
        loop = self.loop
        if not loop.is_current() or self._scheduler.state is _FORKED:
            self.check_loop(work.done)
        work.awaiting += 1
        try:
            is_near = work.lane.in_flight <= SHALLOW if work.sequence else work.ends_soon  # type: ignore[union-attr]
            if has_yielded := is_near and not work.done:
                # The checkpoint comes first, so that its cost hides behind the device's latency.
                yield loop.turn
                if loop.check_cancelled:
                    try:  # noqa: SIM105, since a context manager would be a tenth of the await
                        yield from loop.check_cancelled().__await__()
                    except AssertionError:
                        pass  # trio's answer if another task shields this one as it looks
                if work.spin():
                    return None
            yield from self._sleep(work, has_yielded)
        finally:
            work.awaiting -= 1
        if work.failure is None:
            return work.result
        raise self._scheduler.receive(work)

    @types.coroutine
    def _sleep(self, work: Work, has_yielded: bool) -> Generator[Any, Any, None]:
        loop = self.loop
        if work.done and not has_yielded:
            yield from loop.checkpoint()
        while not work.done and (waiters := self._enlist(work)) is not None:
            yield from loop.park_unprotected(waiters)
        # Its dependants fail first, or they would undo what the task does about the failure.
        while work.failure and self._scheduler.has_doomed and loop.is_current():
            yield from loop.checkpoint()
            self.poll()

    def block(self, work: Work, timeout: float | None) -> Any:
        """`wait`, for a thread."""
        if not isinstance(loop := self.loop, ThreadLoop):
            raise RuntimeError(
                f"{self._scheduler.name} belongs to an event loop, which result() would block; "
                "await the operation, or open the device with asyncrt.blocking.open_device"
            )
        try:
            return loop.run(self.steps_of_wait(work), timeout)
        except DeadlineError:
            self.poll()
        if not work.done:
            raise TimeoutError(f"{work.describe()} has not ended after {timeout} s, and goes on")
        return loop.run(self.steps_of_wait(work))

    def _enlist(self, work: Work) -> dict[Any, None] | None:
        """`None` if it has ended meanwhile, as a direct call can on another thread."""
        if check := check_deadlock.get():
            check(work)
        if work.waiters is None:
            work.waiters = {}
        work.hurry()
        self._sleepers_came = True
        return None if work.done else work.waiters

    async def outlast(self, work: Work) -> None:
        """Sleeps until the work has ended, and does not receive its failure."""
        while not work.done and (waiters := self._enlist(work)) is not None:
            await self.loop.park(waiters)

    async def drain(self, lanes: Iterable[Lane]) -> None:
        """Waits for all work so far."""
        self.check_loop()
        ends = [(lane, lane.last) for lane in lanes if lane.last]
        await self.loop.checkpoint()
        if self._scheduler.state <= State.SUSPENDED:
            self._scheduler.poll()
        for lane, last in ends:
            await self.outlast(last)
            while lane.first and lane.first.number <= last.number:  # it ended out of turn
                earlier = lane.last
                while earlier and earlier.number > last.number:
                    earlier = earlier.preceding
                await self.outlast(earlier or lane.first)

    async def drain_all(self) -> None:
        await self.drain(each for each in self._scheduler.lanes.values() if not each.is_background)

    def poll(self) -> bool:
        """With a whole slice of the agenda."""
        self._scheduler.behind = False
        return self._scheduler.poll()

    async def catch_up(self) -> None:
        """Until the agenda is empty. It does not need the signal task."""
        self.poll()
        while self._scheduler.has_agenda:
            await self.loop.pause()
            self.poll()

    async def await_bell(self, bell: Doorbell, arm: Callable[[], None]) -> bool:
        """False once the device is closing."""
        if self._scheduler.state < State.CLOSED:
            arm()
            await self.loop.wait_rung(bell)
        return self._scheduler.state < State.CLOSED

    async def serve_signals(self, on_signal: Callable[[], None]) -> None:
        """The signal task. `on_signal` follows any change that a kernel made to a `Signal`."""
        scheduler, control = self._scheduler, self._control
        while await self.await_bell(control.signal_bell, control.arm_signals):
            linger_until = control.forecast() * self._may_linger + _LINGER_NS
            while scheduler.state < State.CLOSED:
                if control.take_signals():
                    on_signal()
                progress, now = self.poll(), time.monotonic_ns()
                if progress and self._may_linger:
                    linger = (
                        self._relay_ns * scheduler.released_work or _LINGER_NS * self._sleepers_came
                    )
                    linger_until = max(linger_until, now + linger)
                    self._sleepers_came = scheduler.released_work = False
                if not scheduler.behind and (now >= linger_until or not scheduler.pending):
                    break
                await self.loop.checkpoint()
