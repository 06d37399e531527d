"""Kernels that Triton has compiled bring their own signature, shape and scratch memory."""

import sys
import types

import numpy as np
import pytest

import asyncrt
from asyncrt._backends import compiler
from asyncrt._compiler.request import make_request

pytestmark = pytest.mark.loops("trio")
DIVISIBLE = [["tt.divisibility", 16]]
# It writes its grid, block, shared memory and cluster, its `n`, and whether it has scratch memory.
SOURCE = """
extern "C" __global__ void report(int* out, int n, int* scratch HIDDEN) {
    unsigned shared, cluster;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared));
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(cluster));
    if (scratch) scratch[gridDim.x * 64 - 1] = 1;
    out[0] = gridDim.x, out[1] = blockDim.x, out[2] = shared, out[3] = cluster;
    out[4] = n, out[5] = !!scratch, out[6] = (unsigned long long)scratch;
}
"""


class CompiledKernel:
    """As Triton's, for `def report(out, one, n, BLOCK: tl.constexpr)`, where there is no Triton."""

    name = "report"

    def __init__(self, version="3.6.0", hidden=", void* profile", n="i32", **settings):
        request = make_request(SOURCE.replace("HIDDEN", hidden))
        self.asm = {"cubin": compiler("cuda", "sm_90").compile(request).binary}
        names = "out", "one", "n", "BLOCK"
        declared = [types.SimpleNamespace(name=x, is_constexpr=x == "BLOCK") for x in names]
        self.src = types.SimpleNamespace(
            fn=types.SimpleNamespace(params=declared),
            signature=dict(zip(names, ["*i32", "constexpr", n, "constexpr"], strict=True)),
            constants={(1,): 1, (3,): 128},
            attrs={(0,): DIVISIBLE, (2,): DIVISIBLE},
        )
        usual = {"shared": 0, "num_ctas": 1, "global_scratch_size": 0, "global_scratch_align": 128}
        self.metadata = types.SimpleNamespace(
            triton_version=version, launch_cooperative_grid=False, **usual | settings
        )


def pose_as_triton():
    sys.modules["triton.compiler"] = sys.modules[__name__]


@pytest.mark.parametrize("isolated", [False, True])
async def test_a_launch_gives_only_the_grid(driver, isolated):
    pose_as_triton()
    wide = {"shared": 70_000, "num_ctas": 2, "global_scratch_size": 256}
    oldest = CompiledKernel("3.4.0", "", cluster_dims=(2, 1, 1), **wide)
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        queue, out = device.queue, await device.zeros(7, "i4")
        for compiled, expected in [
            (CompiledKernel(), [3, 32, 0, 1, 48, 0]),
            (CompiledKernel(**wide), [6, 32, 70_000, 2, 48, 1]),
            (oldest, [6, 32, 70_000, 2, 48, 1]),
        ]:
            kernel, graph = (await device.load(compiled))["report"], device.create_graph()
            assert [each.name for each in kernel.parameters] == ["out", "one", "n"]
            queue.launch(kernel, out, 1, 48, grid=3, block=32)
            assert (await queue.read(out[:6])).tolist() == expected
            graph.fill(out, 0)
            graph.launch(kernel, out, 1, 48, grid=3, block=32)
            queue.replay(graph)
            assert (await queue.read(out[:6])).tolist() == expected
        assert device.statistics().live_buffers == 1


async def test_each_queue_has_scratch_memory_of_its_own(driver):
    pose_as_triton()
    async with asyncrt.open_device("cuda") as device:
        kernel = (await device.load(CompiledKernel(global_scratch_size=256)))["report"]
        graph, out, addresses = device.create_graph(), await device.zeros(7, "i4"), []
        graph.launch(kernel, out, 1, 48, grid=3, block=32)
        for queue in [device.queue, device.create_queue()] * 2:
            queue.replay(graph)
            addresses.append((await queue.read(out))[6])
        assert addresses[:2] == addresses[2:] and addresses[0] != addresses[1]


async def test_the_shared_memory_that_triton_chose_counts(driver):
    pose_as_triton()
    async with asyncrt.open_device("cuda") as device:
        half = device.info.max_shared_bytes // 2
        kernel = (await device.load(CompiledKernel(shared=half + 4096)))["report"]
        assert kernel.max_resident_blocks(32) == device.info.multiprocessors
        kernel = (await device.load(CompiledKernel(shared=3 * half)))["report"]
        with pytest.raises(asyncrt.LaunchConfigError, match="that Triton chose"):
            device.queue.launch(kernel, await device.zeros(7, "i4"), 1, 48, grid=1, block=32)


async def test_what_breaks_tritons_assumptions_is_refused(driver):
    pose_as_triton()
    async with asyncrt.open_device("cuda") as device:
        kernel = (await device.load(CompiledKernel(global_scratch_size=1 << 30)))["report"]
        out, shape = await device.zeros(8, "i4"), {"grid": 1, "block": 1}
        for args, name, complaint in [
            ((out[1:], 1, 16), "out", "the address .* is no multiple of 16"),
            ((asyncrt.Pointer(8), 1, 16), "out", "0x8 is no multiple of 16"),
            ((out.view("f4"), 1, 16), "out", "holds float32"),
            ((out, 2, 16), "one", "got 2, and Triton compiled that constant in"),
            ((out, out, 16), "one", "compiled that constant in"),
            ((out, 1, np.int32(17)), "n", "17 is no multiple of 16"),
            ((out, 1, 1 << 31), "n", "outside its range"),
        ]:
            with pytest.raises(asyncrt.ArgumentError, match=complaint) as caught:
                device.queue.launch(kernel, *args, **shape)
            assert caught.value.parameter == name
        for name in "threads", "shared_bytes", "cluster":
            with pytest.raises(asyncrt.LaunchConfigError, match=f"leave out {name}="):
                device.queue.launch(kernel, out, 1, 16, **shape, **{name: 2})
        with pytest.raises(asyncrt.ArgumentError, match="needs scratch memory"):
            kernel(out, 1, 16, **shape)
        with pytest.raises(asyncrt.OutOfMemoryError):
            await device.queue.launch(kernel, out, 1, 16, grid=1000, block=1)


async def test_an_unknown_kernel_is_refused_by_name(driver):
    pose_as_triton()
    incomplete = CompiledKernel()
    del incomplete.metadata.shared
    async with asyncrt.open_device("cuda") as device:
        for compiled, complaint in [
            (CompiledKernel("3.3.1", ""), "Triton 3.3.1: .* upgrade"),
            (CompiledKernel("4.0.0", ", void* a, void* b"), "Triton 4.0.0: .* unknown layout"),
            (CompiledKernel("3.5.0", ""), "unknown layout"),
            (CompiledKernel(n="i64"), "unknown layout"),
            (CompiledKernel(n=("i32",)), r"n is \('i32',\)"),
            (CompiledKernel(n="tensordesc<fp32[8]>"), "n is tensordesc"),
            (CompiledKernel(profile_scratch_size=8), "profiler's memory"),
            (incomplete, "unknown way .*shared"),
        ]:
            with pytest.raises(asyncrt.CompileError, match=f"report.*{complaint}"):
                await device.load(compiled)
        with pytest.raises(asyncrt.ArgumentError, match="no signatures="):
            await device.load(CompiledKernel(), signatures={})
