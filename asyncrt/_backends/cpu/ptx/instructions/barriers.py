"""A block's sixteen barriers, and the barriers that a kernel keeps in shared memory."""

from __future__ import annotations

import functools

from ..table import Family, Form

_Form = functools.partial(Form, interacts=True)
_SPACE = "[space=shared|shared::cta|shared::cluster]"
_ORDER = "[order=relaxed|release|acquire] [scope=cta|cluster]"
_REDUCTIONS = {
    "popc u32": ("u32", "count_at_barrier({}$c)"),
    "or pred": ("pred", "count_at_barrier({}$c) != 0"),
    "and pred": ("pred", "count_at_barrier({}!$c) == 0"),
}


def _of_the_block(opcode: str) -> list[Form]:
    return [
        _Form(f"{opcode} sync", "a:u32", "__syncthreads();"),
        _Form(f"{opcode} sync", "a:u32 b:u32", "count_at_barrier($a, $b, false);"),
        _Form(f"{opcode} arrive", "a:u32 b:u32", "arrive_at_barrier($a, $b, false);"),
        *(
            _Form(f"{opcode} red {words}", f"=d:{type} a:u32 {count} c:pred", code.format(given))
            for words, (type, code) in _REDUCTIONS.items()
            for count, given in (("", ""), ("b:u32", "$a, $b, "))
        ),
    ]


def _in_memory(pattern: str, operands: str, code: str) -> Form:
    return _Form(f"mbarrier {pattern} {_SPACE} b64", operands, code)


FAMILY = Family(
    "barriers.h",
    [
        *_of_the_block("bar [cta]"),
        *_of_the_block("barrier [cta] [aligned]"),
        # A block is the only one of its cluster.
        _Form("barrier cluster arrive [order=release|relaxed] [aligned]", "", ";"),
        _Form("barrier cluster wait [acquire] [aligned]", "", "__syncthreads();"),
        _in_memory("init", "a:[space] count:u32", "mbarrier{$a}.begin($count);"),
        _in_memory("inval", "a:[space]", ";"),
        _in_memory(f"expect_tx {_ORDER}", "a:[space] b:u32", "mbarrier{$a}.expect($b);"),
        _in_memory(f"complete_tx {_ORDER}", "a:[space] b:u32", "mbarrier{$a}.complete($b);"),
        *(
            form
            for name, drops in (("arrive", "false"), ("arrive_drop", "true"))
            for form in (
                _in_memory(
                    f"{name} [noComplete] {_ORDER}",
                    "=d:b64 a:[space] count:u32?",
                    f"mbarrier{{$a}}.arrive($has_count ? $count : 1, {drops})",
                ),
                _in_memory(
                    f"{name} expect_tx {_ORDER}",
                    "=d:b64 a:[space] b:u32",
                    f"mbarrier{{$a}}.expect($b); $d = mbarrier{{$a}}.arrive(1, {drops});",
                ),
            )
        ),
        _in_memory(
            f"wait=test_wait|try_wait {_ORDER}",
            "=d:pred a:[space] state:b64 ns:u32?",
            "mbarrier{$a}.has_left(mbarrier::phase_of($state))",
        ),
        _in_memory(
            f"wait=test_wait|try_wait parity {_ORDER}",
            "=d:pred a:[space] phase:u32 ns:u32?",
            "mbarrier{$a}.has_left($phase % 2)",
        ),
        Form("mbarrier pending_count b64", "=d:u32 state:b64", "mbarrier::pending_of($state)"),
    ],
)
