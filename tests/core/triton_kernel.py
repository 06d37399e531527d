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
