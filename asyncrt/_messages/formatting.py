"""C's printf, over arguments that carry their types.

The text is glibc's wherever C defines it. A conversion that does not suit its argument prints as
`%!d(2.5)`, and one that C does not have prints as it stands.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from . import records
from .records import Record, String

# No width or precision makes more text than this. What it would have added counts as lost.
FIELD_LIMIT = 4096

_INT_MAX = 2**31 - 1
# The device finds the strings to send by the same grammar: see follow_strings in print.h.
_CONVERSION = re.compile(rb"%([-+ #0']*+)(\*|\d*+)(?:\.(\*|\d*+))?([hlLqjzt]*+)(.)", re.DOTALL)
_BITS = {b"": 32, b"hh": 8, b"h": 16}  # every other length modifier means 64

_ADDRESSES = bytes([records.POINTER, records.CHAR_POINTER, records.BYTE_POINTER])
_INTEGERS = bytes([records.BOOLEAN, records.SIGNED, records.UNSIGNED])


class _Field(NamedTuple):
    flags: bytes
    width: int
    precision: int | None
    bits: int
    letter: bytes


# Gives a field's text, and the number of bytes lost from it.
_Render = Callable[[_Field, Any], tuple[bytes, int]]


def _pad(
    field: _Field, prefix: bytes, body: bytes, lost: int = 0, *, zeros: bool = False
) -> tuple[bytes, int]:
    missing = field.width - len(prefix) - len(body) - lost
    if missing <= 0:
        return prefix + body, lost
    room = min(missing, max(FIELD_LIMIT - len(prefix) - len(body), 0))
    lost += missing - room
    if b"-" in field.flags:
        return prefix + body + b" " * room, lost
    if zeros and b"0" in field.flags:
        return prefix + b"0" * room + body, lost
    return b" " * room + prefix + body, lost


def _sign(field: _Field, negative: bool) -> bytes:
    if negative:
        return b"-"
    return b"+" if b"+" in field.flags else b" " if b" " in field.flags else b""


def _integer(field: _Field, value: int) -> tuple[bytes, int]:
    flags, _, precision, bits, letter = field
    value &= (1 << bits) - 1
    prefix = b""
    if letter in b"di":
        value -= value >> bits - 1 << bits
        prefix = _sign(field, value < 0)
    digits = (b"%" + letter) % abs(value)
    lost = 0
    if precision is not None:
        lost = max(precision - FIELD_LIMIT, 0)
        digits = digits.lstrip(b"0").rjust(precision - lost, b"0")
    if b"#" in flags:
        if letter == b"o" and not digits.startswith(b"0"):
            digits = b"0" + digits
        elif letter in b"xX" and value:
            prefix = b"0" + letter
    return _pad(field, prefix, digits, lost, zeros=precision is None)


def _hexadecimal(magnitude: float, precision: int | None, keep_point: bool) -> bytes:
    """What follows the "0x" of %a."""
    mantissa, _, exponent = magnitude.hex()[2:].partition("p")
    whole, _, fraction = mantissa.partition(".")
    fraction = fraction.rstrip("0")
    if precision is not None and precision < len(fraction):
        # Dividing by a power of two is exact, and `round` takes ties to even, as C does.
        rounded = round(int(whole + fraction, 16) / 16 ** (len(fraction) - precision))
        digits = f"{rounded:0{precision + 1}x}"
        whole, fraction = digits[0], digits[1:]
    fraction = fraction.ljust(precision or 0, "0")
    return f"{whole}{'.' if fraction or keep_point else ''}{fraction}p{exponent}".encode()


def _floating(field: _Field, value: float) -> tuple[bytes, int]:
    flags, _, precision, _, letter = field
    prefix = _sign(field, math.copysign(1, value) < 0)
    if not math.isfinite(value):
        return _pad(field, prefix, (b"%F" if letter.isupper() else b"%f") % abs(value))
    alternate = b"#" in flags
    lost = 0
    if precision is not None and precision > FIELD_LIMIT:
        # A double has only zeros this far out, and plain %g would not have printed them.
        lost = precision - FIELD_LIMIT if alternate or letter not in b"gG" else 0
        precision = FIELD_LIMIT
    if letter in b"aA":
        prefix, body = prefix + b"0x", _hexadecimal(abs(value), precision, alternate)
        if letter == b"A":
            prefix, body = prefix.upper(), body.upper()
    else:
        template = (b"%#.*" if alternate else b"%.*") + letter
        body = template % (6 if precision is None else precision, abs(value))
    return _pad(field, prefix, body, lost, zeros=True)


def _character(field: _Field, value: int) -> tuple[bytes, int]:
    return _pad(field, b"", bytes([value & 0xFF]))


def _pointer(field: _Field, value: int) -> tuple[bytes, int]:
    return _pad(field, b"", b"%#x" % (value % 2**64) if value else b"(nil)")


def _string(field: _Field, value: String) -> tuple[bytes, int]:
    sent = value.sent[: field.precision]
    length = value.length if field.precision is None else min(value.length, field.precision)
    return _pad(field, b"", sent, length - len(sent))


def _unfollowed(field: _Field, address: int) -> tuple[bytes, int]:
    if address:
        return _address_mismatch(field, address)
    return _pad(field, b"", b"(null)" if field.precision is None or field.precision > 5 else b"")


def _mismatch(field: _Field, value: object) -> tuple[bytes, int]:
    return b"%%!%b(%b)" % (field.letter, str(value).encode()), 0


def _address_mismatch(field: _Field, address: int) -> tuple[bytes, int]:
    return _mismatch(field, f"{address:#x}")


_RENDERERS: dict[tuple[int, int], _Render] = {
    (letter, kind): render
    for letters, kinds, render in (
        (b"diouxX", _INTEGERS + _ADDRESSES, _integer),
        (b"eEfFgGaA", bytes([records.FLOATING]), _floating),
        (b"c", _INTEGERS, _character),
        (b"p", _INTEGERS + _ADDRESSES, _pointer),
        (b"s", bytes([records.STRING]), _string),
        (b"s", _ADDRESSES, _unfollowed),
    )
    for letter in letters
    for kind in kinds
}
_LETTERS = {letter for letter, _ in _RENDERERS}


class _Step(NamedTuple):
    """One conversion, and the literal text before it."""

    literal: bytes
    render: _Render
    field: _Field
    value_at: int
    width_at: int | None  # the arguments that stand for each `*`
    precision_at: int | None


def _amount(digits: bytes) -> int:
    return min(int(digits.lstrip(b"0*")[:11] or b"0"), _INT_MAX)


@functools.lru_cache(maxsize=256)
def _plan(text: bytes, kinds: bytes) -> tuple[tuple[_Step, ...], bytes]:
    """All that does not depend on the arguments' values: the steps, and the text after them."""
    steps = []
    literal = bytearray()
    position = used = 0
    for match in _CONVERSION.finditer(text):
        flags, width, precision, modifier, letter = match.groups()
        literal += text[position : match.start()]
        position = match.end()
        width_at = used if width == b"*" else None
        used += width == b"*"
        precision_at = used if precision == b"*" else None
        used += precision == b"*"
        if letter == b"%":
            literal += b"%"
            continue
        value_at, used = used, used + 1
        field = _Field(
            flags,
            _amount(width),
            None if precision is None else _amount(precision),
            _BITS.get(modifier, 64),
            letter,
        )
        stars = [at for at in (width_at, precision_at) if at is not None]
        if letter[0] not in _LETTERS:
            literal += match[0]
        elif value_at >= len(kinds):
            literal += _mismatch(field, "missing")[0]
        elif any(kinds[at] not in _INTEGERS for at in stars):
            literal += _mismatch(field, "* needs an int")[0]
        elif (kind := kinds[value_at]) == records.NONE:
            literal += _mismatch(field, "struct")[0]
        else:
            fallback = _address_mismatch if kind in _ADDRESSES else _mismatch
            render = _RENDERERS.get((letter[0], kind), fallback)
            steps.append(_Step(bytes(literal), render, field, value_at, width_at, precision_at))
            literal.clear()
    return tuple(steps), bytes(literal) + text[position:]


def _as_int(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def format_record(record: Record) -> tuple[bytes, int]:
    """The text that printf makes, and how many of its bytes were lost to a limit."""
    text, lost, kinds, values = record
    steps, tail = _plan(text, kinds)
    pieces: list[bytes] = []
    for literal, render, field, value_at, width_at, precision_at in steps:
        if width_at is not None:
            width = _as_int(values[width_at])
            field = field._replace(flags=field.flags + b"-" * (width < 0), width=abs(width))
        if precision_at is not None:
            precision = _as_int(values[precision_at])
            field = field._replace(precision=precision if precision >= 0 else None)
        piece, missing = render(field, values[value_at])
        pieces += literal, piece
        lost += missing
    pieces.append(tail)
    return b"".join(pieces), lost
