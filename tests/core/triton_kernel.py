"""In a module of its own, since Triton reads a kernel's source and its globals."""

import triton
import triton.language as tl


@triton.jit
def scale(x, y, a, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, a * tl.load(x + i, mask=i < n), mask=i < n)


@triton.jit(debug=True)
def look_up(table, i):
    tl.device_assert(i < 8, "the index is too large")
    tl.store(table + i, 1)


@triton.jit
def product(a, b, c, n, stride, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    inner, total = tl.arange(0, 64), tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, n, 64):
        left = tl.load(a + rows[:, None] * n + (k + inner)[None, :] * stride)
        total += tl.dot(left, tl.load(b + (k + inner)[:, None] * n + columns[None, :]))
    tl.store(c + rows[:, None] * n + columns[None, :], total)


@triton.jit
def transpose(x, y, n):
    source = tl.make_tensor_descriptor(x, [n, n], [n, 1], [32, 32])
    to = tl.make_tensor_descriptor(y, [n, n], [n, 1], [32, 32])
    row, column = tl.program_id(0) * 32, tl.program_id(1) * 32
    to.store([column, row], source.load([row, column]).T)


@triton.jit
def choose(out, bias, flag, first, second):
    value = tl.where(flag, first, second)
    if bias is not None:
        value += tl.load(bias)
    tl.store(out, value)
