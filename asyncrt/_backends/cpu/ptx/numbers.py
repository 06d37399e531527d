"""Literals and constant expressions, which are C's, in 64 bits."""

from __future__ import annotations

import math
import operator
import re
import struct
from collections.abc import Callable
from typing import Any

from .syntax import MAX_NESTING, Float, Number, PtxError
from .table import TYPE_BITS
from .tokens import Tokens

_INTEGER = re.compile(r"(0[xX][\da-fA-F]{1,32}|0[bB][01]{1,64}|0[0-7]{0,32}|[1-9]\d{0,19})(U?)")
_BITS = re.compile(r"0[fF]([\da-fA-F]{8})|0[dD]([\da-fA-F]{16})")
_DECIMAL = re.compile(r"(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")


class _Unsigned(int):
    pass


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_LEVELS: list[dict[str, Callable[[Any, Any], Any]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda a, b: a % 2**64 % (b % 2**64)},
]
_BINARY = {sign: (level, work) for level, row in enumerate(_LEVELS) for sign, work in row.items()}


def read_number(tokens: Tokens, depth: int = 0) -> Number:
    value = _binary(tokens, 0, depth)
    if not tokens.accept("?"):
        return value
    chosen = read_number(tokens, depth + 1)
    tokens.expect(":")
    other = read_number(tokens, depth + 1)
    return chosen if _value(value) else other


def read_integer(tokens: Tokens) -> int:
    line, value = tokens.line, read_number(tokens)
    if not isinstance(value, int):
        raise PtxError("expected an integer, but found a fraction", line)
    return value


def read_count(tokens: Tokens) -> int:
    """One literal, for where an operator may follow that is not its own."""
    if not (found := _INTEGER.fullmatch(tokens.next)):
        raise tokens.error("a number")
    tokens.take()
    return int(found[1], 8 if found[1].isdigit() and found[1][0] == "0" else 0)


def bits_as(type: str, number: Number) -> int:
    """What an operand or a variable of that type gets."""
    width = TYPE_BITS[type]
    if type == "pred":
        return bool(_value(number))
    if isinstance(number, Float) and number.width <= width < 128:  # ptxas widens no `0f` literal
        return number.bits
    if isinstance(number, int) and type not in ("f32", "f64"):
        return number % (1 << width)
    if width not in (32, 64) or type[0] not in "bf":
        raise PtxError(f"a fraction cannot be of type .{type}")
    code, value = "<f" if width == 32 else "<d", _value(number)
    try:
        return int.from_bytes(struct.pack(code, value), "little")
    except OverflowError:
        return int.from_bytes(struct.pack(code, math.copysign(math.inf, value)), "little")


def _binary(tokens: Tokens, lowest: int, depth: int) -> Number:
    left = _unary(tokens, depth)
    while tokens.next in _BINARY and _BINARY[tokens.next][0] >= lowest:
        line, sign = tokens.line, tokens.take()
        level, work = _BINARY[sign]
        a, b = _value(left), _value(_binary(tokens, level + 1, depth + 1))
        is_unsigned = isinstance(a, _Unsigned) or (isinstance(b, _Unsigned) and sign != ">>")
        try:
            result = work(a % 2**64, b % 2**64) if is_unsigned else work(a, b)
        except (ZeroDivisionError, TypeError):
            raise PtxError(f"cannot work out {a} {sign} {b}", line) from None
        left = _number(result, is_unsigned and not isinstance(result, bool))
    return left


def _unary(tokens: Tokens, depth: int) -> Number:
    if depth > MAX_NESTING:
        raise PtxError(f"an expression nests more than {MAX_NESTING} deep", tokens.line)
    if tokens.next in ("+", "-", "!", "~"):
        sign, value = tokens.take(), _unary(tokens, depth + 1)
        if sign == "!":
            return int(not _value(value))
        if isinstance(value, Float):
            return value._replace(bits=value.bits ^ (sign == "-") << value.width - 1)
        result = {"+": value, "-": -value, "~": ~value}[sign]
        return _number(result, sign == "~" or isinstance(value, _Unsigned))
    if tokens.accept("("):
        if tokens.next in (".s64", ".u64"):
            is_unsigned = tokens.take() == ".u64"
            tokens.expect(")")
            return _number(_value(_unary(tokens, depth + 1)), is_unsigned)
        value = read_number(tokens, depth + 1)
        tokens.expect(")")
        return value
    return _literal(tokens)


def _literal(tokens: Tokens) -> Number:
    if tokens.accept("WARP_SZ"):
        return 32
    if found := _BITS.fullmatch(tokens.next):
        tokens.take()
        return Float(int(found[1] or found[2], 16), 32 if found[1] else 64)
    if _DECIMAL.fullmatch(tokens.next):
        return _number(float(tokens.take()), False)
    is_unsigned, value = tokens.next.endswith("U"), read_count(tokens)
    return _number(value, is_unsigned or value >= 2**63)


def _number(value: float, is_unsigned: bool) -> Number:
    if isinstance(value, float):
        return Float(int.from_bytes(struct.pack("<d", value), "little"), 64)
    return _Unsigned(value % 2**64) if is_unsigned else (value + 2**63) % 2**64 - 2**63


def _value(number: Number) -> float:
    if isinstance(number, int):
        return number
    packed = number.bits.to_bytes(number.width // 8, "little")
    return float(struct.unpack("<f" if number.width == 32 else "<d", packed)[0])
