"""Kernels that are cut at their barriers do what they do as fibers, and doubtful ones stay so."""

import ctypes
import itertools
import logging
import random
import struct

import numpy as np
import pytest
import trio

import asyncrt
from asyncrt._backends.cpu.compiler import Compiler
from asyncrt._compiler.elf import Elf
from asyncrt._compiler.request import make_request

pytestmark = [pytest.mark.devices("cpu"), pytest.mark.loops("trio")]

THROUGH_PTX = '__global__ void other() { asm("{ .reg .b32 unused; }"); }'
HELPERS = """
#include <cooperative_groups.h>
#include <initializer_list>
namespace cg = cooperative_groups;
#define WAIT() __syncthreads()
#define RANK ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x)
#define SIZE (blockDim.x * blockDim.y * blockDim.z)
struct Pair { int a, b; };
struct Mine { unsigned rank; __device__ Mine(int) : rank(RANK) {} };
struct Ref { const int& to; };
typedef int* Pointer;
constexpr int TILE = 3;
__device__ Ref make_ref(const int& to) { return {to}; }
__device__ void bump(int& x) { x += RANK; }
__device__ int twice(int x) { return 2 * x; }
__device__ __forceinline__ void wait_inside() { __syncthreads(); }
"""
KERNEL = """
__global__ void {name}(const int* x, int* out, int n) {{
    {first}
    __shared__ int s[1024];
    const int t = RANK, size = SIZE, i = blockIdx.x * size + t;
    s[t] = x[i];
    __syncthreads();
    {body}
}}
"""
CUT = {
    "tree": """
        #pragma unroll
        for (int step = size / 2; step > 0; step >>= 1) {
            if (t < step) s[t] += s[t + step];
            WAIT();
        }
        if (t == 0) out[blockIdx.x] = s[0];""",
    "uniform_control": """
        int sum = 0, step = 1;
        do {
            sum += s[(t + step) % size];
            __syncthreads();
            if (step == 2) continue;
            else if (step > n + blockIdx.x) break;
            s[t] = sum;
            x += 1;
            __syncthreads();
        } while ((step *= 2) < size);
        out[i] = sum + step + x[i];""",
    "returns": """
        if (t % 3 == 1) return;
        for (int round = 0;; round++) {
            for (int k = 0; k < 4; k++) if (round == t % 5 + k) return;
            out[i] += [&] { return s[t] + round; }() + [] { return threadIdx.y; }();
            __syncthreads();
        }""",
    "kinds_of_variable": """
        int row[] = {t, s[0], 3}, *at = row + t % 3, unset;
        auto half = s[t] * 0.5;
        Pair pair{t, n}, other = pair;
        Mine mine(0), converted = 0;
        const int fixed = t * 2, *to_fixed = &fixed;
        __syncthreads();
        unset = *at += 5;
        __syncthreads();
        out[i] = row[0] + row[2] + unset + half * 2 + other.a + mine.rank + converted.rank;
        out[i] += *to_fixed + sizeof row;""",
    "written_by_threads": """
        int a = 1, b = 2, c = 3, d = 4;
        bump(a), (int&)b += t, (t % 2 ? c : d)++;
        out += i, n += t;
        __syncthreads();
        *out = a + 10 * b + 100 * c + 1000 * d + n;""",
    "kept_addresses": """
        int own = t + 1, cast = 1;
        Ref ref = make_ref(own);
        Pointer to_cast = (Pointer)&cast;
        const uint3* index = &threadIdx;
        *to_cast += t;
        __syncthreads();
        out[i] = ref.to + 7 * cast + 31 * index->x;""",
    "local_types": """
        class Box { public: int a; };
        enum { ONE = 1 };
        Box box{s[t]};
        __syncthreads();
        out[i] = box.a + Box{ONE}.a;""",
    "values_as_they_were": """
        __shared__ int word;
        int step = 1, early = t + step;
        if (t == 0) word = 5;
        __syncthreads();
        int seen = word + t, loaded = s[0] + t;
        step += n;
        __syncthreads();
        if (t == 0) word = s[0] = -1;
        __syncthreads();
        out[i] = early + 7 * seen + 31 * loaded + step;""",
    "bound_from_memory": """
        int rounds = s[0] % 4 + 1, sum = twice(rounds);
        while (rounds--) {
            sum += s[size - 1 - t];
            __syncthreads();
            s[t] = sum;
            __syncthreads();
        }
        out[i] = sum;""",
    "groups_and_atomics": """
        cg::thread_block block = cg::this_thread_block();
        atomicAdd(out + blockIdx.x, s[size - 1 - block.thread_rank()] + t);
        cg::sync(block);
        s[t] = out[blockIdx.x];
        block.sync();
        if (t == 0) atomicAdd(out + blockIdx.x, s[size - 1]);""",
}
# Each with what it leaves in `out[i]`.
KEPT = {
    "divergent": ("if (t % 2) { __syncthreads(); out[i] = 1; } else __syncthreads();", "t % 2"),
    "hidden_barrier": ("s[t] = t; wait_inside(); out[i] = s[size - 1];", "63"),
    "counting": ("out[i] = __syncthreads_count(t < 5);", "5"),
    "shuffle": ("out[i] = __shfl_xor_sync(~0u, t, 1);", "t ^ 1"),
    "own_bound": ("for (int k = 0; k < t % 3; k++) { out[i]++; __syncthreads(); }", "t % 3"),
    "own_break": ("for (;;) { if (t % 2 == out[i]) break; out[i]++; __syncthreads(); }", "t % 2"),
    "reference": ("int& mine = s[t]; __syncthreads(); mine = t; out[i] = s[t];", "t"),
    "hiding": ("int a = t + n; { int n = 9; __syncthreads(); out[i] = a + n; }", "t + 12"),
    "enumerator": ("int a = t + TILE; enum { TILE = 8 }; WAIT(); out[i] = a + TILE;", "t + 11"),
    "anonymous": ("union { float f; int bits; }; bits = t; WAIT(); out[i] = bits;", "t"),
    "binding": ("auto [a, b] = Pair{t, n}; WAIT(); out[i] = a + b;", "t + 3"),
    "list": ("auto all = {t, n}; WAIT(); for (int each : all) out[i] += each;", "t + 3"),
    "rows": ("int (*rows)[1] = (int (*)[1])out; WAIT(); rows[t][0] = t;", "t"),
    "exit": ("if (t % 2) asyncrt::exit(); __syncthreads(); out[i] = 1;", "1 - t % 2"),
    "lock": (
        """while (atomicCAS(out + 64, 0, 1)) {}
        int one = n - 2;
        out[i] = one;
        atomicExch(out + 64, 0);
        __syncthreads();""",
        "1",
    ),
}


