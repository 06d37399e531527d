"""Integer arithmetic and bit fields."""

from __future__ import annotations

from ..table import Family, Form, Modifiers

_ANY = "t=u16|u32|u64|s16|s32|s64"
_WORDS = "t=u32|u64|s32|s64"
_ONE, _TWO, _THREE = "=d:t a:t", "=d:t a:t b:t", "=d:t a:t b:t c:t"


def _twice(modifiers: Modifiers) -> str:
    return f"{modifiers['t'][0]}{2 * int(modifiers['t'][1:])}"


def _on_pairs(code: str, modifiers: Modifiers) -> str:
    """`code` is for one half, with `{a}` and `{b}`."""
    t = modifiers["t"].removesuffix("x2")
    low, high = (code.format(a=f"{t}($a{by})", b=f"{t}($b{by})") for by in ("", " >> 16"))
    return f"pair_of({low}, {high})"


def _extremes(opcode: str, pick: str) -> list[Form]:
    one = pick + "({a}, {b})"
    return [
        Form(f"{opcode} {_ANY}", _TWO, f"{pick}<$t>($a, $b)"),
        Form(f"{opcode} relu t=s32", _TWO, f"greater({pick}<s32>($a, $b), 0)"),
        Form(f"{opcode} t=u16x2|s16x2", _TWO, lambda m: _on_pairs(one, m)),
        Form(f"{opcode} relu t=s16x2", _TWO, lambda m: _on_pairs(f"greater<s16>({one}, 0)", m)),
    ]


def bit_count(operand: str, modifiers: Modifiers) -> str:
    """A number of bits, under the modifier `mode=clamp|wrap`."""
    return f"lesser<u32>({operand}, 32)" if modifiers["mode"] == "clamp" else f"({operand} & 31)"


_ARITHMETIC = [
    Form(f"add {_ANY}", _TWO, "$t($a + $b)"),
    Form("add sat t=s32", _TWO, "clamp_to<s32>(s64($a) + $b)"),
    Form("add t=u16x2|s16x2", _TWO, lambda m: _on_pairs("u16({a} + {b})", m)),
    Form(f"sub {_ANY}", _TWO, "$t($a - $b)"),
    Form("sub sat t=s32", _TWO, "clamp_to<s32>(s64($a) - $b)"),
    Form(f"mul half=lo|hi {_ANY}", _TWO, "mul_$half<$t>($a, $b)"),
    Form("mul wide t=u16|u32|s16|s32", lambda m: f"=d:{_twice(m)} a:t b:t", "mul_wide<$t>($a, $b)"),
    Form(f"mad half=lo|hi {_ANY}", _THREE, "$t(mul_$half<$t>($a, $b) + $c)"),
    Form(
        "mad wide t=u16|u32|s16|s32",
        lambda m: f"=d:{_twice(m)} a:t b:t c:{_twice(m)}",
        "mul_wide<$t>($a, $b) + $c",
    ),
    Form("mad hi sat t=s32", _THREE, "clamp_to<s32>(s64(mul_hi<s32>($a, $b)) + $c)"),
    Form("mul24 half=lo|hi t=u32|s32", _TWO, "mul24_$half<$t>($a, $b)"),
    Form("mad24 half=lo|hi t=u32|s32", _THREE, "mul24_$half<$t>($a, $b) + $c"),
    Form("mad24 hi sat t=s32", _THREE, "clamp_to<s32>(s64(mul24_hi<s32>($a, $b)) + $c)"),
    Form(f"sad {_ANY}", _THREE, "$t(greater<$t>($a, $b) - lesser<$t>($a, $b) + $c)"),
    Form(f"div {_ANY}", _TWO, "integer_quotient<$t>($a, $b)"),
    Form(f"rem {_ANY}", _TWO, "integer_remainder<$t>($a, $b)"),
    Form("abs t=s16|s32|s64", _ONE, "$t($a < 0 ? 0 - $a : $a)"),
    Form("neg t=s16|s32|s64", _ONE, "$t(0 - $a)"),
    *_extremes("min", "lesser"),
    *_extremes("max", "greater"),
    Form(
        "dp4a ta=u32|s32 tb=u32|s32",
        "=d:b32 a:ta b:tb c:b32",
        "dot_product<4, $ta, $tb>($a, $b, 0) + $c",
    ),
    Form(
        "dp2a half=lo|hi ta=u32|s32 tb=u32|s32",
        "=d:b32 a:ta b:tb c:b32",
        lambda m: f"dot_product<2, $ta, $tb>($a, $b, {2 * (m['half'] == 'hi')}) + $c",
    ),
]

# As on a GPU, a subtraction adds the complement, so the flag is set if it did not borrow.
_CARRYING = [
    Form(f"add cc {_WORDS}", _TWO, "add_carrying<true, $t>($a, $b, false, carry)"),
    Form(f"addc [cc] {_WORDS}", _TWO, "add_carrying<$cc, $t>($a, $b, carry, carry)"),
    Form(f"sub cc {_WORDS}", _TWO, "add_carrying<true, $t>($a, ~$b, true, carry)"),
    Form(f"subc [cc] {_WORDS}", _TWO, "add_carrying<$cc, $t>($a, ~$b, carry, carry)"),
    Form(
        f"mad half=lo|hi cc {_WORDS}",
        _THREE,
        "add_carrying<true, $t>(mul_$half<$t>($a, $b), $c, false, carry)",
    ),
    Form(
        f"madc half=lo|hi [cc] {_WORDS}",
        _THREE,
        "add_carrying<$cc, $t>(mul_$half<$t>($a, $b), $c, carry, carry)",
    ),
]

_BITS = [
    Form("popc t=b32", "=d:u32 a:t", "u32(__builtin_popcount($a))"),
    Form("popc t=b64", "=d:u32 a:t", "u32(__builtin_popcountll($a))"),
    Form("clz t=b32|b64", "=d:u32 a:t", "leading_zeros<$t>($a)"),
    Form(f"bfind [shiftamt] {_WORDS}", "=d:u32 a:t", "find_top_bit<$t>($a, $shiftamt)"),
    Form("fns t=b32", "=d:t a:t base:u32 offset:s32", "find_nth_set($a, $base, $offset)"),
    Form("brev t=b32|b64", _ONE, "reverse_bits<$t>($a)"),
    Form(
        f"bfe {_WORDS}", "=d:t a:t start:u32 length:u32", "extract_field<$t>($a, $start, $length)"
    ),
    Form(
        "bfi t=b32|b64",
        "=d:t a:t b:t start:u32 length:u32",
        "insert_field<$t>($a, $b, $start, $length)",
    ),
    Form(
        "szext mode=clamp|wrap t=u32|s32",
        "=d:t a:t length:u32",
        lambda m: f"extract_field<$t>($a, 0, {bit_count('$length', m)})",
    ),
    Form(
        "bmsk mode=clamp|wrap t=b32",
        "=d:t start:u32 length:u32",
        lambda m: f"field_mask({bit_count('$start', m)}, {bit_count('$length', m)})",
    ),
]

FAMILY = Family("integer.h", [*_ARITHMETIC, *_CARRYING, *_BITS])
