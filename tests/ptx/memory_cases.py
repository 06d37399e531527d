"""Instructions that reach memory or other threads, each in a few lines of PTX.

Every thread has 32 bytes of memory and eight operands, `%v0` to `%v7`, all full of edge values.
What those hold afterwards is the result. `%a` is the memory's address in the case's state space,
and `%g` in global memory. `%i`, `%j`, `%k`, `%x`, `%p` and `%q` are spare, and `%t` is `%tid.x`.
"""

import re
from typing import NamedTuple

import numpy as np

from asyncrt._backends.cpu.ptx.table import TYPE_BITS

from .scalar_values import ROWS, column

BLOCK = 128
SPACES = ["global", "shared", "local"]
WORDS = ["b8", "u8", "s8", "b16", "u16", "s16", "b32", "u32", "s32", "f32"]
DOUBLES = ["b64", "u64", "s64", "f64"]


class Case(NamedTuple):
    type: str  # of the values; their registers have its width, or else `width`
    text: str
    space: str = "global"
    is_generic: bool = False
    width: int = 0


def vector(count, first=0):
    names = ", ".join(f"%v{first + at}" for at in range(count))
    return f"{{{names}}}" if count > 1 else names


def in_each_space(type, text, spaces=SPACES, width=0):
    """`text` has `.SPACE`."""
    for space in spaces:
        yield Case(type, text.replace("SPACE", space), space, False, width)
        yield Case(type, text.replace(".SPACE", ""), space, True, width)


def movement():
    for type in ("b16", "u16", "s32", "f32", "b64", "f64", "b128"):
        yield Case(type, f"mov.{type} %v0, %v1")
    for literal in ("-1", "0x7fU", "017", "0b101", "WARP_SZ", "(1 << 4) | ~0 >> 60", "7 / -2"):
        yield Case("b64", f"mov.b64 %v0, {literal}")
    for literal in ("1.5", "-0.1", "1e-40", "0f7FC00001", "0d3FF0000010000001", "1.0 / 3.0"):
        yield Case("f32", f"mov.f32 %v0, {literal}")
    yield Case("f64", "mov.f64 %v0, 0f3F800001; mov.f64 %v1, 0.1")
    yield Case("b32", "setp.lt.u32 %p, %v0, %v1; mov.pred %q, %p; selp.b32 %v0, 1, 2, %q")
    for count in (2, 4):
        first = f"{{ .reg .v{count} .b32 %w; mov.v{count}.b32 %w, {vector(count)}"
        yield Case("b32", f"{first}; mov.b32 %v7, %w.y; st.global.v{count}.b32 [%g], %w; }}")
    for bits, count in [(16, 2), (32, 2), (32, 4), (64, 2), (64, 4), (128, 2), (128, 4)]:
        parts = [f"%w{at}" for at in range(count)]
        yield Case(
            f"b{bits}",
            f"{{ .reg .b{bits // count} %w<4>; mov.b{bits} {{{', '.join(parts)}}}, %v0; "
            f"mov.b{bits} %v1, {{{', '.join(reversed(parts))}}}; }}",
        )
    for space in SPACES:
        there_and_back = f"cvta.to.{space}.u64 %x, %a; ld.{space}.b32 %v0, [%x + 4]"
        yield Case("b32", there_and_back, space, True)
        for asked in (*SPACES, "const", "shared::cluster"):
            yield Case("b32", f"isspacep.{asked} %p, %a; selp.b32 %v0, 1, 0, %p", space, True)
    yield Case(
        "b32",
        "cvta.const.u64 %x, primes; ld.b32 %v0, [%x + 8]; isspacep.const %p, %x; "
        "selp.b32 %v1, 1, 0, %p; cvta.to.const.u64 %x, %x; ld.const.b32 %v2, [%x + 4]; "
        "ld.const.b32 %v3, [primes + 12]",
    )
    yield Case(
        "b32", "mapa.u64 %x, %a, 0; ld.b32 %v0, [%x]; getctarank.u64 %v1, %x", "shared", True
    )
    for name in ("tid", "ntid", "ctaid", "nctaid", "clusterid", "nclusterid", "cluster_nctaid"):
        yield Case("b32", "; ".join(f"mov.u32 %v{at}, %{name}.{x}" for at, x in enumerate("xyz")))
    names = ["laneid", *(f"lanemask_{each}" for each in ("eq", "lt", "le", "gt", "ge"))]
    yield Case("b32", "; ".join(f"mov.u32 %v{at}, %{name}" for at, name in enumerate(names)))
    yield Case("b32", "mov.u32 %v0, %cluster_ctarank; mov.u32 %v1, %cluster_nctarank")