def source_of(bodies, first=""):
    kernels = (KERNEL.format(name=name, body=body, first=first) for name, body in bodies.items())
    return HELPERS + "".join(kernels)


def cut_kernels(source, **options):
    image = Compiler(None).compile(make_request(source, **options))
    file = Elf(image.binary)
    # The last member of an asyncrt_cpu_kernel.
    is_cut = {x.name: struct.unpack("56xI4x", file.content(x.symbol))[0] for x in image.kernels}
    return {name for name in is_cut if is_cut[name]}


async def assert_same_as_fibers(device, bodies, suffix=""):
    source = source_of(bodies) + suffix
    assert cut_kernels(source) == set(bodies)
    modules = [
        await device.compile(each)
        for each in (source, source_of(bodies, first="if (n < 0) __nanosleep(1);"))
    ]
    x = await device.array(np.random.default_rng(0).integers(0, 100, 4096).astype("i4"))
    for name, block in itertools.product(bodies, [1, 37, (5, 3, 4), 1024]):
        results = []
        for module in modules:
            out = await device.zeros(4096, "i4")
            device.queue.launch(module[name], x, out, 3, grid=3, block=block)
            results.append(await device.queue.read(out))
        assert results[1].any() or block == 1
        np.testing.assert_array_equal(*results, f"{block=} in {bodies[name]}")


