"""The spellings of the tensor cores' instructions, as PTX and its inputs.

A block of one warp runs one instruction on one trial. Inputs are drawn element by element, with no
regard to where a fragment keeps them, so nothing here shares the translation's idea of a layout.

PTX leaves the order and the rounding of most floating-point sums open. So the trials choose terms
whose sum is exact in any order, and then every bit of the result can be compared. One more trial
has sums that round. Those of f64 are defined, so they take any bits at all.
"""

import functools
import hashlib
import re
from typing import NamedTuple

import numpy as np

from asyncrt._backends.cpu.ptx.instructions import matrix, mma, wmma

MEMORY = 2048  # bytes, enough for any matrix with a padded stride
# By lane, eight registers of each operand in slots of 64 bits. Then what loads and stores reach.
INPUT = np.dtype([(name, "u8", (32, 8)) for name in "abce"] + [("memory", "u1", MEMORY)])
OUTPUT = np.dtype([("d", "u8", (32, 8)), ("memory", "u1", MEMORY)])

FLOATS = {  # the bits of the exponent, and of the fraction
    "e4m3": (4, 3),
    "e5m2": (5, 2),
    "f16": (5, 10),
    "bf16": (8, 7),
    "tf32": (8, 10),
    "f32": (8, 23),
    "f64": (11, 52),
}
# What A, B and C are made of: see `floats`.
FLOAT_TRIALS = [
    ("whole", "whole", "whole"),
    ("fine", "unit", "whole"),
    ("unit", "fine", "whole"),
    ("unit", "unit", "fine"),
    ("special", "whole", "whole"),
    ("whole", "special", "special"),
    ("denormal", "unit", "zero"),
    ("unit", "denormal", "zero"),
    ("zero", "whole", "denormal"),
    ("huge", "positive", "zero"),
    ("positive", "huge", "zero"),
    ("minus zero", "positive", "minus zero"),
    ("zero", "whole", "zero"),
    ("any", "any", "any"),  # the one that rounds
]
DOUBLE_TRIALS = [*FLOAT_TRIALS, ("bits", "bits", "bits")]
INTEGER_TRIALS = [("bits", "bits", "bits"), ("bits", "bits", "limit"), ("ones", "ones", "limit")]
MOVE_TRIALS = [("bits", "bits", "bits")] * 3


class Case(NamedTuple):
    spelling: str
    variant: str  # what else than the spelling tells it apart
    operands: str
    elements: tuple[str, ...]  # of A, B and C, if it is a product

    @property
    def trials(self):
        if not self.elements:
            return MOVE_TRIALS
        if self.elements[0] == "f64":
            return DOUBLE_TRIALS
        return FLOAT_TRIALS if self.elements[0] in FLOATS else INTEGER_TRIALS

    @property
    def name(self):
        return f"{self.spelling} {self.variant}".strip()

    @property
    def result_type(self):
        return next(each for each in self.spelling.split(".") if each in mma.ELEMENT_BITS)


def _cases_of(form, spelling, modifiers):
    roles = form.operands_for(modifiers)

    def operands(**given):
        def written(role):
            name = "d" if role.written else "c" if role.name == "r" else role.name
            wide = "w" * (role.type == "f64")
            if role.length:
                return "{" + ", ".join(f"%{wide}{name}{i}" for i in range(role.length)) + "}"
            return given.get(name, f"%{name}0")

        return ", ".join(filter(None, map(written, roles)))

    space = modifiers.get("space", "").partition(":")[0]
    if "dtype" in modifiers:
        elements = tuple(modifiers.get(f"{name}type", "f16") for name in "abc")
        # One, two or four of a group's four lanes hold the metadata, as A's size requires.
        selectors = 1
        if "sparse" in modifiers:
            selectors = 8 // roles[1].length // (1 if mma.ELEMENT_BITS[elements[0]] > 8 else 2)
        for selector in range(selectors):
            yield Case(spelling, str(selector), operands(f=str(selector)), elements)
    elif form.opcode == "wmma":
        m, n, k = mma.dimensions(modifiers)
        rows, columns = {"a": (m, k), "b": (k, n)}.get(modifiers["matrix"], (m, n))
        stride = columns if modifiers["layout"] == "row" else rows
        padded = stride + 128 // mma.ELEMENT_BITS[modifiers["type"]]
        yield Case(spelling, "packed", operands(p=f"[%{space or 'global'}]", stride=""), ())
        yield Case(
            spelling, "padded", operands(p=f"[%{space or 'generic'}]", stride=str(padded)), ()
        )
    else:
        yield Case(spelling, "", operands(p=f"[%{space or 'generic'}_row]"), ())


