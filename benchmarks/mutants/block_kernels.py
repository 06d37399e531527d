"""Sound kernels whose blocks work together in shared memory."""

from .subject import Array, Subject, empty, zeros

STENCIL = """\
__global__ void stencil(const float* in, float* out, int n) {
    __shared__ float tile[64 + 2 * 2];
    int t = threadIdx.x, i = blockIdx.x * 64 + t;
    tile[t + 2] = in[i];
    if (t < 2) {
        float left = 0, right = 0;
        if (i >= 2) left = in[i - 2];
        if (i + 64 < n) right = in[i + 64];
        tile[t] = left;
        tile[t + 66] = right;
    }
    __syncthreads();
    float sum = 0;
    for (int k = 0; k <= 4; k++) sum += tile[t + k];
    out[i] = sum;
}
"""
TRANSPOSE = """\
__global__ void transpose(const float* in, float* out, int width, int height) {
    __shared__ float tile[16][17];
    int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
    if (x < width && y < height) tile[threadIdx.y][threadIdx.x] = in[y * width + x];
    __syncthreads();
    x = blockIdx.y * 16 + threadIdx.x, y = blockIdx.x * 16 + threadIdx.y;
    if (x < height && y < width) out[y * height + x] = tile[threadIdx.x][threadIdx.y];
}
"""
MATMUL = """\
__global__ void matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float left[8][8];
    __shared__ float right[8][8];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * 8 + y, column = blockIdx.x * 8 + x;
    float sum = 0;
    for (int base = 0; base < n; base += 8) {
        float from_a = 0, from_b = 0;
        if (row < n && base + x < n) from_a = a[row * n + base + x];
        if (column < n && base + y < n) from_b = b[(base + y) * n + column];
        left[y][x] = from_a;
        right[y][x] = from_b;
        __syncthreads();
        for (int k = 0; k < 8; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    if (row < n && column < n) c[row * n + column] = sum;
}
"""
TREE_SUM = """\
__global__ void tree_sum(const float* x, float* sums, int n) {
    extern __shared__ float part[];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    float mine = 0;
    if (i < n) mine = x[i];
    part[t] = mine;
    __syncthreads();
    for (int step = blockDim.x / 2; step > 0; step /= 2) {
        if (t < step) part[t] += part[t + step];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = part[0];
}
"""
INCLUSIVE_SCAN = """\
__global__ void inclusive_scan(const int* in, int* out) {
    __shared__ int sums[128];
    int t = threadIdx.x;
    sums[t] = in[blockIdx.x * 128 + t];
    __syncthreads();
    for (int step = 1; step < 128; step *= 2) {
        int before = 0;
        if (t >= step) before = sums[t - step];
        __syncthreads();
        sums[t] += before;
        __syncthreads();
    }
    out[blockIdx.x * 128 + t] = sums[t];
}
"""
EXCLUSIVE_SCAN = """\
__global__ void exclusive_scan(const int* in, int* out, int n) {
    extern __shared__ int tree[];
    int t = threadIdx.x, stride = 1;
    tree[2 * t] = in[2 * t];
    tree[2 * t + 1] = in[2 * t + 1];
    for (int active = n / 2; active > 0; active /= 2, stride *= 2) {
        __syncthreads();
        if (t < active) tree[stride * (2 * t + 2) - 1] += tree[stride * (2 * t + 1) - 1];
    }
    if (t == 0) tree[n - 1] = 0;
    for (int active = 1; active < n; active *= 2) {
        stride /= 2;
        __syncthreads();
        if (t < active) {
            int low = stride * (2 * t + 1) - 1, high = low + stride;
            int carried = tree[low];
            tree[low] = tree[high];
            tree[high] += carried;
        }
    }
    __syncthreads();
    out[2 * t] = tree[2 * t];
    out[2 * t + 1] = tree[2 * t + 1];
}
"""
HISTOGRAM = """\
__global__ void histogram(const unsigned char* bytes, unsigned* counts, int n) {
    __shared__ unsigned bins[32];
    int t = threadIdx.x;
    if (t < 32) bins[t] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + t; i < n; i += gridDim.x * blockDim.x) {
        int bin = bytes[i] / 8;
        atomicAdd(&bins[bin], 1u);
    }
    __syncthreads();
    if (t < 32) atomicAdd(&counts[t], bins[t]);
}
"""
BITONIC_SORT = """\
__device__ void order(int& a, int& b, bool ascending) {
    int low = min(a, b), high = max(a, b);
    a = ascending ? low : high;
    b = ascending ? high : low;
}
__global__ void bitonic_sort(int* data) {
    __shared__ int keys[128];
    int t = threadIdx.x;
    keys[t] = data[blockIdx.x * 128 + t];
    __syncthreads();
    for (int size = 2; size <= 128; size *= 2) {
        for (int gap = size / 2; gap > 0; gap /= 2) {
            int partner = t ^ gap;
            if (partner > t) order(keys[t], keys[partner], (t & size) == 0);
            __syncthreads();
        }
    }
    data[blockIdx.x * 128 + t] = keys[t];
}
"""
COMPACT = """\
__global__ void compact(const int* in, int* out, int* count, int n) {
    __shared__ int kept[64];
    __shared__ int used;
    __shared__ int base;
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    if (t == 0) used = 0;
    __syncthreads();
    int value = 0;
    if (i < n) value = in[i];
    if (value > 30) kept[atomicAdd(&used, 1)] = value;
    __syncthreads();
    if (t == 0) base = atomicAdd(count, used);
    __syncthreads();
    if (t < used) out[base + t] = kept[t];
}
"""
ATTRACT = """\
__global__ void attract(const float2* bodies, float* pull, int n) {
    __shared__ float2 tile[64];
    int t = threadIdx.x, i = blockIdx.x * 64 + t;
    float2 me = bodies[i];
    float sum = 0;
    for (int base = 0; base < n; base += 64) {
        tile[t] = bodies[base + t];
        __syncthreads();
        for (int j = 0; j < 64; j++) {
            float2 other = tile[j];
            sum += other.y / (1 + fabsf(other.x - me.x));
        }
        __syncthreads();
    }
    pull[i] = sum;
}
"""
PIPELINED = """\
#include <cuda_pipeline_primitives.h>
__global__ void pipelined(const float* x, float* out, int tiles) {
    __shared__ float stage[2][64];
    int t = threadIdx.x;
    float sum = 0;
    __pipeline_memcpy_async(&stage[0][t], &x[t], 4);
    __pipeline_commit();
    for (int k = 0; k < tiles; k++) {
        int next = k + 1;
        if (next < tiles) __pipeline_memcpy_async(&stage[next % 2][t], &x[next * 64 + t], 4);
        __pipeline_commit();
        __pipeline_wait_prior(1);
        __syncthreads();
        sum += stage[k % 2][t] * stage[k % 2][63 - t];
        __syncthreads();
    }
    out[t] = sum;
}
"""

