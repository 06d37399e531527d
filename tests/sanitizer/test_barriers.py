"""Barriers and masks that CUDA forbids, and those that it allows."""

import pytest

from asyncrt import KernelAssertionError, KernelError, MemoryFaultError

from .planted import planted

kernels = planted("barriers.cu")


@pytest.mark.parametrize("count", [1, 16, 32, 63])
@pytest.mark.parametrize(
    ("kernel", "at"),
    [("around", "around"), ("chooses", "chooses"), ("later", "earlier"), ("uneven", "uneven")],
)
def test_a_barrier_that_only_part_of_a_block_reaches(kernels, kernel, at, count):
    for uniform in 0, 64:
        kernels.run(kernel, kernels.ints(65), uniform, block=64)
    error = kernels.fails(KernelError, at, kernel, kernels.ints(65), count, block=64)
    assert error.thread[0] < count


@pytest.mark.parametrize("count", [2, 32, 40])
@pytest.mark.parametrize("kernel", ["returns", "returns_inside"])
def test_threads_may_return_before_a_barrier(kernels, kernel, count):
    kernels.run(kernel, out := kernels.ints(64), count, block=64)
    assert kernels.read(out) == [*reversed(range(count)), *[-1] * (64 - count)]


def test_threads_may_return_from_a_loop_of_barriers(kernels):
    kernels.run("returns_in_a_loop", out := kernels.ints(64), 40, block=64)
    assert kernels.read(out) == [1] * 40 + [0] * 24


def test_an_assert_is_still_an_assert(kernels):
    with pytest.raises(KernelAssertionError):
        kernels.run("returns", kernels.ints(64), 1, block=64)


def test_cooperative_groups_may_sync_in_different_branches(kernels):
    kernels.run("roles", out := kernels.ints(64), block=64)
    assert kernels.read(out) == [1] * 32 + [2] * 32


@pytest.mark.parametrize(
    ("count", "mask", "told"), [(17, 0xFFFF, "0x0000ffff leaves"), (16, 0x1FFFF, "names threads")]
)
def test_a_mask_must_be_the_lanes_that_come(kernels, count, mask, told):
    kernels.run("masks", kernels.ints(32), 16, 0xFFFF, block=32)
    error = kernels.fails(KernelError, "mask", "masks", kernels.ints(32), count, mask, block=32)
    assert told in str(error)


@pytest.mark.parametrize("grid", [1, 3])
def test_nobody_waits_for_a_thread_that_was_ended(kernels, grid):
    kernel, shape = (
        "waits_for_a_faulty_thread",
        {"grid": grid, "block": 64, "cooperative": grid > 1},
    )
    kernels.run(kernel, kernels.ints(1), kernels.ints(1), 0, **shape)
    kernels.fails(MemoryFaultError, "faulty", kernel, kernels.ints(1), kernels.ints(1), 1, **shape)
