// With `sound` set, each of these has the order that it needs.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_pipeline.h>

__global__ void hand_over(int* out, int writer, int reader, int sound) {
    __shared__ int value;
    if (threadIdx.x == 0) value = 0;
    __syncthreads();
    if (threadIdx.x == writer) value = out[1];  // give
    if (sound == 1) __syncthreads();
    if (sound == 2) __syncwarp();
    if (sound == 3) out[2 + threadIdx.x] = __shfl_sync(~0u, writer, 0);
    if (threadIdx.x == reader) out[0] = value;  // take
}

__global__ void half_warps(int* out, int reader) {
    __shared__ int value;
    if (threadIdx.x == 0) value = reader;  // half give
    if (threadIdx.x < 16) __syncwarp(0x0000ffff);
    if (threadIdx.x >= 15 && threadIdx.x < 24) __syncwarp(0x00ff8000);
    if (threadIdx.x == reader) *out = value;  // half take
}

__global__ void overwrite(int* out, int writer, int sound) {
    __shared__ int value;
    if (threadIdx.x == 0) value = 1;
    __syncthreads();
    out[threadIdx.x] = *(volatile int*)&out[64] + value;  // all read
    if (sound == 1) __syncthreads();
    if (sound == 2) __syncwarp();
    if (threadIdx.x == writer) value = out[threadIdx.x] + 1;  // one writes
    __syncthreads();
    out[threadIdx.x] += value;
}

__global__ void lockstep(int* out, int sound) {
    __shared__ volatile int sums[64];
    int t = threadIdx.x;
    sums[t] = sums[t + 32] = t;  // lockstep start
    if (sound) __syncwarp();
    out[t] = sums[t + 16];  // lockstep read
}

__global__ void stores(int* out, int step, int first) {
    int rank = blockIdx.x * blockDim.x + threadIdx.x;
    if (rank == first) asm volatile("st.global.u32 [%0], 5;" ::"l"(out));
    asm volatile("st.global.u32 [%0], %1;" ::"l"(out), "r"(1 + rank * step));  // stores
    __syncwarp(1 << threadIdx.x % 32);
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(step) : "l"(out));
    out[1 + rank] = step;
}

__global__ void clears_again(int* out) {
    __shared__ int counts[32];
    if (threadIdx.x < 32) counts[threadIdx.x] = out[threadIdx.x];
    __syncthreads();
    if (threadIdx.x < 32) counts[threadIdx.x] *= out[64];
    __syncthreads();
    counts[threadIdx.x % 32] = 0;
    __syncthreads();
    out[threadIdx.x] = counts[31 - threadIdx.x % 32];
}

__global__ void bytes(char* out, int stride) {
    ((int*)out)[64 + threadIdx.x] = 0;
    out[threadIdx.x / stride] = threadIdx.x;  // bytes
}

__global__ void shift(int* to, const int* from) {
    to[blockIdx.x] = from[blockIdx.x + 1] + 1;  // shift
}

__global__ void count(int* out, int mistake) {
    __shared__ int total;
    if (threadIdx.x == 0) total = 0;  // clear
    if (mistake != 1) __syncthreads();
    atomicAdd(&total, 1);  // count
    if (mistake != 2) __syncthreads();
    if (threadIdx.x != 0) return;
    int own = total;  // total
    if (mistake == 3) *out += own;  // plain sum
    else if (mistake == 4) atomicAdd_block(out, own);  // block sum
    else atomicAdd(out, own);
}

__global__ void maximum(int* out) {
    int old = *out, assumed, own = blockIdx.x * blockDim.x + threadIdx.x;
    do {
        assumed = old;
        old = atomicCAS(out, assumed, max(assumed, own));
    } while (assumed != old);
}