async def test_a_cut_kernel_does_what_its_fibers_do(device):
    await assert_same_as_fibers(device, CUT)


async def test_so_does_a_translated_one(device, with_nvrtc):
    names = "tree", "uniform_control", "returns", "values_as_they_were", "bound_from_memory"
    bodies = {name: CUT[name] for name in names}
    bodies |= {name: KEPT[name][0] + "out[i]++;" for name in ("divergent", "own_bound")}
    bodies["two_barriers"] = """
        #define MEET asm volatile("barrier.sync 0;" ::: "memory")
        if (t % 2) { s[t] += n; MEET; out[i] = s[t - 1]; }
        else { s[t] *= 5; MEET; out[i] = s[size - 1] + 1; }"""
    rng = random.Random(1)
    bodies |= {f"k{at}": random_body(rng) for at in range(3)}
    await assert_same_as_fibers(device, bodies, THROUGH_PTX)


def random_body(rng):
    """Free of races, and with barriers only where all threads agree."""
    numbers = itertools.count()

    def value(names):
        a, b = rng.choice(names), rng.choice([*names, "3u"])
        return rng.choice([a, f"({a} + {b})", f"({a} * 5 ^ {b})", f"({a} % 2 ? {b} : 7u)"])

    def block(uniform, own, depth):
        uniform, own, lines = list(uniform), list(own), []
        for _ in range(rng.randint(3, 5)):
            new, same, any = f"v{next(numbers)}", value(uniform), value(uniform + own)
            kind = rng.randrange(9 if depth else 7)
            if kind < 2:
                lines.append(f"unsigned {new} = {any if kind else same};")
                (own if kind else uniform).append(new)
            elif kind == 2:
                lines.append(f"{rng.choice(uniform[1:])} += {same};")
            elif kind == 3:
                lines.append(f"if ({any} % 4) {rng.choice(own[1:])} += {any};")
            elif kind == 4:
                lines.append(f"s[t] = {any}; WAIT(); sum += s[{any} % size]; WAIT();")
            elif kind == 5:
                lines.append(f"out[i] += {any}; if ({any} % 16 == 9) return;")
            elif kind == 6:
                lines.append(f"sum = sum * 3 + {any};")
            else:
                loop = (
                    f"for (int {new} = 0; {new} < {same} % 3 + ({new} < 2) && {new} < 4; {new}++)"
                )
                inner = block(uniform, own, depth - 1)
                lines.append(f"{loop if kind == 7 else f'if ({same} % 3)'} {{ WAIT(); {inner} }}")
        return "\n".join(lines)

    body = block(["blockIdx.x", "all"], ["(t + 0u)", "sum"], 2)
    return f"unsigned all = n, sum = s[t]; out[i] = 1; {body} out[i] += sum + all;"


async def test_random_kernels_do_what_their_fibers_do(device):
    rng = random.Random(0)
    await assert_same_as_fibers(device, {f"k{at}": random_body(rng) for at in range(4)})


async def test_a_kernel_in_doubt_keeps_its_fibers(device):
    source = source_of({"plain": "out[i] = 1;"} | {name: KEPT[name][0] for name in KEPT})
    assert cut_kernels(source) == {"plain"}
    module, x = await device.compile(source), await device.zeros(64, "i4")
    for name, (_, expected) in KEPT.items():
        out = await device.zeros(65, "i4")
        device.queue.launch(module[name], x, out, 3, grid=1, block=64)
        result = (await device.queue.read(out))[:64]
        np.testing.assert_array_equal(result, eval(expected, {"t": np.arange(64)}), name)