def accesses():
    for type in [*WORDS, *DOUBLES, "b128"]:
        size = TYPE_BITS[type]
        for count in (1, 2, 4)[: 3 if size <= 32 else 2 if size == 64 else 1]:
            kind = f"{f'.v{count}' * (count > 1)}.{type}"
            text = f"ld.SPACE{kind} {vector(count)}, [%a + 16]; "
            text += f"st.SPACE{kind} [%a], {vector(count, 4)}"
            # A register may be wider than what is loaded into it, or stored from it.
            for width in {max(size, 16), max(size, 64 if type[0] != "f" else 0)}:
                yield Case(type, text.replace("SPACE", "global"), width=width)
            if type in ("s8", "f32", "b64"):
                yield from in_each_space(type, text, SPACES[1:], max(size, 32))
    for type, count in [("b16", 1), ("u32", 1), ("f64", 1), ("b32", 2), ("b32", 4), ("b64", 2)]:
        kind = f"{f'.v{count}' * (count > 1)}.{type}"
        for load, store in [("volatile", "volatile"), ("acquire.gpu", "release.sys"), ("cv", "wt")]:
            yield from in_each_space(
                type,
                f"ld.{load}.SPACE{kind} {vector(count)}, [%a + 16]; "
                f"st.{store}.SPACE{kind} [%a], {vector(count, 4)}",
                SPACES[: 1 + (load != "cv")],
            )
        yield Case(type, f"ldu.global{kind} {vector(count)}, [constant_words]")
    loads = ["weak", "ca", "cg", "cs", "lu", "nc", "relaxed.cta", "mmio.relaxed.sys", "L2::128B"]
    for hint in [*loads, "L1::evict_last", "L1::no_allocate"]:
        yield Case("b32", f"ld.global.{hint}.b32 %v0, [%a + 8]")
    for hint in ["weak", "wb", "cg", "cs", "relaxed.cluster", "L1::evict_first"]:
        yield Case("b32", f"st.global.{hint}.b32 [%a + 8], %v0")
    for policy in (
        "fractional.L2::evict_last.b64 %x, 0.5",
        "range.L2::evict_last.L2::evict_first.b64 %x, [%a], 16, 32",
        "fractional.L2::evict_first.b64 %x; createpolicy.cvt.L2.b64 %x, %x",
    ):
        yield Case("b32", f"createpolicy.{policy}; ld.global.L2::cache_hint.b32 %v0, [%a], %x")
    for idle in (
        *(f"membar.{scope}" for scope in ("cta", "gl", "sys", "proxy.alias")),
        *(f"fence.{x}" for x in ("sc.gpu", "acq_rel.cta", "sys", "proxy.async.global")),
        "fence.mbarrier_init.release.cluster",
        "prefetch.global.L2 [%a]",
        "prefetchu.L1 [%a]",
        "and.b64 %x, %a, -128; applypriority.global.L2::evict_normal [%x], 128",
        "mov.u64 %x, unread; discard.global.L2 [%x], 128",
        "nanosleep.u32 100",
        "pmevent 1",
        "griddepcontrol.wait",
    ):
        yield Case("b32", f"st.global.b32 [%a], %v0; {idle}; ld.global.b32 %v1, [%a]")


