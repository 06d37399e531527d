"""Where an engine's Python threads were as it ended, from what `faulthandler` wrote."""

from __future__ import annotations

import codecs
import linecache
import os
import re
from pathlib import Path
from typing import NamedTuple

from .._compiler.sources import SourceLine
from .._engine.hosting import ChildEngine

_MAX_BYTES = 4 << 20
_MAX_CALLS = 16
_THREAD = re.compile(r"^(Current t|T)hread (0x[0-9a-f]+).*\n((?:  .*\n)*)", re.MULTILINE)
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_OURS = f"{Path(__file__).parents[1]}/"


class Stacks(NamedTuple):
    calls: dict[int, list[SourceLine]]  # of users' code, by thread, with the innermost first
    crashed: int | None  # the thread that got a fatal signal
    timed_out: bool  # it ended itself, past a job's limit


def read_stacks(engine: ChildEngine) -> Stacks:
    """Blocks."""
    data = os.pread(engine.stacks.number, _MAX_BYTES, 0) if engine.stacks else b""
    text, calls, current = data.decode(errors="replace"), {}, None
    for start, ident, frames in _THREAD.findall(text):
        calls[int(ident, 16)] = _users_calls(frames)
        current = int(ident, 16) if start != "T" else current
    return Stacks(calls, current if text.startswith("Fatal") else None, text.startswith("Timeout"))


def _users_calls(frames: str) -> list[SourceLine]:
    lines = []
    for escaped, number, name in _FRAME.findall(frames):
        file, function = (codecs.decode(x, "unicode_escape", "replace") for x in (escaped, name))
        if file == f"{_OURS}_functions/worker.py" and function == "_do_a_job":
            break
        if not file.startswith(_OURS):
            text = linecache.getline(file, int(number)).strip() or None
            lines.append(SourceLine(file, int(number), function, text))
    return lines[:_MAX_CALLS]
