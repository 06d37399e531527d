"""Triton kernels whose pointers take winding ways. Those named `in_...` are only loaded through."""

import triton
import triton.language as tl


@triton.jit
def winding(in_a, one, in_b, carried, chosen, other, added, cast, stored, n):
    i, total = tl.arange(0, 16), tl.zeros((16,), tl.int32)
    left, right, to = in_a + i, in_b + i, carried + i
    for _ in range(n):
        total += tl.load(left) * tl.load(right)
        left, right, to = right + 16, left + 16, to + one
    tl.store(to, total)
    if n > 3:
        tl.atomic_add(added, 1)
        target = chosen + tl.load(in_a)
    else:
        target = other
    tl.store(target, 1)
    tl.store(cast.to(tl.pointer_type(tl.int64)), stored.to(tl.int64))
