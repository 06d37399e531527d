"""An open device's state, and the rules by which its operations end."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

from .._backends import driver_module, faults_module
from .._backends.protocol import DeviceInfo
from .._engine.control import Control, hurry, lib
from .._errors import (
    AsyncRTError,
    ClosedError,
    DependencyError,
    DeviceLostError,
    OperationCancelledError,
    QueueFullError,
    duplicate,
)
from .._loop import Loop
from .failures import Failure, Ledger, headline
from .lane import Lane
from .mail import Mail
from .modules import Modules
from .pool import Pool
from .profiling import Profiler
from .recovery import Recovery
from .signals import Signals
from .spoilage import Spoilage
from .spoils import Spoils
from .supervisor import Supervisor
from .work import Work

MAX_QUEUES = 1000  # the remaining lanes are the runtime's own


@dataclasses.dataclass(frozen=True)
class Options:
    backend: str
    ordinal: int
    isolated: bool
    checked: bool
    profile: bool
    timeout: float | None
    echo: bool
    core_dump: str | None
    cores: frozenset[int]
    max_pending: int


class Runtime:
    # The hot path uses these, most of them from C: see bindings/packer/fields.c.
    __slots__ = (
        "__dict__",
        "__weakref__",
        "completed",
        "express",
        "loop",
        "max_pending",
        "paused",
        "pending",
        "sleepers_came",
        "spoils",
        "token",
        "untidy",
    )

    info: DeviceInfo

    def __init__(self, options: Options, loop: Loop, control: Control | None = None) -> None:
        self.options, self.loop = options, loop
        self.name = "cpu" if options.backend == "cpu" else f"{options.backend}:{options.ordinal}"
        self.token = object()  # stands for this device where a reference would make a cycle
        self.thread = threading.get_ident()
        self.express: int | None = self.thread  # that thread, while the device takes work
        self.closed = self.forked = False
        self.lost: DeviceLostError | None = None
        self.paused = True  # no engine is ready for packets
        self.pending = self.completed = self.failed = self.recoveries = 0
        self.max_pending = min(options.max_pending, sys.maxsize)

        self.lanes: dict[int, Lane] = {}
        self._vacant: list[int] = []
        self.stirred: dict[Lane, None] = {}  # lanes that may be able to advance
        self.released: deque[Work] = deque()  # ended work whose dependants have not been told
        self._proceeding = False
        self.sleepers_came = self.relayed = False  # reasons for the signal task to keep polling
        self.untidy = False  # something should be given back once the device is idle
        self.spoils: dict[int, Spoils] = {}
        self.abandoned: list[object] = []  # what kernels that could not be stopped were using
        self.may_linger = len(os.sched_getaffinity(0)) > 2

        self.faults = faults_module(options.backend)
        self.host_pool = self.device_pool = Pool(self, on_host=True)
        if not driver_module(options.backend).SHARES_HOST_MEMORY:
            self.device_pool = Pool(self, on_host=False)
        self.pools = list(dict.fromkeys([self.device_pool, self.host_pool]))
        self.control = control or Control()
        self.ledger = Ledger(loop)
        self.spoilage = Spoilage(self)
        self.supervisor = Supervisor(self)
        self.recovery = Recovery(self)
        self.modules = Modules(self)
        self.signals = Signals(self)
        self.mail = Mail(self)
        self.profiler = Profiler(self) if options.profile else None
        self.service = self.open_lane("(service)")  # for work that belongs to no queue

    def check_thread(self) -> None:
        if self.forked:
            raise ClosedError(f"{self.name} belongs to the parent of this forked process")
        if threading.get_ident() != self.thread:
            raise RuntimeError(
                f"{self.name} belongs to the thread whose event loop opened it; reach it through "
                "trio.from_thread or asyncio.run_coroutine_threadsafe"
            )

    def check_loop(self) -> None:
        """Before waiting for anything. One thread can run several loops in turn."""
        self.check_thread()
        if not (self.closed or self.loop.is_current()):
            raise RuntimeError(f"{self.name} belongs to the event loop that opened it")

    def check_usable(self) -> None:
        if self.express != threading.get_ident():
            self.check_thread()
            raise duplicate(self.lost) if self.lost and not self.closed else self.closed_error()

    def closed_error(self) -> ClosedError:
        return ClosedError(f"{self.name} is closed")

    def check_room(self) -> None:
        if self.pending >= self.max_pending:
            self.collect()
        if self.pending >= self.max_pending:
            raise QueueFullError(
                f"{self.name} has {self.pending:,} unfinished operations, which is its "
                "max_pending; await some of them first"
            )

    def open_lane(self, name: str, priority: int = 0) -> Lane:
        # The lowest index, since a launch on CUDA pays a byte of shared memory for each.
        self._vacant.sort(reverse=True)
        index = self._vacant.pop() if self._vacant else len(self.lanes)
        if index >= lib.ASYNCRT_LANES:
            raise QueueFullError(f"{self.name} has no room for another queue; close some first")
        lane = self.lanes[index] = Lane(self, index, name, priority)
        return lane

    def vacate(self, lane: Lane) -> None:
        if self.lanes.get(lane.index) is lane and lane.step is None:
            del self.lanes[lane.index]
            self._vacant.append(lane.index)

    def unfinished(self) -> Iterator[Work]:
        return (work for lane in list(self.lanes.values()) for work in lane)

    def is_idle(self) -> bool:
        return not any(lane.flight or lane.backlog for lane in self.lanes.values())

    def oldest_number(self) -> float:
        heads = (works for lane in self.lanes.values() for works in (lane.flight, lane.backlog))
        return min((works[0].number for works in heads if works), default=math.inf)

    def collect(self) -> int:
        """Retires whatever has finished."""
        return sum(self.lanes[index].collect() for index in self.control.finished_lanes())

    def attach(self, work: Work, after: list[Work]) -> None:
        work.after = after
        for earlier in after:
            if earlier.failure:
                self.settle(work, cause=earlier.failure)
                return
        for earlier in after:
            if not earlier.done:
                work.blockers += 1
                earlier.plain = False
                if earlier.dependants is None:
                    earlier.dependants = []
                earlier.dependants.append(work)
                if earlier.lane:
                    hurry(earlier.lane.address)

    def settle(
        self, work: Work, error: BaseException | None = None, cause: Failure | None = None
    ) -> None:
        """Gives the work its outcome, unless it has one. The caller then calls `proceed`."""
        if work.done:
            return
        if cause and error is None:
            error = self._dependency_error(work, cause)
        work.done, work.plain = True, False
        if error is not None:
            work.failure, work.result = Failure(error, work, cause), None
        if work.lane and not work.internal:
            self._account(work)
        work.ended()
        if work.parked:
            self.loop.wake(work.parked)
        if work.dependants:
            self.released.append(work)

    def settle_ranked(self, work: Work, errors: list[BaseException], cause: Failure | None) -> None:
        """Settles with the first of the errors; the others become its notes."""
        if errors and (stranded_by := vars(errors[-1]).pop("failure", None)):
            cause = cause or (stranded_by if len(errors) == 1 else None)
        # A kernel that ran on spoiled input is reported as if it had not run, so that the outcome
        # does not depend on timing, unless it took the engine with it.
        if cause and not (errors and self.recovery.is_fatal(errors[0])):
            first, others = self._dependency_error(work, cause), errors
            if errors:
                self.ledger.publish(errors[0])
        elif errors:
            first, others = errors[0], errors[1:] + ([cause.root.error] if cause else [])
            cause = None
        else:
            self.settle(work)
            return
        for other in others:
            first.add_note(f"also: {headline(other)}")
        self.settle(work, first, cause)

    @staticmethod
    def _dependency_error(work: Work, cause: Failure) -> BaseException:
        first = cause.root.error
        error = DependencyError(f"{work.describe()} depends on a failure: {headline(first)}")
        error.__cause__ = first
        return error

    def _account(self, work: Work) -> None:
        self.pending -= 1
        if failure := work.failure:
            self.failed += 1
            self.ledger.record(work, failure)
            stopped = failure.is_refusal or isinstance(failure.error, OperationCancelledError)
            ran = failure.root is failure and not stopped
            for span in work.spans()[1]:
                span.allocation.runtime.spoilage.spoil(span, failure.root, work.number, ran)
        else:
            self.completed += 1
            if work.overwrites:
                for span in work.writes:
                    span.allocation.runtime.spoilage.overwritten(span, work.number)
        if self.profiler:
            self.profiler.record(work)

    def cancel(self, work: Work, force: bool) -> None:
        self.check_thread()
        if work.done:
            return
        if work.lane is None or work.lane.drop(work):
            message = f"{work.describe()} was cancelled before it started"
            self.settle(work, OperationCancelledError(message))
            if work.lane:
                self.stirred[work.lane] = None
            self.proceed()
        else:
            work.interrupt(force)

    def proceed(self) -> None:
        """Follows up on what has ended. A loop, since a chain of dependants may be long."""
        if self._proceeding:
            return
        self._proceeding = True
        try:
            while self.released or self.stirred:
                while self.released:
                    self._release(self.released.popleft())
                if self.stirred:
                    self.stirred.popitem()[0].advance()
        finally:
            self._proceeding = False
        if self.spoils:
            self.spoilage.purge()
        if self.untidy and self.express and self.is_idle():
            self.untidy = False
            self.in_background(self._tidy)

    def _release(self, work: Work) -> None:
        dependants, work.dependants = work.dependants or [], None
        for dependant in dependants:
            dependant.blockers -= 1
            runtime = dependant.runtime
            if work.failure:
                runtime.settle(dependant, cause=work.failure)
            if dependant.lane and (dependant.done or not dependant.blockers):
                runtime.stirred[dependant.lane] = None
                runtime.relayed = runtime.options.backend != "cpu"  # whose kernels need the core
            runtime.proceed()

    def tidy_soon(self) -> None:
        """From any thread or finalizer."""
        if self.express:
            self.untidy = True
            self.loop.call_soon(self.proceed)

    async def _tidy(self) -> None:
        await self.modules.unload_unused()
        for pool in self.pools:
            await pool.trim(dedicated_only=True)

    def in_background(self, chore: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            with suppress(AsyncRTError):  # the device has gone, and the chore with it
                await chore()

        self.loop.spawn(run, "asyncrt-chore")

    async def drain(self, lanes: list[Lane]) -> None:
        """Waits for all work so far."""
        self.check_loop()
        markers = []
        for lane in lanes:
            if lane.backlog or (lane.flight and lane.flight[-1].done):
                markers.append(marker := Work())
                marker.internal = True
                lane.submit(marker)
            elif lane.flight:
                markers.append(lane.flight[-1])
        await self.loop.checkpoint()
        while markers:
            marker = markers.pop()
            await marker.wait(receive=False)
            if marker.failure and next(iter(marker.lane or ()), marker).number < marker.number:
                assert marker.lane
                await self.drain([marker.lane])  # it was dropped, and so ended out of turn
