"""The exception task: what ends an engine, and how the device goes on."""

from __future__ import annotations

import contextlib
import logging
import time

from .._engine.hosting import ChildEngine, EngineDiedError
from .._engine.memory import Mapping
from .._errors import AsyncRTError, DeviceLostError, DriverError
from .._resources.allocation import GUARD_BYTE, GUARD_BYTES
from .._resources.runtime import Runtime
from .._resources.supervisor import Engine, is_shortage
from .._scheduler import spoilage
from .._scheduler.failures import Failure, headline
from .._scheduler.scheduler import State
from .._scheduler.work import Work
from .blame import blame, gather_evidence
from .modules import Modules

logger = logging.getLogger("asyncrt")

_START_ATTEMPTS = 5
_SHORTAGE_SECONDS = 60  # for which starts that lack descriptors or memory are tried again
_MAX_QUICK_DEATHS = 10  # of idle engines in a row, each within a second of its start
_DUMP_PATIENCE_NS = 100_000_000
_HEAD_START_SECONDS = 1.0


class Recovery:
    def __init__(self, runtime: Runtime, modules: Modules) -> None:
        self._runtime, self._modules = runtime, modules
        self._scheduler, self._supervisor = runtime.scheduler, runtime.supervisor
        self._quick_deaths = 0
        self._last_start = 0.0, 0  # when, and how much had ended by then
        self._head_start = _HEAD_START_SECONDS

    async def serve_exceptions(self) -> None:
        control = self._runtime.control
        while await self._runtime.pump.await_bell(control.exception_bell, control.arm_exceptions):
            self._scheduler.listen()
            if self._runtime.takes_work and (engine := self._supervisor.engine):
                overdue, demand = self._overdue(engine), self._supervisor.demand
                if overdue or control.damaged or demand or engine.ending or control.fault():
                    await self._recover(engine, overdue)

    def _overdue(self, engine: Engine) -> list[Work]:
        """Also sets the alarm for the next deadline."""
        control, lanes, now = self._runtime.control, self._scheduler.lanes, time.monotonic_ns()
        if control.fault_is_coming and isinstance(engine, ChildEngine):  # a dump is being written
            control.set_deadline(now + _DUMP_PATIENCE_NS if engine.ending is None else 0)
            return []
        self._scheduler.poll()  # the loop may have been away while they finished in time
        deadlines = {}
        for lane in lanes.values():
            if lane.deadline and (work := lane.first) and work.sequence > lane.finished:
                if work.timeout:  # waiting for a turn, or behind the driver, does not count
                    start = control.held_until(lane.index, work.sequence)
                    lane.deadline = max(lane.deadline, start + int(work.timeout * 1e9))
                deadlines[work] = lane.deadline
        control.set_deadline(min(deadlines.values(), default=0))
        return [work for work, deadline in deadlines.items() if deadline <= now]

    async def _recover(self, engine: Engine, overdue: list[Work]) -> None:
        runtime, dump = self._runtime, self._supervisor.core_dump
        self._scheduler.suspend()
        runtime.control.halt()
        if isinstance(engine, ChildEngine):
            engine.kill()
            with contextlib.suppress(OSError):  # it starts up while the old one is torn down
                self._supervisor.spawn()
            await self._supervisor.reap(engine)
        if not runtime.closed:
            await gather_evidence(runtime)
        if runtime.closed:
            return
        if not isinstance(engine, ChildEngine):
            cause = blame(runtime, overdue, None)
            self.lose(f"{headline(cause)}. A device opened with isolated=True survives this", cause)
            return
        cause = blame(runtime, overdue, dump, engine)
        logger.info("%s is recovering from %s", runtime.name, headline(cause))
        self._supervisor.recoveries += 1
        self._scheduler.recall()
        runtime.control.reset(self._supervisor.thread_per_lane)
        self._note_losses(cause)
        await self._restart(engine, cause)

    def _note_losses(self, cause: BaseException) -> None:
        runtime = self._runtime
        self._modules.note_loss(cause)
        if all(slab.backing for slab in runtime.device_pool.slabs):
            return
        forgotten = DriverError(
            f"{runtime.name} cannot keep its memory through a recovery; write the buffer again, "
            'or create it with memory="host"'
        )
        forgotten.__cause__ = cause
        failure = Failure(forgotten)
        for allocation in runtime.device_pool.allocations():
            if allocation.dies_with_engine:
                spoilage.lose(allocation.whole, failure)

    async def _restart(self, old: ChildEngine, cause: BaseException) -> None:
        scheduler, supervisor = self._scheduler, self._supervisor
        (started, ended), began = self._last_start, time.monotonic()
        quick = began - started < 1 and scheduler.completed + scheduler.failed == ended
        self._quick_deaths = self._quick_deaths + 1 if quick else 0
        problem: BaseException | str = f"it {old.ending} as soon as it started, time after time"
        attempts = _START_ATTEMPTS if self._quick_deaths < _MAX_QUICK_DEATHS else 0
        while attempts and self._runtime.takes_work:
            try:
                engine = supervisor.spawn() if supervisor.engine is old else supervisor.engine
                assert engine
                await self.bring_up(engine)
            except (AsyncRTError, EngineDiedError, OSError) as error:
                assert isinstance(supervisor.engine, ChildEngine)
                await supervisor.reap(old := supervisor.engine)
                died = isinstance(error, EngineDiedError)
                problem = " ".join(["it", str(old.ending), *old.last_words[-1:]]) if died else error
                if is_shortage(error) and (waited := time.monotonic() - began) < _SHORTAGE_SECONDS:
                    await self._runtime.loop.sleep(min(0.01 + waited / 4, 1))
                else:
                    attempts -= 1
            else:
                self._last_start = time.monotonic(), scheduler.completed + scheduler.failed
                self._resume()
                return
        if isinstance(supervisor.engine, ChildEngine):
            await supervisor.reap(supervisor.engine)
        self.lose(f"its engine cannot restart: {problem}", cause)

    async def bring_up(self, engine: Engine) -> None:
        """Gives a new engine all that the device has, and starts it."""
        runtime, supervisor = self._runtime, self._supervisor
        await supervisor.open(engine)
        for slab in [slab for pool in runtime.pools for slab in pool.slabs]:
            if isinstance(slab.backing, Mapping):
                await supervisor.ask(engine, "share", slab.backing.extent)
            else:
                await supervisor.ask(engine, "adopt", slab.address, slab.size, slab.backing)
        patches = await self._modules.reload(engine)
        # A kernel that faulted may have gone through a guard first. The next one is not to blame.
        for pool in runtime.pools if runtime.options.checked else ():
            guards = (guard for each in pool.allocations() for guard in each.guards())
            patches += [(guard, GUARD_BYTE, GUARD_BYTES) for guard in guards]
        if patches:
            await supervisor.ask(engine, "paint", patches)
        self._scheduler.check_open()
        runtime.control.reset(supervisor.thread_per_lane)
        await supervisor.ask(engine, "start", runtime.options.cores)

    def _resume(self) -> None:
        """Interrupted requests and transfers go before any kernel. One that is retried as soon as
        it faults would otherwise never leave them the time to finish."""
        scheduler, supervisor = self._scheduler, self._supervisor
        engine, requests = supervisor.engine, set(supervisor.requests)
        heads = (lane.step or lane.first for lane in scheduler.lanes.values())
        transfers = [x for x in heads if x and x.overwrites and (x.runs_on_host or x.interruptions)]

        async def catch_up() -> None:
            deadline = time.monotonic() + self._head_start
            while scheduler.state is State.CATCHING_UP and supervisor.engine is engine:
                late = time.monotonic() > deadline
                if late or not (requests & supervisor.requests or any(map(is_going, transfers))):
                    self._head_start = 2 * self._head_start if late else _HEAD_START_SECONDS
                    scheduler.resume()
                else:
                    await self._runtime.loop.sleep(0.001)

        def is_going(work: Work) -> bool:
            return bool(work.lane and (work.sequence or work is work.lane.step))

        scheduler.resume(catching_up=bool(requests or transfers))
        supervisor.announce()
        if requests or transfers:
            self._runtime.loop.spawn(catch_up, "asyncrt-catch-up")

    def lose(self, reason: str, cause: BaseException | None) -> None:
        runtime = self._runtime
        if not runtime.takes_work:
            return
        error = DeviceLostError(f"{runtime.name} is lost: {reason}")
        error.__cause__ = cause
        self._scheduler.stop(State.LOST, error)
        runtime.control.halt()
        runtime.control.set_deadline(0)
        self._supervisor.end_children()
        self._scheduler.ledger.publish(error)
        self._scheduler.fail_all()
        runtime.signals.fail_waits()
        self._supervisor.announce()
