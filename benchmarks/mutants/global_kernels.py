"""Sound kernels that work mostly in global and local memory.

Here and in the other kernels, no loop's bound comes from memory, so that no mutant can hang.
"""

from .subject import Array, Subject, empty, zeros

SAXPY = """\
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float scaled = a * x[i];
        y[i] += scaled;
    }
}
"""
JACOBI = """\
__global__ void jacobi(const float* in, float* out, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    int at = y * width + x;
    float sum = 0;
    if (x > 0) sum += in[at - 1];
    if (x < width - 1) sum += in[at + 1];
    if (y > 0) sum += in[at - width];
    if (y < height - 1) sum += in[at + width];
    out[at] = 0.25f * sum;
}
"""
RELU = """\
__global__ void relu(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n / 4) {
        float4 v = reinterpret_cast<const float4*>(x)[i];
        v = make_float4(fmaxf(v.x, 0), fmaxf(v.y, 0), fmaxf(v.z, 0), fmaxf(v.w, 0));
        reinterpret_cast<float4*>(y)[i] = v;
    }
    int tail = n / 4 * 4 + i;
    if (tail < n) {
        float v = x[tail];
        y[tail] = fmaxf(v, 0);
    }
}
"""
ADD_BIAS = """\
#include <cuda_fp16.h>
__global__ void add_bias(const half* x, const half* bias, half* y, int rows, int width) {
    int column = threadIdx.x;
    if (column >= width) return;
    half offset = bias[column];
    for (int row = blockIdx.x; row < rows; row += gridDim.x) {
        half value = x[row * width + column];
        y[row * width + column] = __hadd(value, offset);
    }
}
"""
ADVANCE = """\
struct Particle { double position; float speed; char alive; };
__global__ void advance(const void* from, void* to, const float* force, float dt, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    Particle p = static_cast<const Particle*>(from)[i];
    float push = force[i];
    p.speed += dt * push;
    p.position += dt * p.speed;
    p.alive = p.position < 50;
    static_cast<Particle*>(to)[i] = p;
}
"""
SPARSE_PRODUCT = """\
__device__ __noinline__ float term(const float* values, const int* columns, const float* x, int i) {
    int column = columns[i];
    float value = values[i];
    return value * x[column];
}
__global__ void sparse_product(const float* values, const int* columns, const float* x, float* y,
                               int rows, int per_row) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0;
    for (int k = 0; k < per_row; k++) sum += term(values, columns, x, k * rows + row);
    y[row] = sum;
}
"""
MODE = """\
__global__ void mode(const int* votes, int* winners, int rows, int voters, int choices) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    int tally[8];
    for (int c = 0; c < choices; c++) tally[c] = 0;
    for (int v = 0; v < voters; v++) {
        int vote = votes[row * voters + v];
        if (vote < choices) tally[vote]++;
    }
    int best = 0;
    for (int c = 1; c < choices; c++) best = tally[c] > tally[best] ? c : best;
    winners[row] = best;
}
"""
SCATTER_ADD = """\
__global__ void scatter_add(const int* keys, const float* weights, float* sums, int n, int bins) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int key = keys[i];
    float weight = weights[i];
    if (key < bins) atomicAdd(&sums[key], weight);
}
"""
LOCKED_MAXIMUM = """\
__global__ void locked_maximum(const int* x, int* lock, volatile int* best, int* missed) {
    if (threadIdx.x != 0) return;
    int mine = x[blockIdx.x];
    bool held = false;
    for (int tries = 0; tries < 2000 && !held; tries++) held = atomicCAS(lock, 0, 1) == 0;
    missed[blockIdx.x] = !held;
    if (!held) return;
    __threadfence();
    if (mine > best[0]) {
        best[0] = mine;
        best[1] = blockIdx.x;
    }
    __threadfence();
    atomicExch(lock, 0);
}
"""
LAST_BLOCK_SUM = """\
__global__ void last_block_sum(const int* x, volatile int* partial, unsigned* done, int* total) {
    __shared__ int sum;
    __shared__ bool is_last;
    int t = threadIdx.x;
    if (t == 0) sum = 0;
    __syncthreads();
    atomicAdd(&sum, x[blockIdx.x * blockDim.x + t]);
    __syncthreads();
    if (t == 0) {
        partial[blockIdx.x] = sum;
        __threadfence();
        is_last = atomicAdd(done, 1u) == gridDim.x - 1;
        __threadfence();
    }
    __syncthreads();
    if (is_last && t < gridDim.x) atomicAdd(total, partial[t]);
}
"""
SMOOTH_TWICE = """\
#include <cooperative_groups.h>
__global__ void smooth_twice(float* x, float* scratch, int n) {
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) scratch[i] = 0.5f * (x[i] + x[(i + 1) % n]);
    grid.sync();
    if (i < n) x[i] = 0.5f * (scratch[i] + scratch[(i + n - 1) % n]);
}
"""

SUBJECTS = [
    Subject(
        "saxpy",
        SAXPY,
        {"a": 2.0, "x": Array("f4", 200), "y": Array("f4", 200), "n": 200},
        (4,),
        (64,),
    ),
    Subject(
        "jacobi",
        JACOBI,
        {"in": Array("f4", 140), "out": empty("f4", 140), "width": 14, "height": 10},
        (2, 2),
        (8, 8),
    ),
    Subject("relu", RELU, {"x": Array("f4", 403), "y": empty("f4", 403), "n": 403}, (2,), (64,)),
    Subject(
        "add_bias",
        ADD_BIAS,
        {
            "x": Array("f2", 250),
            "bias": Array("f2", 50),
            "y": empty("f2", 250),
            "rows": 5,
            "width": 50,
        },
        (2,),
        (64,),
    ),
    Subject(
        "advance",
        ADVANCE,
        {
            "from": Array("f8", 200),
            "to": empty("f8", 200),
            "force": Array("f4", 100),
            "dt": 0.5,
            "n": 100,
        },
        (2,),
        (64,),
    ),
    Subject(
        "sparse_product",
        SPARSE_PRODUCT,
        {
            "values": Array("f4", 300),
            "columns": Array("i4", 300, 40),
            "x": Array("f4", 40),
            "y": empty("f4", 100),
            "rows": 100,
            "per_row": 3,
        },
        (2,),
        (64,),
    ),
    Subject(
        "mode",
        MODE,
        {
            "votes": Array("i4", 300, 10),
            "winners": empty("i4", 50),
            "rows": 50,
            "voters": 6,
            "choices": 8,
        },
        (1,),
        (64,),
    ),
    Subject(
        "scatter_add",
        SCATTER_ADD,
        {
            "keys": Array("i4", 200, 20),
            "weights": Array("f4", 200),
            "sums": zeros("f4", 16),
            "n": 200,
            "bins": 16,
        },
        (4,),
        (64,),
    ),
    Subject(
        "locked_maximum",
        LOCKED_MAXIMUM,
        {
            "x": Array("i4", 6),
            "lock": zeros("i4", 1),
            "best": zeros("i4", 2),
            "missed": empty("i4", 6),
        },
        (6,),
        (32,),
    ),
    Subject(
        "last_block_sum",
        LAST_BLOCK_SUM,
        {
            "x": Array("i4", 256),
            "partial": empty("i4", 4),
            "done": zeros("u4", 1),
            "total": zeros("i4", 1),
        },
        (4,),
        (64,),
    ),
    Subject(
        "smooth_twice",
        SMOOTH_TWICE,
        {"x": Array("f4", 200), "scratch": empty("f4", 200), "n": 200},
        (4,),
        (64,),
        cooperative=True,
    ),
]
