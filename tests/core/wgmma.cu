// c = a * b^T, for halves whose rows are a multiple of 64 long. A block of 128 threads makes 64 x 8 of c.
#include <cuda.h>

__device__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Of rows of 128 bytes with swizzle=128, in groups of eight.
__device__ unsigned long long matrix(const void* tile) {
    return shared_address(tile) >> 4 | 1ull << 16 | 1024ull >> 4 << 32 | 1ull << 62;
}

__device__ void load(void* tile, const CUtensorMap* map, int row, int column, unsigned barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(shared_address(tile)), "l"(map), "r"(column), "r"(row), "r"(barrier) : "memory");
}

__global__ void product(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, float* c,
                        int columns, int depth) {
    alignas(1024) __shared__ unsigned short left[64 * 64];
    alignas(1024) __shared__ unsigned short right[8 * 64];
    __shared__ unsigned long long arrived;
    unsigned barrier = shared_address(&arrived);
    if (!threadIdx.x) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;" :: "r"(barrier) : "memory");
    float sum[4] = {};
    for (int k = 0; k < depth; k += 64) {
        __syncthreads();
        if (!threadIdx.x) {
            asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                         :: "r"(barrier), "r"(unsigned(sizeof left + sizeof right)) : "memory");
            load(left, &a, blockIdx.x * 64, k, barrier);
            load(right, &b, blockIdx.y * 8, k, barrier);
        }
        for (int done = 0, tries = 0; !done && tries < 1000; tries++)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2, 1000000; selp.s32 %0, 1, 0, p; }"
                         : "=r"(done) : "r"(barrier), "r"(k / 64 % 2) : "memory");
        for (int part = 0; part < 64; part += 16)
            asm volatile("wgmma.fence.sync.aligned;"
                         "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
                         "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                         : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                         : "l"(matrix(left + part)), "l"(matrix(right + part)) : "memory");
    }
    int row = blockIdx.x * 64 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = blockIdx.y * 8 + threadIdx.x % 4 * 2;
    for (int i = 0; i < 4; i++) c[(row + i / 2 * 8) * columns + column + i % 2] = sum[i];
}
