#include <cooperative_groups.h>

__global__ void around(int* out, int count) {
    if (threadIdx.x < count) __syncthreads();  // around
    out[threadIdx.x] = 1;
}

__global__ void chooses(int* out, int count) {
    int value = -1;
    if (threadIdx.x < count) {
        __syncthreads();  // chooses
        value = out[64];
    }
    out[threadIdx.x] = value;
}

__global__ void later(int* out, int count) {
    if (threadIdx.x < count) {
        out[threadIdx.x] = 1;
        __syncthreads();  // earlier
    }
    out[threadIdx.x] += 1;
    __syncthreads();
    out[threadIdx.x] += 1;
}

__global__ void uneven(int* out, int count) {
    for (int at = threadIdx.x; at < count; at += blockDim.x) __syncthreads();  // uneven
    out[threadIdx.x] = 1;
}

__global__ void returns(int* out, int count) {
    __shared__ int values[64];
    if (threadIdx.x >= count) {
        out[threadIdx.x] = -1;
        return;
    }
    values[threadIdx.x] = threadIdx.x;
    __syncthreads();
    assert(count > 1 || threadIdx.x > 0);
    out[threadIdx.x] = values[count - 1 - threadIdx.x];
}

__device__ void reverse(int* out, int count) {
    __shared__ int values[64];
    if (threadIdx.x >= count) {
        out[threadIdx.x] = -1;
        return;
    }
    values[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = values[count - 1 - threadIdx.x];
}

__global__ void returns_inside(int* out, int count) { reverse(out, count); }

__global__ void returns_in_a_loop(int* out, int rounds) {
    for (int round = 0; round < rounds; round++) {
        __syncthreads();
        if (threadIdx.x == round) {
            out[round] = 1;
            return;
        }
    }
}

__global__ void roles(int* out) {
    cooperative_groups::thread_block block = cooperative_groups::this_thread_block();
    if (threadIdx.x < 32) {
        out[threadIdx.x] = 1;
        block.sync();
    } else {
        block.sync();
        out[threadIdx.x] = out[threadIdx.x - 32] + 1;
    }
}

__global__ void masks(int* out, int count, unsigned mask) {
    if (threadIdx.x < count) out[threadIdx.x] = __shfl_sync(mask, threadIdx.x, 0);  // mask
    __syncthreads();
}

__global__ void waits_for_a_faulty_thread(int* out, int* flag, int at) {
    if (threadIdx.x == 1) {
        out[at] = 1;  // faulty
        atomicExch(flag, 1);
    }
    while (!atomicAdd(flag, 0)) {}
    if (gridDim.x > 1) cooperative_groups::this_grid().sync();
}
