"""What a launch and a run share: both are of users' code, which can end an engine."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from types import CodeType
from typing import Any, TypeVar

from .._backends.evidence import Sighting
from .._compiler.sources import SourceLine
from .._engine import commands
from .._errors import KernelError, MemoryFaultError
from .._resources.allocation import GUARD_BYTE, GUARD_BYTES, Allocation, Span
from .._resources.runtime import Runtime
from .staging import StagedWork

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


class Execution(StagedWork):
    noun: str
    runtime: Runtime
    may_run_again = False
    cancelled = forced = False
    is_only_kernels = False  # no copy is among its work
    suspicion: Suspicion | None = None
    warm_up_seconds = 0.0  # that it may need on a new engine, beyond what it took on the last
    guarded: Sequence[Allocation] = ()
    max_guarded: int | None = MAX_GUARDED

    @property
    def title(self) -> str:
        """The name of its code."""
        raise NotImplementedError

    @property
    def output(self) -> str:
        raise NotImplementedError

    @property
    def launched_at(self) -> str:
        return place_of(self.code, self.instruction)

    def describe(self) -> str:
        assert self.lane
        return f"the {self.name} of {self.title} at {self.launched_at} on queue {self.lane.name!r}"

    def running_since(self) -> int:
        """On the clock of `time.monotonic_ns`."""
        raise NotImplementedError

    def handler(self, name: str, step: int) -> Callable[..., Any]:
        """For a hostcall whose message has this step."""
        raise NotImplementedError

    def culprits(self, sighting: Sighting) -> dict[str, Any]:
        """For `error`: the parts of it that agree with what was seen, if it has parts."""
        return {}

    def writers(self, allocation: Allocation) -> dict[str, Any]:
        """Likewise, those that write there."""
        return {}

    def obstacle_to_starting_over(self) -> str | None:
        if self.cancelled:
            return "it was cancelled"
        if any(span.allocation.dies_with_engine for span in self.spans):
            return "a recovery loses its buffers"
        return None

    def start_over(self) -> None:
        """Forgets an attempt that its engine's end has cut short."""
        raise NotImplementedError

    def error(
        self,
        kind: type[_Error],
        deed: str,
        *details: str,
        at: Sequence[SourceLine] = (),
        title: str | None = None,
        **fields: Any,
    ) -> _Error:
        """An error that reads like a report. It happened `at` a line, called from the others."""
        assert self.lane
        title = title or self.title
        lines = [f"{self.noun} {title} {deed}"]
        if at:
            file, line, function, text = at[0]
            fields |= {"file": file, "line": line, "function": function}
            lines = [f"{lines[0]} {_describe(at[0], title)}"]
            lines += [f"    {text}"] if text else []
            lines += [f"called {_describe(each, title)}" for each in at[1:]]
        lines.append(
            f"launched at {self.launched_at}, on queue {self.lane.name!r} of {self.runtime.name}"
        )
        if block := fields.get("block"):
            thread = fields["thread"]
            lines.append(f"in block {block}, thread {thread}" if thread else f"in block {block}")
        return kind(
            "\n  ".join([*lines, *details]),
            queue=self.lane.name,
            launched_at=self.launched_at,
            output=self.output,
            **{"kernel": self.title, "suspects": [self.title], **fields},
        )

    def guard(self, written: Iterable[Span]) -> None:
        allocations = dict.fromkeys(span.allocation for span in written)
        self.guarded = [each for each in allocations if each.guarded][: self.max_guarded]

    @property
    def guard_bytes(self) -> int:
        return 2 * GUARD_BYTES * len(self.guarded)

    def copy_guards(self) -> bytes:
        """Each is copied to `scratch` to be read, and mended before the next can be blamed."""
        assert self.scratch
        start, guards = self.scratch.address, (x for each in self.guarded for x in each.guards())
        return b"".join(
            commands.copy(start + place * GUARD_BYTES, guard, GUARD_BYTES)
            + commands.fill(guard, GUARD_BYTE, GUARD_BYTES)
            for place, guard in enumerate(guards)
        )

    def broken_guards(self) -> list[BaseException]:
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
                        **self.writers(allocation),
                    )
                )
        return list(errors)

    def ended(self) -> None:
        for allocation in self.guarded:
            allocation.last_launch = self.describe(), self.output[-_KEPT_OUTPUT:]
        if self.guarded:  # or it grows a dict
            self.guarded = ()
        super().ended()


def place_of(code: CodeType, instruction: int) -> str:
    line = next((n for start, end, n in code.co_lines() if start <= instruction < end), None)
    return f"{code.co_filename}:{line}"


def _describe(line: SourceLine, kernel: str) -> str:
    within = f", in {line.function}" if line.function not in (None, kernel) else ""
    return f"at {line.file}:{line.line}{within}"
