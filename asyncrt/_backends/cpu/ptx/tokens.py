"""Splits PTX into tokens, and reads them one by one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from .syntax import PtxError, quoted

_TOKEN = re.compile(
    r"""[ \t\r\f\v]*+(?:
        (?P<gap> \n | //[^\n]* | /\*(?:[^*]++|\*(?!/))*+\*/ | \Z )
      | (?P<token>
            [A-Za-z_$%][\w$]*+ (?:\.\w++(?:::\w++)*+)*+
          | (?:\d++\.\d*+|\.\d++|\d++(?=[eE])) (?:[eE][-+]?\d++)? | \d\w*+
          | \.\w++(?:::\w++)*+
          | "(?:[^"\\\n]++|\\.)*+"
          | << | >> | [<>=!]= | && | \|\| | [-+*,;:(){}\[\]<>=!~&|^?@] | /(?!\*)
        )
      | (?P<stray> /\* | . )
    )""",
    re.ASCII | re.VERBOSE,
)
_NAME = re.compile(r"[A-Za-z][\w$]*|[_$%][\w$]+", re.ASCII)


def scan(text: str) -> Iterator[tuple[str, int]]:
    """Each token, with its line."""
    line = 1
    for found in _TOKEN.finditer(text):
        gap, token, stray = found.groups()
        if token:
            yield token, line
        elif stray:
            raise PtxError(f"there is a stray or unclosed {stray!a}", line)
        else:
            line += gap.count("\n")


def is_name(token: str) -> bool:
    """It may have a suffix, as `%tid.x` has."""
    return bool(_NAME.match(token))


class Tokens:
    def __init__(self, tokens: Iterable[tuple[str, int]]) -> None:
        self._rest = iter(tokens)
        self._held: tuple[str, int] | None = None
        self.next, self.line = next(self._rest, ("", 1))  # "" at the end

    def take(self) -> str:
        token = self.next
        if not token:
            raise self.error("more")
        self.next, self.line = self._held or next(self._rest, ("", self.line))
        self._held = None
        return token

    def put_back(self, token: str) -> None:
        self._held, self.next = (self.next, self.line), token

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error(quoted(token))

    def name(self) -> str:
        if not _NAME.fullmatch(self.next):
            raise self.error("a name")
        return self.take()

    def until(self, end: str) -> tuple[str, ...]:
        """Takes `end` too."""
        tokens = []
        while (token := self.take()) != end:
            tokens.append(token)
        return tuple(tokens)

    def error(self, wanted: str) -> PtxError:
        return PtxError(f"expected {wanted}, but found {quoted(self.next)}", self.line)
