"""The three kernels that the sanitizer is timed on, in CUDA C++ and in OpenCL."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import cpu_kernels
from .cpu_kernels import BLOCK

TILE, WIDTH = 16, 32

CUDA = (
    cpu_kernels.CUDA
    + """
__global__ void product(const float* a, const float* b, float* c, int width) {
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y;
    int column = blockIdx.x * 16 + x, row = blockIdx.y * 16 + y;
    float sum = 0;
    for (int base = 0; base < width; base += 16) {
        left[y][x] = a[row * width + base + x];
        right[y][x] = b[(base + y) * width + column];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * width + column] = sum;
}
"""
)
OPENCL = (
    cpu_kernels.OPENCL
    + """
__kernel void product(__global const float* a, __global const float* b, __global float* c,
                      int width) {
    __local float left[16][16], right[16][16];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int base = 0; base < width; base += 16) {
        left[y][x] = a[row * width + base + x];
        right[y][x] = b[(base + y) * width + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * width + column] = sum;
}
"""
)


class Case(NamedTuple):
    arguments: list
    threads: tuple[int, ...]
    block: tuple[int, ...]
    output: int  # which argument
    expected: Callable[[int], np.ndarray]  # after so many launches


def _whole_numbers(*shape):
    """So that every sum is exact."""
    return np.random.default_rng(0).integers(0, 100, shape).astype("f4")


def saxpy(n):
    x = _whole_numbers(n)
    arguments = [np.float32(1), x, np.zeros_like(x), np.int32(n)]
    return Case(arguments, (n,), (BLOCK,), 2, lambda launches: launches * x)


def tree_sum(n):
    x = _whole_numbers(n // BLOCK, BLOCK)
    return Case([x, np.zeros(len(x), "f4")], (n,), (BLOCK,), 1, lambda _: x.sum(axis=1))


def product(n):
    """A tall matrix times a square one, so that the work is in proportion to `n`."""
    a, b = _whole_numbers(n // WIDTH, WIDTH), _whole_numbers(WIDTH, WIDTH)
    arguments = [a, b, np.zeros_like(a), np.int32(WIDTH)]
    return Case(arguments, (WIDTH, len(a)), (TILE, TILE), 2, lambda _: a @ b)


CASES = {each.__name__: each for each in (saxpy, tree_sum, product)}