def cases(family):
    """A load or store of wmma has eight cases, by state space and stride. It takes turns at two."""
    chosen = []
    for form in family.forms:
        found = [x for spelling in form.spellings() for x in _cases_of(form, *spelling)]
        if form.pattern.startswith(("wmma load", "wmma store")):
            alike = {}
            for case in found:
                alike.setdefault(
                    re.sub(r"\.(global|shared(::cta)?)", "", case.spelling), []
                ).append(case)
            found = []
            for each in alike.values():
                turn = len(chosen) + len(found)
                found += [each[turn % 8], each[(turn + 3) % 8]]
        chosen += found
    return chosen


FAMILIES = {each.__name__.rpartition(".")[2]: each.FAMILY for each in (matrix, mma, wmma)}

_KERNEL = """
.visible .entry run{number}(.param .u64 choices, .param .u64 inputs, .param .u64 outputs) {{
    .reg .b32 %a<8>, %b<8>, %c<8>, %d<8>, %e<8>, %lane, %block, %choice, %at, %shared, %shared_row;
    .reg .b64 %wa<8>, %wb<8>, %wc<8>, %wd<8>, %we<8>, %x, %y, %in, %out, %global, %generic;
    .reg .b64 %generic_row;
    .reg .pred %p;
    .shared .align 128 .b8 memory[{memory}];
    mov.u32 %lane, %tid.x;
    mov.u32 %block, %ctaid.x;
    ld.param.u64 %x, [choices];
    mad.wide.u32 %x, %block, 4, %x;
    ld.global.u32 %choice, [%x];
    ld.param.u64 %in, [inputs];
    mad.wide.u32 %in, %block, {input}, %in;
    ld.param.u64 %out, [outputs];
    mad.wide.u32 %out, %block, {output}, %out;
    add.u64 %global, %out, 2048;
    mov.u32 %shared, memory;
    cvta.shared.u64 %generic, memory;
    mul.lo.u32 %at, %lane, 37;  // the rows of tiles are scattered
    and.b32 %at, %at, 127;
    mad.lo.u32 %shared_row, %at, 16, %shared;
    mad.wide.u32 %generic_row, %at, 16, %generic;
    mad.wide.u32 %in, %lane, 64, %in;
    mad.wide.u32 %out, %lane, 64, %out;
    mad.lo.u32 %at, %lane, 64, %shared;
    {before}
    bar.sync 0;
    {choose}
    trap;
    {instructions}
done:
    bar.sync 0;
    {after}
    ret;
}}
"""
_BEFORE = """
    ld.global.u64 %x, [%in+{memory}];
    st.global.u64 [%out+{copy}], %x;
    st.shared.u64 [%at+{offset}], %x;
    mov.b32 %d{i}, 0;
    mov.b64 %wd{i}, 0;"""
# A store changes one of the two copies of the memory, and the other cancels what it left alone.
_AFTER = """
    cvt.u64.u32 %x, %d{i};
    or.b64 %x, %x, %wd{i};
    st.global.u64 [%out+{offset}], %x;
    ld.shared.u64 %x, [%at+{offset}];
    ld.global.u64 %y, [%out+{copy}];
    xor.b64 %x, %x, %y;
    st.global.u64 [%out+{copy}], %x;"""
PER_KERNEL = 64  # the time to compile a function grows faster than its length


def _kernel(number, chosen):
    slots = [
        {"i": i, "offset": 8 * i, "copy": 2048 + 8 * i, "memory": 8192 + 8 * i} for i in range(8)
    ]
    loads = [
        f"\n    ld.global.u64 %w{name}{i}, [%in+{2048 * at + 8 * i}];"
        f" cvt.u32.u64 %{name}{i}, %w{name}{i};"
        for at, name in enumerate("abce")
        for i in range(8)
    ]
    return _KERNEL.format(
        number=number,
        memory=MEMORY,
        input=INPUT.itemsize,
        output=OUTPUT.itemsize,
        before="".join([*(_BEFORE.format(**each) for each in slots), *loads]),
        choose="".join(
            f"\n    setp.eq.u32 %p, %choice, {i}; @%p bra case{i};" for i in range(len(chosen))
        ),
        instructions="".join(
            f"\ncase{i}: {case.spelling} {case.operands}; bra done;"
            for i, case in enumerate(chosen)
        ),
        after="".join(_AFTER.format(**each) for each in slots),
    )


def _batches(chosen):
    return [chosen[at : at + PER_KERNEL] for at in range(0, len(chosen), PER_KERNEL)]