def atomics():
    operations = [
        *((op, type) for op in ("and", "or", "xor") for type in ("b32", "b64")),
        *((op, x) for op in ("add", "min", "max") for x in ("u32", "s32", "u64", "s64")),
        *(("inc", "u32"), ("dec", "u32"), ("add", "f32"), ("add", "f64")),
        *(("add.noftz", type) for type in ("f16", "bf16", "f16x2", "bf16x2")),
    ]
    for op, type in operations:
        if (op, type) != ("add", "s64"):
            text = f"atom.SPACE.{op}.{type} %v1, [%a], %v0; red.SPACE.{op}.{type} [%a + 16], %v0"
            yield from in_each_space(type, text, SPACES[:2])
    for type in ("b32", "b64", "b128"):
        yield from in_each_space(type, f"atom.SPACE.exch.{type} %v1, [%a], %v0", SPACES[:2])
    for type in ("b16", "b32", "b64", "b128"):
        yield from in_each_space(type, f"atom.SPACE.cas.{type} %v2, [%a], %v0, %v1", SPACES[:2])
    vectors = [("add", "f32", 2), ("add", "f32", 4)]
    for op in ("add", "min", "max"):
        vectors += [(f"{op}.noftz", type, n) for type in ("f16", "bf16") for n in (2, 4, 8)]
        vectors += [(f"{op}.noftz", type, n) for type in ("f16x2", "bf16x2") for n in (2, 4)]
    for op, type, count in vectors:
        kind, values = f"global.{op}.v{count}.{type}", vector(count)
        yield Case(type, f"red.{kind} [%a + 16], {values}; atom.{kind} {values}, [%a], {values}")
    for order in ("relaxed.cta", "acquire.gpu", "release.sys", "acq_rel.cluster"):
        yield Case("u32", f"atom.{order}.global.add.u32 %v1, [%a], %v0")


def warps():
    for mode in ("up", "down", "bfly", "idx"):
        shuffle = f"shfl.sync.{mode}.b32 %v3|%p, %v0, %v1, %i, -1; selp.b32 %v4, 1, 0, %p"
        for segments in (0, 31, 0x1800, 0x181F, 0x100F, 0x1F1F, 7):
            yield Case("b32", f"mov.b32 %i, {segments}; {shuffle}")
        yield Case("b32", f"and.b32 %i, %v2, 0x1f1f; {shuffle}")
    # Four groups of eight lanes, by mask. Their operands are often the same.
    groups = "and.b32 %i, %t, 24; shl.b32 %i, 255, %i; setp.lt.u32 %p, %v0, 0xf0000000"
    as_number = "selp.b32 %v2, 1, 0, %q"
    for text in (
        *(
            f"vote.sync.{x}.pred %q, {p}, %i; {as_number}"
            for x in ("all", "any", "uni")
            for p in ("%p", "!%p")
        ),
        "vote.sync.ballot.b32 %v2, %p, %i; vote.sync.ballot.b32 %v3, !%p, -1",
        "shr.u32 %j, %v0, 30; match.any.sync.b32 %v2, %j, %i",
        "cvt.u64.u32 %x, %v0; shl.b64 %x, %x, 62; match.any.sync.b64 %v2, %x, -1",
        f"shr.u32 %j, %v0, 30; match.all.sync.b32 %v3|%q, %j, %i; {as_number}",
        "cvt.u64.u32 %x, %v0; shr.b64 %x, %x, 31; match.all.sync.b64 %v2, %x, %i",
        *(
            f"redux.sync.{op}.{x} %v2, %v1, %i"
            for op in ("add", "min", "max")
            for x in ("u32", "s32")
        ),
        *(f"redux.sync.{op}.b32 %v2, %v1, %i" for op in ("and", "or", "xor")),
        f"elect.sync %v3|%q, %i; {as_number}",
        "bar.warp.sync -1; activemask.b32 %v2",
    ):
        yield Case("b32", f"{groups}; {text}")
    # Through shared memory, from the lane beside.
    swap = "st.shared.b32 [%a], %v0; {}; xor.b32 %j, %t, {}; mov.u32 %k, rows; "
    swap += "mad.lo.u32 %k, %j, 32, %k; ld.shared.b32 %v1, [%k]"
    yield Case("b32", swap.format("bar.warp.sync -1", 1), "shared")
    # From the warp beside, with which it shares a barrier.
    pairs = "shr.u32 %i, %t, 6; add.u32 %i, %i, 1"
    for wait in (
        "bar.sync 0",
        "barrier.cta.sync.aligned 3",
        f"{pairs}; bar.cta.sync %i, 64",
        f"{pairs}; barrier.sync %i, 64",
        "barrier.cluster.arrive; barrier.cluster.wait",
    ):
        yield Case("b32", swap.format(wait, 32), "shared")
    for opcode in ("bar", "barrier"):
        yield Case(
            "b32",
            f"{pairs}; and.b32 %j, %t, 32; setp.eq.b32 %p, %j, 0; @!%p bra producer; "
            f"{opcode}.sync %i, 64; ld.shared.b32 %v1, [%a + 1024]; bra done; "
            f"producer: st.shared.b32 [%a], %v0; {opcode}.arrive %i, 64; done: bar.sync 0",
            "shared",
        )
        for which in ("0", "%i, 64"):
            yield Case(
                "b32",
                f"{pairs}; setp.lt.u32 %p, %v0, 0xffffff00; "
                f"{opcode}.red.popc.u32 %v1, {which}, !%p; "
                f"{opcode}.red.and.pred %q, {which}, %p; selp.b32 %v2, 1, 0, %q; "
                f"{opcode}.red.or.pred %q, {which}, !%p; selp.b32 %v3, 1, 0, %q",
            )


