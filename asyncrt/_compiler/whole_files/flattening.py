"""Joins a source and the user's headers into one text, without the branches that are not taken.

NVRTC and hiprtc cannot just preprocess. So the compiler is given the directives alone, with a
`#warning` at the start of each stretch of text. Its log then lists the stretches in the order in
which it reads them, and shows which other headers are missing or fail.
"""

from __future__ import annotations

import dataclasses
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..._errors import CompileError
from .. import headers
from ..image import Request
from ..long_texts import encode, find_all
from ..request import line_directive
from . import libraries
from .tokens import Directive, blanked, scan

_CONDITIONALS = {"if", "ifdef", "ifndef", "elif", "elifdef", "elifndef", "else", "endif"}
_REPORT = re.compile(
    r"^\S.*?:\d+: (?:.*asyncrt_(read|missing|enters|ends)_(\d+)|(?:\w+ )?error\b.*)", re.MULTILINE
)
_SILENCING = re.compile(r"-w|--disable-warnings|-W.*|--?diag-.*")


class Include(NamedTuple):
    """Of a header that is not the user's own."""

    name: str
    spelling: str  # with its quotes or brackets
    place: str  # "file:line"


class Omission(NamedTuple):
    include: Include
    error: str | None  # why it does not compile, if it is there


class Flat(NamedTuple):
    text: str
    omissions: list[Omission]
    macros: list[str]  # that other people's headers must not see


class _Stretch(NamedTuple):
    file: str
    line: int
    text: str


def flatten(request: Request, build: Callable[[Request], object]) -> Flat | None:
    """None if the directives themselves are at fault."""
    with tempfile.TemporaryDirectory(prefix="asyncrt-", ignore_cleanup_errors=True) as folder:
        return _Survey(request, Path(folder)).flatten(build)


class _Survey:
    def __init__(self, request: Request, folder: Path) -> None:
        self._request, self._folder = request, folder
        self._search = [x for x in headers.user_folders(request) if not libraries.is_toolkit(x)]
        self._parts: list[_Stretch | Include] = []
        self._copies: dict[str, Path] = {}
        self._unread: list[str] = []
        self._macros = {macro.partition("(")[0] for macro, _ in request.defines}
        self._outline = self._mark(request.name, request.text, None)
        while self._unread:
            path = self._unread.pop()
            text = Path(path).read_text("utf-8-sig", errors="replace")
            shown = os.fsencode(path).decode(errors="replace")
            self._copies[path].write_bytes(encode(self._mark(shown, text, os.path.dirname(path))))
        self._hidden = sorted(filter(libraries.may_collide, self._macros))

    def flatten(self, build: Callable[[Request], object]) -> Flat | None:
        failures: dict[str, str] = {}
        while True:
            known = len(failures)
            trace = self._trace(build, failures) if self._parts[1:] else [("read", 0)]
            if len(failures) == known:
                break
        if trace is None:
            return None
        texts, omissions = [], []
        for event, index in trace:
            part = self._parts[index]
            if isinstance(part, _Stretch):
                if part.text.strip():
                    texts.append(f"{line_directive(part.file, part.line)}{part.text}\n")
            elif event == "missing":
                omissions.append(Omission(part, failures.get(part.name)))
            else:
                file, _, line = part.place.rpartition(":")
                include = f"{line_directive(file, int(line))}#include {part.spelling}\n"
                texts.append(libraries.hiding(self._hidden, include))
        return Flat("".join(texts), omissions, self._hidden)

    def _trace(
        self, build: Callable[[Request], object], failures: dict[str, str]
    ) -> list[tuple[str, int]] | None:
        """Adds to `failures` the first header that does not compile."""
        for index, part in enumerate(self._parts):
            if isinstance(part, Include):
                text = self._attempt(index, part, part.name in failures)
                (self._folder / f"include{index}.h").write_bytes(encode(text))
        options = tuple(x for x in self._request.options if not _SILENCING.fullmatch(x))
        text = f"{self._outline}#error asyncrt_ends_0\n"
        log = ""
        try:
            build(dataclasses.replace(self._request, text=text, options=options, instantiate=()))
        except CompileError as error:
            log = error.log or ""
        trace: list[tuple[str, int]] = []
        for report in find_all(_REPORT, log):
            if report[1] == "ends":
                return trace
            if report[1]:
                trace.append((report[1], int(report[2])))
            elif trace and isinstance(part := self._parts[trace[-1][1]], Include):
                failures.setdefault(part.name, report[0])
                break  # later errors may only follow from this one
            elif trace:
                break
        return None

    def _attempt(self, index: int, include: Include, has_failed: bool) -> str:
        missing = f"#warning asyncrt_missing_{index}\n"
        if has_failed or libraries.is_for_the_host(include.name):
            return missing
        line = libraries.hiding(self._hidden, f"#include {include.spelling}\n")
        enters = f"#warning asyncrt_enters_{index}\n{line}"
        return f"#if __has_include({include.spelling})\n{enters}#else\n{missing}#endif\n"

    def _mark(self, file: str, text: str, folder: str | None) -> str:
        """The directives of a file, with a warning for each stretch."""
        lines: list[str] = [f"#warning asyncrt_read_{len(self._parts)}\n"]
        pieces, at, line = [], 0, 1

        def end_stretch(end: int) -> str:
            stretch = "".join([*pieces, text[at:end]])
            self._parts.append(_Stretch(file, line, stretch))
            pieces.clear()
            return stretch

        for each in scan(text):
            if not isinstance(each, Directive):
                continue
            written = text[each.start : each.end]
            if each.name in _CONDITIONALS or (each.name == "include" and each.tokens):
                line += end_stretch(each.start).count("\n")
                if each.name == "include":
                    spelling = text[each.tokens[0].start : each.tokens[-1].end]
                    written = self._include(spelling, f"{file}:{line}", folder)
                lines.append(f"{written}\n#warning asyncrt_read_{len(self._parts)}\n")
                at, line = each.end, line + text.count("\n", each.start, each.end)
            elif each.name in ("define", "undef", "pragma") and each.tokens:
                first = each.tokens[0].text
                if each.name != "pragma" or first in ("once", "push_macro", "pop_macro"):
                    lines.append(f"{written}\n")
                if each.name == "define":
                    self._macros.add(first)
                elif (each.name, first) == ("pragma", "once"):
                    pieces += [text[at : each.start], blanked(written)]
                    at = each.end
        end_stretch(len(text))
        return "".join(lines)

    def _include(self, spelling: str, place: str, folder: str | None) -> str:
        name = spelling[1:-1] if spelling[0] in '"<' else spelling
        nearest = [folder] if folder and spelling[0] == '"' else []
        paths = (os.path.join(each, name) for each in [*nearest, *self._search, "/dev/null"])
        path = next(filter(os.path.isfile, paths), None)
        if path is None or libraries.is_a_framework(name):
            self._parts.append(Include(name, spelling, place))
            return f'#include "{self._folder}/include{len(self._parts) - 1}.h"'
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        if path not in self._copies:
            self._copies[path] = self._folder / f"copy{len(self._copies)}.h"
            self._unread.append(path)
        return f'#include "{self._copies[path]}"'
