"""Triton kernels that are sound for some arguments. A line is named by the comment at its end."""

import triton
import triton.language as tl


@triton.jit
def double(x, y, n, stride):
    at = tl.program_id(0) * stride + tl.arange(0, 256)
    values = tl.load(x + at, at < n)  # load
    tl.store(y + at, 2 * values + tl.program_id(0), at < n)  # store


@triton.jit
def bump(x):
    tl.store(x, tl.load(x) + 1)  # bump


@triton.jit
def total(x, out, lock, how):
    own = tl.sum(tl.load(x + tl.program_id(0) * 256 + tl.arange(0, 256)))  # summands
    if how == 0:
        tl.atomic_add(out, own)
    else:
        while how == 2 and tl.atomic_cas(lock, 0, 1) == 1:
            pass
        old = tl.load(out)  # old
        tl.debug_barrier()
        tl.store(out, old + own)  # new
        if how == 2:
            tl.debug_barrier()
            tl.atomic_xchg(lock, 0)
