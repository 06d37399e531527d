"""A kernel's launch: its commands, and the errors that it can end with."""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Sequence
from typing import Any, TypeVar

from .._compiler.sources import SourceLine
from .._engine import commands
from .._engine.control import Message
from .._errors import (
    ArgumentError,
    DependencyError,
    HostcallError,
    KernelAssertionError,
    KernelError,
    KernelRaisedError,
    MemoryFaultError,
    OperationCancelledError,
    text_of,
)
from .._resources.allocation import GUARD_BYTE, GUARD_BYTES, Allocation, Span
from .._resources.programs import Function
from .._resources.runtime import Runtime
from .._resources.signals import Cell
from .staging import StagedWork
from .transcript import Transcript

_Error = TypeVar("_Error", bound=KernelError)

MAX_GUARDED = 64  # allocations checked after one launch; each takes four commands
_KEPT_OUTPUT = 4096  # characters, for `assert_allclose` to show
_INTACT = GUARD_BYTE * GUARD_BYTES


@dataclasses.dataclass
class Suspicion:
    """Of an idempotent launch that may have ended an engine, until it is cleared of that."""

    count: int  # of such ends
    seconds: float  # that it had run for by the last
    must_run_alone: bool


class KernelWork(StagedWork):
    """An ordinary one is filled in by bindings/scheduler/plan.c, and sets none of these fields."""

    name = "launch"
    may_run_again = False
    function: Function

    transcript: Transcript | None = None
    signals: Sequence[Cell] = ()
    guarded: Sequence[Allocation] = ()
    relocations: Sequence[tuple[int, Span]] = ()  # arguments, by offset, that a recovery moves
    copied: Sequence[tuple[int, Span]] = ()  # and those that the engine cannot reach
    cancelled = forced = False
    suspicion: Suspicion | None = None

    def declare_arguments(
        self, arguments: Sequence[Span | None], reads: tuple[Span, ...], writes: tuple[Span, ...]
    ) -> None:
        """The buffer for each parameter, if any, and those that `reads=` and `writes=` named."""
        if any(span.allocation.readonly for span in writes):
            raise ArgumentError("writes= names a read-only buffer", parameter="writes")
        self.declare(reads, writes)
        for parameter, span in zip(self.function.parameters, arguments, strict=True):
            pointer = span and (parameter.offset, span.part(span.allocation.lead, 0))
            if pointer and pointer[1].allocation.relocatable:
                self.relocations = [*self.relocations, pointer]
            elif pointer and pointer[1].allocation.host_only:
                self.copied = [*self.copied, pointer]
            if span and (parameter.const or any(named.covers(span) for named in reads)):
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

    def prepare(self) -> None:
        """Just before it is submitted."""
        runtime = self.runtime
        if runtime.options.checked:
            written = dict.fromkeys(span.allocation for span in self.writes)
            self.guarded = [each for each in written if each.guarded][:MAX_GUARDED]
        runtime.signals.lend(self.signals)
        foreign = any(span.allocation.is_foreign for span in self.spans)
        special = self.guarded or self.signals or self.relocations or foreign or self.runs_on_host
        self.plain = not (special or runtime.options.profile)

    @property
    def runtime(self) -> Runtime:
        return self.function.module.runtime

    @property
    def launched_at(self) -> str:
        lines = self.code.co_lines()
        line = next((n for start, end, n in lines if start <= self.instruction < end), None)
        return f"{self.code.co_filename}:{line}"

    @property
    def output(self) -> str:
        return self.transcript.text() if self.transcript else ""

    def describe(self) -> str:
        assert self.lane
        return (
            f"the launch of {self.function.name} at {self.launched_at} on queue {self.lane.name!r}"
        )

    def build(self) -> bytes | None:
        if self.cancelled:  # on an engine that has since ended
            self.scratch = None
            return b""
        if (waits := self.approach()) is None:
            return None
        command = bytearray(self.commands)
        for offset, span in self.relocations if command else ():
            struct.pack_into("=Q", command, commands.ARGUMENTS_OFFSET + offset, span.address)
        if guards := [guard for each in self.guarded for guard in each.guards()]:
            if not (scratch := self.stage(self.runtime, GUARD_BYTES * len(guards))):
                return None
            # Each is copied out to be read, and mended before the next launch can be blamed.
            for place, guard in enumerate(guards):
                command += commands.copy(scratch.address + place * GUARD_BYTES, guard, GUARD_BYTES)
                command += commands.fill(guard, GUARD_BYTE, GUARD_BYTES)
        if self.signals:
            self.runtime.signals.watch(self, self.signals)
        return waits + command

    def hear(self, message: Message) -> None:
        if self.transcript is None:
            self.transcript, self.plain = Transcript(self.function.module), False
        self.transcript.hear(self, message)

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
        if self.cancelled:
            return "it was cancelled"
        if self.function.module.changing_spans():
            return "a recovery loses its module's __device__ variables"
        if any(span.allocation.dies_with_engine for span in self.spans):
            return "a recovery loses its buffers"
        return None

    def start_over(self) -> None:
        """Forgets a run that its engine's end has cut short."""
        if transcript := self.transcript:
            if transcript.hostcalls:
                transcript.hostcalls.outdated = True
            transcript.close()
            self.transcript = None

    def error(
        self,
        kind: type[_Error],
        deed: str,
        *details: str,
        at: Sequence[SourceLine] = (),
        **fields: Any,
    ) -> _Error:
        """An error that reads like a report. It happened `at` a line, called from the others."""
        assert self.lane
        lines = [f"kernel {self.function.name} {deed}"]
        if at:
            file, line, function, text = at[0]
            fields |= {"file": file, "line": line, "function": function}
            lines = [f"{lines[0]} {_describe(at[0], self.function.name)}"]
            lines += [f"    {text}"] if text else []
            lines += [f"called {_describe(each, self.function.name)}" for each in at[1:]]
        lines.append(
            f"launched at {self.launched_at}, on queue {self.lane.name!r} of {self.runtime.name}"
        )
        if block := fields.get("block"):
            thread = fields["thread"]
            lines.append(f"in block {block}, thread {thread}" if thread else f"in block {block}")
        return kind(
            "\n  ".join([*lines, *details]),
            kernel=self.function.name,
            queue=self.lane.name,
            launched_at=self.launched_at,
            output=self.output,
            **{"suspects": [self.function.name], **fields},
        )

    def conclude(self, finished: bool) -> list[BaseException]:
        assert self.lane
        errors: list[BaseException] = []
        if self.scratch and finished:
            errors += self._broken_guards()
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

    def _broken_guards(self) -> list[BaseException]:
        assert self.scratch
        copies, errors = self.scratch.view(), []
        for place, (allocation, guard) in enumerate(
            (a, g) for a in self.guarded for g in a.guards()
        ):
            found = copies[place * GUARD_BYTES : (place + 1) * GUARD_BYTES]
            if found != _INTACT:
                first = next(i for i, byte in enumerate(found) if byte != _INTACT[i])
                offset = guard + first - allocation.address
                offset -= offset % allocation.itemsize  # its first byte may equal the guard's
                side = "before the start" if offset < 0 else "past the end"
                errors.append(
                    self.error(
                        MemoryFaultError,
                        f"wrote {side} of {allocation.label}",
                        f"at byte offset {offset:,}; the buffer has {allocation.nbytes:,} bytes",
                        address=allocation.address + offset,
                        buffer=allocation.label,
                        offset=offset,
                    )
                )
        return list(errors)

    def _reported(self, transcript: Transcript, status: Any) -> list[BaseException]:
        errors: list[BaseException] = []
        hostcalls = transcript.hostcalls
        if transcript.garbled or (hostcalls and hostcalls.garbled):
            errors.append(self.error(MemoryFaultError, "overwrote one of its own messages"))
        if transcript.assertion:
            expression, file, line, place = transcript.assertion
            count = max(status.asserted, 1)
            deed = f"failed assert({expression}) at {file}:{line}"
            fields = _where(place, expression=expression, file=file, line=line, count=count)
            errors.append(self.error(KernelAssertionError, deed, *_crowd(count), **fields))
        if transcript.raised:
            code, message, place = transcript.raised
            count = max(status.raised, 1)
            fields = _where(place, code=code, message=message, count=count)
            deed = f"raised {code}: {message}"
            errors.append(self.error(KernelRaisedError, deed, *_crowd(count), **fields))
        if hostcalls and hostcalls.failure:
            name, cause, place = hostcalls.failure
            deed = f"made the hostcall {name!r}, which raised {text_of(cause)}"
            crowd = _crowd(hostcalls.failed)
            errors.append(self.error(HostcallError, deed, *crowd, **_where(place)))
            errors[-1].__cause__ = cause
        return errors

    def ended(self) -> None:
        if self.transcript:
            self.transcript.close()
        if self.signals:
            self.runtime.signals.take_back(self, self.signals)
        for allocation in self.guarded:
            allocation.last_launch = self.describe(), self.output[-_KEPT_OUTPUT:]
        if self.signals or self.guarded or self.relocations or self.copied:  # or it grows a dict
            self.signals = self.guarded = self.relocations = self.copied = ()
        super().ended()


def _describe(line: SourceLine, kernel: str) -> str:
    within = f", in {line.function}" if line.function not in (None, kernel) else ""
    return f"at {line.file}:{line.line}{within}"


def _where(place: Sequence[int], **fields: Any) -> dict[str, Any]:
    return {"block": tuple(place[:3]), "thread": tuple(place[3:]), **fields}


def _crowd(count: int) -> list[str]:
    return [f"and in {count - 1:,} other thread{'s' * (count > 2)}"] if count > 1 else []
