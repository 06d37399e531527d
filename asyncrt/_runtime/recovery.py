"""What ends an engine, who is to blame for it, and how the device goes on."""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._backends.protocol import Fault
from .._engine.control import lib
from .._engine.hosting import ChildEngine, EngineDiedError
from .._errors import (
    AsyncRTError,
    DeviceLostError,
    DriverError,
    HardwareFaultError,
    KernelAbortedError,
    KernelTimeoutError,
    MemoryFaultError,
    OperationCancelledError,
    duplicate,
)
from .failures import Failure, headline
from .launch import KernelWork
from .work import Span, Work

if TYPE_CHECKING:
    from .lane import Lane
    from .runtime import Runtime

logger = logging.getLogger("asyncrt")

_START_ATTEMPTS = 5
_MAX_INTERRUPTIONS = 20  # of one transfer, which may be what kills the engine
_MAX_QUICK_DEATHS = 10  # of idle engines in a row, each within a second of its start
_DUMP_PATIENCE_NS = 100_000_000


class Recovery:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._deadlines: dict[Lane, tuple[int, Work]] = {}
        self._alarm = 0
        self._demand: BaseException | None = None
        self._quick_deaths = 0
        self._last_start = 0.0, 0  # when, and how much had completed by then

    @staticmethod
    def is_fatal(error: BaseException) -> bool:
        return isinstance(error, HardwareFaultError | KernelTimeoutError | KernelAbortedError)

    @property
    def prospect(self) -> str:
        """The last line of a fatal error."""
        if self._runtime.options.isolated:
            return "the device goes on with a new engine"
        return "the device is lost; one opened with isolated=True survives this"

    def time_head(self, lane: Lane) -> None:
        """Starts the clock of the work that has reached the head of the lane."""
        head = lane.flight[0] if lane.flight else None
        if head is None or head.done or head.timeout is None:
            self._deadlines.pop(lane, None)
            lane.timed = head is not None
        elif self._deadlines.get(lane, (0, None))[1] is not head:
            deadline = time.monotonic_ns() + int(head.timeout * 1e9)
            self._deadlines[lane] = deadline, head
            if not self._alarm or deadline < self._alarm:
                self._set_alarm(deadline)

    def stop_soon(self, work: Work) -> None:
        """Gives the work a timeout of zero, from when it is at the head of its lane."""
        assert work.lane
        work.timeout, work.lane.timed = 0.0, True
        if self._deadlines.get(work.lane, (0, None))[1] is work:
            del self._deadlines[work.lane]
        self.time_head(work.lane)
        lib.asyncrt_client_hurry(self._runtime.control.client)

    def _set_alarm(self, deadline: int) -> None:
        self._alarm = deadline
        lib.asyncrt_client_set_deadline(self._runtime.control.client, min(deadline, 2**63))

    def _overdue(self) -> list[Work]:
        now = time.monotonic_ns()
        if not self._alarm or now < self._alarm:
            return []
        if self._runtime.control.fault_is_coming and isinstance(
            engine := self._runtime.supervisor.engine, ChildEngine
        ):
            self._set_alarm(now + _DUMP_PATIENCE_NS if engine.ending is None else 0)
            return []
        for lane, (deadline, work) in self._deadlines.items():  # waiting for a turn does not count
            start = lib.asyncrt_lane_held_back_until(lane.native, work.sequence)
            if work.timeout:
                self._deadlines[lane] = max(deadline, start + int(work.timeout * 1e9)), work
        self._runtime.collect()  # the loop may have been away while they finished in time
        self._set_alarm(min((deadline for deadline, _ in self._deadlines.values()), default=0))
        return [work for at, work in self._deadlines.values() if at <= now and not work.done]

    def demand(self, cause: BaseException) -> None:
        """Ends the engine as a fault would."""
        self._demand = cause
        self._runtime.paused = True
        self._runtime.control.exception_bell.ring()

    async def check(self) -> None:
        """Called by the exception task each time that it wakes."""
        runtime = self._runtime
        engine, control = runtime.supervisor.engine, runtime.control
        if runtime.lost or engine is None:
            return
        overdue = self._overdue()
        damaged = lib.asyncrt_client_damaged(control.client)
        if not (overdue or damaged or self._demand or engine.ending or control.fault()):
            return
        runtime.paused = True
        control.halt()
        if not isinstance(engine, ChildEngine):
            cause = self.blame(overdue, None)
            self.lose(f"{headline(cause)}. A device opened with isolated=True survives this", cause)
            return
        engine.kill()
        dump = runtime.supervisor.core_dump
        with contextlib.suppress(OSError):  # it starts up while the old one is torn down
            runtime.supervisor.spawn()
        await runtime.loop.in_thread(engine.wait)
        if runtime.closed:
            return
        cause = self.blame(overdue, dump, engine)
        logger.info("%s is recovering from %s", runtime.name, headline(cause))
        self._start_afresh(cause)
        await self._restart(engine, cause)

    def blame(
        self, overdue: list[Work], dump: str | None, engine: ChildEngine | None = None
    ) -> BaseException:
        """Settles what the counters prove, then fails each kernel that may have been running."""
        runtime = self._runtime
        runtime.mail.deliver()
        runtime.collect()
        runtime.signals.resolve_lent()
        heads = [work for lane in runtime.lanes.values() if (work := lane.running())]
        if lib.asyncrt_client_damaged(runtime.control.client):
            # Nothing says how far each lane got, and no kernel may run twice.
            flying = (work for lane in runtime.lanes.values() for work in lane.flight)
            heads = [work for work in flying if not work.done]
        heads += [work for work in overdue if not work.done and work not in heads]
        running = [work for work in heads if isinstance(work, KernelWork)]
        fault = runtime.control.fault()
        if fault is None and engine and hasattr(runtime.faults, "fault_in_log"):
            fault = runtime.faults.fault_in_log(engine.last_words)
        verdicts, cause = self._judge(running, overdue, fault, dump, engine)
        for work in heads:
            work.interruptions += 1
            if isinstance(work, KernelWork):
                verdict = verdicts.get(work) or work.error(
                    KernelAbortedError, f"was stopped because of {headline(cause)}", self.prospect
                )
                if work not in verdicts:
                    verdict.__cause__ = cause
            elif work.interruptions > _MAX_INTERRUPTIONS:
                verdict = DriverError(f"the engine died each time that it ran {work.describe()}")
            else:
                continue
            assert work.lane
            work.lane.flight.remove(work)
            work.lane.conclude(work, verdict)
        return cause

    def _judge(
        self,
        running: list[KernelWork],
        overdue: list[Work],
        fault: Fault | None,
        dump: str | None,
        engine: ChildEngine | None,
    ) -> tuple[dict[KernelWork, BaseException], BaseException]:
        """The culprits' errors, and the cause that bystanders are given."""
        runtime = self._runtime
        demand, self._demand = self._demand, None
        verdicts: dict[KernelWork, BaseException] = {
            work: work.overdue_error(self.prospect) for work in running if work in overdue
        }
        accuse = None
        if fault:
            accuse = self._fault_error(fault, dump)
        elif lib.asyncrt_client_damaged(runtime.control.client):
            fault = Fault(0)
            accuse = _accuser(
                MemoryFaultError, "overwrote the runtime's own memory", [self.prospect]
            )
        if fault and accuse:
            suspects = [w for w in running if w.lane and fault.lane in (None, w.lane.index)]
            names = [work.function.name for work in suspects]
            for work in suspects:
                late, verdicts[work] = verdicts.get(work), accuse(work, names)
                if late:
                    verdicts[work].add_note(f"also: {headline(late)}")
            if suspects:
                return verdicts, verdicts[suspects[0]]
            runtime.ledger.publish(orphan := accuse(None, []))
            return verdicts, orphan
        if cause := next(iter(verdicts.values()), demand):
            return verdicts, cause
        if overdue:  # and yet it finished before the engine ended
            return verdicts, OperationCancelledError(f"stopping {overdue[0].describe()}")
        return verdicts, DriverError(f"the engine of {runtime.name} {engine and engine.ending}")

    def _fault_error(self, fault: Fault, dump: str | None) -> _Accuser:
        runtime = self._runtime
        kind, deed = runtime.faults.explain_fault(fault)
        fields: dict[str, object] = {
            "code": fault.code,
            "block": fault.block,
            "thread": fault.thread,
        }
        details = []
        if fault.address is not None and issubclass(kind, MemoryFaultError):
            fields["address"] = fault.address
            details.append(f"at address {fault.address:#x}")
            nearby = (pool.nearest(fault.address) for pool in runtime.pools)
            if allocation := next(filter(None, nearby), None):
                offset = fault.address - allocation.address
                fields |= {"buffer": allocation.label, "offset": offset}
                details[-1] += f", byte offset {offset:,} of {allocation.label}"
        if dump and not fault.dump_failure and os.path.exists(dump):
            fields["core_dump"] = dump
            details.append(f"core dump: {dump}")
        elif dump:
            step = fault.dump_failure or "creating the file: the driver wrote none"
            details.append(f"the core dump {dump} failed at {step}")
        return _accuser(kind, deed, [*details, self.prospect], **fields)

    def _start_afresh(self, cause: BaseException) -> None:
        runtime = self._runtime
        runtime.recoveries += 1
        self._deadlines.clear()
        self._set_alarm(0)
        for lane in runtime.lanes.values():
            lane.recall()
        runtime.supervisor.reset_control()
        runtime.modules.note_loss(cause)
        forgotten = DriverError(
            f"{runtime.name} cannot keep its memory through a recovery; write the buffer again, "
            'or create it with memory="host"'
        )
        forgotten.__cause__ = cause
        failure = Failure(forgotten)
        for allocation in list(runtime.device_pool.allocations.values()):
            if allocation.dies_with_engine:
                runtime.spoilage.lose(Span(allocation, 0, allocation.nbytes), failure)
        runtime.proceed()

    async def _restart(self, old: ChildEngine, cause: BaseException) -> None:
        runtime, supervisor = self._runtime, self._runtime.supervisor
        started, completed = self._last_start
        quick = time.monotonic() - started < 1 and runtime.completed + runtime.failed == completed
        self._quick_deaths = self._quick_deaths + 1 if quick else 0
        problem: BaseException | str = f"it {old.ending} as soon as it started, time after time"
        for _ in range(_START_ATTEMPTS if self._quick_deaths < _MAX_QUICK_DEATHS else 0):
            engine = supervisor.engine
            try:
                engine = supervisor.spawn() if engine is old else engine
                assert isinstance(engine, ChildEngine)
                await supervisor.bring_up(engine)
            except (AsyncRTError, EngineDiedError, OSError) as error:
                assert isinstance(engine, ChildEngine)
                (old := engine).kill()
                await runtime.loop.in_thread(old.wait)
                died = isinstance(error, EngineDiedError)
                problem = " ".join(["it", str(old.ending), *old.last_words[-1:]]) if died else error
                continue
            self._last_start = time.monotonic(), runtime.completed + runtime.failed
            runtime.stirred |= dict.fromkeys(runtime.lanes.values())
            runtime.proceed()
            return
        if isinstance(supervisor.engine, ChildEngine):
            supervisor.engine.kill()
        self.lose(f"its engine cannot restart: {problem}", cause)

    def lose(self, reason: str, cause: BaseException | None) -> None:
        runtime = self._runtime
        runtime.lost = error = DeviceLostError(f"{runtime.name} is lost: {reason}")
        error.__cause__ = cause
        runtime.express, runtime.paused = None, True
        runtime.control.halt()
        self._set_alarm(0)
        runtime.ledger.publish(error)
        self.fail_everything(lambda work: duplicate(error))
        runtime.supervisor.announce()

    def fail_everything(self, error_for: Callable[[Work], BaseException]) -> None:
        """No engine will finish any of it."""
        runtime = self._runtime
        for lane in list(runtime.lanes.values()):
            # A kernel that cannot be stopped keeps what it uses, and is asked to stop by itself.
            runtime.abandoned += [(work.held, work.spans(), work.scratch) for work in lane.flight]
            while lane.flight:
                work = lane.flight.popleft()
                sequence = work.sequence
                lane.conclude(work, error_for(work))
                runtime.control.status(lane.index, sequence).cancel_requested = 1
            while lane.backlog:
                work = lane.take_from_backlog()
                runtime.settle(work, error_for(work))
            if lane.cancel_step:
                lane.cancel_step()
        runtime.signals.fail_waits(error_for)
        runtime.proceed()
        runtime.control.write_off()


_Accuser = Callable[[KernelWork | None, list[str]], HardwareFaultError]


def _accuser(
    kind: type[HardwareFaultError], deed: str, details: list[str], **fields: object
) -> _Accuser:
    def accuse(work: KernelWork | None, suspects: list[str]) -> HardwareFaultError:
        if work is None:
            message = f"a kernel {deed}, but none of this device's own was running"
            return kind("\n  ".join([message, *details]), suspects=[], **fields)
        if len(suspects) == 1:
            return work.error(kind, deed, *details, suspects=suspects, **fields)
        names = ", ".join(dict.fromkeys(suspects))
        doubt = f"the hardware does not say which of these it was: {names}"
        deed_of_one = f"or one running beside it {deed}"
        return work.error(kind, deed_of_one, doubt, *details, suspects=suspects, **fields)

    return accuse
