"""The words for a race between queues."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from ..._errors import Access, DataRaceError
from ..._operations.call import Call
from ..._operations.execution import Execution, place_of
from ..._operations.launch import KernelWork
from ..._operations.naming import name_argument, name_byte, steps_using
from ..._operations.replay import Replay
from ..._operations.run import Run
from ..._resources.allocation import Span
from ..._scheduler.work import Work
from .uses import Use, User

_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"


def introduce(work: Work, queue: str) -> User:
    """As the work is submitted."""
    user = User()
    user.queue, user.kind, user.action = queue, work.name, f"the {work.name}"
    if isinstance(work, Execution):
        user.action += f" of {work.title}"
        user.launched_at = work.launched_at
    else:
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        user.launched_at = place_of(frame.f_code, frame.f_lasti)
    return user


def race_error(work: Work, span: Span, use: Use, other: Use, shared: int) -> DataRaceError:
    """`shared` is a byte that both use."""
    mine, theirs = use.user, other.user
    byte = name_byte(span, shared)
    deed = f"{_verb(use)} {name_argument(work, span)}{byte.buffer}, which another queue"
    deed += f" {_verb(other)}, with nothing to order them"
    step = f" (kernel {other.kernel})" if other.kernel and theirs.kind == Replay.name else ""
    details = [
        f"the other is {theirs.action}{step} at {theirs.launched_at}, on queue {theirs.queue!r}",
        f"both use {byte.element}",
        "wait for one before submitting the other, or name it in the other's after=",
        *dict.fromkeys(filter(None, map(_how_to_only_read, (use, other)))),
    ]
    access = Access(other.kernel, theirs.queue, theirs.launched_at, other.writes)
    fields: dict[str, Any] = {"buffer": byte.buffer, "offset": byte.offset, "other": access}
    if isinstance(work, Execution) and work.lane:
        return work.error(DataRaceError, deed, *details, **fields, **steps_using(work, span))
    where = f"submitted at {mine.launched_at}, on queue {mine.queue!r}"
    return DataRaceError(
        "\n  ".join([f"{mine.action} {deed}", where, *details]),
        kernel=use.kernel,
        suspects=[use.kernel] if use.kernel else [],
        queue=mine.queue,
        launched_at=mine.launched_at,
        output="",
        **fields,
    )


def _verb(use: Use) -> str:
    return ("may write" if _how_to_only_read(use) else "writes") if use.writes else "reads"


def _how_to_only_read(use: Use) -> str | None:
    """For a use that is a write only because nothing says otherwise."""
    kind = use.user.kind if use.writes else None
    if kind in (KernelWork.name, Replay.name) and use.kernel:
        remedy = "make the pointer const, or name the buffer in reads="
        return f"if {use.kernel} only reads it, {remedy}"
    if kind == Run.name:
        return f"if {use.kernel} only reads it, name it in reads="
    if kind == Call.name:
        return "if the call only reads it, pass a numpy() view whose flags.writeable is False"
    return None
