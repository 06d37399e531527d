"""Searches, rewrites and encodes long texts a piece at a time.

One call into `re`, or of a string's method, holds the GIL until it returns, and so stalls the event
loop. Over a source of megabytes that would be a large part of a second.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import AnyStr

_PIECE = 32 << 10  # characters; the slowest pattern here takes about 1 ms over them
_OVERLAP = 8 << 10


def find_all(pattern: re.Pattern[AnyStr], text: AnyStr) -> Iterator[re.Match[AnyStr]]:
    """As `pattern.finditer`, for a pattern that never matches nothing.

    A match can have any length, but its first `_OVERLAP` characters must match by themselves.
    """
    at = 0
    while at + _PIECE + _OVERLAP < len(text):
        found = pattern.search(text, at, at + _PIECE + _OVERLAP)
        if found is None or found.start() >= at + _PIECE:
            at += _PIECE
        elif whole := pattern.match(text, found.start()):  # the piece may have cut it short
            yield whole
            at = whole.end()
        else:
            at = found.start() + 1
    yield from pattern.finditer(text, at)


def replace(text: AnyStr, old: AnyStr, new: AnyStr) -> AnyStr:
    """As `text.replace`, where `old` has two different characters."""
    pieces, start = [], 0
    while start < len(text):
        end = start + _PIECE
        end += text.startswith(old, end - 1)
        pieces.append(text[start:end].replace(old, new))
        start = end
    return text[:0].join(pieces)


def encode(text: str, errors: str = "strict") -> bytes:
    """As UTF-8."""
    starts = range(0, len(text), _PIECE)
    return b"".join([text[start : start + _PIECE].encode(errors=errors) for start in starts])


def blank_out(pattern: re.Pattern[str], text: str) -> str:
    """As `pattern.sub(" ", text)`."""
    kept, at = [], 0
    for found in find_all(pattern, text):
        kept.append(text[at : found.start()])
        at = found.end()
    return " ".join([*kept, text[at:]])
