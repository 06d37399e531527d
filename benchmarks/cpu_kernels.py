"""The two kernels that the CPU device is measured on, and how two sides are timed."""

import statistics
import time

ELEMENTS = 1 << 24
BLOCK = 256

CUDA = """
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

__global__ void tree_sum(const float* x, float* sums) {
    __shared__ float part[256];
    int t = threadIdx.x;
    part[t] = x[blockIdx.x * blockDim.x + t];
    __syncthreads();
    for (int step = blockDim.x / 2; step > 0; step >>= 1) {
        if (t < step) part[t] += part[t + step];
        __syncthreads();
    }
    if (t == 0) sums[blockIdx.x] = part[0];
}
"""
OPENCL = """
__kernel void saxpy(float a, __global const float* x, __global float* y, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}

__kernel void tree_sum(__global const float* x, __global float* sums) {
    __local float part[256];
    int t = get_local_id(0);
    part[t] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = get_local_size(0) / 2; step > 0; step >>= 1) {
        if (t < step) part[t] += part[t + step];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0) sums[get_group_id(0)] = part[0];
}
"""


class Ours:
    @classmethod
    async def open(cls, device, x, source=CUDA):
        self = cls()
        self.queue, self.module = device.queue, await device.compile(source)
        self.x, self.y = await device.array(x), await device.zeros(ELEMENTS, "f4")
        self.sums = await device.zeros(ELEMENTS // BLOCK, "f4")
        return self

    async def small_launch(self):
        await self.queue.launch(self.module["saxpy"], 1.0, self.x, self.y, 1, grid=1, block=1)

    async def elementwise(self):
        saxpy = self.module["saxpy"]
        await self.queue.launch(saxpy, 1.0, self.x, self.y, ELEMENTS, threads=ELEMENTS, block=BLOCK)

    async def reduction(self):
        tree_sum = self.module["tree_sum"]
        await self.queue.launch(tree_sum, self.x, self.sums, threads=ELEMENTS, block=BLOCK)

    async def results(self):
        return [await self.queue.read(each) for each in (self.y, self.sums)]


async def medians(sides, rounds, calls):
    """In seconds. Each turn's first call is not timed: it wakes that side's threads."""
    samples = [[] for _ in sides]
    for _ in range(rounds):
        for side, times in zip(sides, samples, strict=True):
            await side()
            for _ in range(calls):
                start = time.perf_counter()
                await side()
                times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]
