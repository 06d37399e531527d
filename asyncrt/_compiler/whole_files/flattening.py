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
from .collisions import hiding, may_collide
from .tokens import Directive, blanked, scan

_CONDITIONALS = {"if", "ifdef", "ifndef", "elif", "elifdef", "elifndef", "else", "endif"}
_REPORT = re.compile(
    r"^\S.*?:\d+: (?:.*asyncrt_(read|missing|enters|ends)_(\d+)|(?:\w+ )?error\b.*)", re.MULTILINE
)
# Host code asks which system it is for, and often has an `#error` for none. NVRTC names none.
_SYSTEM = "".join(f"#ifndef {x}\n#define {x} 1\n#endif\n" for x in ("__linux__", "__unix__"))
_SILENCING = re.compile(r"-w|--disable-warnings|-W.*|--?diag-.*")


class Include(NamedTuple):
    """Of a header that is not the user's own."""

    name: str
    spelling: str  # with its quotes or brackets
    place: str  # "file:line"

    @property
    def is_a_macro(self) -> bool:
        return self.spelling[0] not in '"<'


class Omission(NamedTuple):
    include: Include
    error: str | None  # why it does not compile, if it is there


class Flat(NamedTuple):
    text: str
    omissions: list[Omission]
    macros: dict[str, str]  # the `#define` lines in force at its end, of names that may collide


class _Stretch(NamedTuple):
    file: str
    line: int
    text: str
    macros: dict[str, str]  # that it defines, of names that may collide; empty where it undefines


def given_macros(request: Request) -> dict[str, str]:
    lines = {x.partition("(")[0]: f"#define {x} {value}" for x, value in request.defines}
    return {name: line for name, line in lines.items() if may_collide(name)}


def flatten(request: Request, build: Callable[[Request], object]) -> Flat | None:
    """None if the directives are at fault, and the source's first error is as good as any."""
    with tempfile.TemporaryDirectory(prefix="asyncrt-", ignore_cleanup_errors=True) as folder:
        return _Survey(request, Path(folder)).flatten(build)


