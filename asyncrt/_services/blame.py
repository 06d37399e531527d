"""Once an engine has ended: which kernels are to blame, what each is told, and which run again."""

from __future__ import annotations

import time
from typing import NamedTuple

from .._backends.evidence import Fault
from .._engine.hosting import ChildEngine
from .._errors import DriverError, KernelAbortedError, OperationCancelledError
from .._operations.execution import Execution, Suspicion
from .._operations.run import Run
from .._resources.runtime import Runtime
from .._scheduler.failures import headline
from .._scheduler.work import Lane, Work
from .locating import Evidence, Finding, examine
from .reports import Reporter

_MAX_INTERRUPTIONS = 20  # of one transfer, which may be what kills the engine, or of a bystander
_MAX_SUSPICIONS = 4  # times that a kernel runs again as one of several suspects
_LONG_SECONDS = 1.0


class Verdict(NamedTuple):
    error: BaseException
    is_certain: bool = True


def running(runtime: Runtime, lane: Lane) -> Work | None:
    """What the device may be running now."""
    head = lane.first
    if isinstance(head, Run):
        return head if head.worker else None
    taken = head and head.sequence and runtime.control.was_taken(lane.index, head.sequence)
    return head if taken else None


def interrupted(runtime: Runtime, overdue: list[Work]) -> list[Work]:
    lanes = runtime.scheduler.lanes.values()
    heads = [work for lane in lanes if (work := running(runtime, lane))]
    if runtime.control.damaged:  # nothing says how far each lane got, and no kernel may run twice
        heads = [x for x in heads if not x.sequence] + [x for lane in lanes for x in lane.flight()]
    return heads + [work for work in overdue if not work.done and work not in heads]


def executions_among(works: list[Work]) -> list[Execution]:
    return [work for work in works if isinstance(work, Execution)]


async def gather_evidence(
    runtime: Runtime, overdue: list[Work], engine: ChildEngine | None, evidence: Evidence
) -> None:
    """Ends the work that the counters and messages account for, and looks into the rest."""
    runtime.scheduler.listen(force=True)
    runtime.workers.drain()
    await runtime.pump.catch_up()
    runtime.signals.resolve_in_flight()
    await examine(runtime, engine, evidence, executions_among(interrupted(runtime, overdue)))


def blame(
    runtime: Runtime, overdue: list[Work], evidence: Evidence, engine: ChildEngine | None
) -> BaseException:
    """Fails each kernel that may have been running, unless it is to run again on the `engine`'s
    successor. Returns what ended the engine."""
    heads = interrupted(runtime, overdue)
    verdicts, cause = _judge(runtime, executions_among(heads), overdue, evidence)
    is_unexplained = cause is None  # so any of them may have killed the process
    if cause is None:
        cause = DriverError(f"the engine of {runtime.name} {engine and engine.ending}")
    errors: dict[Work, BaseException] = {}
    in_doubt, going_on = list[Execution](), list[Execution]()
    for head in heads:
        head.interruptions += 1
        if not isinstance(head, Execution):
            if head.interruptions > _MAX_INTERRUPTIONS:
                errors[head] = DriverError(
                    f"the engine died each time that it ran {head.describe()}"
                )
            continue
        verdict = verdicts.get(head)
        may_go_on = engine and head.idempotent and not (verdict and verdict.is_certain)
        obstacle = may_go_on and _obstacle(runtime, head, bool(verdict or is_unexplained))
        if may_go_on and not obstacle:
            going_on.append(head)
            in_doubt += [head] if verdict or is_unexplained else []
        else:
            errors[head] = verdict.error if verdict else _aborted(runtime, head, cause)
            if obstacle:
                errors[head].add_note(f"it is idempotent, but was not run again: {obstacle}")
    is_reported = any(work in errors for work in verdicts)
    _update_suspicions(runtime, in_doubt, verdicts, has_other_cause=is_reported or is_unexplained)
    for work in going_on:
        work.start_over()
    if verdicts and not is_reported:  # or a fault that does not come again would go unseen
        runtime.scheduler.ledger.publish(cause)
    for head, error in errors.items():
        runtime.scheduler.complete(head, error)
    if evidence.dump:
        evidence.dump.discard(shows_fault=evidence.fault is not None)
    return cause


def _aborted(runtime: Runtime, work: Execution, cause: BaseException) -> BaseException:
    deed = f"was stopped because of {headline(cause)}"
    error = work.error(KernelAbortedError, deed, runtime.supervisor.prospect)
    error.__cause__ = cause
    return error


