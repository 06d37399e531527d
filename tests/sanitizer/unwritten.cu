#include <cuda_fp16.h>
#include <mma.h>

__global__ void copy(int* out, const int* in) {
    out[threadIdx.x] = in[threadIdx.x];  // copy
}

__global__ void copy_bytes(unsigned char* out, const unsigned char* in) {
    out[threadIdx.x] = in[threadIdx.x];  // bytes
}

__global__ void copy_vectors(float4* out, const float4* in) {
    out[threadIdx.x] = in[threadIdx.x];  // vectors
}

__global__ void write_some(int* out, int count) {
    if (threadIdx.x < count) out[threadIdx.x] = 0xcdcdcdcd;
}

__global__ void write_through(int* const* pointers) { pointers[0][threadIdx.x] = 1; }

__device__ __noinline__ int twice(int x) { return 2 * x; }

__global__ void uses(int* out, const int* in, int how) {
    __shared__ int staged[32];
    int value = in[threadIdx.x];  // load
    int kept[4] = {};
    kept[how % 4] = value;
    if (how == 0) for (int i = 0; i != value; i++) atomicAdd(out, 1);  // bound
    if (how == 1) out[value] = 1;  // index
    if (how == 2) out[threadIdx.x] = twice(value);
    if (how == 3) out[threadIdx.x] = __shfl_xor_sync(~0u, value, 1);
    if (how == 4) atomicAdd(out, value);
    if (how == 5) out[threadIdx.x] = kept[(how + out[32]) % 4];
    if (how == 6) {
        staged[threadIdx.x] = value + 1;
        __syncthreads();
        out[threadIdx.x] = staged[31 - threadIdx.x];
    }
    if (how == 7) out[threadIdx.x] = value >> 31;
    if (how == 8) out[threadIdx.x] = value & 0xf0f0f0f0;
}

__global__ void accumulate(int* out) {
    out[atomicAdd(out, 1)] += 1;  // accumulate
}

__global__ void exchange(int* out) { atomicExch(out, 1); }

__global__ void halo(int* out, int written) {
    __shared__ int tile[34];
    if (threadIdx.x < written || blockIdx.x == 0) tile[threadIdx.x] = 1;
    __syncthreads();
    if (threadIdx.x < 32) out[threadIdx.x] = tile[threadIdx.x + 2];  // halo
}

__global__ void discards(int* out, const int* in, int count) {
    __shared__ int tile[32];
    int value;
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(value) : "l"(in + threadIdx.x));
    tile[threadIdx.x] = value * 3;
    __syncthreads();
    int sum = threadIdx.x < count ? value : 0;
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    out[threadIdx.x] = sum + tile[threadIdx.x % count];
}

struct Padded {
    char letter;
    double number;
    short small;
};

__global__ void set_members(Padded* out) {
    out[threadIdx.x].letter = 1, out[threadIdx.x].number = 2, out[threadIdx.x].small = 3;
}

__global__ void move_structs(Padded* out, const Padded* in) {
    __shared__ Padded staged[8];
    staged[threadIdx.x] = in[threadIdx.x];  // struct
    __syncthreads();
    Padded each = staged[7 - threadIdx.x];
    out[threadIdx.x] = each;
}

__global__ void sum_members(double* out, const Padded* in) {
    Padded each = in[threadIdx.x];
    out[threadIdx.x] = each.letter + each.number + each.small;
}

__global__ void lanes(float* out, const float4* in, int uses_last) {
    float4 v;
    asm volatile("ld.global.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(in));  // lanes
    *out = v.x + v.y + v.z + (uses_last ? v.w : 0);
}

__global__ void packed(int* out, const unsigned long long* in, int shift) {
    unsigned long long word = *in;  // packed
    *out = (word >> shift) & 0xff;
}

__global__ void halves(half* out, const half2* in, int uses_high) {
    half2 squares = __hmul2(*in, *in);  // halves
    *out = uses_high ? squares.y : squares.x;
}

__global__ void product(float* c, const half* a, const half* b, int rows, int syncs) {
    using namespace nvcuda::wmma;
    __shared__ alignas(32) float result[16 * 16];
    fragment<matrix_a, 16, 16, 16, half, row_major> x;
    fragment<matrix_b, 16, 16, 16, half, col_major> y;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0);
    load_matrix_sync(x, a, 16);  // factor
    load_matrix_sync(y, b, 16);
    mma_sync(sums, x, y, sums);
    store_matrix_sync(result, sums, 16, mem_row_major);  // tile
    if (syncs) __syncwarp();
    for (int at = threadIdx.x; at < 16 * rows; at += 32) c[at] = result[at];  // result
}
