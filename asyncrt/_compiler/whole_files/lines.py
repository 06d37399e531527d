"""From offsets in a flattened text to the user's files and lines."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable

from .tokens import Directive

Place = tuple[str, int]


class Lines:
    def __init__(self, text: str, directives: Iterable[Directive]) -> None:
        self._ends = list(itertools.accumulate(len(line) + 1 for line in text.split("\n")))
        self._rows, self._places = [0], [("", 1)]  # of the lines that follow a `#line`
        for each in directives:
            if each.name == "line" and each.tokens and each.tokens[0].text.isdecimal():
                file = _unquoted(each.tokens[1].text) if each.tokens[1:] else self._places[-1][0]
                self._rows.append(bisect.bisect(self._ends, each.end) + 1)
                self._places.append((file, int(each.tokens[0].text[:12])))

    def place(self, offset: int) -> Place:
        row = bisect.bisect(self._ends, offset)
        index = bisect.bisect(self._rows, row) - 1
        file, line = self._places[index]
        return file, line + row - self._rows[index]


def _unquoted(literal: str) -> str:
    return "\\".join(piece.replace("\\", "") for piece in literal[1:-1].split("\\\\"))
