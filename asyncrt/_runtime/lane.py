"""A queue's work, in order: what is in flight in its ring, then the backlog behind that.

Work leaves the backlog only when nothing on the host stands in its way: its `after=` has
succeeded, and no host step is running before it. So the device never waits on the host.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from .._binding import extension
from .._engine.control import address_of, hurry, lib, push
from .._errors import ClosedError, DriverError
from .failures import shed_frames
from .pool import Loan
from .profiling import STAMP_BYTES
from .work import Work, current_step, next_number

if TYPE_CHECKING:
    from .runtime import Runtime

_ATTENTION: int = lib.ASYNCRT_ATTENTION
_COUNT_MASK: int = lib.ASYNCRT_COUNT_MASK
_DEADLOCK_SEARCH = 200  # operations of other queues, so that an await in a call stays cheap
_hide, _reveal = extension("packer").hide, extension("packer").reveal


class Lane:
    # The hot path in C uses these: see bindings/packer/fields.c.
    __slots__ = ("__dict__", "address", "backlog", "closed", "flight", "runtime", "timed")

    def __init__(self, runtime: Runtime, index: int, name: str, priority: int) -> None:
        self.runtime, self.index, self.name = runtime, index, name
        self.native = lib.asyncrt_lane_open(runtime.control.client, index, priority)
        self.serial = next_number()
        self.address = address_of(self.native)
        self.flight: deque[Work] = deque()  # with consecutive sequence numbers
        self.backlog: deque[Work] = deque()
        self.closed = False  # to new work; it gives up its index once it is idle
        self.timed = False  # some work in flight may have a timeout
        self.step: Work | None = None
        self.cancel_step: Callable[[], object] | None = None
        self.arriving: dict[Work, Any] = {}  # users' arrays that unfinished reads will fill
        self._growing = False

    def __iter__(self) -> Iterator[Work]:
        return (work for work in (*self.flight, *self.backlog) if not work.done)

    def find(self, sequence: int) -> Work | None:
        place = sequence - self.flight[0].sequence if self.flight else -1
        return self.flight[place] if 0 <= place < len(self.flight) else None

    def submit(self, work: Work, after: list[Work] | None = None) -> None:
        runtime = work.runtime = self.runtime
        work.lane, work.number = self, next_number()
        runtime.pending += not work.internal
        self.backlog.append(work)
        _hide(work)  # from the garbage collector, until `take_from_backlog`
        if work.is_step:
            self._visit_other_devices(work)
        if after:
            runtime.attach(work, after)
        runtime.stirred[self] = None
        runtime.proceed()
        if work.blockers:  # no task retires anything while a long pipeline is being submitted
            runtime.collect()

    def _visit_other_devices(self, work: Work) -> None:
        for allocation, _, _ in (*work.reads, *work.writes):
            if allocation.runtime is not self.runtime:
                allocation.runtime.spoilage.admit(work)
                work.loans = (*work.loans, Loan(allocation, work.describe()))

    def submit_within_step(self, work: Work) -> None:
        """The running step's own work goes ahead of it."""
        if self.step is None or self.step.done:
            raise ClosedError(f"queue {self.name!r} was closed during a transfer")
        work.runtime, work.lane, work.internal = self.runtime, self, True
        self.backlog.insert(self.backlog.index(self.step), work)
        self.runtime.stirred[self] = None
        self.runtime.proceed()

    def advance(self) -> None:
        """Starts what can start. Called only by `Runtime.proceed`."""
        backlog, runtime = self.backlog, self.runtime
        while backlog and not runtime.paused:
            work = backlog[0]
            if work is self.step:
                break
            if not work.done and not self._start(work):
                break
            if work.done or work.sequence:
                self.take_from_backlog()
        if self.timed:
            runtime.recovery.time_head(self)
        if self.flight:
            if backlog or self.timed or runtime.profiler:
                hurry(self.address)
        elif self.closed and not backlog:
            runtime.vacate(self)

    def take_from_backlog(self) -> Work:
        work = self.backlog.popleft()
        _reveal(work)
        return work

    def _start(self, work: Work) -> bool:
        """Starts or fails the work at the head of the backlog, or returns False if it must wait."""
        runtime = self.runtime
        if work.blockers or (work.needs_head and self.flight):
            return False
        if cause := work.obstacle() or runtime.spoilage.affecting(work, starting=True):
            if self.flight:  # which may yet overwrite the spoiled bytes
                return False
            runtime.settle(work, cause=cause)
            return True
        if work.is_step:
            self.step = work
            self.cancel_step = runtime.loop.spawn(
                lambda: self._run_step(work), f"asyncrt-{work.name}", work.context
            )
            return True
        profiler = None if work.internal and work.name != "clock" else runtime.profiler
        if work.scratch is None and (size := work.scratch_bytes + (STAMP_BYTES if profiler else 0)):
            work.scratch = runtime.host_pool.take(size)
            if work.scratch is None:
                self._grow_scratch(work, size)
                return False
        commands = profiler.bracket(work) if profiler else work.build()
        work.sequence = push(self.address, commands)
        if not work.sequence:
            return False
        self.flight.append(work)
        self.timed |= work.timeout is not None
        return True

    def _grow_scratch(self, work: Work, size: int) -> None:
        async def grow() -> None:
            try:
                scratch = await self.runtime.host_pool.allocate(size)
                if not work.done:
                    work.scratch = scratch
            except Exception as error:
                self.runtime.settle(work, error)
            self._growing = False
            self.runtime.stirred[self] = None
            self.runtime.proceed()

        if not self._growing:
            self._growing = True
            self.runtime.loop.spawn(grow, "asyncrt-staging")

    async def _run_step(self, work: Work) -> None:
        runtime = self.runtime
        error: BaseException | None = ClosedError(f"{work.describe()} was cancelled as it ran")
        if work.name == "call":
            current_step.set(work)
        start = time.monotonic_ns()
        try:
            if not work.done:
                result = await work.run()
                work.result, error = (None if work.done else result), None
        except BaseException as raised:
            if runtime.loop.ends_the_task(raised):
                raise
            error, work.raised = shed_frames(raised), work.name == "call"
        finally:
            if runtime.profiler and not work.done:
                runtime.profiler.time_on_host(work, start)
            self.step = self.cancel_step = None
            runtime.settle(work, error)
            runtime.stirred[self] = None
            runtime.proceed()

    def collect(self) -> int:
        status: int = lib.asyncrt_lane_collect(self.native)
        if status:
            self.retire(status)
        return status & _COUNT_MASK

    def retire(self, status: int) -> None:
        """Settles the operations that the counter has passed."""
        runtime, flight = self.runtime, self.flight
        if status & _ATTENTION:
            runtime.mail.deliver()
            if lib.asyncrt_client_damaged(runtime.control.client):
                return  # a failure's message may be among the damage; the recovery settles them
            status &= _COUNT_MASK
        for _ in range(status):
            work = flight.popleft()
            if work.plain and not runtime.spoils:
                work.done = True
                work.held = None
                work.sequence = 0
                runtime.pending -= 1
                runtime.completed += 1
                if work.parked:
                    runtime.loop.wake(work.parked)
            else:
                self.conclude(work)
        if self.backlog or self.timed or self.closed:
            runtime.stirred[self] = None
        if runtime.stirred or runtime.released or runtime.spoils or runtime.untidy:
            runtime.proceed()

    def conclude(self, work: Work, fatal: BaseException | None = None) -> None:
        """Settles work that has left the flight, by finishing or because of `fatal`."""
        runtime = self.runtime
        if not work.done:
            if runtime.profiler and work.started_ns:
                runtime.profiler.read_stamps(work, finished=fatal is None)
            cause = runtime.spoilage.affecting(work)
            errors = [fatal] if fatal else []
            if work.refusal:
                reason = runtime.faults.explain_code(work.refusal)
                message = f"the driver refused {work.describe()}: {reason}"
                errors.append(DriverError(message, code=work.refusal))
            runtime.settle_ranked(work, errors + work.conclude(finished=not errors), cause)
        work.sequence = 0

    def drop(self, work: Work) -> bool:
        """True if the work has not started, and now never will. The caller settles it."""
        if work.sequence:
            return bool(lib.asyncrt_lane_drop(self.native, work.sequence))
        return work is not self.step

    def call_off(self, what_closed: str) -> None:
        """Drops what has not started, and asks the rest to stop."""
        self.closed = True
        if self.cancel_step:
            self.cancel_step()
        # Last first, so that the dispatcher cannot start one whose predecessor was dropped.
        dropped = [work for work in reversed(list(self)) if self.drop(work)]
        for work in reversed(dropped):
            message = f"{what_closed} closed before {work.describe()} started"
            self.runtime.settle(work, ClosedError(message))
        for work in reversed(list(self)):
            work.call_off()
        self.runtime.stirred[self] = None

    def close(self) -> None:
        self.closed = True
        if not self.runtime.closed:
            self.runtime.stirred[self] = None
            self.runtime.proceed()

    def close_soon(self) -> None:
        """From a finalizer. A callback would keep a closed device's memory until it had run."""
        if not self.runtime.closed:
            self.runtime.loop.call_soon(self.close)

    def holds_up(self, awaited: Work) -> bool:
        """Whether that work cannot end before this lane's running step does."""
        assert self.step
        waiting, budget = [awaited], _DEADLOCK_SEARCH
        searched: dict[Lane, int] = {}  # up to which number
        while waiting and budget > 0:
            work = waiting.pop()
            lane = work.lane
            if work.done or lane is None or work.number < searched.get(lane, self.step.number):
                continue
            if lane is self:
                return True
            searched[lane] = work.number + 1
            for ahead in islice(lane.backlog, budget):
                if ahead.number > work.number:
                    break
                waiting += ahead.after
                budget -= 1
        return False

    def running(self) -> Work | None:
        """What the device may be running now."""
        if self.flight and not (head := self.flight[0]).done:
            return head if lib.asyncrt_lane_was_taken(self.native, head.sequence) else None
        return None

    def recall(self) -> None:
        """Takes back what was in flight when the engine ended, to hand it to the next one."""
        while self.flight:
            work = self.flight.pop()
            work.sequence = 0
            self.backlog.appendleft(work)
        self.runtime.stirred[self] = None