@pytest.mark.parametrize(
    "body",
    [
        "int v = 0; __sum(v); __syncthreads(); out[threadIdx.x] = v;",
        "int v = each_its_own + 0; __syncthreads(); out[threadIdx.x] = v;",
        "int v[9000]; v[*out] = threadIdx.x; __syncthreads(); out[threadIdx.x] = v[0];",
        "out += threadIdx.x; __sum(n); __syncthreads(); *out = n;",
        "Reference v = threadIdx.x + *out * 0; __syncthreads(); out[threadIdx.x] = v;",
        "Holder v{int(threadIdx.x) + *out * 0}; __syncthreads(); out[threadIdx.x] = v.to;",
    ],
    ids=["a reference", "a conversion", "too large", "a later parameter", "a temporary", "a field"],
)
async def test_the_compiler_checks_what_the_syntax_does_not_tell(device, body):
    source = f"""
        __device__ void __sum(int& v) {{ v += threadIdx.x; }}
        struct Own {{ __device__ operator int() const {{ return threadIdx.x; }} }};
        constexpr Own each_its_own;
        using Reference = const int&;
        struct Holder {{ Reference to; }};
        __global__ void k(int* out, int n) {{ {body} }}"""
    assert cut_kernels(source) == set()
    out = await device.zeros(40, "i4")
    device.queue.launch((await device.compile(source))["k"], out, 0, grid=1, block=40)
    assert (await device.queue.read(out)).tolist() == list(range(40))


@pytest.mark.parametrize(
    ("function", "value"),
    [
        ("int max(const int* of, int n) { return of[n]; }", "max(out, t)"),
        ("int max(int a) { return a + threadIdx.x; }", "max(0)"),
        ("int calls[40]; __device__ int min(int a) { return a + calls[a]++; }", "min(t)"),
        ("int calls; template <class T> __device__ T min(T a) { return calls++ * a; }", "min(1)"),
    ],
    ids=["reads memory", "reads the index", "counts", "a template"],
)
async def test_a_sources_own_min_or_max_is_called_as_written(device, function, value):
    source = f"""
        __device__ {function}
        __global__ void k(int* out) {{
            const int t = threadIdx.x;
            out[t] = t;
            int v = {value};
            out[t] = -v - 1;
            __syncthreads();
            out[t] = v;
        }}"""
    out = await device.zeros(40, "i4")
    device.queue.launch((await device.compile(source))["k"], out, grid=1, block=40)
    assert sorted(await device.queue.read(out)) == list(range(40))


def test_the_usual_min_and_max_let_a_kernel_be_cut():
    bound = "for (int k = 0; k < min(n, max(2, n - 1)); k++) __syncthreads();"
    own = "float f = max(1.0f, t * 0.5f); __syncthreads(); out[i] = f + std::max(n, t);"
    source = source_of({"bound": bound, "own": own})
    assert cut_kernels(f"#include <algorithm>\n{source}") == {"bound", "own"}


async def test_a_cast_does_not_hide_a_write_to_a_threads_own_copy(device):
    writes = (
        "((Own)n) += t",
        "*(int*)&p.all[1] += t",
        "*(int*)(p.all + 1) += t",
        "(int&)*p.all += t",
    )
    kernels = (
        f"""__global__ void k{at}(int* out, int n, Numbers p) {{
            int t = threadIdx.x; {each}; __syncthreads(); out[t] = n + p.all[0] + p.all[1];
        }}"""
        for at, each in enumerate(writes)
    )
    module = await device.compile(
        "using Own = int&; struct Numbers { int all[2]; };" + "".join(kernels)
    )
    out, numbers = await device.zeros(8, "i4"), np.zeros((), "i4, i4")[()]
    for at, each in enumerate(writes):
        device.queue.launch(module[f"k{at}"], out, 0, numbers, grid=1, block=8)
        assert (await device.queue.read(out)).tolist() == list(range(8)), each


