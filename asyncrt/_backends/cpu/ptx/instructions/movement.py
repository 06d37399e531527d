"""Moves between registers, and between an address in a state space and a generic one."""

from __future__ import annotations

from ..table import Family, Form

_TYPES = "pred|b16|b32|b64|b128|u16|u32|u64|s16|s32|s64|f32|f64"
_PACKINGS = [(16, 2), (32, 2), (32, 4), (64, 2), (64, 4), (128, 2), (128, 4)]
_SHARED = "shared|shared::cta|shared::cluster"
_LOCAL = "local|param|param::entry"
_SIZE = "t=u32|u64"

FAMILY = Family(
    "movement.h",
    [
        Form(f"mov t={_TYPES}", "=d:t a:t", "$a"),
        *(Form(f"mov v{n} t={_TYPES}", f"=d:t*{n} a:t*{n}", "$a") for n in (2, 4)),
        *(
            Form(f"mov t=b{bits}", operands.format(f"b{bits // n}*{n}"), "as<decltype($d)>($a)")
            for bits, n in _PACKINGS
            for operands in ("=d:t a:{}", "=d:{} a:t")
        ),
        Form(f"cvta [to] global {_SIZE}", "=d:t a:t", "$a"),
        Form(f"cvta space={_SHARED} {_SIZE}", "=d:t a:t", "u64(in_shared($a))"),
        Form(f"cvta space={_LOCAL} {_SIZE}", "=d:t a:t", "u64(in_local($a))"),
        Form(f"cvta const {_SIZE}", "=d:t a:t", "u64(constants) + $a"),
        Form(f"cvta to space={_SHARED} {_SIZE}", "=d:t a:t", "$a - u64(shared)"),
        Form(f"cvta to space={_LOCAL} {_SIZE}", "=d:t a:t", "$a - u64(local)"),
        Form(f"cvta to const {_SIZE}", "=d:t a:t", "$a - u64(constants)"),
        Form(f"isspacep space={_SHARED}", "=d:pred a:u64", "is_shared($a)"),
        Form("isspacep local", "=d:pred a:u64", "is_local($a)"),
        Form("isspacep const", "=d:pred a:u64", "is_within($a, constants)"),
        Form("isspacep global", "=d:pred a:u64", "!is_shared($a) && !is_local($a)"),
        # A block is the only one of its cluster.
        Form(f"mapa [shared::cluster] {_SIZE}", "=d:t a:t b:u32", "in_own_block($a, $b)"),
        Form(f"getctarank [shared::cluster] {_SIZE}", "=d:u32 a:t", "0"),
    ],
)
