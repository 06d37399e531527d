"""What a back end can tell of a fault, or of a kernel that hangs."""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

Triple = tuple[int, int, int]


class UnreadableError(Exception):
    """Says why a dump or a line table is of no use."""


class Fault(NamedTuple):
    """A `struct asyncrt_fault`."""

    code: int
    detail: int = 0
    lane: int | None = None
    address: int | None = None
    block: Triple | None = None
    thread: Triple | None = None
    dump_failure: str | None = None
    trace: tuple[int, ...] = ()
    step: int = 0  # of a graph, counted from 1


def read_fault(ffi: Any, record: Any) -> Fault:
    step = ffi.string(record.dump_step).decode(errors="replace")
    return Fault(
        record.code,
        record.detail,
        record.lane if record.lane >= 0 else None,
        record.address if record.has_address else None,
        tuple(record.block) if record.has_thread else None,
        tuple(record.thread) if record.has_thread else None,
        f"{step}: {os.strerror(record.dump_errno)}" if step else None,
        tuple(filter(None, record.trace)),
        record.step,
    )


class Frame(NamedTuple):
    file: str
    line: int
    symbol: str | None  # of the function
    version: tuple[int, int] | None = None  # the file's time and size when it was compiled


class Sighting(NamedTuple):
    """Where one launch was. What is known of `lane` to `order` says which."""

    frames: Sequence[Frame]  # the innermost first, with inlined calls; none without a line table
    code: int | None = None  # of its fault, if it had one
    block: Triple | None = None
    thread: Triple | None = None
    lane: int | None = None
    module: int | None = None  # a handle from `Driver.load`
    kernel: str | None = None  # the symbol
    shape: tuple[int, ...] | None = None  # the grid, then the block
    order: int | None = None  # greater for a launch that the driver was given later
    trace: tuple[int, ...] = ()  # of a `Fault`, for which `frames` have yet to be looked up
    step: int = 0  # likewise


class LoadedKernel(NamedTuple):
    module: int
    symbol: str
    entry: int  # see `LoadedModule.entries`
    binary: bytes


class FailedAssert(NamedTuple):
    """The vendor's own `assert`, which ends the engine."""

    expression: str
    frame: Frame
    block: Triple
    thread: Triple


_INDEX = r"\[(\d+),(\d+),(\d+)\]"
_FAILED_ASSERT = re.compile(
    rf"(.+?):(\d{{1,9}}): (.*?): block: {_INDEX}, thread: {_INDEX} Assertion `(.*)` failed\."
)


def asserts_in_log(lines: Sequence[str]) -> list[FailedAssert]:
    """CUDA's own assert writes these, on the CPU too."""
    asserts = []
    for found in filter(None, map(_FAILED_ASSERT.fullmatch, lines)):
        file, line, function, *place, expression = found.groups()
        x, y, z, u, v, w = map(int, place)
        frame = Frame(file, int(line), None if function == "unknown" else function)  # Triton's
        asserts.append(FailedAssert(expression, frame, (x, y, z), (u, v, w)))
    return asserts


class DumpStage(enum.Enum):
    """What a line of an engine's log says of a core dump."""

    BEGUN = enum.auto()
    UNDER_WAY = enum.auto()
    ENDED = enum.auto()
