// Kernels for compute-sanitizer, under asyncrt and under CuPy alike. Each takes two arrays of n.
extern "C" {

__global__ void reverse(const float* x, float* y, int n) {
    __shared__ float tile[256];
    if (threadIdx.x < n) tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    if (threadIdx.x < n) y[threadIdx.x] = tile[n - 1 - threadIdx.x];
}

#ifdef TALK  // a module that can print is kept for reuse, and the others are unloaded
__global__ void talk(const float* x, float* y, int n) {
    assert(n > 0);
    if (threadIdx.x == 0) printf("x[0] is %g\n", x[0]);
    if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x];
}
#endif

__global__ void write_past(const float* x, float* y, int n) {
    if (threadIdx.x <= n) y[threadIdx.x] = 1;
}

__global__ void read_past(const float* x, float* y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x + 1];
}

__global__ void shared_past(const float* x, float* y, int n) {
    __shared__ float tile[256];
    tile[threadIdx.x + (threadIdx.x == 7) * (n + 49)] = 1;
    __syncthreads();
    if (threadIdx.x < n) y[threadIdx.x] = tile[n - 1 - threadIdx.x];
}

__global__ void race(const float* x, float* y, int n) {
    __shared__ float tile[256];
    if (threadIdx.x < n) tile[threadIdx.x] = x[threadIdx.x];
    if (threadIdx.x < n) y[threadIdx.x] = tile[n - 1 - threadIdx.x];
}

__global__ void read_unwritten(const float* x, float* y, int n) {
    if (threadIdx.x == 3) y[0] = y[n - 1];
}

__global__ void wrong_mask(const float* x, float* y, int n) {
    if (threadIdx.x <= 16) __syncwarp(n > 0 ? 0xffff : 0);
    if (threadIdx.x < n) y[threadIdx.x] = 1;
}

}  // extern "C"