VIEW = """
struct View {
    int2* at;
    int rounds;
    __device__ int2& operator()(int i) { return at[i]; }
    __device__ int2 operator()(int i) const { return at[i]; }
    __device__ int2& operator[](int i) { return at[i]; }
    __device__ int2 operator[](int i) const { return at[i]; }
    __device__ int2& operator*() { return at[threadIdx.x]; }
    __device__ int2 operator*() const { return at[threadIdx.x]; }
};
struct Outer { View view; };
template <class V> __device__ void put(V& view, int2 value) { view(threadIdx.x) = value; }
#define ONES make_int2(1, 1)
#define ROUNDS for (int k = 0; k < view.rounds; k++)
"""


@pytest.mark.parametrize(
    "kernels",
    [
        [
            "(View view) { ROUNDS { __syncthreads(); view(threadIdx.x) = ONES; } }",
            "(View view) { ROUNDS { __syncthreads(); view[threadIdx.x] = ONES; } }",
            "(View view) { ROUNDS { __syncthreads(); put(view, ONES); } }",
            "(View view) { __syncthreads(); *view = ONES; }",
        ],
        ["(Outer outer) { __syncthreads(); outer.view[threadIdx.x] = ONES; }"],
    ],
    ids=["a parameter", "its member"],
)
async def test_an_object_chooses_the_overload_that_can_write(device, kernels):
    definitions = (f"__global__ void k{at}{each}" for at, each in enumerate(kernels))
    module = await device.compile(VIEW + "".join(definitions))
    for at, each in enumerate(kernels):
        out = await device.zeros(16, "i4")
        view = np.array((out.address, 2), np.dtype("u8, i4", align=True))[()]
        device.queue.launch(module[f"k{at}"], view, grid=1, block=8)
        assert (await device.queue.read(out)).all(), each


def test_an_inlined_function_may_hide_a_barrier(tmp_path):
    inline, wait = "inline __attribute__((always_inline))", "void wait() { __syncthreads(); }"
    kernel = "__global__ void k() { __syncthreads(); wait(); }"
    assert not cut_kernels(f"INLINE {wait} {kernel}", defines={"INLINE": inline})
    (tmp_path / "wait.h").write_text(f"{inline} {wait}")
    source = f'#define HEADER "wait.h"\n#include HEADER\n{kernel}'
    assert not cut_kernels(source, include_dirs=[tmp_path])


async def test_a_loop_of_nothing_but_barriers_sees_memory_change(device):
    source = "__global__ void k(int* flags) { flags[0] = 1; while (!flags[1]) __syncthreads(); }"
    assert cut_kernels(source) == {"k"}
    kernel, buffer = (await device.compile(source))["k"], await device.array(np.zeros(2, "i4"))
    flags = (ctypes.c_int * 2).from_address(buffer.address)
    launch = device.queue.launch(kernel, buffer, grid=1, block=1, timeout=10)
    while not flags[0]:
        await trio.sleep(0.001)
    flags[1] = 1
    await launch


def test_a_function_that_waits_may_be_reached_through_a_pointer():
    source = """
        __device__ void wait() { __syncthreads(); }
        __global__ void point(void (**f)()) { *f = wait; }
        __global__ void call(void (**f)()) { __syncthreads(); (*f)(); }"""
    assert cut_kernels(source) == set()


def test_the_log_says_why_a_kernel_is_not_cut(caplog, tmp_path):
    source = "__global__ void k() { if (threadIdx.x < 9) __syncthreads(); }"
    with caplog.at_level(logging.INFO, "asyncrt"):
        cut_kernels(f"{source} // {tmp_path} {random.random()}")  # which no cache has
    assert "k() is not cut at its barriers, since threads may differ in `(threadIdx" in caplog.text


