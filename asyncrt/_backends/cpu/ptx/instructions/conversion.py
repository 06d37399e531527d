"""Conversions. Each widens its operand to f32 or f64, applies the modifiers, and rounds once."""

from __future__ import annotations

from collections.abc import Iterator

from ..table import TYPE_BITS, Family, Form, Modifiers
from .floating import ROUND
from .halves import format_of, halves_of, joined, widened

_INTEGERS = ["u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64"]
_ANY, _NO_BYTES = "|".join(_INTEGERS), "|".join(_INTEGERS[2:])
_WHOLE = "whole=rni|rzi|rmi|rpi"
_ONE, _TWO = "=d:to a:t", "=d:to a:t b:t"


def _holds(to: str, source: str) -> bool:
    """Whether one integer type has every value of another."""
    return to == source or (TYPE_BITS[to] > TYPE_BITS[source] and (to[0], source[0]) != ("u", "s"))


def _value(modifiers: Modifiers) -> str:
    """A floating-point operand as an f32 or f64, made whole if that is asked for."""
    t, value = modifiers["t"], "$a"
    if "f16" in t:
        value = widened(value, t)
    # On the way to f16 a GPU ignores `ftz`, which shows when it rounds away from zero.
    if modifiers.get("ftz") and "f16" not in (t, modifiers["to"]):
        value = f"flush({value})"
    return f"to_whole<rounding::$whole>({value})" if modifiers.get("whole") else value


def _narrowed(value: str, modifiers: Modifiers) -> str:
    """The bits in the format `to` of an f32 that is exact, or rounded to odd."""
    kind = format_of(modifiers["to"])
    for modifier, apply in (
        ("sat", "saturate"),
        ("relu", "rectify"),
        ("satfinite", f"{kind}::finite"),
    ):
        if modifiers.get(modifier):
            value = f"{apply}({value})"
    if modifiers.get("round") in (None, "", "rn"):
        return f"{kind}::nearest({value})"
    return f"{kind}::directed({value}, rounding::$round)"


def _to_float(modifiers: Modifiers) -> str:
    to, t, flushes = modifiers["to"], modifiers["t"], modifiers.get("ftz")
    wide, mode = (to, modifiers.get("round") or "rn") if to in ("f32", "f64") else ("f32", "odd")
    if t in _INTEGERS:
        is_plain = mode == "rn" or TYPE_BITS[t] < TYPE_BITS[wide]
        value = f"{wide}($a)" if is_plain else f"from_integer<{wide}, $t>($a, rounding::{mode})"
    elif t == "f64" and to != wide:
        value = "saturate($a)" if modifiers.get("sat") else "$a"
        return f"half_from_f64<{format_of(to)}>({value}, rounding::$round)"
    elif t == "f64" and to == "f32":
        value = f"{'round_flushing' if flushes else 'round_to_f32'}<rounding::{mode}>($a)"
    else:
        keeps_nan = not (flushes or modifiers.get("whole") or (to, t) == ("f32", "f16"))
        value = _value(modifiers)
        value = f"{wide}({value})" if keeps_nan or to != wide else f"{wide}(canonical({value}))"
    if to != wide:
        return f"u16({_narrowed(value, modifiers)})"
    return f"saturate({value})" if modifiers.get("sat") else value


def _to_integer(modifiers: Modifiers) -> str:
    if modifiers["whole"] == "rzi":
        modifiers = {**modifiers, "whole": ""}
    return f"to_integer<$to>({_value(modifiers)})"


def _to_pair(modifiers: Modifiers) -> str:
    t = modifiers["t"]
    if t == "f32":
        values = ["$b", "$a"]
    else:
        parts = halves_of("$a", t) if t == "f16x2" else ["u8($a)", "u8($a >> 8)"]
        values = [widened(part, t) for part in parts]
    low, high = (_narrowed(value, modifiers) for value in values)
    return joined([low, high]) if "f16" in modifiers["to"] else f"u16({low} | {high} << 8)"


def _pack(modifiers: Modifiers) -> str:
    sign, width = modifiers["to"][0], modifiers["to"][1:]
    rest = "0" if width == "16" else "$c"
    return f"pack_saturated($a, $b, {rest}, {width}, {str(sign == 's').lower()})"


def _between_integers() -> Iterator[Form]:
    yield Form(f"cvt to={_ANY} t={_ANY}", _ONE, "$to($a)")
    for to in _INTEGERS:
        if wider := "|".join(each for each in _INTEGERS if not _holds(to, each)):
            yield Form(f"cvt sat to={to} t={wider}", _ONE, "clamp_to<$to, $t>($a)")
    yield Form("cvt pack sat to=u16|s16 t=s32", "=d:u32 a:t b:t", _pack)
    yield Form("cvt pack sat to=u8|s8|u4|s4|u2|s2 t=s32 b32", "=d:u32 a:t b:t c:b32", _pack)


_TO_INTEGER = [
    f"{_WHOLE} [ftz] [sat] to={_ANY} t=f32",
    f"{_WHOLE} [sat] to={_ANY} t=f16|f64",
    f"{_WHOLE} to={_NO_BYTES} t=bf16",
]
_TO_FLOAT = [
    f"{ROUND} [ftz] [sat] to=f32 t={_ANY}|f64",
    f"{ROUND} [sat] to=f16|f64 t={_ANY}",
    f"{ROUND} to=bf16 t={_NO_BYTES}|f64",
    f"[{_WHOLE}] [ftz] [sat] to=f32 t=f32",
    f"[{_WHOLE}] [sat] to=f64 t=f64",
    f"[{_WHOLE}] [sat] to=f16 t=f16",
    f"[{_WHOLE}] to=bf16 t=bf16",
    "[ftz] [sat] to=f64 t=f32",
    "[ftz] [sat] to=f32 t=f16",
    "[sat] to=f64 t=f16",
    f"[{ROUND}] [ftz] to=f32 t=bf16",
    f"[{ROUND}] to=f16|f64 t=bf16",
    f"[{ROUND}] to=bf16 t=f16",
    f"{ROUND} [sat] to=f16 t=f64",
    f"{ROUND} [ftz] [sat] to=f16 t=f32",
    f"{ROUND} [ftz] to=bf16 t=f32",
    "round=rn|rz relu [satfinite] to=f16|bf16 t=f32",
    "round=rn|rz satfinite to=f16|bf16 t=f32",
]

FAMILY = Family(
    "conversion.h",
    [
        *_between_integers(),
        *(Form(f"cvt {pattern}", _ONE, _to_integer) for pattern in _TO_INTEGER),
        *(Form(f"cvt {pattern}", _ONE, _to_float) for pattern in _TO_FLOAT),
        Form("cvt round=rn|rz [relu] [satfinite] to=f16x2|bf16x2 t=f32", _TWO, _to_pair),
        Form("cvt rn satfinite [relu] to=e4m3x2|e5m2x2 t=f32", _TWO, _to_pair),
        Form("cvt rn satfinite [relu] to=e4m3x2|e5m2x2 t=f16x2", _ONE, _to_pair),
        Form("cvt rn [relu] to=f16x2 t=e4m3x2|e5m2x2", _ONE, _to_pair),
        Form("cvt round=rn|rz [relu] to=tf32 t=f32", _ONE, lambda m: f"{_narrowed('$a', m)} << 13"),
        Form("cvt rna [satfinite] to=tf32 t=f32", _ONE, "tf32_away($a, $satfinite)"),
    ],
)