def barriers_in_memory():
    """Each thread has one of its own, and notes after each step whether its phase is over."""
    state = "mbarrier.test_wait.shared.b64 %p, [%k], %x"
    parity = "mbarrier.test_wait.parity.shared.b64 %p, [%k], 0"
    arrive = "mbarrier.arrive.shared.b64 %x, [%k]"
    for steps in (
        [f"{arrive}; {state}"] * 7,
        [f"{arrive}, 2; {parity}", f"{arrive}; {parity}", f"{arrive}, 3; {parity}"],
        [f"mbarrier.arrive_drop.shared.b64 %x, [%k]; {state}", *[f"{arrive}; {state}"] * 5],
        [
            f"mbarrier.arrive.expect_tx.shared.b64 %x, [%k], 16; {arrive}, 2; {state}",
            f"mbarrier.complete_tx.shared.b64 [%k], 16; {state}",
        ],
        [
            f"mbarrier.expect_tx.shared.b64 [%k], 8; {arrive}, 2; {parity}",
            f"mbarrier.arrive_drop.expect_tx.shared.b64 %x, [%k], 8; {parity}",
            f"mbarrier.complete_tx.shared.b64 [%k], 16; {parity}",
            f"{arrive}, 2; {parity}",
        ],
        [
            "mbarrier.arrive.noComplete.shared.b64 %x, [%k], 2; "
            f"mbarrier.pending_count.b64 %v7, %x; {state}",
            f"{arrive}; mbarrier.try_wait.shared.b64 %p, [%k], %x, 1000",
        ],
    ):
        notes = "; ".join(f"{step}; selp.b32 %v{at}, 1, 0, %p" for at, step in enumerate(steps))
        yield Case("b32", f"{OWN_BARRIER}, 3; {notes}; mbarrier.inval.shared.b64 [%k]")


OWN_BARRIER = "mov.u32 %k, barriers; mad.lo.u32 %k, %t, 8, %k; mbarrier.init.shared.b64 [%k]"


