"""Asynchronous copies. Each is made at once, which is one of the times that PTX allows."""

from __future__ import annotations

from ..table import Family, Form
from .memory import PREFETCH

_SHARED = "shared|shared::cta"
_COPY = f"cp async level=ca|cg to={_SHARED} global [L2::cache_hint] {PREFETCH}"
_BULK = "a:[to] b:[from] size:u32"

FAMILY = Family(
    "copies.h",
    [
        Form(_COPY, "a:[to] b:[global] size:u32", "copy_async<$size>($a, $b, $size);"),
        Form(
            _COPY.replace("[L2::cache_hint]", "L2::cache_hint"),
            "a:[to] b:[global] size:u32 policy:b64",
            "copy_async<$size>($a, $b, $size);",
        ),
        Form(
            _COPY,
            "a:[to] b:[global] size:u32 present:u32 policy:b64?",
            "copy_async<$size>($a, $b, $present);",
        ),
        Form(
            _COPY,
            "a:[to] b:[global] size:u32 ignored:pred policy:b64?",
            "copy_async<$size>($a, $b, $ignored ? 0 : $size);",
        ),
        Form("cp async [bulk] commit_group", "", ";"),
        Form("cp async [bulk] wait_group [read]", "groups:u32", ";"),
        Form("cp async wait_all", "", ";"),
        # Without `noinc`, it adds an arrival to those that are awaited, and then makes it.
        Form(f"cp async mbarrier arrive [space={_SHARED}] b64", "a:[space]", ";"),
        Form(
            f"cp async mbarrier arrive noinc [space={_SHARED}] b64",
            "a:[space]",
            "mbarrier{$a}.arrive(1, false);",
            interacts=True,
        ),
        Form(
            "cp async bulk to=shared::cta|shared::cluster from=global|shared::cta "
            "mbarrier::complete_tx::bytes [L2::cache_hint]",
            f"{_BULK} barrier:[to] policy:b64?",
            "copy_bulk($a, $b, $size); mbarrier{$barrier}.complete($size);",
            interacts=True,
        ),
        Form(
            "cp async bulk to=global from=shared::cta bulk_group [L2::cache_hint]",
            f"{_BULK} policy:b64?",
            "copy_bulk($a, $b, $size);",
        ),
        Form(
            "cp async bulk prefetch L2 global [L2::cache_hint]",
            "a:[global] size:u32 policy:b64?",
            ";",
        ),
    ],
)
