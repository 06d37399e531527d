"""Splits source text into the preprocessor's tokens and directives."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..long_texts import find_all

_TOKEN = re.compile(
    r"""
      (?P<gap> //(?:[^\\\n]++|\\\n?)*+ | /\*(?:[^*]++|\*(?!/))*+(?:\*/|\Z) | \\[ \t]*\n )
    | (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\([\s\S]*?(?:\)(?P=fence)"|\Z)
    | (?:u8|[uUL])?(?: "(?:\\[\s\S]|[^"\\\n])*+"? | '(?:\\.|[^'\\\n])*+'? )
    | \.?\d(?:[eEpP][+-]|'\w|[\w.])*+
    | [\w$]++
    | <<< | <<=? | >>=? | \.\.\. | ->\*? | :: | \#\# | && | \|\| | \+\+ | -- | <=> | \.\*
    | [-+*/%&|^<>=!]= | \S | \n
    """,
    re.VERBOSE,
)


class Token(NamedTuple):
    text: str
    start: int
    end: int


class Directive(NamedTuple):
    name: str  # "include"
    tokens: list[Token]  # after the name
    start: int
    end: int  # before the newline


def scan(text: str) -> Iterator[Token | Directive]:
    line: list[Token] | None = None  # of the directive that is being read
    starts_line = True
    for found in find_all(_TOKEN, text + "\n"):
        if found["gap"]:
            continue
        token = Token(found[0], *found.span())
        if token.text == "\n":
            if line:
                yield Directive(
                    line[1].text if line[1:] else "", line[2:], line[0].start, token.start
                )
            line = None
        elif line:
            line.append(token)
        elif starts_line and token.text == "#":
            line = [token]
        else:
            yield token
        starts_line = token.text == "\n"


def words(text: str) -> list[str]:
    return [found[0] for found in _TOKEN.finditer(text) if not found["gap"] and found[0] != "\n"]


def blanked(text: str) -> str:
    """Spaces in its place, so that what follows keeps its line and column."""
    return "\n".join(" " * len(line) for line in text.split("\n"))
