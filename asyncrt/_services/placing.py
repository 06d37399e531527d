"""Makes the objects of `Device.place`: first as a run, and then again in each new engine.

A new engine makes them before it takes any work. So whatever goes wrong there is theirs alone.
"""

from __future__ import annotations

import logging
import signal
import weakref
from typing import Any

from .._backends import faults_module
from .._backends.evidence import Fault
from .._engine.hosting import ChildEngine, EngineDiedError
from .._errors import AsyncRTError, DriverError, KernelAbortedError, KernelTimeoutError
from .._functions.messages import Body, Job, Kind
from .._interrupts import uninterruptible
from .._loop import Event
from .._operations.outcome import Outcome
from .._operations.run import Run
from .._resources.borrowed import Remote
from .._resources.placements import Placement
from .._resources.runtime import Runtime
from .._resources.workers import Worker
from .._scheduler.failures import headline
from .._scheduler.work import Work
from .stacks import read_stacks

logger = logging.getLogger("asyncrt")

# With no timeout, making an object again may take so many times as long as at first, or so long.
_SLOWDOWN, _LEAST_SECONDS = 10, 60


class PlacingEndedEngineError(EngineDiedError):
    """It says nothing of whether another engine can start."""


@uninterruptible
def submit_placing(runtime: Runtime, work: Run, placement: Placement) -> None:
    """In no queue, but after the work that is to write its arguments."""
    scheduler, work.placement = runtime.scheduler, placement
    writers = (x.allocation.contents.writer_of(x.start, x.end) for x in placement.call.spans)
    work.declare(after=tuple(dict.fromkeys(filter(None, writers))))
    lane = scheduler.open_lane("(placing)")
    lane.is_background = True  # as compiling is, or one whose caller has left could hang closing
    scheduler.submit(lane, work)
    scheduler.close_lane(lane)
    weakref.finalize(placement, _forget_soon, runtime, placement.key).atexit = False


def _forget_soon(runtime: Runtime, key: int) -> None:
    """From a finalizer."""

    def forget() -> None:
        if runtime.takes_work:
            runtime.supervisor.in_background(lambda: runtime.supervisor.tell("forget", key))

    if runtime.takes_work:
        runtime.loop.call_soon(forget)


class _Job:
    """A worker's client."""

    outcome: Outcome | None = None
    refusal: AsyncRTError | None = None
    is_done = False

    def __init__(self, runtime: Runtime, worker: Worker, name: str) -> None:
        self._worker, self._name, self.ended = worker, name, Event(runtime.loop)
        worker.client = self

    def receive(self, head: tuple[Any, ...], body: Body) -> None:
        if head[0] == Kind.OUTCOME:  # which for this job is an exception
            self.outcome = Outcome(self._name, head, body)
            if self.outcome.sizes:
                self._worker.send((Kind.MEMORY, []))
        elif head[0] == Kind.DONE:
            self.refusal, self.is_done, self._worker.client = head[1], True, None
            self.ended.set()

    def lose_worker(self) -> None:
        self.ended.set()


async def place_again(runtime: Runtime, engine: ChildEngine, placement: Placement) -> None:
    """Records the outcome, or else raises `EngineDiedError`."""
    error = (
        placement.fatal or _obstacle(engine, placement) or await _run(runtime, engine, placement)
    )
    placement.outcomes[engine] = error
    if error is not None and not placement.fatal:
        _warn(runtime, placement, error)


def _warn(runtime: Runtime, placement: Placement, error: BaseException) -> None:
    name, reason = placement.call.name, headline(error)
    logger.warning("%s could not place %s() in a new engine: %s", runtime.name, name, reason)


def _obstacle(engine: ChildEngine, placement: Placement) -> BaseException | None:
    try:
        for other in placement.call.placements:
            other.check(engine)
        for span in placement.call.spans:
            span.allocation.check(Work(), span)
            if span.allocation.dies_with_engine:
                return DriverError('a recovery loses its buffers; create them with memory="host"')
    except AsyncRTError as error:
        return error.with_traceback(None)
    return None


async def _run(runtime: Runtime, engine: ChildEngine, placement: Placement) -> BaseException | None:
    call, memory = placement.call, []
    for allocation, start, end in call.spans:
        is_remote = isinstance(allocation, Remote)
        base = await allocation.address_in(engine) if is_remote else allocation.address  # type: ignore[attr-defined]
        memory.append((base + start, end - start))
    worker = runtime.workers.find(engine, 0, 0) or await runtime.workers.open(0, engine)
    limit = runtime.options.timeout or max(_SLOWDOWN * placement.seconds, _LEAST_SECONDS)
    job = _Job(runtime, worker, call.name)
    fields = Job(
        call.name, memory, [], [], placement.key, False, limit, runtime.workers.news_for(worker)
    )
    worker.send((Kind.JOB, *fields), call.pickled)
    await job.ended.wait()
    runtime.scheduler.check_open()
    error = (await runtime.loop.in_thread(job.outcome.load))[1] if job.outcome else None
    if job.is_done and not job.refusal:
        placement.was_killed = False
        return error
    await runtime.supervisor.reap(engine)
    if engine.status == -signal.SIGKILL and not (job.refusal or placement.was_killed):
        placement.was_killed = True  # perhaps from outside, so it has one more try
    else:
        placement.fatal = await _explain(runtime, engine, call.name, job.refusal, limit)
        placement.fatal.__cause__ = error
        _warn(runtime, placement, placement.fatal)
    raise PlacingEndedEngineError


async def _explain(
    runtime: Runtime, engine: ChildEngine, name: str, refusal: AsyncRTError | None, limit: float
) -> BaseException:
    stacks = await runtime.loop.in_thread(read_stacks, engine)
    code = getattr(refusal, "code", None)
    kind: type[AsyncRTError]
    if fault := Fault(code) if code else runtime.supervisor.logged_fault(engine):
        kind, deed = runtime.faults.explain_fault(fault)
    elif stacks.crashed:
        kind, deed = faults_module("cpu").explain_fault(Fault(-engine.status))
    elif stacks.timed_out:
        kind, deed = KernelTimeoutError, f"ran past its timeout of {limit:g} s"
    else:
        kind, deed = KernelAbortedError, f"was running when the engine {engine.ending}"
    return kind(f"function {name} {deed}", kernel=name, suspects=[name])
