"""Comparison and selection."""

from __future__ import annotations

from collections.abc import Iterator

from ..table import Family, Form, Modifiers
from .halves import halves_of, joined, widened

ORDERED = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNSIGNED = {**ORDERED, "lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_FLOATING = {
    **{name: f"{{a}} {sign} {{b}}" for name, sign in ORDERED.items()},
    "ne": "__builtin_islessgreater({a}, {b})",
    "equ": "!__builtin_islessgreater({a}, {b})",
    "neu": "{a} != {b}",
    "ltu": "!({a} >= {b})",
    "leu": "!({a} > {b})",
    "gtu": "!({a} <= {b})",
    "geu": "!({a} < {b})",
    "num": "!__builtin_isunordered({a}, {b})",
    "nan": "__builtin_isunordered({a}, {b})",
}
_JOINS = {"and": "&", "or": "|", "xor": "^"}
_TRUE = {"f32": "1.0f", "f16": "0x3c00", "bf16": "0x3f80"}  # for integers it is all ones

_ON_FLOATS = f"test={'|'.join(_FLOATING)}"
_NUMBERS = "b16|b32|b64|u16|u32|u64|s16|s32|s64|f32|f64"

# The comparisons, the operands' types, and the types that `set` can give, with and without `ftz`.
_KINDS = [
    ("test=eq|ne", "b16|b32|b64", "", "u32|s32|f32|f16|bf16"),
    (f"test={'|'.join(_UNSIGNED)}", "u16|u32|u64", "", "u32|s32|f32|f16|bf16"),
    (f"test={'|'.join(ORDERED)}", "s16|s32|s64", "", "u32|s32|f32|f16|bf16"),
    (_ON_FLOATS, "f32", "u32|s32|f32|f16", "bf16"),
    (_ON_FLOATS, "f64", "", "u32|s32|f32|f16|bf16"),
    (_ON_FLOATS, "f16", "u16|s16|u32|s32|f16", "bf16"),
    (_ON_FLOATS, "bf16", "", "u16|s16|u32|s32|bf16"),
    (_ON_FLOATS, "f16x2", "u32|s32|f16x2", ""),
    (_ON_FLOATS, "bf16x2", "", "u32|s32|bf16x2"),
]


def _values(operand: str, modifiers: Modifiers) -> list[str]:
    t, flush = modifiers["t"], bool(modifiers.get("ftz"))
    if "f16" in t:
        return [widened(half, t, flush=flush) for half in halves_of(operand, t)]
    return [f"flush({operand})" if flush else operand]


def _outcomes(modifiers: Modifiers) -> list[str]:
    """The comparison itself: one for each half if the operands are pairs."""
    name = modifiers["test"]
    code = _FLOATING[name] if "f" in modifiers["t"] else f"{{a}} {_UNSIGNED[name]} {{b}}"
    pairs = zip(_values("$a", modifiers), _values("$b", modifiers), strict=True)
    return [f"pred({code.format(a=a, b=b)})" for a, b in pairs]


def _join(outcome: str, modifiers: Modifiers) -> str:
    return f"pred({outcome} {_JOINS[modifiers['join']]} $c)" if modifiers["join"] else outcome


def _setp(modifiers: Modifiers) -> str:
    first, second, *_ = *_outcomes(modifiers), "!$d"
    # The second result is found before the first is joined, since it may be the opposite of that.
    code = f"$d = {first}; $q = {_join(second, modifiers)};"
    return f"{code} $d = {_join('$d', modifiers)};" if modifiers["join"] else code


def _set(modifiers: Modifiers) -> str:
    outcomes = [_join(each, modifiers) for each in _outcomes(modifiers)]
    true = _TRUE.get(modifiers["to"].removesuffix("x2"), "-1")
    if len(outcomes) == 2:
        return f"$to({joined([f'u16({each} ? {true} : 0)' for each in outcomes])})"
    return f"$to({outcomes[0]} ? {true} : 0)"


def _sources(modifiers: Modifiers) -> str:
    return "a:t b:t c:pred" if modifiers["join"] else "a:t b:t"


def _comparisons() -> Iterator[Form]:
    for tests, types, with_ftz, without_ftz in _KINDS:
        start = f"{tests} [join={'|'.join(_JOINS)}]"
        yield Form(
            f"setp {start} {'[ftz]' if with_ftz else ''} t={types}",
            lambda m: f"=d:pred|q {_sources(m)}",
            _setp,
        )
        for ftz, results in (("[ftz]", with_ftz), ("", without_ftz)):
            if results:
                pattern = f"set {start} {ftz} to={results} t={types}"
                yield Form(pattern, lambda m: f"=d:to {_sources(m)}", _set)


FAMILY = Family(
    "formats.h",
    [
        *_comparisons(),
        Form(f"selp t={_NUMBERS}", "=d:t a:t b:t c:pred", "$c ? $a : $b"),
        Form(f"slct t={_NUMBERS} by=s32|f32", "=d:t a:t b:t c:by", "$c >= 0 ? $a : $b"),
        Form(f"slct ftz t={_NUMBERS} by=f32", "=d:t a:t b:t c:by", "flush($c) >= 0 ? $a : $b"),
    ],
)
