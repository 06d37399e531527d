"""The tensor cores' instructions give what a GPU gave. On a GPU this checks the record."""

import numpy as np
import pytest

import asyncrt

from . import matrix_record
from .matrix_cases import FAMILIES

pytestmark = [pytest.mark.devices("cpu", "cuda"), pytest.mark.loops("trio")]

# Two last places of a sum between 128 and 256, which the largest are.
TOLERANCES = {"f16": 2**-2, "f32": 2**-15}

SOURCE = """
#include <mma.h>
using namespace nvcuda::wmma;

// Each warp makes one tile of 2 A B, which leaves through shared memory.
__global__ void doubled_product(const half* a, const half* b, float* c, int n) {
    __shared__ __align__(32) float staged[2][2][16 * 16];
    int row = (blockIdx.x * 2 + threadIdx.y) * 16, column = (blockIdx.y * 2 + threadIdx.z) * 16;
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0);
    for (int k = 0; k < n; k += 16) {
        load_matrix_sync(left, a + row * n + k, n);
        load_matrix_sync(right, b + k * n + column, n);
        mma_sync(sums, left, right, sums);
    }
    float* tile = staged[threadIdx.y][threadIdx.z];
    store_matrix_sync(tile, sums, 16, mem_col_major);
    __syncwarp();
    load_matrix_sync(sums, tile, 16, mem_col_major);
    for (int i = 0; i < sums.num_elements; i++) sums.x[i] *= 2;
    store_matrix_sync(c + row * n + column, sums, n, mem_row_major);
}

__global__ void load_tile(unsigned* out, int skewed_lane) {
    __shared__ __align__(16) unsigned words[64];
    for (int i = threadIdx.x; i < 64; i += blockDim.x) words[i] = i;
    __syncwarp();
    unsigned word, row = __cvta_generic_to_shared(words + threadIdx.x % 8 * 4);
    row += 4 * (threadIdx.x == skewed_lane);
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(word) : "r"(row));
    asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};" :: "r"(row & ~15));
    out[threadIdx.x] = word;
}
"""


def agrees(case, found, recorded):
    tolerance = TOLERANCES[case.result_type] if recorded[1] else 0
    return found[0] == recorded[0] and np.allclose(found[1], recorded[1], rtol=0, atol=tolerance)


@pytest.mark.parametrize("family", FAMILIES)
async def test_each_spelling_gives_what_a_gpu_gave(device, family):
    if device.info.backend == "cuda" and device.info.architecture != "sm_90":
        pytest.skip("the record is of sm_90")
    recorded, found = matrix_record.read()["results"], await matrix_record.summaries(device, family)
    assert [x.name for x in found if not agrees(x, found[x], recorded[x.name])] == []


@pytest.mark.usefixtures("with_nvrtc")
async def test_warps_multiply_with_cudas_own_header(device):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype("f2")
    kernel, c = (await device.compile(SOURCE))["doubled_product"], await device.zeros(a.shape, "f4")
    factors = await device.array(a), await device.array(b)
    device.queue.launch(kernel, *factors, c, 64, grid=(2, 2), block=(32, 2, 2))
    np.testing.assert_array_equal(await device.queue.read(c), 2 * a.astype("f4") @ b)


@pytest.mark.usefixtures("with_nvrtc")
async def test_a_tile_is_loaded_before_any_lane_overwrites_it(device):
    kernel, out = (await device.compile(SOURCE))["load_tile"], await device.zeros(32, "u4")
    device.queue.launch(kernel, out, -1, grid=1, block=32)
    assert list(await device.queue.read(out)) == list(range(32))


@pytest.mark.usefixtures("with_nvrtc")
@pytest.mark.devices("cpu")
async def test_part_of_a_warp_gets_its_share_of_a_tile(device):
    kernel, out = (await device.compile(SOURCE))["load_tile"], await device.zeros(12, "u4")
    device.queue.launch(kernel, out, -1, grid=1, block=12)
    assert list(await device.queue.read(out)) == list(range(12))


@pytest.mark.usefixtures("with_nvrtc")
@pytest.mark.devices("cpu")
@pytest.mark.options(checked=True)
async def test_faults_name_the_line_of_the_instruction(device):
    module, out = await device.compile(SOURCE), await device.zeros(32, "u4")
    await device.queue.launch(module["load_tile"], out, 8, grid=1, block=32)  # gives no row
    with pytest.raises(asyncrt.HardwareFaultError, match=r"(?s)misaligned.*ldmatrix") as caught:
        await device.queue.launch(module["load_tile"], out, 5, grid=1, block=32)
    assert caught.value.thread == (5, 0, 0)
    with pytest.raises(asyncrt.MemoryFaultError, match=r"load_matrix_sync\(left"):
        await device.queue.launch(module["doubled_product"], None, None, None, 64, grid=1, block=32)
