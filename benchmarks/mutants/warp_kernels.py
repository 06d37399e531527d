"""Sound kernels whose warps work together."""

from .subject import Array, Subject, empty, zeros

WARP_SUMS = """\
__global__ void warp_sums(const int* x, int* sums) {
    __shared__ int part[64];
    int t = threadIdx.x, lane = t % 32;
    part[t] = x[blockIdx.x * 64 + t];
    __syncwarp();
    for (int step = 16; step > 0; step /= 2) {
        if (lane < step) part[t] += part[t + step];
        __syncwarp();
    }
    if (lane == 0) sums[blockIdx.x * 2 + t / 32] = part[t];
}
"""
DOT = """\
__device__ float warp_sum(float v) {
    for (int step = 16; step > 0; step /= 2) v += __shfl_down_sync(0xffffffff, v, step);
    return v;
}
__global__ void dot(const float* x, const float* y, float* total, int n) {
    __shared__ float of_warp[4];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    float v = 0;
    if (i < n) v = x[i] * y[i];
    v = warp_sum(v);
    if (t % 32 == 0) of_warp[t / 32] = v;
    __syncthreads();
    v = 0;
    if (t < 4) v = of_warp[t];
    v = warp_sum(v);
    if (t == 0) atomicAdd(total, v);
}
"""
SOFTMAX = """\
__global__ void softmax(const float* x, float* y, int width) {
    __shared__ float part[2];
    int t = threadIdx.x, at = blockIdx.x * width + t;
    float v = -1e30f;
    if (t < width) v = x[at];
    float top = v;
    for (int m = 16; m > 0; m /= 2) top = fmaxf(top, __shfl_xor_sync(0xffffffff, top, m));
    if (t % 32 == 0) part[t / 32] = top;
    __syncthreads();
    float e = __expf(v - fmaxf(part[0], part[1])), sum = e;
    __syncthreads();
    for (int m = 16; m > 0; m /= 2) sum += __shfl_xor_sync(0xffffffff, sum, m);
    if (t % 32 == 0) part[t / 32] = sum;
    __syncthreads();
    if (t < width) y[at] = e / (part[0] + part[1]);
}
"""
TILE_MAXIMUM = """\
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__global__ void tile_maximum(const int* x, int* maximum, int n) {
    __shared__ int best;
    cg::thread_block block = cg::this_thread_block();
    cg::thread_block_tile<16> tile = cg::tiled_partition<16>(block);
    int i = blockIdx.x * blockDim.x + block.thread_rank(), v = 0;
    if (block.thread_rank() == 0) best = 0;
    block.sync();
    if (i < n) v = x[i];
    for (int step = 8; step > 0; step /= 2) v = max(v, tile.shfl_down(v, step));
    if (tile.thread_rank() == 0) atomicMax(&best, v);
    block.sync();
    if (block.thread_rank() == 0) maximum[blockIdx.x] = best;
}
"""
TENSOR_PRODUCT = """\
#include <mma.h>
using namespace nvcuda::wmma;
__global__ void tensor_product(const half* a, const half* b, float* c) {
    __shared__ __align__(32) half weights[256];
    __shared__ __align__(32) float result[2][256];
    int t = threadIdx.x, warp = t / 32;
    for (int i = t; i < 256; i += 64) weights[i] = b[i];
    __syncthreads();
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0.0f);
    load_matrix_sync(left, &a[warp * 256], 16);
    load_matrix_sync(right, weights, 16);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(result[warp], sum, 16, mem_row_major);
    __syncwarp();
    for (int i = t % 32; i < 256; i += 32) c[warp * 256 + i] = fmaxf(result[warp][i], 0);
}
"""

SUBJECTS = [
    Subject("warp_sums", WARP_SUMS, {"x": Array("i4", 128), "sums": empty("i4", 4)}, (2,), (64,)),
    Subject(
        "dot",
        DOT,
        {"x": Array("f4", 200), "y": Array("f4", 200), "total": zeros("f4", 1), "n": 200},
        (2,),
        (128,),
    ),
    Subject(
        "softmax", SOFTMAX, {"x": Array("f4", 150), "y": empty("f4", 150), "width": 50}, (3,), (64,)
    ),
    Subject(
        "tile_maximum",
        TILE_MAXIMUM,
        {"x": Array("i4", 100), "maximum": empty("i4", 2), "n": 100},
        (2,),
        (64,),
    ),
    Subject(
        "tensor_product",
        TENSOR_PRODUCT,
        {"a": Array("f2", 512, 8), "b": Array("f2", 256, 8), "c": empty("f4", 512)},
        (1,),
        (64,),
    ),
]
