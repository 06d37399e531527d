"""However a variable is declared, a recovery never resets it without a word."""

import pytest

import asyncrt
from asyncrt._backends.cuda.accesses import find_accesses

ONE = {"grid": 1, "block": 1}
KERNELS = """
__global__ void step(int* out) {{ *out = {}; }}
__global__ void decoy(int* out) {{ const int total = 3; *out = total; }}
"""
# Declarations, and an expression that counts 1, 2, 3...
COUNTERS = {
    "macro": ("#define STATE __device__\nSTATE int total;", "++total"),
    "namespace": ("namespace a { namespace { __device__ int total; } }", "++a::total"),
    "template": ("template <class E> __device__ E total;", "++total<int>"),
    "local": ("__device__ int count() { static int total; return ++total; }", "count()"),
    "local array": (
        "template <class E> __device__ E count() { static E n[2]; n[0]++; return n[0] + n[1]--"
        " + n[0] - 1; }",
        "count<int>()",
    ),
    "reserved name": ("__device__ int __total;", "++__total"),
    "through a pointer": (
        "__device__ int total; __device__ int* const place = &total;\n"
        "__noinline__ __device__ int count(int* p) { return ++*p; }",
        "count(place)",
    ),
}
TABLES = """
#define TABLE __device__ const
TABLE int primes[] = {2, 3, 5};
typedef const int Fixed;
namespace a { __device__ Fixed squares[] = {1, 4, 9}; }
__device__ const char* const words[] = {"a", "b"};
__noinline__ __device__ int pick(const int* from, int i) { return from[i]; }
__device__ int cube(int i) { static const int cubes[] = {1, 8, 27}; return cubes[i]; }
__global__ void step(int* out) {
    int i = *out;
    *out = pick(primes, i) + pick(a::squares, i) + cube(i) + words[i][0];
}
"""


@pytest.mark.parametrize("kind", COUNTERS)
def test_every_compiler_finds_what_a_kernel_can_change(compile_anywhere, kind):
    declarations, expression = COUNTERS[kind]
    variables = compile_anywhere(declarations + KERNELS.format(expression)).variables
    assert not all(each.constant for each in variables)


def test_every_compiler_finds_what_is_const(compile_anywhere):
    constant = {each.name: each.constant for each in compile_anywhere(TABLES).variables}
    assert {"primes", "a::squares"} <= constant.keys()
    assert all(constant.values())


def test_a_variable_that_only_the_host_writes_is_no_constant(compile_anywhere):
    source = "__device__ float gain = 2; __global__ void k(float* x) { *x *= gain; }"
    assert [(x.name, x.constant) for x in compile_anywhere(source).variables] == [("gain", False)]


def test_local_statics_of_one_name_are_told_apart(compile_anywhere):
    source = (
        "__global__ void k(int* x) { { static int n; *x = ++n; } { static int n; *x += ++n; } }"
    )
    assert len({each.name for each in compile_anywhere(source).variables}) == 2


def test_statics_that_no_kernel_uses_do_no_harm(compile_anywhere):
    source = """
    static __device__ int unused() { static int n; return ++n; }
    class Table {
        static const int hidden[2];
      public:
        static __device__ int size() { return sizeof hidden; }
    };
    const int Table::hidden[2] = {1, 2};
    __global__ void k(int* x) { *x = Table::size(); }"""
    assert all(each.constant for each in compile_anywhere(source).variables)


def test_addresses_are_followed_through_ptx():
    ptx = """
    .global .u32 read, stored, passed, held, idle;
    .global .u64 pointer = generic(held);
    .entry first() {
        .reg .b64 %rd<9>;
        .loc 1 2 3
        mov.u64 %rd1, read;  // st.global.u32 [idle], 0;
        ld.global.u32 %r1, [%rd1+4];
    $L__BB0_1:
        @%p1 st.global.u32 [%rd3], %r1;
        cvta.global.u64 %rd2, stored;
        add.s64 %rd3, %rd2, 4;
        mov.u64 %rd4, passed;
        { .param .b64 param0; st.param.b64 [param0+0], %rd4; }
    }
    .func second() { .reg .b64 %rd<2>; st.global.u32 [%rd1], 0; }"""
    accesses = find_accesses(ptx, {"read", "stored", "passed", "held", "idle"})
    assert accesses == ({"stored"}, {"passed", "held"})


@pytest.mark.isolated
@pytest.mark.parametrize("kind", COUNTERS)
async def test_a_recovery_loses_a_variable_until_a_reset(device, kind):
    declarations, expression = COUNTERS[kind]
    module = await device.compile(declarations + KERNELS.format(expression))
    queue, out = device.queue, await device.zeros(1, "i4", memory="host")
    for _ in range(3):
        await queue.launch(module["step"], out, **ONE)
    assert await queue.read(out) == 3
    with pytest.raises(asyncrt.MemoryFaultError):
        await queue.launch(module["decoy"], None, **ONE)
    with pytest.raises(asyncrt.DependencyError, match="lost in a recovery"):
        await queue.launch(module["step"], out, **ONE)
    await module.reset()
    fresh = await device.zeros(1, "i4")
    await queue.launch(module["step"], fresh, **ONE)
    assert await queue.read(fresh) == 1


@pytest.mark.isolated
async def test_constant_tables_need_no_reset(device):
    module, out = await device.compile(TABLES), await device.zeros(1, "i4", memory="host")
    with pytest.raises(asyncrt.MemoryFaultError):
        await device.queue.launch(module["step"], None, **ONE)
    await device.queue.launch(module["step"], out, **ONE)
    assert await device.queue.read(out) == 2 + 1 + 1 + ord("a")