SUBJECTS = [
    Subject(
        "stencil", STENCIL, {"in": Array("f4", 192), "out": empty("f4", 192), "n": 192}, (3,), (64,)
    ),
    Subject(
        "transpose",
        TRANSPOSE,
        {"in": Array("f4", 360), "out": empty("f4", 360), "width": 20, "height": 18},
        (2, 2),
        (16, 16),
    ),
    Subject(
        "matmul",
        MATMUL,
        {"a": Array("f4", 144), "b": Array("f4", 144), "c": empty("f4", 144), "n": 12},
        (2, 2),
        (8, 8),
    ),
    Subject(
        "tree_sum",
        TREE_SUM,
        {"x": Array("f4", 200), "sums": empty("f4", 2), "n": 200},
        (2,),
        (128,),
        512,
    ),
    Subject(
        "inclusive_scan",
        INCLUSIVE_SCAN,
        {"in": Array("i4", 256), "out": empty("i4", 256)},
        (2,),
        (128,),
    ),
    Subject(
        "exclusive_scan",
        EXCLUSIVE_SCAN,
        {"in": Array("i4", 256), "out": empty("i4", 256), "n": 256},
        (1,),
        (128,),
        1024,
    ),
    Subject(
        "histogram",
        HISTOGRAM,
        {"bytes": Array("u1", 300, 256), "counts": zeros("u4", 32), "n": 300},
        (2,),
        (64,),
    ),
    Subject("bitonic_sort", BITONIC_SORT, {"data": Array("i4", 256)}, (2,), (128,)),
    Subject(
        "compact",
        COMPACT,
        {"in": Array("i4", 150), "out": empty("i4", 150), "count": zeros("i4", 1), "n": 150},
        (3,),
        (64,),
    ),
    Subject(
        "attract",
        ATTRACT,
        {"bodies": Array("f4", 256), "pull": empty("f4", 128), "n": 128},
        (2,),
        (64,),
    ),
    Subject(
        "pipelined",
        PIPELINED,
        {"x": Array("f4", 256), "out": empty("f4", 64), "tiles": 4},
        (1,),
        (64,),
    ),
]
