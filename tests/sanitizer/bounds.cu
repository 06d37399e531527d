__global__ void peek(int* out, const int* in, long long at) {
    *out = in[at];  // peek
}

__global__ void poke(int* out, int* neighbour, long long at) {
    out[at] = 1;  // poke
}

__global__ void add_atomically(int* out, int at) {
    atomicAdd(out + at, 1);  // atomic
}

__global__ void everyone(int* out, int shift) {
    out[blockIdx.x * blockDim.x + threadIdx.x + shift] = 1;  // everyone
}

__global__ void both_ends(int* out) {
    out[blockIdx.x] = 1;  // first end
    __syncthreads();
    out[int(blockIdx.x) - 1] = 1;
}

__global__ void vector(float* out, const float* in, int at) {
    float4 v = *reinterpret_cast<const float4*>(in + at);  // vector
    *out = v.x + v.y + v.z + v.w;
}

__global__ void tiles(int* out, int at) {
    __shared__ int first[64], second[64];
    first[threadIdx.x] = second[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = second[63 - threadIdx.x];
    out[threadIdx.x] += first[at];  // tiles
}

__global__ void sized(int* out) {
    extern __shared__ int room[];
    room[threadIdx.x] = threadIdx.x;  // sized
    __syncthreads();
    out[threadIdx.x] = room[blockDim.x - 1 - threadIdx.x];
}

__global__ void locals(int* out, int at, int other) {
    int first[8], second[8];
    for (int i = 0; i < 8; i++) first[i] = out[i], second[i] = out[8 + i];
    second[other] = 1;
    out[0] = first[at];  // locals
    out[1] = second[7 - other];
}

__device__ __noinline__ int element(const int* of, int at) {
    return of[at];  // element
}

__global__ void calls(int* out, const int* in, int at) {
    __shared__ int own[4];
    own[at & 3] = 1;
    out[0] = element(in, at);  // call
    out[1] = element(own, at & 3);
}

__device__ int table[4];
__constant__ int weights[4];

__global__ void variables(int* out, int at, int other) {
    table[at] = 1;  // table
    *out = weights[other];  // weights
}

__global__ void through(int* const* pointers, int at) {
    pointers[0][at] = 1;  // through
}

__global__ void casts_away(const int* in) {
    const_cast<int*>(in)[threadIdx.x] = 0;  // const
}

// What is done to pointers, and is sound.
__global__ void gymnastics(int* out, const int* begin, const int* end, int which, int one) {
    const int* aligned = (const int*)((size_t(begin + 1) + 15) & ~size_t(15));
    const int* before = begin - one;
    const int* chosen = which ? begin : end;
    out[(end - begin) - 1] = *aligned + before[one] + *chosen;
    out[size_t(end) % 16 / 4] += *(const int*)(size_t(out) + (size_t(begin) - size_t(out)));
}