def _obstacle(runtime: Runtime, work: Execution, is_suspect: bool) -> str | None:
    """To running an idempotent launch again."""
    if runtime.control.damaged:
        return "later work on its queue may have run"
    if work.interruptions > _MAX_INTERRUPTIONS:
        return f"it was interrupted {work.interruptions} times"
    if is_suspect and work.suspicion and work.suspicion.count >= _MAX_SUSPICIONS:
        return f"it was a suspect {work.suspicion.count + 1} times"
    return work.obstacle_to_starting_over()


def _update_suspicions(
    runtime: Runtime,
    suspects: list[Execution],
    verdicts: dict[Work, Verdict],
    has_other_cause: bool,
) -> None:
    """Running alone holds the device up. So where something else may be the cause, a launch gets
    the benefit of the doubt the first time, and always if it had long been running."""
    culprits = executions_among([work for work, verdict in verdicts.items() if verdict.is_certain])
    if any(work.suspicion for work in culprits):  # which clears the other suspects
        for lane in runtime.scheduler.lanes.values():
            if isinstance(lane.first, Execution) and lane.first.suspicion:
                lane.first.suspicion = None
    for work in suspects:
        start = max(work.running_since(), runtime.supervisor.started_ns)
        seconds = (time.monotonic_ns() - start) / 1e9
        count = work.suspicion.count + 1 if work.suspicion else 1
        if has_other_cause and seconds > _LONG_SECONDS:
            work.suspicion = None
        else:
            work.suspicion = Suspicion(count, seconds, count > 1 or not has_other_cause)


def _judge(
    runtime: Runtime, kernels: list[Execution], overdue: list[Work], evidence: Evidence
) -> tuple[dict[Work, Verdict], BaseException | None]:
    """The errors of those that may be to blame, and the cause that bystanders are given."""
    demand, runtime.supervisor.demand = runtime.supervisor.demand, None
    reporter, verdicts = Reporter(runtime, evidence), dict[Work, Verdict]()
    # A dump stops every kernel, for up to seconds, and that is no fault of theirs.
    names_a_culprit = any(each.sighting.code is not None for each in evidence.findings)
    were_frozen = names_a_culprit and evidence.dump and evidence.dump.has_begun
    for work in kernels:
        if work in overdue and (work.forced or not were_frozen):
            verdicts[work] = Verdict(reporter.overdue(work, _where_stuck(work, evidence)))
    if evidence.fault or runtime.control.damaged:
        suspects = _suspects(kernels, evidence.fault or Fault(0), evidence)
        for work, (others, finding) in suspects.items():
            late, error = verdicts.get(work), reporter.fault(work, others, finding)
            verdicts[work] = Verdict(error, is_certain=len(others) == 1 or late is not None)
            if late:
                error.add_note(f"also: {headline(late.error)}")
        if suspects:
            return verdicts, verdicts[next(iter(suspects))].error
        runtime.scheduler.ledger.publish(orphan := reporter.fault_of_nobody())
        return verdicts, orphan
    if (crashed := evidence.crashed) in kernels and crashed not in verdicts:
        assert crashed
        verdicts[crashed] = Verdict(reporter.crash(crashed, _where_stuck(crashed, evidence)))
    if cause := next((each.error for each in verdicts.values()), demand):
        return verdicts, cause
    if overdue:  # and yet it finished before the engine ended
        return verdicts, OperationCancelledError(f"stopping {overdue[0].describe()}")
    return verdicts, None


def _suspects(
    kernels: list[Execution], fault: Fault, evidence: Evidence
) -> dict[Execution, tuple[list[Execution], Finding | None]]:
    """Each with all that it cannot be told from, itself included, and with what was found."""
    suspects: dict[Execution, tuple[list[Execution], Finding | None]] = {}
    findings = [each for each in evidence.findings if each.sighting.code is not None]
    for finding in sorted(findings, key=lambda each: len(each.launches)):
        for work in finding.launches:
            if work in kernels:
                suspects.setdefault(work, (finding.launches, finding))
    possible = [each for each in kernels if each.lane and fault.lane in (None, each.lane.index)]
    return suspects or dict.fromkeys(possible, (possible, None))


def _where_stuck(work: Execution, evidence: Evidence) -> Finding | None:
    """Nothing, if what was seen may have been another launch."""
    return next((each for each in evidence.findings if each.launches == [work]), None)
