"""A fault or a timeout names the line, and only the kernel that is to blame."""

import os
import re

import pytest

import asyncrt
from asyncrt import _backends
from stress.common import outcome
from stress.kernels import ONE, load_kernels

from .helpers import start_gated

pytestmark = [pytest.mark.isolated, pytest.mark.devices("cpu", "cuda")]

HEADER = """\
__device__ inline int in_header(const int* p) {
    int value = p[3];  // header
    return 2 * value + 1;
}
"""
SOURCE = """\
#include "hélper.cuh"
template <class T> __device__ T element(const T* p, int i) {
    return p[i];  // templated
}
namespace deep {
__device__ __forceinline__ void put(int* p) {
    p[threadIdx.x] = 1;  // inlined
}
__device__ __noinline__ int fetch(const int* p) {
    return *(volatile const int*)p;  // called
}
}
__global__ void load(int* bad, int* x) {
    int value = bad[threadIdx.x];  // load
    x[threadIdx.x] = value + 1;
}
extern "C" __global__ void store(int* bad, int* x) {
    x[0] = 1;
    bad[threadIdx.x] = 2;  // store
}
__global__ void misaligned(int* bad, int* x) {
    x[0] = 1;
    *(volatile long long*)(x + 1) = 2;  // misaligned
    x[4] = 3;
}
__global__ void shared(int* bad, int* x) {
    __shared__ int tile[64];
    tile[x[9] + (1ll << 42) + 1'000'000 + threadIdx.x] = 1;  // shared
    __syncthreads();
    x[0] = tile[x[8]];
}
__global__ void trap(int* bad, int* x) {
    if (x[8] == 5) __trap();
    x[0] = 1;
    if (threadIdx.x == blockDim.x - 1) __trap();  // trap
    x[1] = 2;
}
__global__ void atomic(int* bad, int* x) {
    x[0] = 1;
    x[1] = atomicAdd(bad, 1);  // atomic
}
__global__ void inlined(int* bad, int* x) { x[0] = 1; deep::put(bad); }
__global__ void called(int* bad, int* x) { x[0] = deep::fetch(bad) + deep::fetch(x); }
__global__ void header(int* bad, int* x) { x[0] = in_header(bad); }
__global__ void templated(int* bad, int* x) { x[0] = element(bad, threadIdx.x); }
template <int N> __global__ void instance(int* bad, int* x) {
    bad[N] = x[0];  // instance<3>
}
__global__ void sleeps(int* bad, int* x) {
    x[0] = 1;
    asyncrt::sleep(20'000'000'000);  // sleeps
    x[1] = 1;
}
__global__ void spins(int* bad, volatile int* x) {
    long long end = clock64() + 20'000'000'000;
    if (threadIdx.x == blockDim.x - 1)
        while (!x[8] && clock64() < end) {}  // spins
    __syncthreads();
    x[1] = 1;
}
"""
# Each kernel's error, and the function of the line that is marked with the kernel's name.
CASES = {
    "load": (asyncrt.MemoryFaultError, "load"),
    "store": (asyncrt.MemoryFaultError, "store"),
    "shared": (asyncrt.MemoryFaultError, "shared"),
    "trap": (asyncrt.TrapError, "trap"),
    "atomic": (asyncrt.MemoryFaultError, "atomic"),
    "inlined": (asyncrt.MemoryFaultError, "deep::put"),
    "called": (asyncrt.MemoryFaultError, "deep::fetch"),
    "header": (asyncrt.MemoryFaultError, "in_header"),
    "templated": (asyncrt.MemoryFaultError, "element<int>"),
    "instance<3>": (asyncrt.MemoryFaultError, "instance<3>"),
    "sleeps": (asyncrt.KernelTimeoutError, "sleeps"),
    "spins": (asyncrt.KernelTimeoutError, "spins"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """As users save files: with spaces and accents in the path, CRLF and a byte order mark."""
    (folder := tmp_path_factory.mktemp("locating") / "my kernels é").mkdir()
    (folder / "hélper.cuh").write_text(HEADER, "utf-8-sig", newline="\r\n")
    (folder / "fäults.cu").write_text(SOURCE, "utf-8-sig", newline="\r\n")
    return folder


def compile_faults(device, folder):
    return device.compile(folder / "fäults.cu", instantiate=["instance<3>"])


async def provoke(device, module, name, threads=64):
    timeout = 0.1 if name in ("sleeps", "spins") else None
    x = await device.zeros(64, "i4")
    launch = device.queue.launch(module[name], None, x, grid=1, block=threads, timeout=timeout)
    return await outcome(launch)


def assert_located(error, folder, name, kind, function):
    file, text = ("hélper.cuh", HEADER) if name == "header" else ("fäults.cu", SOURCE)
    (number, line), *_ = (x for x in enumerate(text.splitlines(), 1) if x[1].endswith(f"// {name}"))
    assert type(error) is kind, repr(error)
    assert (error.file, error.line, error.function) == (str(folder / file), number, function), error
    headline, quoted, *_ = str(error).splitlines()
    assert f" at {error.file}:{number}" in headline
    assert quoted.strip() == line.strip()
    assert (error.kernel, error.suspects) == (name, [name])
    assert not hasattr(error, "__notes__")


@pytest.mark.both_paths
async def test_each_kind_of_fault_names_its_line(device, folder):
    module = await compile_faults(device, folder)
    for name, (kind, function) in CASES.items():
        assert_located(error := await provoke(device, module, name), folder, name, kind, function)
        if name == "trap":
            assert (error.block, error.thread) == ((0, 0, 0), (63, 0, 0))
        is_inlined = function in ("deep::put", "in_header", "element<int>")
        if is_inlined or (name == "called" and error.block):  # a busy GPU's dump is cut short
            caller = 1 + SOURCE[: SOURCE.index(f"void {name}(")].count("\n")
            assert f"called at {folder / 'fäults.cu'}:{caller}\n" in str(error)


@pytest.mark.loops("trio")
async def test_a_store_whose_warp_has_exited_names_its_line(device, folder):
    error = await provoke(device, await compile_faults(device, folder), "store", threads=1)
    assert_located(error, folder, "store", *CASES["store"])


@pytest.mark.loops("trio")
@pytest.mark.both_paths
async def test_a_misaligned_access_names_its_line(open_device, target, folder):
    async with open_device(checked=target.startswith("cpu")) as device:  # which otherwise allows it
        error = await provoke(device, await compile_faults(device, folder), "misaligned")
    assert_located(error, folder, "misaligned", asyncrt.MisalignedAddressError, "misaligned")


@pytest.mark.loops("trio")
async def test_a_module_from_the_cache_does_too(device, tmp_path, monkeypatch):
    source = f"__global__ void poke(int* p) {{\n    *p = 1; // {tmp_path.name}\n}}"
    await device.compile(source, name="sub/poke.cu")
    _backends.compiler.cache_clear()
    monkeypatch.setattr(asyncrt._compiler.probe, "build_with_signatures", None)
    for cache in asyncrt._compiler.cache._caches:
        cache._forget()
    monkeypatch.chdir(tmp_path)
    module = await device.compile(source, name="sub/poke.cu")
    error = await outcome(device.queue.launch(module["poke"], None, **ONE))
    assert (error.file, error.line, error.function) == ("sub/poke.cu", 2, "poke")
    assert f"*p = 1; // {tmp_path.name}" in str(error)


@pytest.mark.loops("trio")
@pytest.mark.both_paths
async def test_the_quoted_line_is_the_one_that_was_compiled(device, tmp_path):
    (tmp_path / "hélper.cuh").write_text(HEADER)
    (path := tmp_path / "edited.cu").write_text(SOURCE)
    module = await device.compile(path)
    for each in tmp_path.iterdir():
        each.write_text("// edited\n" * 100)
    assert "// load" in str(await provoke(device, module, "load"))
    error = await provoke(device, module, "header")
    assert (os.path.basename(error.file), error.line) == ("hélper.cuh", 2)
    assert "// edited" not in str(error)


async def test_among_eight_busy_queues_only_the_culprit_is_blamed(device, folder):
    kernels, module = await load_kernels(device), await compile_faults(device, folder)
    x, scratch = await device.zeros((7, 1), "i4"), await device.zeros(64, "i4")
    queues = [device.create_queue() for _ in range(7)]
    for name, threads in ("load", 64), ("store", 1), ("trap", 64):
        innocents = [(await start_gated(device, kernels, x[n], queues[n]))[0] for n in range(7)]
        culprit = device.queue.launch(module[name], None, scratch, grid=1, block=threads)
        assert_located(error := await outcome(culprit), folder, name, *CASES[name])
        for innocent in innocents:
            aborted = await outcome(innocent)
            assert type(aborted) is asyncrt.KernelAbortedError, repr(aborted)
            assert str(aborted.__cause__) == str(error)


@pytest.mark.loops("trio")
async def test_one_kernel_of_two_modules_is_told_apart(device):
    first, second, x = await load_kernels(device), await load_kernels(device), None
    innocent, _ = await start_gated(device, first, x, device.create_queue())
    culprit, gate = await start_gated(device, second, x)
    gate.set(1)
    assert (await outcome(culprit)).suspects == ["gated"]
    assert type(await outcome(innocent)) is asyncrt.KernelAbortedError


@pytest.mark.devices("cpu")
@pytest.mark.loops("trio")
class TestOnTheCpu:
    async def test_it_locates_whatever_the_options(self, open_device, folder):
        async with open_device(standby=True, locate_faults=False) as device:
            error = await provoke(device, await compile_faults(device, folder), "load")
        assert_located(error, folder, "load", *CASES["load"])

    async def test_a_kernel_that_wrecks_its_stack_is_still_reported(self, device):
        module = await device.compile("""
            __device__ __attribute__((noinline)) void wreck(int n) {
                volatile long long local[2];
                for (int i = 0; i < n; i++) local[i] = 0x4141414141;
                __trap();
            }
            __global__ void wrecker(int n) { wreck(n); asm volatile(""); }
        """)
        error = await outcome(device.queue.launch(module["wrecker"], 12, **ONE))
        assert (type(error), error.line, error.function) == (asyncrt.TrapError, 5, "wreck")

    async def test_a_barrier_that_cannot_complete_names_its_line(self, device):
        module = await device.compile("""
            __global__ void stuck() {
                if (threadIdx.x == 0) __syncwarp();
                else __syncthreads();
            }
        """)
        error = await outcome(device.queue.launch(module["stuck"], grid=1, block=32))
        assert (type(error), error.line) == (asyncrt.TrapError, 3)

    async def test_twins_lambdas_and_bad_calls_are_named_rightly(self, device):
        module = await device.compile("""
            __global__ void first(int* p) { p[threadIdx.x] *= 3; }
            __global__ void second(int* p) { p[threadIdx.x] *= 3; }
            __global__ void closure(int* p) { [&] { *p = 1; }(); }
            __global__ void jump(void (*f)()) { f(); __threadfence(); }
        """)
        for line, name in enumerate(["first", "second", "closure", "jump"], 2):
            error = await outcome(device.queue.launch(module[name], None, **ONE))
            assert (error.line, error.function) == (line, name.replace("closure", "<lambda>"))

    async def test_without_addr2line_a_note_says_so(self, device, tmp_path, monkeypatch):
        module = await device.compile(f"__global__ void k(int* p) {{ *p = {len(str(tmp_path))}; }}")
        monkeypatch.setenv("PATH", str(tmp_path))
        error = await outcome(device.queue.launch(module["k"], None, **ONE))
        assert (type(error), error.line, error.address) == (asyncrt.MemoryFaultError, None, 0)
        assert re.fullmatch("the line is not known: addr2line was not found.*", *error.__notes__)
