"""Every spelling of the instructions that compute on registers, as kernels that run them."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from asyncrt._backends.cpu.ptx import instructions
from asyncrt._backends.cpu.ptx.table import TYPE_BITS

from .scalar_values import ROWS, column

FAMILIES = ["integer", "logic", "comparison", "floating", "halves", "conversion", "video"]
# The CPU device compiles a kernel without a loop twice, once to vectorise it. These have too many
# spellings for that, so their kernels end with a branch back that is never taken.
LOOPING = ["comparison", "conversion", "video"]
PER_KERNEL = 40
PARTS = ["", ".b0", ".b1", ".b2", ".b3", ".h0", ".h1"]
SELECTORS = {  # for d, a and b, by the last letter of the opcode
    "2": [("", "", ""), (".h0", ".h21", ".h03"), (".h1", ".h33", ".h10"), (".h10", ".h02", "")],
    "4": [
        ("", "", ""),
        (".b20", ".b0167", ".b5342"),
        (".b3", ".b7700", ""),
        (".b310", "", ".b1234"),
    ],
}
TRUTH_TABLES = ["0x00", "0x1e", "0x6a", "0x80", "0x96", "0xca", "0xe8", "0xff"]


class Case(NamedTuple):
    """`text` computes `results` from registers that are named like `%f32_0`, for their columns."""

    text: str
    sources: tuple  # of the type and position of each column
    results: tuple  # of the register and type of each


def register_type(name):
    return "pred" if name == "pred" else f"b{max(TYPE_BITS[name], 16)}"


def case(mnemonic, roles, **dress):
    """`dress` has a format for any operand that is not a bare register."""
    operands, sources, results = [], [], []
    for role in roles:
        if role.written:
            results.append((f"%d_{register_type(role.type)}", role.type))
            operand = results[-1][0]
            is_lone_half = mnemonic.startswith("setp") and mnemonic.endswith("f16")
            if role.predicate and not is_lone_half:
                results.append(("%q", "pred"))
                operand += "|%q"
        elif role.name == "table":
            operand = ""
        else:
            sources.append((role.type, len(sources)))
            operand = "%{}_{}".format(*sources[-1])
        operands.append(dress.get(role.name, "{}").format(operand))
    return Case(f"{mnemonic} {', '.join(operands)};", tuple(sources), tuple(results))


def with_carry(plain, turn):
    """Sets the flag first and reads it after, with sums and differences in turn."""
    before = ["add.cc.u32 %flag, %u32_3, %u32_4;", "sub.cc.u32 %flag, %u32_3, %u32_4;"][turn % 2]
    after = ["addc.u32 %flag, 0, 0;", "subc.u32 %flag, 0, 0;"][turn // 2]
    return Case(
        f"{before} {plain.text} {after}",
        (*plain.sources, ("u32", 3), ("u32", 4)),
        (*plain.results, ("%flag", "u32")),
    )


def video_variants(mnemonic, roles, turn):
    """Selectors are too many to try with each spelling, so they take turns."""
    opcode = mnemonic.partition(".")[0]
    if opcode[-1] in SELECTORS:
        choices = [SELECTORS[opcode[-1]][each] for each in (0, 1 + turn % 3)]
    else:
        first, second = (
            PARTS[1 + each % 6] if roles[0].suffix else "" for each in (turn, turn // 6)
        )
        choices = [(first, "", ""), (second, PARTS[1 + turn % 5], PARTS[turn % 7])]
    for d, a, b in choices:
        yield case(mnemonic, roles, d="{}" + d, a="{}" + a, b="{}" + b)
    if opcode == "vmad" and ".po" not in mnemonic:
        for negated in ("ab"[turn % 2], "c", "abc"):
            yield case(mnemonic, roles, **dict.fromkeys(negated, "-{}"))


def variants(mnemonic, roles, turn):
    words = mnemonic.split(".")
    if words[0].startswith("v"):
        return video_variants(mnemonic, roles, turn)
    if words[0] == "lop3":
        return [case(mnemonic, roles, table=table) for table in TRUTH_TABLES]
    if words[0] in ("addc", "subc", "madc") or "cc" in words:
        return [with_carry(case(mnemonic, roles), each) for each in range(4)]
    if words[0] in ("set", "setp") and turn % 5 == 0:
        return [case(mnemonic, roles, c="!{}")]
    return [case(mnemonic, roles)]


@functools.cache
def cases(family):
    return [
        each
        for form in getattr(instructions, family).FAMILY.forms
        for turn, (mnemonic, modifiers) in enumerate(form.spellings())
        for each in variants(mnemonic, form.operands_for(modifiers), turn)
    ]


def sources_of(group):
    return sorted({source for each in group for source in each.sources})


def kernel(name, group, loops):
    """A thread reads one row of each column, and writes one row of each result, in 64 bits."""
    lines = [f".reg .{t} %d_{t};" for t in ("pred", "b16", "b32", "b64")]
    lines += [
        ".reg .pred %q;",
        ".reg .b32 %flag, %row, %block, %word;",
        ".reg .b64 %in, %out, %at;",
    ]
    lines += ["mov.u32 %row, %tid.x;", "mov.u32 %block, %ctaid.x;"]
    lines += ["mad.lo.u32 %row, %block, 256, %row;", "mul.wide.u32 %at, %row, 8;"]
    for pointer, parameter in (("%in", "columns"), ("%out", "results")):
        lines += [f"ld.param.u64 {pointer}, [{parameter}];", f"add.u64 {pointer}, {pointer}, %at;"]
    for index, (t, position) in enumerate(sources_of(group)):
        register, address = f"%{t}_{position}", f"[%in+{8 * ROWS * index}]"
        lines.append(f".reg .{register_type(t)} {register};")
        if t == "pred":
            lines += [f"ld.b32 %word, {address};", f"setp.ne.b32 {register}, %word, 0;"]
        else:
            lines.append(f"ld.{register_type(t)} {register}, {address};")
    offsets = itertools.count(0, 8 * ROWS)
    for each in group:
        lines.append(each.text)
        for register, t in each.results:
            if t == "pred":
                lines.append(f"selp.b32 %word, 1, 0, {register};")
            stored = ("b32", "%word") if t == "pred" else (register_type(t), register)
            lines.append(f"st.{stored[0]} [%out+{next(offsets)}], {stored[1]};")
    if loops:
        lines = ["start:", *lines, f"setp.ge.u32 %q, %row, {ROWS};", "@%q bra start;"]
    head = f".visible .entry {name}(.param .u64 columns, .param .u64 results)"
    return "\n".join([head, "{", *lines, "ret;", "}", ""])


def groups(family):
    every = cases(family)
    starts = range(0, len(every), PER_KERNEL)
    return {f"from_{start}": every[start : start + PER_KERNEL] for start in starts}


def module(family):
    kernels = (kernel(name, group, family in LOOPING) for name, group in groups(family).items())
    return ".version 8.2\n.target sm_90\n.address_size 64\n" + "".join(kernels)


async def run(device, family):
    """Each case's results, as an array of bits with a row for each of its registers."""
    signatures = dict.fromkeys(groups(family), "const unsigned long long*, unsigned long long*")
    loaded, outcomes = await device.load(module(family).encode(), signatures=signatures), {}
    for name, group in groups(family).items():
        columns = await device.array(np.stack([column(*each) for each in sources_of(group)]))
        ends = np.cumsum([len(each.results) for each in group])
        results = await device.zeros((int(ends[-1]), ROWS), "uint64")
        await device.queue.launch(loaded[name], columns, results, grid=ROWS // 256, block=256)
        outcomes.update(
            zip(group, np.split(await device.queue.read(results), ends[:-1]), strict=True)
        )
    return outcomes
