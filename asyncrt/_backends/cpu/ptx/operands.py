"""Reads an instruction's operands."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from .numbers import read_integer, read_number
from .syntax import Number
from .tokens import Tokens, is_name


class Name(NamedTuple):
    name: str
    suffix: str = ""  # `x` in `%tid.x`
    sign: str = ""  # `!` or `-`
    offset: int = 0  # from a variable's address


class Address(NamedTuple):
    base: Name | None
    offset: int


class Group(NamedTuple):
    """A vector in braces, or a call's arguments in parentheses."""

    opening: str
    members: Sequence[Name | Number]


class WithPredicate(NamedTuple):
    value: Name | Group
    predicate: Name


Operand = Name | Number | Address | Group | WithPredicate
SINK = Name("_")
_CLOSING = {"{": "}", "(": ")"}


def read_operands(words: Sequence[str], is_call: bool = False) -> list[Operand]:
    tokens = Tokens(zip(words, itertools.repeat(0)))
    operands: list[Operand] = []
    while tokens.next:
        if operands:
            tokens.expect(",")
        operands.append(_operand(tokens, is_call))
    return operands


def _operand(tokens: Tokens, is_call: bool) -> Operand:
    if tokens.accept("["):
        base = _simple(tokens) if _starts_name(tokens.next) else None
        offset = base.offset if isinstance(base, Name) else read_integer(tokens)
        tokens.expect("]")
        return Address(base._replace(offset=0) if isinstance(base, Name) else None, offset)
    value: Name | Number | Group
    if tokens.next == "{" or (is_call and tokens.next == "("):
        opening, members = tokens.take(), list[Name | Number]()
        while not tokens.accept(_CLOSING[opening]):
            if members:
                tokens.expect(",")
            members.append(_simple(tokens))
        value = Group(opening, members)
    else:
        value = _simple(tokens)
    if isinstance(value, Name | Group) and tokens.accept("|"):
        return WithPredicate(value, SINK if tokens.accept("_") else Name(tokens.name()))
    return value


def _simple(tokens: Tokens) -> Name | Number:
    sign = tokens.take() if tokens.next in ("!", "-") else ""
    if not _starts_name(tokens.next):
        if sign:
            tokens.put_back(sign)
        return read_number(tokens)
    name, _, suffix = tokens.take().partition(".")
    return Name(name, suffix, sign, read_integer(tokens) if tokens.next in ("+", "-") else 0)


def _starts_name(token: str) -> bool:
    return token == "_" or (is_name(token) and token != "WARP_SZ")
