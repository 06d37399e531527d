"""How a report names some bytes: by their buffer, and the argument or the steps that got them."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from .._engine import commands
from .._errors import MemoryFaultError
from .._resources.allocation import Span
from .._scheduler.work import Work
from .execution import Execution
from .launch import KernelWork
from .replay import Replay
from .steps import LaunchStep


class Byte(NamedTuple):
    buffer: str
    offset: int
    element: str  # "index 3 of 8"


def name_byte(span: Span, position: int) -> Byte:
    """`position` counts as the span's start does. Of another library's array, the span is all."""
    allocation = span.allocation
    whole = span if allocation.is_foreign else allocation.whole
    offset, itemsize = position - whole.start, allocation.itemsize
    index = f"index {offset // itemsize:,} of {whole.size // itemsize:,}"
    return Byte(allocation.label, offset - offset % itemsize, index)


def name_argument(work: Work, span: Span) -> str:
    """Such as "argument 2 'x', ", to go before the buffer. Empty if the span is no argument."""
    launch: Any = work
    if isinstance(work, Replay):
        launch = work.recording.steps[steps_using(work, span)["steps"][0]]
    for place in arguments_at(launch, span) if isinstance(launch, KernelWork | LaunchStep) else ():
        name = launch.function.parameters[place].name
        return f"argument {place + 1}{f' {name!r}' if name else ''}, "
    return ""


def arguments_at(launch: KernelWork | LaunchStep, span: Span) -> list[int]:
    """The positions of those that point to the span."""
    address = span.allocation.shown_address(span) + span.allocation.lead
    packed = launch.commands[commands.ARGUMENTS_OFFSET :]
    return [
        place
        for place, each in enumerate(launch.function.parameters)
        if packed and each.kind != "scalar" and each.size >= 8
        if struct.unpack_from("=Q", packed, each.offset) == (address,)
    ]


def steps_using(work: Work, span: Span) -> dict[str, Any]:
    """For `Execution.error`."""
    if not isinstance(work, Replay):
        return {}
    steps = enumerate(work.recording.steps)
    return {"steps": [at for at, step in steps if span in step.reads or span in step.writes]}


def changed_error(work: Execution, span: Span, position: int) -> MemoryFaultError:
    """For work that should only have read the span."""
    byte, is_launch = name_byte(span, position), isinstance(work, KernelWork)
    promise = "const or in reads=" if is_launch else "in reads="
    return work.error(
        MemoryFaultError,
        f"wrote to {name_argument(work, span)}{byte.buffer}, which is {promise}",
        f"the first change is at {byte.element}",
        "or something outside the queues wrote there while it ran",
        address=span.allocation.shown_address(span) + position - span.start,
        buffer=byte.buffer,
        offset=byte.offset,
        **steps_using(work, span),
    )