async def test_a_template_in_a_header_keeps_much_for_each_thread(device, tmp_path):
    header = """namespace tiles {
        template <class T, int N> __global__ void __launch_bounds__(1024) keep(T* out) {
            const char* word = "é}";
            T größe[N];
            for (int at = 0; at < N; at++) größe[at] = at + threadIdx.x;
            if constexpr (N > 1) __syncthreads();
            out[threadIdx.x] = größe[(N - 1 + threadIdx.x) % N] + word[2];
        } }"""
    (tmp_path / "tuile é.cuh").write_bytes(header.replace("\n", "\r\n").encode())
    source, names = '#include "tuile é.cuh"', ["tiles::keep<int, 4000>", "tiles::keep<int, 1>"]
    options = {"include_dirs": [tmp_path], "instantiate": names}
    assert cut_kernels(source, **options) == set(names)
    module, t = await device.compile(source, **options), np.arange(1024)
    for name, n in zip(names, (4000, 1), strict=True):
        out = await device.zeros(1024, "i4")
        device.queue.launch(module[name], out, grid=1, block=1024)
        np.testing.assert_array_equal(await device.queue.read(out), (n - 1 + t) % n + t + ord("}"))


FAULTY = """
__device__ int deep(int n) { int a[99]; a[n % 99] = n; return n < 0 ? 0 : deep(n + 1) + a[n % 7]; }

template <int How> __global__ void faulty(const int* x, int* out, int n) {
    __shared__ int s[48];
    int t = threadIdx.y * blockDim.x + threadIdx.x;
    bool is_culprit = blockIdx.x == 2 && t == 29;
    s[t] = t;
    for (int round = 0; round < n; round++) {
        __syncthreads();
        int got = 0;
        if (is_culprit)
            got = x[s[t]];  // here
        __syncthreads();
        if constexpr (How == 1) if (is_culprit) __trap();  // trap
        if constexpr (How == 2) if (is_culprit) got = deep(got);
        s[t] += got;
    }
    out[t] = s[t];
}
template __global__ void faulty<0>(const int*, int*, int);
template __global__ void faulty<1>(const int*, int*, int);
template __global__ void faulty<2>(const int*, int*, int);

__global__ void stuck(const int* x) {
    __syncthreads();
    while (threadIdx.x == 29 && !*x) {}  // stuck
}
"""


def line_of(mark):
    return FAULTY[: FAULTY.index(mark)].count("\n") + 1


@pytest.mark.parametrize(
    ("how", "words", "mark"),
    [(0, "illegal address", "// here"), (1, "trapped", "// trap"), (2, "its stack", "int deep")],
)
async def test_a_fault_in_a_region_names_its_line_block_and_thread(device, how, words, mark):
    assert f"faulty<{how}>" in cut_kernels(FAULTY)
    kernel, out = (await device.compile(FAULTY))[f"faulty<{how}>"], await device.zeros(99, "i4")
    x = await device.zeros(99, "i4") if how else None
    with pytest.raises(asyncrt.HardwareFaultError, match=words) as caught:
        await device.queue.launch(kernel, x, out, 2, grid=4, block=(8, 6))
    error = caught.value
    assert (error.line, error.block, error.thread) == (line_of(mark), (2, 0, 0), (5, 3, 0))


async def test_so_does_one_in_a_translated_region(device, with_nvrtc):
    source = FAULTY + THROUGH_PTX
    assert "faulty<0>" in cut_kernels(source)
    kernel, out = (await device.compile(source))["faulty<0>"], await device.zeros(99, "i4")
    with pytest.raises(asyncrt.MemoryFaultError) as caught:
        await device.queue.launch(kernel, None, out, 2, grid=4, block=(8, 6))
    error = caught.value
    assert (error.line, error.block, error.thread) == (line_of("// here"), (2, 0, 0), (5, 3, 0))


async def test_a_timeout_in_a_region_names_its_line_and_thread(device):
    assert "stuck" in cut_kernels(FAULTY)
    kernel, x = (await device.compile(FAULTY))["stuck"], await device.zeros(1, "i4")
    with pytest.raises(asyncrt.KernelTimeoutError) as caught:
        await device.queue.launch(kernel, x, grid=1, block=64, timeout=0.3)
    assert (caught.value.line, caught.value.thread) == (line_of("// stuck"), (29, 0, 0))
