"""Ends an engine, and finds out where its kernels were: from a trace, or from a core dump.

Locating may fail at any step. That only leaves a reason in place of a line.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

from .._backends import locating_module
from .._backends.evidence import FailedAssert, Fault, Sighting, UnreadableError
from .._backends.protocol import LoggedFaultsModule
from .._compiler.sources import SourceLine, Sources
from .._engine.dumps import Dump
from .._engine.hosting import ChildEngine, EngineDiedError
from .._errors import AsyncRTError
from .._operations.execution import Execution
from .._operations.kernel_launch import agrees
from .._operations.launch import KernelWork
from .._operations.replay import Replay
from .._operations.run import Run
from .._resources.programs import Function
from .._resources.runtime import Runtime
from .._scheduler.work import Work
from .stacks import Stacks, read_stacks

ANSWER_SECONDS = 1  # for an engine to say where its kernels are, or to pass the question on
# On an H200 a dump begins after 0.06 s and takes 0.01 s. With every multiprocessor full, it
# begins after 0.9 s and takes 4 to 7 s.
DUMP_START_SECONDS, DUMP_SECONDS = 2, 15
WANTED_DUMP_SECONDS = 600  # for `core_dump=`, which has all of the GPU's memory
_LOOK_SECONDS = 0.1
_NO_LINE = "no line of source has that instruction; an image for load() needs -lineinfo"


class Finding(NamedTuple):
    """A sighting, and the launches that it may be of."""

    sighting: Sighting
    launches: list[Execution]
    lines: Sequence[SourceLine] = ()
    expression: str | None = None  # of the vendor's own assert


@dataclasses.dataclass
class Evidence:
    fault: Fault | None = None
    sightings: list[Sighting] = dataclasses.field(default_factory=list)
    findings: list[Finding] = dataclasses.field(default_factory=list)
    problem: str | None = None  # why there may be no line
    dump: Dump | None = None
    crashed: Run | None = None  # whose thread got the `signal` that ended the engine
    signal: int = 0
    returned: list[Run] = dataclasses.field(default_factory=list)  # only their GPU work went on

    @contextlib.contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except EngineDiedError:
            self.problem = f"the engine did not say where it was within {ANSWER_SECONDS} s"
        except (UnreadableError, AsyncRTError, OSError, MemoryError, ImportError) as error:
            self.problem = str(error) or type(error).__name__


async def before_killing(
    runtime: Runtime, engine: ChildEngine, kernels: list[Execution], overdue: list[Work]
) -> Evidence:
    """Gives a doomed engine the time to tell what it can of these kernels, which are running."""
    evidence, dump = Evidence(), engine.dump if runtime.capabilities.dumps_core else None
    late = [work for work in kernels if work in overdue and not work.forced]
    hung = [work.lane.index for work in _launches(late) if work.lane]
    has_ended = engine.ending or runtime.control.fault() or runtime.control.damaged
    with evidence.noting_problems():
        if hung and runtime.supervisor.locates and not (has_ended or (dump and dump.has_begun)):
            ask = functools.partial(engine.request, "locate", hung, timeout=ANSWER_SECONDS)
            if dump:
                await _request_dump(runtime, dump, ask)
            else:
                samples = await runtime.loop.in_thread(ask)
                evidence.sightings = [_sighting_of(each, None) for each in samples]
        if dump and dump.has_begun:
            evidence.sightings = await _outlast_dump(runtime, engine, dump, kernels)
    if len(late) > len(hung):
        with evidence.noting_problems():
            await runtime.loop.in_thread(engine.end_with_stacks, ANSWER_SECONDS)
    return evidence


def _launches(works: list[Execution]) -> list[KernelWork]:
    return [each for each in works if isinstance(each, KernelWork)]


async def _request_dump(runtime: Runtime, dump: Dump, ask: Callable[[], object]) -> None:
    dump.was_requested = True
    with contextlib.suppress(EngineDiedError):  # the dump can be quicker than the reply
        await runtime.loop.in_thread(ask)
    if not await runtime.loop.in_thread(dump.wait_for_start, DUMP_START_SECONDS):
        raise UnreadableError(f"the driver began no core dump in {DUMP_START_SECONDS} s")


async def _outlast_dump(
    runtime: Runtime, engine: ChildEngine, dump: Dump, kernels: list[Execution]
) -> list[Sighting]:
    """Returns what the log says instead, if the dump is slow and that names one launch."""
    start, is_wanted = time.monotonic(), dump.kept_at and not dump.was_requested
    limit = WANTED_DUMP_SECONDS if is_wanted else DUMP_SECONDS
    loaded = [] if is_wanted else [each.loaded for each in _functions_of(_launches(kernels))]

    def read_log() -> Sighting | None:
        return locating_module(runtime.options.backend).read_log(engine.last_words, loaded)

    while not await runtime.loop.in_thread(dump.wait_for_end, _LOOK_SECONDS):
        if runtime.control.fault():  # the only sign that the driver has given up
            raise UnreadableError("the driver could not write its core dump")
        if time.monotonic() - start > limit:
            raise UnreadableError(f"the driver's core dump took more than {limit} s")
        if loaded and (sighting := await runtime.loop.in_thread(read_log)):
            if len(_launches_of(sighting, [], kernels)) == 1:
                return [sighting]
            loaded = []
    return []


def _sighting_of(record: Fault, code: int | None) -> Sighting:
    place = record.block, record.thread, record.lane
    return Sighting((), code, *place, trace=record.trace, step=record.step)


async def examine(
    runtime: Runtime, engine: ChildEngine | None, evidence: Evidence, kernels: list[Execution]
) -> None:
    """Completes the evidence, once the engine's kernels have stopped. These were running."""
    fault = evidence.fault = runtime.supervisor.fault()
    dump = evidence.dump = engine.dump if engine else None
    asserts = runtime.faults.failed_asserts(fault, engine.last_words) if engine and fault else []
    if engine and runtime.capabilities.dumps_core:
        logged = cast(LoggedFaultsModule, runtime.faults)
        if dump and (failure := logged.dump_failure(engine.last_words)):
            evidence.problem = f"the driver's core dump failed: {failure}"
    if engine and (runs := [each for each in kernels if isinstance(each, Run)]):
        with evidence.noting_problems():
            _note_stacks(evidence, await runtime.loop.in_thread(read_stacks, engine), engine, runs)
    if fault and fault.trace and not runtime.control.damaged:
        evidence.sightings.append(_sighting_of(fault, fault.code))
    has_dump = dump and dump.has_begun and not (evidence.problem or evidence.sightings)
    if has_dump or asserts or evidence.sightings:
        kernels = sorted(kernels, key=lambda each: each.running_since())
        with evidence.noting_problems():
            await runtime.loop.in_thread(
                _read, runtime, evidence, dump if has_dump else None, asserts, kernels
            )
    if not evidence.findings:
        evidence.problem = evidence.problem or runtime.supervisor.why_not_located()


