// Kernels that only reach the CPU through PTX.
#include <cooperative_groups.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/semaphore>
#include <cuda_fp8.h>
#include <curand_kernel.h>
#include <mma.h>

namespace cg = cooperative_groups;

constexpr int block = 128;

__global__ void collectives(const int* x, int* out) {
    using Reduce = cub::BlockReduce<int, block>;
    using Scan = cub::BlockScan<int, block>;
    using Sort = cub::BlockRadixSort<int, block, 1>;
    __shared__ Reduce::TempStorage reducing;
    __shared__ Scan::TempStorage scanning;
    __shared__ Sort::TempStorage sorting;
    __shared__ cub::WarpReduce<int>::TempStorage warp_reducing[block / 32];
    __shared__ cub::WarpScan<int>::TempStorage warp_scanning[block / 32];
    int t = threadIdx.x, value = x[t], keys[1] = {value};
    Scan(scanning).ExclusiveSum(value, out[t]);
    cub::WarpScan<int>(warp_scanning[t / 32]).InclusiveSum(value, out[block + t]);
    Sort(sorting).Sort(keys);
    out[2 * block + t] = keys[0];
    int of_warp = cub::WarpReduce<int>(warp_reducing[t / 32]).Sum(value);
    int of_block = Reduce(reducing).Sum(value);
    if (t % 32 == 0) out[3 * block + t / 32] = of_warp;
    if (t == 0) out[3 * block + 4] = of_block;
}

// Each thread waits for the one after it, which is the opposite of the order in which a CPU runs them.
__global__ void relay(int* order) {
    __shared__ int turn;
    if (threadIdx.x == 0) turn = blockDim.x - 1;
    __syncthreads();
    cuda::atomic_ref<int, cuda::thread_scope_block> whose(turn);
    while (whose.load(cuda::memory_order_acquire) != threadIdx.x) {}
    order[order[blockDim.x]++] = threadIdx.x;
    whose.fetch_sub(1, cuda::memory_order_release);
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> lock{1};

__global__ void count_under_a_lock(volatile int* count) {
    lock.acquire();
    int seen = *count;
    __nanosleep(10);
    *count = seen + 1;
    lock.release();
}

#pragma nv_diag_suppress static_var_with_dynamic_init

__global__ void reverse_after_a_barrier(const int* x, int* out) {
    __shared__ alignas(16) int staged[block];
    __shared__ cuda::barrier<cuda::thread_scope_block> copied;
    cg::thread_block all = cg::this_thread_block();
    if (threadIdx.x == 0) init(&copied, block);
    all.sync();
    cuda::memcpy_async(all, staged, x, cuda::aligned_size_t<16>(sizeof staged), copied);
    copied.arrive_and_wait();
    out[threadIdx.x] = staged[block - 1 - threadIdx.x];
}

// Half of the block copies tiles, and the other half adds them up.
__global__ void sum_through_a_pipeline(const int* x, int tiles, int* out) {
    constexpr int stages = 2, half = block / 2;
    __shared__ int staged[stages][half];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, stages> state;
    auto pipeline = cuda::make_pipeline(cg::this_thread_block(), &state, size_t(half));
    int t = threadIdx.x % half;
    for (int tile = 0; tile < tiles; tile++) {
        if (threadIdx.x < half) {
            pipeline.producer_acquire();
            cuda::memcpy_async(&staged[tile % stages][t], x + tile * half + t, sizeof(int), pipeline);
            pipeline.producer_commit();
        } else {
            pipeline.consumer_wait();
            out[t] += staged[tile % stages][half - 1 - t];
            pipeline.consumer_release();
        }
    }
}

__global__ void draw(unsigned* philox, unsigned* xorwow, float* normal) {
    curandStatePhilox4_32_10_t counter_based;
    curand_init(0, 0, 0, &counter_based);
    if (threadIdx.x == 0) *reinterpret_cast<uint4*>(philox) = curand4(&counter_based);
    curandState state;
    curand_init(1234, threadIdx.x, 0, &state);
    xorwow[threadIdx.x] = curand(&state);
    for (int at = threadIdx.x; at < 100 * block; at += block) normal[at] = curand_normal(&state);
}

__global__ void narrow(const float* x, float* e4m3, float* e5m2) {
    e4m3[threadIdx.x] = float(__nv_fp8_e4m3(x[threadIdx.x]));
    e5m2[threadIdx.x] = float(__nv_fp8_e5m2(x[threadIdx.x]));
}

__global__ void multiply(const half* a, const half* b, float* c) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0);
    load_matrix_sync(left, a, 16);
    load_matrix_sync(right, b, 16);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c, sum, 16, mem_row_major);
}

__global__ void lanes(unsigned* out) {
    asm("{ .reg .b32 lane; mov.u32 lane, %%laneid; brev.b32 %0, lane; }" : "=r"(out[threadIdx.x]));
}
