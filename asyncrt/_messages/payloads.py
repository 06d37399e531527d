"""Decodes the payloads that the in-kernel library posts. Anything malformed raises ValueError."""

from __future__ import annotations

import numbers
import operator
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import records
from .formatting import format_record

MAILBOXES = 4096  # ASYNCRT_MAILBOXES

_ASSERT = struct.Struct("<II")
_RAISE = struct.Struct("<q")
_HOSTCALL = struct.Struct("<IHHQ")
_GRID_ID = struct.Struct("<QQQ")

# By kind and size: a result's type as messages name it.
_RESULTS = {
    (records.NONE, 0): "void",
    (records.BOOLEAN, 1): "bool",
    (records.FLOATING, 4): "float",
    (records.FLOATING, 8): "double",
    (records.POINTER, 8): "a pointer",
    **{(records.SIGNED, size): f"int{8 * size}_t" for size in (1, 2, 4, 8)},
    **{(records.UNSIGNED, size): f"uint{8 * size}_t" for size in (1, 2, 4, 8)},
}


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def decode_grid_id(payload: bytes) -> tuple[int, ...]:
    """A probe's own id, a step and an offset."""
    if len(payload) != _GRID_ID.size:
        raise ValueError("a probe's message has the wrong size")
    return _GRID_ID.unpack(payload)


def decode_print(payload: bytes) -> tuple[bytes, int]:
    """The text, and how many more bytes of it were lost."""
    return format_record(records.read_record(payload, _RAISE.size))


def decode_assert(payload: bytes) -> tuple[str, str, int]:
    """The expression, its file and its line."""
    line, size = records.unpack(_ASSERT, payload)
    file, _, expression = records.take(payload, _ASSERT.size, size)[0].partition(b"\0")
    return _text(expression), _text(file), line


def decode_raise(payload: bytes) -> tuple[int, str]:
    """The code and the message."""
    (code,) = records.unpack(_RAISE, payload)
    text, lost = decode_print(payload)
    return code, _text(text) + (f" [asyncrt: {lost} more bytes were dropped]" if lost else "")


@dataclass(frozen=True, slots=True)
class Hostcall:
    name: str
    arguments: tuple[bool | int | float | str | None, ...]
    mailbox: int
    token: int
    result_kind: int
    result_size: int

    def encode(self, result: Any) -> int:
        """The mailbox value that gives the kernel `result`."""
        kind, bits = self.result_kind, 8 * self.result_size
        if kind == records.NONE:
            return 0
        if kind == records.FLOATING:
            return self._encode_floating(result)
        if kind == records.POINTER:  # a Buffer and a Pointer both have an address
            result = 0 if result is None else getattr(result, "address", result)
        try:
            value = int(result) if isinstance(result, np.bool_) else operator.index(result)
        except TypeError:
            raise TypeError(self._misfit(f"returned {type(result).__name__}")) from None
        low = -(1 << bits - 1) if kind == records.SIGNED else 0
        high = 1 if kind == records.BOOLEAN else low + (1 << bits) - 1
        if not low <= value <= high:
            shown = value if value.bit_length() <= 128 else f"an int of {value.bit_length()} bits"
            raise OverflowError(self._misfit(f"returned {shown}") + f", from {low} to {high}")
        return value % 2**64

    def _encode_floating(self, result: Any) -> int:
        if not isinstance(result, numbers.Real):
            raise TypeError(self._misfit(f"returned {type(result).__name__}"))
        try:
            value = float(result)
            if self.result_size == 4:
                struct.pack("<f", value)  # which refuses what would turn into an infinity
        except OverflowError:
            raise OverflowError(self._misfit("returned too large a number")) from None
        return int.from_bytes(struct.pack("<d", value), "little")

    def _misfit(self, what: str) -> str:
        expected = _RESULTS[self.result_kind, self.result_size]
        return f"the handler of hostcall {self.name!r} {what}, but the kernel expects {expected}"


def _argument(kind: int, value: Any) -> Any:
    if kind == records.STRING:
        return _text(value.sent)
    return None if kind == records.CHAR_POINTER else value  # only a null one is not followed


def decode_hostcall(payload: bytes) -> Hostcall:
    mailbox, kind, size, token = records.unpack(_HOSTCALL, payload)
    if mailbox >= MAILBOXES:
        raise ValueError(f"a hostcall names mailbox {mailbox}, but there are {MAILBOXES}")
    if (kind, size) not in _RESULTS:
        raise ValueError(f"a hostcall expects a result of unknown kind {kind} and size {size}")
    record = records.read_record(payload, _HOSTCALL.size)
    arguments = tuple(map(_argument, record.kinds, record.values))
    return Hostcall(_text(record.text), arguments, mailbox, token, kind, size)
