"""What a module and a kernel say of themselves."""

import numpy as np
import pytest

import asyncrt

SOURCE = """
__global__ void plain(float* x) { *x = 1; }
__global__ void __launch_bounds__(128) hungry(float* x, int i) {
    __shared__ float tile[1000];
    volatile float own[200];
    for (int k = 0; k < 200; k++) own[k] = x[k];
    tile[threadIdx.x] = own[i];
    __syncthreads();
    x[threadIdx.x] = tile[i];
}
"""


async def test_a_kernels_resources(device):
    module = await device.compile(SOURCE)
    plain, hungry = module["plain"], module["hungry"]
    assert (plain.static_shared_bytes, hungry.static_shared_bytes) == (0, 4000)
    assert (plain.max_threads_per_block, hungry.max_threads_per_block) == (1024, 128)
    if device.info.backend == "cpu":
        assert hungry.registers is hungry.local_bytes is None
    else:
        assert 0 < plain.registers <= hungry.registers <= 256
        assert plain.local_bytes == 0 and hungry.local_bytes >= 800


async def test_how_many_blocks_fit(device):
    module, info = await device.compile(SOURCE), device.info
    fit = module["hungry"].max_resident_blocks
    for wrong in [0], ["many"], [32, -1], [32, 1.5]:
        with pytest.raises(asyncrt.LaunchConfigError):
            fit(*wrong)
    if info.backend != "cuda":
        expected = 2 * max(132, info.multiprocessors) if info.backend == "cpu" else None
        assert fit(128) == expected
        return
    assert fit(32) >= fit(128) == fit((16, 8)) > info.multiprocessors
    assert fit(128, info.max_shared_bytes - 4000) == info.multiprocessors
    assert fit(128, info.max_shared_bytes) == fit(256) == 0


async def test_warnings_come_from_the_cache_too(device):
    source = "__global__ void k() {\n    int forgotten;\n}"
    first, second = [await device.compile(source, name="my kernel.cu") for _ in range(2)]
    assert "my kernel.cu:2" in first.log and "forgotten" in first.log
    assert second.log == first.log


async def test_a_clean_source_has_no_warnings(device):
    source = """
    #include <cooperative_groups.h>
    #include <cuda_fp16.h>
    struct Pair { int a; half b; };
    __device__ int total;
    __constant__ float table[4];
    extern "C" __global__ void k(const Pair* p, float* out) {
        extern __shared__ float rest[];
        assert(p->a);
        printf("%d\\n", atomicAdd(&total, 1));
        for (int i = 0; i < 4; i++) rest[i] = table[i];
        cooperative_groups::this_thread_block().sync();
        *out = rest[p->a];
    }
    """
    assert (await device.compile(source)).log == ""


async def test_parameters_of_cudas_largest_size(device):
    source = """
    struct Table { float v[8189]; };
    __global__ void ends(float* out, const __grid_constant__ Table table) {
        out[threadIdx.x] = table.v[threadIdx.x * 8188];
    }
    """
    ends, out = (await device.compile(source))["ends"], await device.zeros((20, 2), "f4")
    assert sum(each.size for each in ends.parameters) == 32764
    for row in range(20):  # more than a ring holds
        device.queue.launch(ends, out[row], np.arange(8189, dtype="f4") + row, grid=1, block=2)
    assert (await device.queue.read(out)).tolist() == [[row, row + 8188] for row in range(20)]
