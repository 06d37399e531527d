"""The video instructions: on one part of each operand, or on all its bytes or halves."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from ..syntax import PtxError, quoted
from ..table import Family, Form, Modifiers
from .comparison import ORDERED
from .integer import bit_count

_SOURCES = "ta=u32|s32 tb=u32|s32"
_TYPES = f"td=u32|s32 {_SOURCES}"
_TEST = f"test={'|'.join(ORDERED)}"
_SECOND = "second=add|min|max"
_TWO = "a:b32.asel b:b32.bsel"


def _selector(modifiers: Modifiers, name: str, pattern: str) -> str:
    """An operand's suffix, or "". Only what this has checked goes into the code."""
    suffix = modifiers.get(name, "")
    if suffix and not re.fullmatch(pattern, suffix):
        raise PtxError(f"this instruction has no selector {quoted('.' + suffix)}")
    return suffix


def _flags(*values: object) -> str:
    return ", ".join(str(bool(value)).lower() for value in values)


def _part(modifiers: Modifiers, name: str) -> tuple[int, int]:
    """The width and the index of the part of a word that a suffix selects."""
    suffix = _selector(modifiers, name, "b[0-3]|h[01]")
    return ({"b": 8, "h": 16}[suffix[0]], int(suffix[1])) if suffix else (32, 0)


def _source(operand: str, modifiers: Modifiers) -> str:
    width, index = _part(modifiers, f"{operand}sel")
    t = modifiers[f"t{operand}"]
    return f"{t}(element_of(${operand}, {width}, {index}, {_flags(t == 's32')}))"


def _scalar(name: str, modifiers: Modifiers) -> str:
    a, b = _source("a", modifiers), _source("b", modifiers)
    width, index = _part(modifiers, "dsel")
    with_sign = modifiers.get("td", modifiers["ta"]) == "s32"
    return (
        f"video::scalar(video::operation::{modifiers.get('test', name)}, "
        f"video::operation::{modifiers.get('second', 'none')}, "
        f"{_flags(with_sign, modifiers.get('sat'))}, {width}, {index}, {a}, "
        f"{bit_count(b, modifiers) if 'mode' in modifiers else b}, "
        f"{'$c' if width < 32 or 'second' in modifiers else 0})"
    )


def _merging(name: str, modifiers: Modifiers) -> str:
    if not modifiers.get("dsel"):
        raise PtxError("a fourth operand needs a second operation, or a part of the result")
    return _scalar(name, modifiers)


def _multiply_add(modifiers: Modifiers) -> str:
    minus_a, minus_b, minus_c = (bool(modifiers.get(f"minus_{x}")) for x in "abc")
    with_sign = "s32" in (modifiers["ta"], modifiers["tb"]) or minus_a != minus_b or minus_c
    a = f"{'-' * (minus_a != minus_b)}s64(s32({_source('a', modifiers)}))"
    c = f"{'-' * minus_c}s64(s32($c)) + $po"
    shift = modifiers["scale"].removeprefix("shr") or 0
    flags = _flags(with_sign, modifiers["sat"])
    return f"video::multiply_add({flags}, {shift}, {a}, s32({_source('b', modifiers)}), {c})"


def _simd(name: str, lanes: int, modifiers: Modifiers) -> str:
    letter, digits = ("h", "3210") if lanes == 2 else ("b", "76543210")
    upper, lower = digits[:lanes], digits[lanes:]
    written = _selector(modifiers, "dsel", f"{letter}[{lower}]+")[1:] or lower
    from_a, from_b = (
        _selector(modifiers, suffix, f"{letter}[{digits}]{{{lanes}}}")[1:] or default
        for suffix, default in (("asel", lower), ("bsel", upper))
    )
    signs = (modifiers.get(t) == "s32" for t in ("td", "ta", "tb"))
    return (
        f"video::simd({{video::operation::{modifiers.get('test', name)}, {32 // lanes}, "
        f"{sum(1 << int(lane) for lane in set(written))}, "
        f"{_flags(*signs, modifiers['then'] == 'sat', modifiers['then'] == 'add')}, "
        f"0x{from_a}, 0x{from_b}}}, $a, $b, $c)"
    )


def _forms() -> Iterator[Form]:
    names = ["add", "sub", "absdiff", "min", "max"]
    patterns = {
        **dict.fromkeys(names, f"{_TYPES} [sat]"),
        **dict.fromkeys(["shl", "shr"], "td=u32|s32 ta=u32|s32 tb=u32 [sat] mode=clamp|wrap"),
        "set": f"{_SOURCES} {_TEST}",
    }
    for name, pattern in patterns.items():
        code = partial(_scalar, name)
        yield Form(f"v{name} {pattern}", f"=d:b32 {_TWO}", code)
        yield Form(f"v{name} {pattern}", f"=d:b32.dsel {_TWO} c:b32", partial(_merging, name))
        yield Form(f"v{name} {pattern} {_SECOND}", f"=d:b32 {_TWO} c:b32", code)
    yield Form(
        f"vmad {_TYPES} [po] [sat] [scale=shr7|shr15]",
        f"=d:b32 {_TWO} c:b32",
        _multiply_add,
    )
    for lanes in (2, 4):
        operands = f"=d:b32.dsel {_TWO} c:b32"
        for name in [*names, "avrg"]:
            code = partial(_simd, name, lanes)
            yield Form(f"v{name}{lanes} {_TYPES} [then=sat|add]", operands, code)
        yield Form(
            f"vset{lanes} {_SOURCES} {_TEST} [then=add]", operands, partial(_simd, "", lanes)
        )


FAMILY = Family("video.h", list(_forms()))