def copies():
    wait = "again: mbarrier.try_wait.parity.shared.b64 %p, [%k], 0; @!%p bra again"
    wait += "; mbarrier.inval.shared.b64 [%k]"
    policy = "createpolicy.fractional.L2::evict_last.b64 %x"
    copy = "cp.async.ca.shared.global [%a], [%g + 16]"
    for text in (
        *(f"{copy}, {size}; cp.async.wait_all" for size in (4, 8, 16)),
        *(f"{copy}, 16, {present}; cp.async.wait_all" for present in (0, 5, 16)),
        f"rem.u32 %i, %t, 9; {copy}, 8, %i; cp.async.commit_group; cp.async.wait_group 0",
        f"setp.lt.u32 %p, %t, 40; {copy}, 8, %p; cp.async.wait_all",
        f"{policy}; cp.async.cg.shared.global.L2::cache_hint [%a], [%g + 16], 16, %x; "
        "cp.async.wait_all",
        f"{OWN_BARRIER}, 1; {copy}, 16; cp.async.mbarrier.arrive.noinc.shared.b64 [%k]; {wait}",
        f"{OWN_BARRIER}, 1; {copy}, 16; cp.async.mbarrier.arrive.shared.b64 [%k]; "
        f"mbarrier.arrive.shared.b64 _, [%k]; {wait}",
        f"{OWN_BARRIER}, 1; fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [%k], 16; "
        "cp.async.bulk.prefetch.L2.global [%g], 16; "
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
        f"[%a], [%g + 16], 16, [%k]; {wait}",
        "fence.proxy.async; cp.async.bulk.global.shared::cta.bulk_group [%g + 128], [%a], 32; "
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0",
    ):
        yield Case("b32", text, "shared")


def calls():
    parameters = ".param .b32 given; .param .b32 got; st.param.b32 [given], %v0"
    result = "ld.param.b32 %v1, [got]"
    yield Case("b32", f"{{ {parameters}; call.uni (got), triple, (given); {result}; }}")
    yield Case("b32", "call (%v1), shifted, (%v0, 16)")
    yield Case("b32", "and.b32 %i, %v0, 7; call (%v1), factorial, (%i)")
    yield Case(
        "b32",
        f"{{ {parameters}; ld.global.u64 %x, [pointers]; "
        "shape: .callprototype (.param .b32 _) _ (.param .b32 _); "
        f"call (got), %x, (given), shape; {result}; }}",
    )
    yield Case("b32", "ld.global.u64 %x, [pointers + 8]; ld.b32 %v0, [%x]")
    yield Case("b32", "ld.global.v4.b32 {%v0, %v1, %v2, %v3}, [ragged]")
    yield Case(
        "b32",
        "rem.u32 %i, %v0, 3; ways: .branchtargets one, two, done; brx.idx %i, ways; "
        "one: add.u32 %v1, %v1, 1; two: add.u32 %v1, %v1, 2; done: not.b32 %v2, %v1",
    )
    yield Case(
        "b32",
        "{ .reg .b32 %i; mov.b32 %i, 1; bra.uni done; mov.b32 %i, 2; done: "
        "{ .reg .b32 %i; mov.b32 %i, 3; bra done; done: mov.b32 %v1, %i; } mov.b32 %v0, %i; }",
    )


GROUPS = {
    x.__name__: x for x in (movement, accesses, atomics, warps, barriers_in_memory, copies, calls)
}

