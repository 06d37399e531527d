"""Tracebacks that have lines, but no variables, and so keep nothing alive and can be pickled."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from types import FunctionType, TracebackType

Line = tuple[str, int, str]  # the file, the line's number and the function


def _blank() -> Iterator[None]:
    yield


def lines_of(original: TracebackType | None) -> list[Line]:
    calls = traceback.walk_tb(original)
    return [(each.f_code.co_filename, line or 0, each.f_code.co_name) for each, line in calls]


def traceback_of(lines: list[Line]) -> TracebackType | None:
    made = None
    for file, line, name in reversed(lines):
        code = _blank.__code__.replace(
            co_filename=file, co_name=name, co_qualname=name, co_firstlineno=line
        )
        made = TracebackType(made, FunctionType(code, {})().gi_frame, -1, line)
    return made