def _note_stacks(evidence: Evidence, stacks: Stacks, engine: ChildEngine, runs: list[Run]) -> None:
    for run in runs:
        ident = run.worker.ident if run.worker else 0
        if calls := stacks.calls.get(ident):
            evidence.findings.append(Finding(Sighting(()), [run], calls))
        elif calls is not None:
            evidence.returned.append(run)
        if ident == stacks.crashed:
            evidence.crashed, evidence.signal = run, -engine.status


def _read(
    runtime: Runtime,
    evidence: Evidence,
    dump: Dump | None,
    asserts: list[FailedAssert],
    kernels: list[Execution],
) -> None:
    """Blocks. The kernels are in the order in which the driver was given them."""
    reader = locating_module(runtime.options.backend)
    sightings = evidence.sightings
    with evidence.noting_problems():
        if dump:
            file, own = dump.open(), _launches(kernels)
            modules = _modules_of(own) if len(own) == len(kernels) else None
            sightings = reader.read_dump(file.number, modules)
    codes = [each.code for each in sightings if each.code is not None]
    if codes and not evidence.fault:  # a kernel trapped just as another was found to hang
        evidence.fault = Fault(codes[0])
    if asserts and evidence.fault and evidence.fault.code not in codes:
        sightings.append(Sighting((), evidence.fault.code))
    for sighting in sightings:
        if launches := _launches_of(sighting, sightings, kernels):
            finding, function = Finding(sighting, launches), _function_seen(launches[0], sighting)
            sources = function.module.sources if function else Sources()
            with evidence.noting_problems():
                if sighting.trace and function:
                    image, info = function.module.image, function.info
                    frames = reader.read_trace(image.binary, info.symbol, sighting.trace)
                    finding = Finding(sighting._replace(frames=frames), launches)
                if asserts and evidence.fault and sighting.code == evidence.fault.code:
                    finding = _with_assert(finding, asserts)
                finding = finding._replace(lines=sources.lines(finding.sighting.frames))
            if not finding.lines:
                evidence.problem = evidence.problem or _NO_LINE
            evidence.findings.append(finding)


def _with_assert(finding: Finding, asserts: list[FailedAssert]) -> Finding:
    """The assert's own text has its line, even where the image has no table."""
    frames = finding.sighting.frames
    lines = {frame.line for frame in frames}
    failed = next((each for each in asserts if each.frame.line in lines), asserts[0])
    if failed.frame.line in lines:
        frames = frames[[frame.line for frame in frames].index(failed.frame.line) :]
    else:
        frames = [failed.frame]
    sighting = finding.sighting._replace(frames=frames, block=failed.block, thread=failed.thread)
    return finding._replace(sighting=sighting, expression=failed.expression)


def _launches_of(
    sighting: Sighting, sightings: list[Sighting], kernels: list[Execution]
) -> list[Execution]:
    """Those that agree with all that it says. Another library's kernel may be any function's."""
    own = _launches(kernels)
    is_foreign = sighting.lane is None and sighting.module not in _modules_of(own)
    runs = [each for each in kernels if is_foreign and isinstance(each, Run)]
    launches: list[Execution] = [
        work
        for work in own
        if work.lane and sighting.lane in (None, work.lane.index)
        if any(agrees(each, sighting) for each in work.launches)
    ]
    alike = sorted(
        each.order
        for each in sightings
        if each.order is not None
        if (each.module, each.kernel, each.shape)
        == (sighting.module, sighting.kernel, sighting.shape)
    )
    # A graph's kernels are not numbered in the order in which they were handed over.
    is_in_order = sighting.order is not None and not any(isinstance(x, Replay) for x in launches)
    if is_in_order and len(alike) == len(launches):  # so all of them were seen
        return [launches[alike.index(sighting.order or 0)]]
    return launches + runs


def _modules_of(launches: list[KernelWork]) -> set[int]:
    return {each.module.instance.handle for each in _functions_of(launches)}


def _functions_of(launches: list[KernelWork]) -> list[Function]:
    return [*dict.fromkeys(each.function for work in launches for each in work.launches)]


def _function_seen(work: Execution, sighting: Sighting) -> Function | None:
    return work.function_seen(sighting) if isinstance(work, KernelWork) else None