PREAMBLE = f"""\
.version 8.3
.target sm_90
.address_size 64
.shared .align 16 .b8 rows[{BLOCK * 32}];
.shared .align 8 .b64 barriers[{BLOCK}];
.const .u32 primes[] = {{2, 3, 5, 7}};
.global .align 16 .u32 constant_words[4] = {{0x01020304, -2, 3, 4}};
.global .align 16 .s16 ragged[2][4] = {{{{-1, 2}}, {{3}}}};
.global .align 128 .b8 unread[128];
.func (.param .b32 y) triple(.param .b32 x) {{
    .reg .b32 %r; ld.param.b32 %r, [x]; mul.lo.u32 %r, %r, 3; st.param.b32 [y], %r; ret;
}}
.global .u64 pointers[2] = {{triple, generic(primes) + 8}};
.func (.reg .b32 %y) factorial(.reg .b32 %n) {{
    .reg .pred %p; .reg .b32 %m;
    mov.b32 %y, 1; setp.eq.b32 %p, %n, 0; @%p ret;
    sub.u32 %m, %n, 1; call (%m), factorial, (%m); mul.lo.u32 %y, %m, %n;
}}
.func (.reg .b32 %y) shifted(.reg .b32 %x, .reg .b32 %bits) {{ shr.u32 %y, %x, %bits; }}
"""


def move_memory(to, source):
    return "".join(
        f"ld.{source[0]}.v2.b64 {{%x, %y}}, [{source[1]} + {at}]; "
        f"st.{to[0]}.v2.b64 [{to[1]} + {at}], {{%x, %y}};\n"
        for at in (0, 16)
    )


def kernel_of(number, case):
    width = case.width or max(TYPE_BITS[case.type], 16)
    used = sorted(set(re.findall(r"%v(\d)", case.text)))
    own, row = (case.space, "%own"), ("global", "%g")
    address = {
        "global": "mov.b64 %own, %g",
        "shared": "mov.u64 %own, rows; mad.wide.u32 %own, %t, 32, %own",
        "local": "mov.u64 %own, frame",
    }[case.space]
    is_copy = case.space != "global"
    return (
        f".visible .entry case_{number}(.param .b64 buffer) {{\n"
        f".reg .b{width} %v<8>; .reg .b32 %i, %j, %k, %t; .reg .b64 %a, %g, %own, %x, %y;\n"
        ".reg .pred %p, %q; .local .align 16 .b8 frame[32];\n"
        f"mov.u32 %t, %tid.x; mov.u32 %i, %ctaid.x; mad.lo.u32 %i, %i, {BLOCK}, %t;\n"
        f"ld.param.b64 %g, [buffer]; mad.wide.u32 %g, %i, 160, %g; {address};\n"
        f"{move_memory(own, row) * is_copy}"
        f"{f'cvta.{case.space}.u64' if case.is_generic else 'mov.b64'} %a, %own;\n"
        + "".join(f"ld.global.b{width} %v{x}, [%g + {32 + 16 * int(x)}];\n" for x in used)
        + f"{case.text};\n".replace("};\n", "}\n" if case.text.startswith("{") else "};\n")
        + "".join(f"st.global.b{width} [%g + {32 + 16 * int(x)}], %v{x};\n" for x in used)
        + f"{move_memory(row, own) * is_copy}ret;\n}}\n"
    )


def module_of(cases):
    return (PREAMBLE + "".join(kernel_of(*each) for each in enumerate(cases))).encode()


def rows_of(type):
    """Each 16 bytes repeat one value. Memory and `%v0` meet in every pair of edge values."""
    name = {"b128": "b64", "b8": "b16", "u8": "b16", "s8": "b16"}.get(type, type)
    size = TYPE_BITS[name] // 8
    slots = [column(name, at).astype(f"<u{size}") for at in (0, 0, 1, 2, 0, 1, 2, 0, 1, 2)]
    rows = np.stack(slots, 1)[:, :, None].repeat(16 // size, 2)
    rows[:, :2, 1:] = np.stack([np.roll(rows[:, :2, 0], x, 0) for x in range(1, 16 // size)], 2)
    return rows.view("u1").reshape(ROWS, 160)


async def run(device, group):
    cases = list(GROUPS[group]())
    module, outcomes = await device.load(module_of(cases)), {}
    for number, case in enumerate(cases):
        rows = await device.array(rows_of(case.type))
        device.queue.launch(module[f"case_{number}"], rows, threads=ROWS, block=BLOCK)
        outcomes[case] = await device.queue.read(rows)
    return outcomes
