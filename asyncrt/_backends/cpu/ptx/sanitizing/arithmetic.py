"""The shades of what an instruction computes from registers alone."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..table import TYPE_BITS
from .flows import CARRY_TAGS
from .shading import NONE, Shaded, combined

# Those that only move bits, and the operands whose bits they move.
_MOVERS = {
    **dict.fromkeys(["mov", "cvt", "shl", "shr", "bfe", "brev"], "a"),
    **dict.fromkeys(["shf", "prmt", "bfi"], "ab"),
}
_INTEGER = re.compile(r"[bsu](8|16|32|64)")
_ADDRESS = re.compile(r"[bsu](32|64)")


def amend(it: Shaded, code: str) -> str:
    prelude, taints = _taints(it, code)
    return f"{code} {prelude}{it.give(taints, _tags(it))}"


def _has_only(it: Shaded, types: re.Pattern[str]) -> bool:
    return all(types.fullmatch(x.type) or x.type == "pred" for x in it.roles.values())


def _taints(it: Shaded, code: str) -> tuple[str, Sequence[str]]:
    """Also code that must come first."""
    taints, count = it.taints(*it.sources), len(it.results())
    if it.taint(*it.sources) == NONE:
        return "", ()
    if it.opcode == "mov" and len(taints) == count:
        return "", taints
    if it.opcode in _MOVERS and _has_only(it, _INTEGER) and not it.has("sat"):
        return _moved(it, code)
    if it.opcode == "selp":
        return "", [f"{taints[2]} ? spread({taints[2]}) : $c ? {taints[0]} : {taints[1]}"]
    if it.opcode in ("and", "or"):
        return "", [f"of_{it.opcode}<$t>({taints[0]}, $a, {taints[1]}, $b)"]
    if it.opcode in ("xor", "not", "lop3") and count == 1:
        return "", [combined("bytewise", taints)]
    result = next(iter(it.roles.values())).type
    if it.opcode == "cvt" and result.endswith("x2") and len(taints) == 2:
        return "", [f"paired<{TYPE_BITS[result] // 16}>({', '.join(taints)})"]
    if all(role.type.endswith("16x2") for role in it.roles.values()):
        return "", [f"halfwise({', '.join(f'u64({each})' for each in taints)})"]
    return "", [f"spread({it.taint(*it.sources)})"] * count


def _moved(it: Shaded, code: str) -> tuple[str, Sequence[str]]:
    moved = _MOVERS[it.opcode]
    for name in moved:
        role = it.roles[name]
        bits = ", ".join(f"{role.type}(tainted_bits({each}))" for each in it.taints(name))
        vector = f"(vec<{role.type}, {role.length}>{{{bits}}})" if role.length else bits
        code = re.sub(rf"\${name}\b", vector, code)
    prelude = (
        f"const u64 moving = {it.taint(*moved)}; decltype($d) moved{{}}; "
        f"if (moving) {code.replace('$d = ', 'moved = ', 1)} "
    )
    control = it.taint(*(each for each in it.sources if each not in moved))
    result = it.roles["d"]
    members = [f"moved.at[{at}]" for at in range(result.length or 0)] or ["moved"]
    bits = f"b{TYPE_BITS[result.type]}"
    return prelude, [
        f"any_of(spread({control}), moving ? with_bits(moving, {bits}({each})) : 0)"
        for each in members
    ]


def _tags(it: Shaded) -> Sequence[str]:
    if it.opcode not in CARRY_TAGS or not _has_only(it, _ADDRESS):
        return ()
    if any(role.length for role in it.roles.values()) or it.modifiers.get("t") == "pred":
        return ()
    flows, base = it.shades.flows, it.shades.variable(it.operands["a"])
    if base and (start := flows.local_start(it.match, base)) is not None:
        depot = flows.depots[base]
        end = min((x for x in flows.local_starts[depot] if x > start), default=depot.size)
        return [it.shades.local_tag(depot, start, max(start, end))]
    tags = {name: it.tag(name) for name in it.sources}
    if all(each == NONE for each in tags.values()):
        return ()
    rule = {
        **dict.fromkeys(["mov", "cvt", "cvta"], "{a}"),
        **dict.fromkeys(["add", "or", "xor"], "{a} + {b}"),
        **dict.fromkeys(["neg", "not"], "-{a}"),
        "sub": "{a} - {b}",
        "mad": "{c}",
        "selp": "$c ? {a} : {b}",
        "and": "tag_under({a}, $b) + tag_under({b}, $a)",
    }[it.opcode]
    return [rule.format(**tags)]