__global__ void last_block(int* out, volatile int* parts, unsigned* arrived, int fence) {
    __shared__ bool is_last;
    if (threadIdx.x == 1) parts[blockIdx.x] = blockIdx.x;  // part
    __syncthreads();
    if (threadIdx.x == 0) {
        if (fence == 1) __threadfence();
        if (fence == 2) __threadfence_block();
        is_last = atomicInc(arrived, gridDim.x) == gridDim.x - 1;
    }
    __syncthreads();
    for (int at = threadIdx.x; is_last && at < gridDim.x; at += blockDim.x)
        atomicAdd(out, parts[at]);  // parts
    if (is_last && threadIdx.x == 1) *arrived = 0;
}

__global__ void resets(int* arrived, int last) {
    if (atomicAdd(arrived, 1) == last) *arrived = 0;  // resets
}

__global__ void locked(int* total, int* lock, int sound) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    asm volatile("" ::: "memory");
    *total += 1;  // locked
    if (sound) __threadfence();
    atomicExch(lock, 0);
}

__global__ void flagged(int* out, int producer) {
    __shared__ int value;
    __shared__ volatile int is_ready;
    if (threadIdx.x == 0) is_ready = 0;
    __syncthreads();
    if (threadIdx.x == producer) {
        value = producer + 7;
        __threadfence_block();
        is_ready = 1;
    }
    while (!is_ready) {}
    __threadfence_block();
    out[threadIdx.x] = value;
}

__global__ void relayed(int* out, int* value, volatile int* flag) {
    __shared__ int seen;
    if (blockIdx.x == 0) {
        if (threadIdx.x == 0) *value = 7, __threadfence(), *flag = 1;
        return;
    }
    do {
        __syncthreads();
        if (threadIdx.x == 0) seen = *flag;
        __syncthreads();
    } while (!seen);
    out[threadIdx.x] = *value;
}

__global__ void rotate(int* values, int* out, int syncs) {
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    int rank = grid.thread_rank();
    for (int round = 0; round < 2; round++) {
        values[rank] = rank + round;  // rotate write
        if (syncs & 1) grid.sync();
        out[rank] = values[(rank + blockDim.x) % grid.size()];  // rotate read
        if (syncs & 2) grid.sync();
    }
}

__global__ void wide_tiles(int* out) {
    namespace cg = cooperative_groups;
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    out[threadIdx.x] = cg::reduce(tile, cg::reduce(tile, 1, cg::plus<int>()), cg::plus<int>());
}

__global__ void pipelined(int* out, const int* in, int left, int sound) {
    __shared__ int stages[2][64];
    for (int stage = 0; stage < 2; stage++) {
        __pipeline_memcpy_async(&stages[stage][threadIdx.x], in + 64 * stage + threadIdx.x, 4);  // copy
        __pipeline_commit();
    }
    if (left == 1) __pipeline_wait_prior(1);
    if (sound) __syncthreads();
    out[threadIdx.x] = stages[0][63 - threadIdx.x];  // copied
    __pipeline_wait_prior(0);
}

__global__ void named(int* out, int reader) {
    __shared__ int value;
    if (threadIdx.x == 0) value = reader;  // named give
    if (threadIdx.x < 32) asm volatile("bar.arrive 1, 64;" ::: "memory");
    else if (threadIdx.x < 64) asm volatile("bar.sync 1, 64;" ::: "memory");
    if (threadIdx.x == reader) out[blockIdx.x] = value;  // named take
}

__global__ void bulk(int* out, const int* in, int sound) {
    __shared__ alignas(16) int tile[64];
    __shared__ unsigned long long barrier;
    unsigned at = __cvta_generic_to_shared(&barrier), to = __cvta_generic_to_shared(tile);
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(at) : "memory");  // by all alike
    __syncthreads();
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;" ::"r"(at) : "memory");
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];" ::"r"(to), "l"(in), "r"(at) : "memory");  // bulk
    }
    __syncthreads();
    for (int is_done = !sound; !is_done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                     : "=r"(is_done) : "r"(at) : "memory");
    out[threadIdx.x] = tile[63 - threadIdx.x];  // bulk read
}

__global__ void prints(int* out) {
    if (blockIdx.x == 0) *out = 1;  // before printing
    printf("%d\n", blockIdx.x);
    printf("again\n");
    if (blockIdx.x == 1) *out = 2;  // after printing
}
