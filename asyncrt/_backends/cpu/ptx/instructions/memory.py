"""Loads, stores and fences, and the hints for caches, which mean nothing here."""

from __future__ import annotations

from collections.abc import Iterator

from ..table import Family, Form, Modifiers

SCOPE = "scope=cta|cluster|gpu|sys"
_TYPES = "t=b8|b16|b32|b64|b128|u8|u16|u32|u64|s8|s16|s32|s64|f32|f64"
_SPACES = "global|local|shared|shared::cta|shared::cluster"
_EVICTIONS = "L2::evict_normal|L2::evict_first|L2::evict_last|L2::evict_unchanged"
_HINTS = (
    "[l1=L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate] "
    f"[l2={_EVICTIONS}] [L2::cache_hint]"
)
PREFETCH = "[prefetch=L2::64B|L2::128B|L2::256B]"


def _accesses(vector: str, count: str) -> Iterator[Form]:
    loaded, stored = f"=d:t{count} a:[space] policy:b64?", f"a:[space] b:t{count} policy:b64?"
    load = f"[space={_SPACES}|const|param|param::entry|param::func] {_HINTS} {PREFETCH}"
    load, store = f"{load} {vector} {_TYPES}", f"[space={_SPACES}|param|param::func] {_HINTS}"
    store = f"{store} {vector} {_TYPES}"
    yield Form(f"ld [weak] [cache=ca|cg|cs|lu] [nc] {load}", loaded, "load<decltype($d)>($a)")
    yield Form(f"ldu [space=global] {vector} {_TYPES}", loaded, "load<decltype($d)>($a)")
    yield Form(f"st [weak] [cache=wb|cg|cs|wt] {store}", stored, "store($a, $b);")
    for order in ("volatile", "cv", f"[mmio] order=relaxed|acquire {SCOPE}"):
        code = f"{_step(order)}$d = load_ordered<decltype($d)>($a);"
        yield Form(f"ld {order} {load}", loaded, code, interacts=True)
    for order in ("volatile", f"[mmio] order=relaxed|release {SCOPE}"):
        code = f"{_step(order)}store_ordered($a, $b);"
        yield Form(f"st {order} {store}", stored, code, interacts=True)


def _step(order: str) -> str:
    return "keep_in_step($a); " if order == "volatile" else ""


def announcing(code: str, modifiers: Modifiers) -> str:
    """The host may be waiting for what a thread does with its scope."""
    return code + " announce();" * (modifiers["scope"] == "sys")


def _fence(modifiers: Modifiers) -> str:
    return announcing("block_fence();" if modifiers["scope"] == "cta" else "fence();", modifiers)


FAMILY = Family(
    "memory.h",
    [
        *_accesses("", ""),
        *_accesses("v2", "*2"),
        *_accesses("v4", "*4"),
        Form("membar scope=cta|gl|sys", "", _fence, interacts=True),
        Form(
            "fence [order=sc|acq_rel|acquire|release] [mbarrier_init] "
            f"[only=sync_restrict::shared::cta|sync_restrict::shared::cluster] {SCOPE}",
            "",
            _fence,
            interacts=True,
        ),
        # There is only one way to memory, where a GPU has several proxies.
        Form("membar proxy alias", "", ";"),
        Form("fence proxy kind=alias|async [space=global|shared::cta|shared::cluster]", "", ";"),
        Form(f"prefetch [space=global|local] level=L1|L2|{_EVICTIONS}", "a:[space]", ";"),
        Form("prefetchu [space=global] L1", "a:[space]", ";"),
        Form("applypriority [space=global] L2::evict_normal", "a:[space] size:u32", ";"),
        Form("discard [space=global] L2", "a:[space] size:u32", ";"),
        Form(
            f"createpolicy fractional first={_EVICTIONS} [second={_EVICTIONS}] b64",
            "=d:b64 fraction:f32?",
            "0",
        ),
        Form(
            f"createpolicy range [space=global] first={_EVICTIONS} [second={_EVICTIONS}] b64",
            "=d:b64 a:[space] first_size:u32 size:u32",
            "0",
        ),
        Form("createpolicy cvt L2 b64", "=d:b64 a:b64", "0"),
    ],
)