def program(chosen):
    kernels = (_kernel(number, batch) for number, batch in enumerate(_batches(chosen)))
    return ".version 8.7\n.target sm_90\n.address_size 64\n" + "".join(kernels)


def noise(seed, count):
    """From a hash, since NumPy's generators may change between its versions."""
    return np.frombuffer(hashlib.shake_128(repr(seed).encode()).digest(8 * count), "u8")


def floats(element, kind, seed, count):
    exponent_bits, fraction_bits = FLOATS[element]
    bias, top = (1 << exponent_bits - 1) - 1, (1 << exponent_bits) - 1
    sign, fraction, pick, rare = (noise((seed, i), count) for i in range(4))
    sign, fraction = sign % 2, fraction % (1 << fraction_bits)
    one, half = bias << fraction_bits, 1 << fraction_bits - 1
    wholes = np.array([0, one, one + 2 * half, one + 3 * half], "u8")  # 0, 1, 2 and 3
    # e4m3 has no infinity, and only its last value is a NaN.
    nan, infinity = (top + 1 << fraction_bits) - 1, top << fraction_bits
    specials = np.array([nan] if element == "e4m3" else [nan, infinity + 1, *[infinity] * 4], "u8")
    # These leave the room that sums need below 24 bits.
    coarse = fraction >> max(fraction_bits - 16, 0) << max(fraction_bits - 16, 0)
    magnitude = {
        "whole": wholes[pick % 4],
        "unit": wholes[pick % 2],
        "positive": wholes[pick % 3],
        "fine": one + coarse,
        "special": np.where(rare % 24, wholes[pick % 4], specials[pick % len(specials)]),
        "denormal": coarse,
        "huge": (top - 1 - pick % 4 << fraction_bits) + coarse,
        "zero": 0 * pick,
        "minus zero": 0 * pick,
        "any": (bias - 3 + pick % 6 << fraction_bits) + fraction,
        "bits": pick % (top + 1 << fraction_bits),
    }[kind]
    sign = {"positive": 0, "huge": 0, "minus zero": 1}.get(kind, sign)
    values = magnitude + sign * (1 << exponent_bits + fraction_bits)
    return values << 13 | rare >> 51 if element == "tf32" else values  # its last bits are ignored


@functools.cache
def operand(element, kind, seed):
    if element in FLOATS:
        bits = mma.ELEMENT_BITS[element]
        values = floats(element, kind, seed, 256 * max(32 // bits, 1)).astype(f"u{bits // 8}")
        return values.view("u8" if bits == 64 else "u4").reshape(32, 8)
    values = noise(seed, 256).reshape(32, 8)
    if kind == "limit":  # on either side of overflow, at all distances
        return 2**31 - 2**19 // 2 ** (values % 20) + (values >> 32) % (2**20 // 2 ** (values % 20))
    return values | 2**32 - 1 if kind == "ones" else values


@functools.cache
def metadata(is_tf32, is_ordered, seed):
    """Each four bits name two of four places. A tf32 takes both places of one half."""
    pairs = [(i, j) for i in range(4) for j in range(4) if (i < j if is_ordered else i != j)]
    valid = np.array([i + 4 * j for i, j in ([(0, 1), (2, 3)] if is_tf32 else pairs)], "u8")
    chosen = valid[noise(seed, 256) % len(valid)].reshape(32, 8)
    return (chosen << np.arange(0, 32, 4, dtype="u8")).sum(axis=1, keepdims=True)


def inputs(case):
    records = np.zeros(len(case.trials), INPUT)
    for trial, (record, kinds) in enumerate(zip(records, case.trials, strict=True)):
        for name, element, kind in zip("abc", case.elements or ["b32"] * 3, kinds, strict=True):
            record[name] = operand(element, kind, (name, trial))
        if ".sp" in case.spelling:
            record["e"] = metadata("tf32" in case.elements, "ordered" in case.spelling, trial)
        record["memory"] = noise(trial, MEMORY // 8).view("u1")
    return records


async def run(device, chosen):
    """For each case, what its trials gave."""
    module, results = await device.load(program(chosen).encode()), []
    for number, batch in enumerate(_batches(chosen)):
        counts = [len(case.trials) for case in batch]
        choices = await device.array(np.repeat(np.arange(len(batch), dtype="u4"), counts))
        given = await device.array(np.concatenate([inputs(case) for case in batch]).view("u1"))
        taken = await device.zeros(sum(counts) * OUTPUT.itemsize, "u1")
        kernel = module[f"run{number}"]
        device.queue.launch(kernel, choices, given, taken, grid=sum(counts), block=32)
        results += np.split((await device.queue.read(taken)).view(OUTPUT), np.cumsum(counts)[:-1])
    return results
