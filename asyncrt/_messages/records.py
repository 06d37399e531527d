"""Reads the text and typed arguments that include/asyncrt/library/record.h sends.

A kernel can scribble on the channel, so nothing here trusts a length or a kind.
"""

from __future__ import annotations

import functools
import struct
from typing import Any, NamedTuple

ARGUMENT_LIMIT = 128

# A kind is a letter. The values of a record are unpacked with the `struct` code of their kinds.
NONE, BOOLEAN, SIGNED, UNSIGNED, FLOATING, POINTER, CHAR_POINTER, BYTE_POINTER, STRING = (
    b"vbiufpcys"
)
_CODES = {
    NONE: "Q",
    BOOLEAN: "?7x",
    SIGNED: "q",
    UNSIGNED: "Q",
    FLOATING: "d",
    POINTER: "Q",
    CHAR_POINTER: "Q",
    BYTE_POINTER: "Q",
    STRING: "Q",
}
_HEADER = struct.Struct("<IIQ")


class String(NamedTuple):
    sent: bytes
    length: int  # on the device: more than was sent, if the message was full


class Record(NamedTuple):
    text: bytes
    text_cut: int  # bytes at the end of the text that did not fit
    kinds: bytes
    values: tuple[Any, ...]  # a `String`, or a number


def unpack(layout: struct.Struct, payload: bytes, offset: int = 0) -> tuple[Any, ...]:
    try:
        return layout.unpack_from(payload, offset)
    except struct.error:
        raise ValueError(f"a kernel's message of {len(payload)} bytes is cut short") from None


def take(payload: bytes, offset: int, size: int) -> tuple[bytes, int]:
    """The `size` bytes at `offset`, and the offset of the word that follows them."""
    if offset + size > len(payload):
        raise ValueError(f"a kernel's message of {len(payload)} bytes claims {offset + size}")
    return bytes(payload[offset : offset + size]), offset + (size + 7 & ~7)


@functools.lru_cache(maxsize=1024)
def _layout(kinds: bytes) -> struct.Struct:
    try:
        return struct.Struct("<" + "".join(_CODES[kind] for kind in kinds))
    except KeyError:
        raise ValueError(f"a kernel's message has arguments of unknown kinds: {kinds!r}") from None


def read_record(payload: bytes, offset: int) -> Record:
    count, text_size, text_cut = unpack(_HEADER, payload, offset)
    if count > ARGUMENT_LIMIT:
        raise ValueError(f"a kernel's message has {count} arguments; the limit is {ARGUMENT_LIMIT}")
    values_at = offset + _HEADER.size
    kinds, offset = take(payload, values_at + 8 * count, count)
    text, offset = take(payload, offset, text_size)
    values = _layout(kinds).unpack_from(payload, values_at)
    if STRING in kinds:
        resolved = list(values)
        for index, kind in enumerate(kinds):
            if kind == STRING:
                length, size = divmod(values[index], 1 << 16)
                if size > length:
                    raise ValueError(f"a kernel's message has {size} bytes of a string of {length}")
                sent, offset = take(payload, offset, size)
                resolved[index] = String(sent, length)
        values = tuple(resolved)
    return Record(text, text_cut, kinds, values)
