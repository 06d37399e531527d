// As kernels.cu, for sm_90 and later.
#include <cooperative_groups.h>
#include <cuda.h>

// Each block writes the number of the next in its cluster, which it reads from that one's shared memory.
__device__ void read_neighbour(int* out) {
    __shared__ int number;
    auto cluster = cooperative_groups::this_cluster();
    number = blockIdx.x;
    cluster.sync();
    out[blockIdx.x] = *cluster.map_shared_rank(&number, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}

extern "C" __global__ void neighbours(int* out) { read_neighbour(out); }
extern "C" __global__ void __cluster_dims__(4) neighbours_in_fours(int* out) { read_neighbour(out); }

// For one thread, and a box of 4 x 8.
extern "C" __global__ void load_box(float* out, const __grid_constant__ CUtensorMap map, int row, int column) {
    alignas(128) __shared__ float tile[32];
    __shared__ unsigned long long arrived;
    unsigned to = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&arrived);
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%1], 1;\n"
        "fence.proxy.async;\n"
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%1], 128;\n"
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3, %4}], [%1];"
        :: "r"(to), "r"(barrier), "l"(&map), "r"(column), "r"(row) : "memory");
    for (int done = 0, tries = 0; !done && tries < 1000; tries++)
        asm volatile(
            "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0, 1000000; selp.s32 %0, 1, 0, p; }"
            : "=r"(done) : "r"(barrier) : "memory");
    for (int i = 0; i < 32; i++) out[i] = tile[i];
}
