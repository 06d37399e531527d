"""What the lanes of a warp do together."""

from __future__ import annotations

import functools

from ..table import Family, Form

_Form = functools.partial(Form, interacts=True)
_VOTE = "=d:pred a:pred mask:b32"
_REDUCTIONS = [
    ("add t=u32|s32", "__reduce_add_sync"),
    ("min t=u32|s32", "__reduce_min_sync"),
    ("max t=u32|s32", "__reduce_max_sync"),
    ("and t=b32", "__reduce_and_sync"),
    ("or t=b32", "__reduce_or_sync"),
    ("xor t=b32", "__reduce_xor_sync"),
]

FAMILY = Family(
    "warp.h",
    [
        _Form("bar warp sync", "mask:b32", "__syncwarp($mask);"),
        # Lanes that came from different branches into one function are not together.
        _Form("activemask b32", "=d:b32", "cpu::active_lanes(path_through(path, ~__COUNTER__))"),
        _Form(
            "shfl sync mode=up|down|bfly|idx b32",
            "=d:b32|p a:b32 b:b32 c:b32 mask:b32",
            "shuffle<shuffling::$mode>($a, $b, $c, $mask, $p)",
        ),
        _Form("vote sync all pred", _VOTE, "ballot(!$a, $mask) == 0"),
        _Form("vote sync any pred", _VOTE, "ballot($a, $mask) != 0"),
        _Form("vote sync uni pred", _VOTE, "__uni_sync($mask, $a)"),
        _Form("vote sync ballot b32", "=d:b32 a:pred mask:b32", "ballot($a, $mask)"),
        _Form("match any sync t=b32|b64", "=d:b32 a:t mask:b32", "__match_any_sync($mask, $a)"),
        _Form(
            "match all sync t=b32|b64",
            "=d:b32|p a:t mask:b32",
            "int same; $d = __match_all_sync($mask, $a, &same); $p = same;",
        ),
        *(
            _Form(f"redux sync {words}", "=d:t a:t mask:b32", f"{function}($mask, $a)")
            for words, function in _REDUCTIONS
        ),
        _Form("elect sync", "=d:u32|p mask:b32", "elect($mask, $p)"),
    ],
)
