"""A kernel's launch: its commands, and the errors that it can end with."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any

from .._backends.evidence import Sighting
from .._engine import commands
from .._engine.control import Message
from .._errors import (
    ArgumentError,
    DependencyError,
    HostcallError,
    KernelAssertionError,
    KernelRaisedError,
    MemoryFaultError,
    OperationCancelledError,
    text_of,
)
from .._resources.allocation import Span
from .._resources.programs import Function
from .._resources.runtime import Runtime
from .._resources.signals import Cell
from .execution import Execution
from .findings import Report
from .kernel_launch import KernelLaunch
from .regions import MAX_REGIONS, Given, Region
from .transcript import Transcript


class KernelWork(Execution):
    """An ordinary one is filled in by bindings/scheduler/plan.c, and sets none of these fields."""

    name = "launch"
    noun = "kernel"
    is_only_kernels = True
    whose_threads = ""  # in a message that counts those which failed
    function: Function

    transcript: Transcript | None = None
    signals: Sequence[Cell] = ()
    relocations: Sequence[tuple[int, Span]] = ()  # arguments, by offset, that a recovery moves
    copied: Sequence[tuple[int, Span]] = ()  # and those that the engine cannot reach
    regions: Sequence[Region] = ()

    def declare_arguments(
        self, arguments: Sequence[Span | None], reads: tuple[Span, ...], writes: tuple[Span, ...]
    ) -> None:
        """The buffer for each parameter, if any, and those that `reads=` and `writes=` named."""
        if any(span.allocation.readonly for span in writes):
            raise ArgumentError("writes= names a read-only buffer", parameter="writes")
        self.declare(reads, writes)
        for parameter, span in zip(self.function.parameters, arguments, strict=True):
            if span:
                self._point(parameter.offset, span.part(span.allocation.lead, 0))
            # A tensor map's type does not say whether the kernel stores through it.
            is_const = parameter.const or (span and span.allocation.readonly and parameter.size > 8)
            if span and (is_const or any(named.covers(span) for named in reads)):
                self.declare(reads=(span,))
            elif span and span.allocation.readonly:
                name = f" {parameter.name!r}" if parameter.name else ""
                raise ArgumentError(
                    f"{self.function.name}() argument{name} is {parameter.type}, but the buffer is "
                    "read-only; make the pointer const, or name the buffer in reads=",
                    parameter=parameter.name,
                )
            elif span:
                self.declare(writes=(span,))
        self.declare(reads=(self.function.module.state,))

    def _point(self, offset: int, span: Span) -> None:
        """The command has the span's address there, counted from its arguments."""
        if span.allocation.relocatable:
            self.relocations = [*self.relocations, (offset, span)]
        elif span.allocation.host_only:
            self.copied = [*self.copied, (offset, span)]

    def declare_regions(self, given: Sequence[Given]) -> None:
        """For the CPU's sanitizer, once the arguments have been declared."""
        given, packed = given[:MAX_REGIONS], b""
        for each in given:
            span, argument = each.span, each.parameter.offset if each.parameter else None
            if span:
                self._point(len(self.commands) + len(packed) - commands.ARGUMENTS_OFFSET, span)
            address, size = (span.address, span.size) if span else (0, 0)
            is_writable = bool(span and any(x.covers(span) for x in self.writes))
            packed += commands.region(address, size, argument, is_writable, each.elements)
        self.commands = commands.with_regions(self.commands, packed)
        self.regions = [each.region() for each in given]

    def prepare(self) -> None:
        """Just before it is submitted."""
        runtime = self.runtime
        if runtime.options.checked:
            self.guard(self.writes)
        runtime.signals.lend(self.signals)
        foreign = any(span.allocation.is_foreign for span in self.spans)
        special = self.guarded or self.signals or self.relocations or foreign or self.runs_on_host
        self.plain = not (special or runtime.options.profile)

    @property
    def runtime(self) -> Runtime:  # type: ignore[override]
        return self.function.module.runtime

    @property
    def output(self) -> str:
        return self.transcript.text() if self.transcript else ""

    @property
    def title(self) -> str:
        return self.function.name

    def running_since(self) -> int:
        return self.runtime.control.held_until(self.lane.index if self.lane else 0, self.sequence)

    @property
    def launches(self) -> Sequence[KernelLaunch]:
        return [self]

    def launch_at(self, step: int) -> KernelLaunch:
        return self

    def function_seen(self, sighting: Sighting) -> Function | None:
        return self.function

    def present_commands(self) -> bytes:
        """With the addresses that the present engine has."""
        return relocate(self.commands, self.relocations)

    def over_copies(self, copy_of: Callable[[Span], Span]) -> KernelWork:
        """New work that does the same to copies of its `host_only` arrays. It has no spans yet."""
        piece, copied = KernelWork(), [(offset, copy_of(span)) for offset, span in self.copied]
        piece.commands, piece.relocations = relocate(self.commands, copied), self.relocations
        piece.regions = self.regions
        return piece

    def build(self) -> bytes | None:
        if self.cancelled:  # on an engine that has since ended
            self.scratch, self.checking_bytes = None, 0
            return b""
        if (waits := self.approach()) is None:
            return None
        command = self.present_commands()
        if self.guarded and self.lane and self.number not in self.lane.timed:
            if not self.stage(self.runtime, self.guard_bytes):
                return None
            command += (checks := self.copy_guards())
            self.checking_bytes = len(checks)
        if self.signals:
            self.runtime.signals.watch(self, self.signals)
        return waits + command

    def hear(self, message: Message) -> None:
        if self.transcript is None:
            self.transcript, self.plain = Transcript(self.runtime), False
        self.transcript.hear(self, message)

    def handler(self, name: str, step: int) -> Callable[..., Any]:
        return self.function.module.handler(name)

    def flush(self) -> None:
        if self.transcript:
            self.transcript.echo()

    def interrupt(self, force: bool) -> None:
        self.plain = self.plain and not self.sequence  # first, or another thread might end it
        if not self.sequence or not self.lane:
            return
        self.cancelled = True
        self.runtime.control.status(self.lane.index, self.sequence).cancel_requested = 1
        if force and self.runtime.options.isolated:
            self.forced = True
            self.runtime.scheduler.expire(self)
            self.runtime.control.hurry()

    def call_off(self, error: BaseException | None = None) -> None:
        self.interrupt(force=False)
        if self.transcript and self.transcript.hostcalls:
            self.transcript.hostcalls.cancel()

    @property
    def shape(self) -> tuple[int, ...]:
        """The grid, then the block."""
        return commands.shape_of(self.commands) if self.commands else ()

    def obstacle_to_starting_over(self) -> str | None:
        if not self.cancelled and any(x.function.module.changing_spans() for x in self.launches):
            return "a recovery loses its module's __device__ variables"
        return super().obstacle_to_starting_over()

    def start_over(self) -> None:
        if transcript := self.transcript:
            if transcript.hostcalls:
                transcript.hostcalls.outdated = True
            transcript.close()
            self.transcript = None

    def conclude(self, finished: bool) -> list[BaseException]:
        assert self.lane
        errors: list[BaseException] = []
        if self.scratch and finished:
            errors += self.broken_guards()
        if self.sequence and (self.transcript or self.cancelled):
            control = self.runtime.control
            status = control.status(self.lane.index, self.sequence)
            if self.transcript:
                errors += self._reported(self.transcript, status)
            if status.cancel_seen or (self.cancelled and not status.cancel_requested):
                errors.append(OperationCancelledError(f"{self.describe()} was cancelled"))
            if self.transcript and self.transcript.stranded:
                if not (errors or self.cause):
                    self.cause = next(filter(None, (c.last_failure for c in self.signals)), None)
                message = f"{self.describe()} waited for a signal whose launch had failed"
                errors.append(DependencyError(message))
            control.clear_status(self.lane.index, self.sequence)
        return errors

    def _reported(self, transcript: Transcript, status: Any) -> list[BaseException]:
        errors: list[BaseException] = []
        hostcalls = transcript.hostcalls
        if transcript.garbled or (hostcalls and hostcalls.garbled):
            errors.append(self.error(MemoryFaultError, "overwrote one of its own messages"))
        if finding := transcript.finding:
            errors.append(Report(self, self.launch_at(finding.step), finding).error())
        if transcript.assertion:
            expression, file, line, place = transcript.assertion
            count = max(status.asserted, 1)
            deed = f"failed assert({expression}) at {file}:{line}"
            fields = self._where(place, expression=expression, file=file, line=line, count=count)
            errors.append(self.error(KernelAssertionError, deed, *self._crowd(count), **fields))
        if transcript.raised:
            code, message, place = transcript.raised
            count = max(status.raised, 1)
            fields = self._where(place, code=code, message=message, count=count)
            deed = f"raised {code}: {message}"
            errors.append(self.error(KernelRaisedError, deed, *self._crowd(count), **fields))
        if hostcalls and hostcalls.failure:
            name, cause, place = hostcalls.failure
            deed = f"made the hostcall {name!r}, which raised {text_of(cause)}"
            crowd = self._crowd(hostcalls.failed)
            errors.append(self.error(HostcallError, deed, *crowd, **self._where(place)))
            errors[-1].__cause__ = cause
        return errors

    def _crowd(self, count: int) -> list[str]:
        others = f"and in {count - 1:,} other thread{'s' * (count > 2)}{self.whose_threads}"
        return [others] if count > 1 else []

    def _where(self, place: Sequence[int], **fields: Any) -> dict[str, Any]:
        return {"block": tuple(place[:3]), "thread": tuple(place[3:6]), **fields}

    def ended(self) -> None:
        if self.transcript:
            self.transcript.close()
        if self.signals:
            self.runtime.signals.take_back(self, self.signals)
        if self.signals or self.relocations or self.copied:  # or it grows a dict
            self.signals = self.relocations = self.copied = ()
        super().ended()


def relocate(launch: bytes, pointers: Sequence[tuple[int, Span]]) -> bytes:
    command = bytearray(launch)
    for offset, span in pointers if command else ():
        struct.pack_into("=Q", command, commands.ARGUMENTS_OFFSET + offset, span.address)
    return bytes(command)
