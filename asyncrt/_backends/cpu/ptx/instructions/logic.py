"""Logic, shifts and byte permutations."""

from __future__ import annotations

from ..table import Family, Form, Modifiers
from .integer import bit_count

_BITS = "t=b16|b32|b64"

# For each mode of prmt, the selectors that the two low bits of `c` choose from, the first lowest.
_PERMUTATIONS = {
    "f4e": 0x6543_5432_4321_3210,
    "b4e": 0x0123_7012_6701_5670,
    "rc8": 0x3333_2222_1111_0000,
    "ecl": 0x3333_3222_3211_3210,
    "ecr": 0x3210_2210_1110_0000,
    "rc16": 0x3232_1010_3232_1010,
}


def _permute(modifiers: Modifiers) -> str:
    if not modifiers["mode"]:
        return "permute_bytes($a, $b, $c)"
    return f"permute_bytes($a, $b, u32({_PERMUTATIONS[modifiers['mode']]:#x}ULL >> 16 * ($c & 3)))"


FAMILY = Family(
    "logic.h",
    [
        Form(f"and {_BITS}|pred", "=d:t a:t b:t", "$t($a & $b)"),
        Form(f"or {_BITS}|pred", "=d:t a:t b:t", "$t($a | $b)"),
        Form(f"xor {_BITS}|pred", "=d:t a:t b:t", "$t($a ^ $b)"),
        Form(f"not {_BITS}", "=d:t a:t", "$t(~$a)"),
        Form("not t=pred", "=d:t a:t", "!$a"),
        Form(f"cnot {_BITS}", "=d:t a:t", "$t($a == 0)"),
        Form("lop3 t=b32", "=d:t a:t b:t c:t table:t", "look_up_bits($a, $b, $c, $table)"),
        Form(
            "lop3 join=and|or t=b32",
            "=d:t|p a:t b:t c:t table:t q:pred",
            "$d = look_up_bits($a, $b, $c, $table); $p = $d != 0 $join $q;",
        ),
        Form(
            "shf side=l|r mode=clamp|wrap t=b32",
            "=d:t a:t b:t count:u32",
            lambda m: f"funnel_$side($a, $b, {bit_count('$count', m)})",
        ),
        Form(f"shl {_BITS}", "=d:t a:t count:u32", "shift_left<$t>($a, $count)"),
        Form(
            f"shr {_BITS}|u16|u32|u64|s16|s32|s64",
            "=d:t a:t count:u32",
            "shift_right<$t>($a, $count)",
        ),
        Form(f"prmt t=b32 [mode={'|'.join(_PERMUTATIONS)}]", "=d:t a:t b:t c:t", _permute),
    ],
)
