"""Reads the declarations of variables, registers and parameters, with their initial values."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from .numbers import read_count, read_integer, read_number
from .syntax import MAX_NESTING, Number, PtxError, Relocation, Scope, Symbol, Variable, quoted
from .table import TYPE_BITS
from .tokens import Tokens, is_name

SPACES = frozenset([".reg", ".param", ".local", ".shared", ".const", ".global"])
MAX_VARIABLE_BYTES = 1 << 30  # also of all of a module's together
_MAX_ALIGNMENT = 1 << 16
_OPAQUE = (".texref", ".surfref", ".samplerref")


def declare(scope: Scope, symbol: Symbol, line: int) -> None:
    """A variable's definition may follow an `.extern` declaration of it."""
    earlier = scope.symbols.get(symbol.name)
    if earlier is None or (isinstance(earlier, Variable) and earlier.is_extern):
        scope.symbols[symbol.name] = symbol
    elif not (isinstance(symbol, Variable) and symbol.is_extern):
        raise PtxError(f"{quoted(symbol.name)} is declared twice", line)


def read_variables(tokens: Tokens, scope: Scope, is_extern: bool = False) -> None:
    kind = _read_kind(tokens)
    kind.is_extern = is_extern
    while True:
        variable = dataclasses.replace(kind, name=tokens.name(), initial=[])
        if tokens.accept("<"):
            scope.series[variable.name] = read_count(tokens), variable
            tokens.expect(">")
        else:
            extents = _read_extents(tokens, variable)
            if tokens.accept("="):
                if variable.space not in ("global", "const"):
                    raise PtxError(f"a .{variable.space} variable cannot have a value", tokens.line)
                shape = [*extents, *[variable.lanes] * (variable.lanes > 1)]
                rows = _read_values(tokens, variable, shape)
                variable.size = variable.size or kind.size * rows * math.prod(extents[1:])
            declare(scope, variable, variable.line)
        if not tokens.accept(","):
            return tokens.expect(";")


def read_parameters(tokens: Tokens, scope: Scope) -> list[Variable]:
    parameters: list[Variable] = []
    if not tokens.accept("("):
        return parameters
    while not tokens.accept(")"):
        if parameters:
            tokens.expect(",")
        if tokens.next not in (".param", ".reg"):
            raise tokens.error("a parameter")
        parameter = _read_kind(tokens)
        parameter.name = tokens.name()
        _read_extents(tokens, parameter)
        declare(scope, parameter, parameter.line)
        parameters.append(parameter)
    return parameters


def _read_kind(tokens: Tokens) -> Variable:
    """All that comes before the name."""
    kind = Variable("", line=tokens.line, space=tokens.take()[1:], type="")
    is_of_pointee = False
    while tokens.next.startswith("."):
        word = tokens.take()
        if word == ".align":
            alignment = read_count(tokens)
            if alignment.bit_count() != 1 or alignment > _MAX_ALIGNMENT:
                raise PtxError(f"nothing can be aligned to {alignment} bytes", kind.line)
            kind.alignment = kind.alignment if is_of_pointee else alignment
        elif word in (".v2", ".v4", ".v8"):
            kind.lanes = int(word[2])
        elif word[1:] in TYPE_BITS or word in _OPAQUE:
            kind.type = "b64" if word in _OPAQUE else word[1:]
        elif word == ".attribute":
            tokens.until(")")
        elif word == ".ptr" or (is_of_pointee and word in SPACES):
            is_of_pointee = True
        else:
            raise PtxError(f"expected a type, but found {quoted(word)}", kind.line)
    if not kind.type or (kind.type == "pred" and kind.space != "reg"):
        raise tokens.error("a type")
    kind.size = -(-TYPE_BITS[kind.type] // 8) * kind.lanes
    kind.alignment = max(kind.alignment, kind.size)
    return kind


def _read_extents(tokens: Tokens, variable: Variable) -> list[int]:
    """An extent that is left open is 0."""
    extents: list[int] = []
    while variable.space != "reg" and len(extents) < MAX_NESTING and tokens.accept("["):
        extents.append(0 if tokens.next == "]" and not extents else read_integer(tokens))
        tokens.expect("]")
    if min(extents, default=0) < 0 or (
        variable.size * math.prod(each or 1 for each in extents) > MAX_VARIABLE_BYTES
    ):
        limit = f"the limit of {MAX_VARIABLE_BYTES >> 20} MiB"
        raise PtxError(f"{quoted(variable.name)} is larger than {limit}", variable.line)
    variable.size *= math.prod(extents)
    return extents


def _read_values(tokens: Tokens, variable: Variable, shape: Sequence[int]) -> int:
    """Returns how many there are along the first axis. As in ptxas, a short row is not padded."""
    if not shape:
        variable.initial.append(_read_value(tokens))
        return 1
    tokens.expect("{")
    count = 0
    while not tokens.accept("}"):
        if count:
            tokens.expect(",")
        if 0 in shape[1:] or 0 < shape[0] <= count:
            raise PtxError(f"{quoted(variable.name)} has too many values", tokens.line)
        _read_values(tokens, variable, shape[1:])
        count += 1
    return count


def _read_value(tokens: Tokens) -> Number | Relocation:
    if is_name(tokens.next) and tokens.next != "WARP_SZ":
        return _read_address(tokens, 0)
    number = read_number(tokens)
    if not (isinstance(number, int) and number > 0 and tokens.accept("(")):
        return number
    shift = (number & -number).bit_length() - 1  # as in `0xFF00(table)`, for one byte
    value = _read_address(tokens, shift) if is_name(tokens.next) else read_integer(tokens) >> shift
    tokens.expect(")")
    return value


def _read_address(tokens: Tokens, shift: int) -> Relocation:
    symbol = tokens.name()
    if is_generic := symbol == "generic" and tokens.accept("("):
        symbol = tokens.name()
        tokens.expect(")")
    addend = read_integer(tokens) if tokens.next in ("+", "-") else 0
    return Relocation(symbol, is_generic, addend, shift)
