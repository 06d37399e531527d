"""`atom`, and `red`, which is the same with no result."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from ..table import Family, Form, Modifiers
from .memory import SCOPE, announcing

_COMMON = (
    f"[order=relaxed|acquire|release|acq_rel] [{SCOPE}] "
    "[space=global|shared|shared::cta|shared::cluster] [L2::cache_hint]"
)
_HALVES = "t=f16|bf16|f16x2|bf16x2"
_SCALARS = [
    "op=and|or|xor t=b32|b64",
    "op=add|min|max t=u32|s32|u64|s64",
    "op=inc|dec t=u32",
    "op=add t=f32|f64",
    f"op=add noftz {_HALVES}",
]
_VECTORS = [
    *((count, "op=add t=f32") for count in (2, 4)),
    *((count, f"op=add|min|max noftz {_HALVES}") for count in (2, 4)),
    (8, "op=add|min|max noftz t=f16|bf16"),
]


def _code(operands: str, has_result: bool, modifiers: Modifiers) -> str:
    # The halves are all only bits, so the operation's name has to say which it is.
    kind = modifiers["t"] if modifiers["t"].startswith(("f16", "bf16")) else ""
    is_shared = str(modifiers["space"].startswith("shared")).lower()
    call = f"atomic<operation::{modifiers['op']}_{kind}, {is_shared}>($a, {operands})"
    return announcing(f"$d = {call}; poll($a, $d);" if has_result else f"{call};", modifiers)


def _forms(pattern: str, count: str) -> Iterator[Form]:
    for opcode, result in (("atom", f"=d:t{count} "), ("red", "")):
        operands = f"{result}a:[space] b:t{count} policy:b64?"
        code = functools.partial(_code, "$b", bool(result))
        yield Form(f"{opcode} {_COMMON} {pattern}", operands, code, interacts=True)


FAMILY = Family(
    "atomics.h",
    [
        *(form for pattern in _SCALARS for form in _forms(pattern, "")),
        *(form for n, pattern in _VECTORS for form in _forms(f"v{n} {pattern}", f"*{n}")),
        Form(
            f"atom {_COMMON} op=exch t=b32|b64|b128",
            "=d:t a:[space] b:t policy:b64?",
            functools.partial(_code, "$b", True),
            interacts=True,
        ),
        Form(
            f"atom {_COMMON} op=cas t=b16|b32|b64|b128",
            "=d:t a:[space] b:t c:t",
            functools.partial(_code, "$b, $c", True),
            interacts=True,
        ),
    ],
)