class _Survey:
    def __init__(self, request: Request, folder: Path) -> None:
        self._request, self._folder = request, folder
        self._search = [x for x in headers.user_folders(request) if not libraries.is_toolkit(x)]
        self._parts: list[_Stretch | Include] = []
        self._copies: dict[str, Path] = {}
        self._unread: list[str] = []
        self._conditions: set[str] = set()  # the words of every `#if`
        self._definitions: list[tuple[str, str]] = []  # of macros that may collide
        self._outline = _SYSTEM + "".join(
            self._noted(*each) for each in given_macros(request).items()
        )
        self._outline += self._mark(request.name, request.text, None)
        while self._unread:
            path = self._unread.pop()
            text = Path(path).read_text("utf-8-sig", errors="replace")
            shown = os.fsencode(path).decode(errors="replace")
            self._copies[path].write_bytes(encode(self._mark(shown, text, os.path.dirname(path))))
        hide, restore = [], []
        for number, (name, line) in enumerate(self._definitions, 1):
            hide.append(f"#if asyncrt_macro_{name} == {number}\n#undef {name}\n#endif\n")
            restore.append(f"#if asyncrt_macro_{name} == {number}\n#undef {name}\n{line}\n#endif\n")
        self._hide, self._restore = "".join(hide), "".join(restore)

    def flatten(self, build: Callable[[Request], object]) -> Flat | None:
        failures: dict[str, str] = {}
        while True:
            known = len(failures)
            trace = self._trace(build, failures) if self._parts[1:] else [("read", 0)]
            if len(failures) == known:
                break
        if trace is None:
            return None
        texts, omissions, macros = [_SYSTEM], [], given_macros(self._request)
        for event, index in trace:
            part = self._parts[index]
            if isinstance(part, _Stretch):
                if "\0" in part.text:  # at which NVRTC would stop reading, without a word
                    message = f"{part.file} has a NUL character; save it as UTF-8 text"
                    raise CompileError(message, log=message)
                macros = {name: line for name, line in (macros | part.macros).items() if line}
                if part.text.strip():
                    texts.append(f"{line_directive(part.file, part.line)}{part.text}\n")
            elif event == "missing":
                is_absent = part.name not in failures and not libraries.is_for_the_host(part.name)
                if is_absent and libraries.is_asked_about(part.name, self._conditions):
                    return None
                omissions.append(Omission(part, failures.get(part.name)))
                texts.append(hiding(macros, libraries.stand_in(part.name)))
            else:
                file, _, line = part.place.rpartition(":")
                include = f"{line_directive(file, int(line))}#include {part.spelling}\n"
                texts.append(hiding({} if part.is_a_macro else macros, include))
        return Flat("".join(texts), omissions, macros)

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
            elif missing := [self._parts[index] for event, index in trace if event == "missing"]:
                names = ", ".join(dict.fromkeys(x.name for x in missing if isinstance(x, Include)))
                log = f"{report[0]}\nnote: these headers were left out: {names}"
                raise CompileError(f"{self._request.name} does not compile:\n{log}", log=log)
            elif trace:
                break
        return None

    def _attempt(self, index: int, include: Include, has_failed: bool) -> str:
        missing = f"#warning asyncrt_missing_{index}\n"
        if stand_in := libraries.stand_in(include.name):
            missing += self._hide + stand_in + self._restore
        if has_failed or libraries.is_for_the_host(include.name):
            return missing
        line = f"#include {include.spelling}\n"
        if not include.is_a_macro:
            line = self._hide + line + self._restore
        enters = f"#warning asyncrt_enters_{index}\n{line}"
        return f"#if __has_include({include.spelling})\n{enters}#else\n{missing}#endif\n"

    def _noted(self, macro: str, line: str) -> str:
        """Records which of a macro's definitions is in force."""
        self._definitions += [(macro, line)] if line else []
        number = len(self._definitions) if line else 0
        return f"#undef asyncrt_macro_{macro}\n#define asyncrt_macro_{macro} {number}\n"

    def _mark(self, file: str, text: str, folder: str | None) -> str:
        """The directives of a file, with a warning for each stretch."""
        lines: list[str] = [f"#warning asyncrt_read_{len(self._parts)}\n"]
        pieces: list[str] = []
        macros: dict[str, str] = {}
        at, line = 0, 1

        def end_stretch(end: int) -> str:
            stretch = "".join([*pieces, text[at:end]])
            self._parts.append(_Stretch(file, line, stretch, dict(macros)))
            pieces.clear()
            macros.clear()
            return stretch

        for each in scan(text):
            if not isinstance(each, Directive):
                continue
            written = text[each.start : each.end]
            if each.name in _CONDITIONALS or (each.name == "include" and each.tokens):
                line += end_stretch(each.start).count("\n")
                lines.append(line_directive(file, line))
                if each.name == "include":
                    spelling = text[each.tokens[0].start : each.tokens[-1].end]
                    written = self._include(spelling, f"{file}:{line}", folder)
                else:
                    self._conditions.update(token.text for token in each.tokens)
                    written = _as_asked_in(folder, each, written)
                lines.append(f"{written}\n#warning asyncrt_read_{len(self._parts)}\n")
                at, line = each.end, line + text.count("\n", each.start, each.end)
            elif each.name in ("define", "undef", "pragma") and each.tokens:
                first = each.tokens[0].text
                if each.name != "pragma" or first in ("once", "push_macro", "pop_macro"):
                    lines.append(f"{written}\n")
                if each.name != "pragma" and may_collide(first):
                    macros[first] = written if each.name == "define" else ""
                    lines.append(self._noted(first, macros[first]))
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


def _as_asked_in(folder: str | None, condition: Directive, written: str) -> str:
    """A header's copy has no neighbours, so `__has_include` gets the name of one that exists."""
    for token in reversed(condition.tokens):
        if folder and token.text[0] == '"' and os.path.isfile(f"{folder}/{token.text[1:-1]}"):
            start, end = token.start - condition.start, token.end - condition.start
            written = f"{written[:start]}<{headers.PRELUDE}>{written[end:]}"
    return written
