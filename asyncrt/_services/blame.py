"""Once an engine has ended: which kernels are to blame, and what each is told."""

from __future__ import annotations

import os
from collections.abc import Callable

from .._backends.protocol import Fault
from .._engine.hosting import ChildEngine
from .._errors import (
    DriverError,
    HardwareFaultError,
    KernelAbortedError,
    MemoryFaultError,
    OperationCancelledError,
)
from .._operations.launch import KernelWork
from .._resources.runtime import Runtime
from .._scheduler.failures import headline
from .._scheduler.work import Lane, Work

_MAX_INTERRUPTIONS = 20  # of one transfer, which may be what kills the engine
_Accuser = Callable[[KernelWork | None, list[str]], HardwareFaultError]


def running(runtime: Runtime, lane: Lane) -> Work | None:
    """What the device may be running now."""
    head = lane.first
    taken = head and head.sequence and runtime.control.was_taken(lane.index, head.sequence)
    return head if taken else None


async def gather_evidence(runtime: Runtime) -> None:
    """Ends the work that the counters and messages account for."""
    runtime.scheduler.listen(force=True)
    await runtime.pump.catch_up()
    runtime.signals.resolve_in_flight()


def blame(
    runtime: Runtime, overdue: list[Work], dump: str | None, engine: ChildEngine | None = None
) -> BaseException:
    """Fails each kernel that may have been running. Returns what ended the engine."""
    lanes = runtime.scheduler.lanes.values()
    heads = [work for lane in lanes if (work := running(runtime, lane))]
    if runtime.control.damaged:  # nothing says how far each lane got, and no kernel may run twice
        heads = [work for lane in lanes for work in lane.flight()]
    heads += [work for work in overdue if not work.done and work not in heads]
    kernels = [work for work in heads if isinstance(work, KernelWork)]
    verdicts, cause = _judge(runtime, kernels, overdue, dump, engine)
    for work in kernels:
        if work not in verdicts:
            deed = f"was stopped because of {headline(cause)}"
            verdicts[work] = work.error(KernelAbortedError, deed, runtime.supervisor.prospect)
            verdicts[work].__cause__ = cause
    for head in heads:
        head.interruptions += 1
        if not head.may_run_again:
            runtime.scheduler.complete(head, verdicts[head])
        elif head.interruptions > _MAX_INTERRUPTIONS:
            message = f"the engine died each time that it ran {head.describe()}"
            runtime.scheduler.complete(head, DriverError(message))
    return cause


def _judge(
    runtime: Runtime,
    kernels: list[KernelWork],
    overdue: list[Work],
    dump: str | None,
    engine: ChildEngine | None,
) -> tuple[dict[Work, BaseException], BaseException]:
    """The culprits' errors, and the cause that bystanders are given."""
    supervisor, prospect = runtime.supervisor, runtime.supervisor.prospect
    demand, supervisor.demand = supervisor.demand, None
    verdicts: dict[Work, BaseException] = {
        work: work.overdue_error(prospect) for work in kernels if work in overdue
    }
    fault, accuse = runtime.control.fault(), None
    if fault is None and engine and runtime.capabilities.logs_faults:
        fault = runtime.faults.fault_in_log(engine.last_words)  # type: ignore[attr-defined]
    if fault:
        accuse = _explain(runtime, fault, dump)
    elif runtime.control.damaged:
        fault = Fault(0)
        accuse = _accuser(MemoryFaultError, "overwrote the runtime's own memory", [prospect])
    if fault and accuse:
        suspects = [each for each in kernels if each.lane and fault.lane in (None, each.lane.index)]
        names = [work.function.name for work in suspects]
        for work in suspects:
            late, verdicts[work] = verdicts.get(work), accuse(work, names)
            if late:
                verdicts[work].add_note(f"also: {headline(late)}")
        if suspects:
            return verdicts, verdicts[suspects[0]]
        runtime.scheduler.ledger.publish(orphan := accuse(None, []))
        return verdicts, orphan
    if cause := next(iter(verdicts.values()), demand):
        return verdicts, cause
    if overdue:  # and yet it finished before the engine ended
        return verdicts, OperationCancelledError(f"stopping {overdue[0].describe()}")
    return verdicts, DriverError(f"the engine of {runtime.name} {engine and engine.ending}")


def _explain(runtime: Runtime, fault: Fault, dump: str | None) -> _Accuser:
    kind, deed = runtime.faults.explain_fault(fault)
    fields: dict[str, object] = {"code": fault.code, "block": fault.block, "thread": fault.thread}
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
    return _accuser(kind, deed, [*details, runtime.supervisor.prospect], **fields)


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
