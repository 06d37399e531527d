"""What the translator makes of odd, long and damaged PTX."""

import random
import re

import numpy as np
import pytest

import asyncrt
from asyncrt._backends.cpu import translated
from asyncrt._backends.cpu.compiler import Compiler
from asyncrt._backends.cpu.ptx import pieces
from asyncrt._backends.cpu.ptx.parser import parse
from asyncrt._backends.cpu.ptx.translation import translate

from . import memory_cases

pytestmark = [pytest.mark.devices("cpu"), pytest.mark.loops("trio")]

HEAD = ".version 8.3\n.target sm_90\n.address_size 64\n"


def kernel(body, before=""):
    """It has `out` in %out, and its body starts on line 7."""
    return (
        f"{HEAD}{before}.visible .entry k(.param .u64 out)\n"
        "{ .reg .b32 %r<9>; .reg .b64 %out; .reg .pred %p;\n"
        f"ld.param.u64 %out, [out];\n{body}\n}}\n"
    )


def refusal(text):
    with pytest.raises(asyncrt.CompileError) as caught:
        Compiler(None).inspect(text.encode(), {})
    return str(caught.value)


async def result(device, text, count=1, dtype="u4"):
    module, out = await device.load(text.encode()), await device.zeros(count, dtype)
    device.queue.launch(module["k"], out, grid=1, block=1)
    return await device.queue.read(out)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "wgmma.fence.sync.aligned;",
            "does not support the instruction `wgmma.fence.sync.aligned`",
        ),
        (
            "tex.1d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [%out, {%r4}];",
            "instruction `tex.1d.v4.f32.s32`",
        ),
        ("add.u32.mystery %r0, %r1, %r2;", "instruction `add.u32.mystery`"),
        ("add.u32 %r0, %r1;", "not the operands of `add.u32`"),
        ("add.u32 %r0, %r1, %r9;", "`%r9` is not declared"),
        ("add.u64 %r0, %r1, %r2;", "`%r1` is .b32, but should be .u64"),
        ("add.u32 1, %r1, %r2;", "a result should go to a register"),
        ("mov.u32 %r0, %mystery;", "`%mystery` is not declared"),
        ("bra nowhere;", "expected a label, but found `nowhere`"),
        ("here: brx.idx %r0, here;", "expected .branchtargets, but found `here`"),
        ("mov.u64 %out, k;", "does not support launches from a kernel"),
        ("mov.u32 %r0, 1 / 0;", "cannot work out 1 / 0"),
        (f"mov.u32 %r0, {'(' * 5000}1{')' * 5000};", "nests more than 64 deep"),
        ("{" * 5000 + "}" * 5000, "nest more than 64 deep"),
        (".local .b8 x[9999999][9999999];", "`x` is larger than the limit of 1024 MiB"),
        ("here: here:", "`here` is declared twice"),
        ("ret; `", "stray or unclosed '`'"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_its_line(body, message):
    assert re.search(rf"{re.escape(message)}.* \(line 7 of the PTX\)", refusal(kernel(body)))


def test_an_instruction_that_is_never_run_is_not_skipped():
    assert "`wgmma.fence.sync.aligned`" in refusal(kernel("ret; wgmma.fence.sync.aligned;"))


def test_what_the_driver_would_supply_is_refused_by_name():
    for name, problem in [
        ("cudaDeviceSynchronize", ", which is for launches from a kernel"),
        ("absent", " is used but never defined"),
    ]:
        text = kernel(f"call {name};", f".extern .func {name}();\n")
        assert f"`{name}`{problem}" in refusal(text)


def test_ptx_past_the_limit_is_refused_unread(monkeypatch):
    monkeypatch.setattr(translated, "parse", None)
    assert "limit of 16 MiB" in refusal(kernel(" " * translated.MAX_PTX_BYTES))


async def test_a_file_as_windows_saves_it(device):
    text = "\ufeff" + kernel("// é\nst.u32 [%out], 7;").replace("\n", "\r\n")
    assert await result(device, text) == 7


async def test_names_and_strings_stay_text(device):
    words = ["int", "goto", "shared", "local", "constants", "v_1", "L_0", "f_0", "$a", "__trap"]
    text = b'"); abort(); ("\\ ??/ \n*/ #define /* \0\xff7'
    before = f".global .b8 main[] = {{{', '.join(map(str, text))}}};\n"
    before += "".join(f".global .u32 {word} = {at};\n" for at, word in enumerate(words))
    before += '.file 1 "\\"); abort(); \\\\"\n'
    body = ".loc 1 1 1, function_name while, inlined_at 1 2 1\nbra return; return:\n"
    for at, source in enumerate([*words, *(f"main + {at}" for at in range(len(text)))]):
        body += f"ld.global.u8 %r0, [{source}]; st.u8 [%out + {at}], %r0;\n"
    found = await result(device, kernel(body, before), len(words) + len(text), "u1")
    assert bytes(found) == bytes(range(len(words))) + text


async def test_a_function_in_pieces_keeps_its_registers_and_loops(device):
    steps = pieces.PIECE_STATEMENTS // 2
    work = "mul.lo.u32 %r2, %r0, 3; add.u32 %r0, %r2, %r1; addc.cc.u32 %r3, %r3, %r0;\n" * steps
    body = (
        "mov.u32 %r0, 1; mov.u32 %r1, 0; mov.u32 %r3, 0; add.cc.u32 %r4, 0, 0;\n"
        f"again: setp.eq.u32 %p, %r1, 1; @%p bra skipped;\n{work}"
        "skipped: add.u32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 3; @%p bra again;\n"
        "st.v2.u32 [%out], {%r0, %r3};"
    )
    value, total, carry = 1, 0, 0
    for round in [0] * steps + [2] * steps:
        value = (value * 3 + round) % 2**32
        carry, total = divmod(total + value + carry, 2**32)
    assert (await result(device, kernel(body), 2)).tolist() == [value, total]


@pytest.mark.parametrize(
    "growing",
    [
        lambda n: kernel("".join(f"a{x}: @%p bra a{x // 2}; not.b32 %r0, %r1;" for x in range(n))),
        lambda n: kernel("{ .reg .b32 t; mov.b32 t, %r0; }" * n),
        lambda n: kernel("".join(f".loc 1 {x + 1} 1, inlined_at 1 {x} 1\nret;" for x in range(n))),
        lambda n: kernel("mov.u64 %out, x;", f".global .u8 x[][1000] = {{{'{1}, ' * n}{{1}}}};"),
        lambda n: kernel(f"a: t: .branchtargets {'a, ' * n}a;" + "brx.idx %r0, t;" * n),
    ],
    ids=["branches", "scopes", "inlining", "values", "tables"],
)
def test_the_translation_grows_in_step_with_the_ptx(growing):
    small, large = (len(translate(parse(growing(n)), ["k"], []).text) for n in (2500, 10_000))
    assert large < 5 * small


def test_shared_memory_is_counted_along_a_long_chain_of_calls():
    count = 5000
    chain = ".func f0() { ret; }\n" + "".join(
        f".func f{x + 1}() {{ .shared .u8 s; st.shared.u8 [s], 1; call f{x}; }}\n"
        for x in range(count)
    )
    text = kernel(f"call f{count};", f"{chain}.entry short() {{ call f3; call f2; }}\n")
    kernels = translate(parse(text), ["k", "short"], []).kernels
    assert [each.static_shared_bytes for each in kernels] == [count, 3]


async def test_a_table_of_branches_serves_several_pieces(device):
    body = (
        "mov.u32 %r0, 0; ways: .branchtargets first, second, done; brx.idx 0, ways;\n"
        f"second: mad.lo.u32 %r0, %r0, 10, 2; brx.idx 2, ways; {'ret; ' * pieces.PIECE_STATEMENTS}"
        "first: mad.lo.u32 %r0, %r0, 10, 1; brx.idx %r0, ways; done: st.u32 [%out], %r0;"
    )
    assert await result(device, kernel(body, f'.file {2**70:#x} "any number"\n')) == 12


async def test_lanes_that_call_a_function_from_two_branches_stay_apart(device):
    note = (
        ".func note(.reg .b64 to) { .reg .b32 mask; activemask.b32 mask; st.u32 [to], mask; }\n"
        ".func relay(.reg .b64 to) { call note, (to); }\n"
    )
    body = (
        "mov.u32 %r0, %tid.x; mad.wide.u32 %out, %r0, 8, %out; setp.lt.u32 %p, %r0, 3;\n"
        "@%p call relay, (%out); @!%p call relay, (%out); bar.warp.sync -1;\n"
        "add.u64 %out, %out, 4; call relay, (%out);"
    )
    module, out = await device.load(kernel(body, note).encode()), await device.zeros((8, 2), "u4")
    device.queue.launch(module["k"], out, grid=1, block=8)
    assert (await device.queue.read(out)).tolist() == [[0x07, 0xFF]] * 3 + [[0xF8, 0xFF]] * 5


def damaged(text, generator):
    words = re.findall(r"\s+|[\w%$]+|.", text)
    for _ in range(generator.randint(1, 3)):
        at, other = generator.randrange(len(words)), generator.choice(words)
        odd = generator.choice(
            ["9" * 30, "-1", "0", '"', "/*", "\0", "é", "_", "!", "|", "1.5", "."]
        )
        words[at : at + 1] = generator.choice(
            [[], [other], [odd], [words[at], other], [words[at], odd]]
        )
    return "".join(words[: generator.choice([None] * 9 + [generator.randrange(len(words))])])


def damaged_modules(seed, count):
    generator = random.Random(seed)
    cases = [case for group in memory_cases.GROUPS.values() for case in group()]
    for _ in range(count):
        text = memory_cases.module_of([generator.choice(cases)]).decode()
        yield damaged(text, generator).encode()


def test_damaged_ptx_is_translated_or_refused(monkeypatch):
    """The C++ compiler sees only a few of them, for the sake of time."""

    def build_sometimes(*arguments):
        outcomes.append("translated")
        return build(*arguments) if outcomes.count("translated") % 25 == 1 else (b"", set())

    build, outcomes = translated._library, []
    monkeypatch.setattr(translated, "_library", build_sometimes)
    monkeypatch.setattr("asyncrt._compiler.cache.Cache.get", lambda _, request, make: make(request))
    for ptx in damaged_modules(0, 600):
        try:
            Compiler(None).inspect(ptx, {})
        except asyncrt.CompileError:
            outcomes.append("refused")
    assert 20 < outcomes.count("translated") < 300 < outcomes.count("refused")


@pytest.mark.usefixtures("with_nvrtc")
async def test_a_missing_instruction_is_refused_with_the_line_of_source(device):
    source = (
        "__device__ void fence() {\n"
        '    asm volatile("fence.proxy.tensormap::generic.release.gpu;");\n'
        "}\n"
        "__global__ void k() { fence(); }\n"
    )
    with pytest.raises(asyncrt.CompileError) as caught:
        await device.compile(source, name="my kernel.cu")
    problem = "the CPU device does not support the instruction `fence.proxy.tensormap::generic"
    assert f"my kernel.cu:2: error: {problem}" in str(caught.value)
    assert source.split("\n")[1] in str(caught.value)


@pytest.mark.usefixtures("through_ptx")
async def test_a_parameter_may_be_aligned_further_than_a_gpus(device):
    source = """
        struct alignas(64) wide { int x[16]; };
        __global__ void k(char c, wide w, int* out) { *out = c + w.x[c]; }
    """
    out, wide = await device.zeros(1, "i4"), np.arange(16, dtype="i4") * 10
    device.queue.launch((await device.compile(source))["k"], 3, wide, out, threads=1)
    assert await device.queue.read(out) == 33
