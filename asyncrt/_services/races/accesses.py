"""What each kind of work reads and writes, as closely as is known."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._operations.compared_launch import may_use_flags
from ..._operations.execution import Execution
from ..._operations.launch import KernelWork
from ..._operations.naming import arguments_at
from ..._operations.replay import Replay
from ..._operations.steps import LaunchStep
from ..._resources.allocation import Span
from ..._scheduler.work import Work


class SpanAccess(NamedTuple):
    span: Span
    writes: bool
    kernel: str | None
    gaps: object  # of a `numpy()` view


def is_talker(work: Work) -> bool:
    """Whether it can deal with the outside as it runs, so that nothing says when it uses what."""
    if not isinstance(work, KernelWork):
        return False
    has_hostcalls = any(each.function.module.has_handlers for each in work.launches)
    return bool(work.signals) or has_hostcalls or may_use_flags(work)


def accesses_of(work: Work) -> Iterator[SpanAccess]:
    """Each once, and the writes first."""
    found: dict[tuple[Span, bool], str | None] = {}
    parts: Any = work.recording.steps if isinstance(work, Replay) else [work]
    for part in parts:
        kernel = part.title if isinstance(part, Execution) else None
        kernel = part.name if isinstance(part, LaunchStep) else kernel
        for span in part.reads:
            found.setdefault((span, False), kernel)
        for span in part.writes:
            is_written = work.views.get(span, (None, True))[1] and not _is_only_loaded(part, span)
            found.setdefault((span, is_written), kernel)
    for span, writes in sorted(found, key=lambda each: not each[1]):
        if span.size:
            yield SpanAccess(span, writes, found[span, writes], work.views.get(span, [None])[0])


def _is_only_loaded(launch: object, span: Span) -> bool:
    """By a Triton kernel. `writes=` declares a span once more than its arguments do."""
    if not (isinstance(launch, KernelWork | LaunchStep) and launch.function.info.preset):
        return False
    places, preset = arguments_at(launch, span), launch.function.info.preset
    return launch.writes.count(span) <= len(places) and preset.only_loaded.issuperset(places)
