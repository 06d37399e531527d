"""Races between the threads of one launch, and what gives them order."""

import numpy as np
import pytest

from asyncrt import DataRaceError

from .planted import planted

kernels = planted("races.cu")
SYNCTHREADS, SYNCWARP, SHUFFLE = 1, 2, 3


@pytest.mark.parametrize(("writer", "reader"), [(0, 1), (1, 0), (3, 40), (40, 3)])
@pytest.mark.parametrize("value", [0, 9])  # storing what was there already is no excuse
def test_a_race_is_found_whichever_thread_runs_first(kernels, writer, reader, value):
    def arguments(order):
        return kernels.device.array([0, value] + [0] * 64, "i4"), writer, reader, order

    kernels.run("hand_over", *arguments(SYNCTHREADS), block=64)
    unordered = [0, SHUFFLE]
    if writer // 32 == reader // 32:
        kernels.run("hand_over", *arguments(SYNCWARP), block=64)
    else:
        unordered.append(SYNCWARP)
    for order in unordered:
        error = kernels.fails(DataRaceError, "give take", "hand_over", *arguments(order), block=64)
        threads = {error.line: error.thread[0], error.other.line: error.other.thread[0]}
        assert threads == {kernels.line("give"): writer, kernels.line("take"): reader}
        assert error.other.writes == (error.other.line == kernels.line("give"))


def test_syncwarp_orders_its_mask_and_hands_that_on(kernels):
    for reader in 15, 23:
        kernels.run("half_warps", kernels.ints(1), reader, block=32)
    kernels.fails(DataRaceError, "half-give half-take", "half_warps", kernels.ints(1), 24, block=32)


@pytest.mark.parametrize("writer", [0, 31, 63])
def test_a_write_must_follow_every_read(kernels, writer):
    kernels.run("overwrite", kernels.ints(65), writer, SYNCTHREADS, block=64)
    for order in 0, SYNCWARP:
        arguments = kernels.ints(65), writer, order
        kernels.fails(DataRaceError, "all-read one-writes", "overwrite", *arguments, block=64)


def test_volatile_does_not_keep_a_warp_in_step(kernels):
    kernels.run("lockstep", kernels.ints(32), 1, block=32)
    at = "lockstep-start lockstep-read"
    kernels.fails(DataRaceError, at, "lockstep", kernels.ints(32), 0, block=32)


def test_threads_may_store_the_same_value_and_read_it_back(kernels):
    out = kernels.ints(257)
    kernels.run("stores", out, 0, -1, grid=4, block=64)
    assert kernels.read(out) == [1] * 257
    kernels.run("clears_again", kernels.ints(65), block=64)
    kernels.fails(DataRaceError, "stores", "stores", kernels.ints(257), 1, -1, grid=4)


@pytest.mark.parametrize("first", [0, 1])
def test_a_thread_that_stored_another_value_first_races(kernels, first):
    with pytest.raises(DataRaceError):
        kernels.run("stores", kernels.ints(3), 0, first, grid=2)


def test_neighbouring_bytes_do_not_race(kernels):
    kernels.run("bytes", kernels.device.zeros(512, "i1"), 1, block=64)
    error = kernels.fails(
        DataRaceError, "bytes", "bytes", kernels.device.zeros(512, "i1"), 2, block=64
    )
    assert error.offset == 0


def test_arguments_that_overlap_race(kernels):
    kernels.run("shift", kernels.ints(8), kernels.ints(9), grid=8)
    both = kernels.ints(9)
    error = kernels.fails(DataRaceError, "shift", "shift", both[:8], both, grid=8)
    assert (error.block, error.other.block, error.offset) == ((1, 0, 0), (0, 0, 0), 4)


@pytest.mark.parametrize(
    ("mistake", "at"), [(1, "clear count"), (2, "count total"), (3, "plain-sum"), (4, "block-sum")]
)
def test_atomics_race_with_all_but_atomics_of_their_scope(kernels, mistake, at):
    kernels.run("count", out := kernels.ints(1), 0, grid=3, block=64)
    assert kernels.read(out) == [192]
    kernels.fails(DataRaceError, at, "count", kernels.ints(1), mistake, grid=3, block=64)


def test_a_loop_of_compare_and_swaps_may_begin_with_a_plain_read(kernels):
    kernels.run("maximum", out := kernels.ints(1), grid=3, block=64)
    assert kernels.read(out) == [191]


def test_the_last_to_arrive_may_reset_the_count(kernels):
    kernels.run("resets", arrived := kernels.ints(1), 127, grid=2, block=64)
    assert kernels.read(arrived) == [0]
    kernels.fails(DataRaceError, "resets", "resets", kernels.ints(1), 126, grid=2, block=64)


def test_the_last_block_needs_the_others_fences(kernels):
    def arguments(fence):
        return (
            kernels.ints(1),
            kernels.device.empty(2000, "i4"),
            kernels.device.zeros(1, "u4"),
            fence,
        )

    kernels.run("last_block", *(sound := arguments(1)), grid=2000, block=32)
    assert kernels.read(sound[0]) == [sum(range(2000))]
    for fence in 0, 2:
        kernels.fails(
            DataRaceError, "part parts", "last_block", *arguments(fence), grid=2000, block=32
        )


@pytest.mark.parametrize(("grid", "block"), [(300, 1), (1, 40), (20, 64)])
def test_a_spin_lock_needs_a_fence(kernels, grid, block):
    kernels.run("locked", total := kernels.ints(1), kernels.ints(1), 1, grid=grid, block=block)
    assert kernels.read(total) == [grid * block]
    arguments = kernels.ints(1), kernels.ints(1), 0
    kernels.fails(DataRaceError, "locked", "locked", *arguments, grid=grid, block=block)


@pytest.mark.parametrize("producer", [0, 63])
def test_a_volatile_flag_with_a_fence_gives_order(kernels, producer):
    kernels.run("flagged", out := kernels.ints(64), producer, grid=1, block=64)
    assert kernels.read(out) == [producer + 7] * 64


def test_one_thread_may_wait_for_a_flag_on_behalf_of_its_block(kernels):
    kernels.run(
        "relayed", out := kernels.ints(64), kernels.ints(1), kernels.ints(1), grid=2, block=64
    )
    assert kernels.read(out) == [7] * 64


def test_a_grids_sync_gives_order(kernels):
    shape = {"grid": 5, "block": 64, "cooperative": True}
    kernels.run("rotate", kernels.ints(320), out := kernels.ints(320), 3, **shape)
    assert kernels.read(out) == (np.roll(np.arange(320), -64) + 1).tolist()
    for syncs in 0, 1, 2:
        arguments = kernels.ints(320), kernels.ints(320), syncs
        kernels.fails(DataRaceError, "rotate-write rotate-read", "rotate", *arguments, **shape)


def test_cooperative_groups_keep_their_own_order(kernels):
    kernels.run("wide_tiles", out := kernels.ints(128), block=128)
    assert kernels.read(out) == [64 * 64] * 128


def test_an_asynchronous_copy_needs_its_wait_and_then_a_barrier(kernels):
    source = kernels.device.array(np.arange(128, dtype="i4"))
    kernels.run("pipelined", out := kernels.ints(64), source, 1, 1, block=64)
    assert kernels.read(out) == [*range(63, -1, -1)]
    kernels.fails(
        DataRaceError, "copy copied", "pipelined", kernels.ints(64), source, 1, 0, block=64
    )
    error = kernels.fails(
        DataRaceError, "copy copied", "pipelined", kernels.ints(64), source, 2, 1, block=64
    )
    assert "had not been waited for" in str(error)


def test_a_bulk_copy_needs_a_wait_at_its_barrier(kernels):
    source = kernels.device.array(np.arange(64, dtype="i4"))
    kernels.run("bulk", out := kernels.ints(64), source, 1, block=64)
    assert kernels.read(out) == [*range(63, -1, -1)]
    kernels.fails(DataRaceError, "bulk bulk-read", "bulk", kernels.ints(64), source, 0, block=64)


def test_a_numbered_barrier_orders_only_its_warps(kernels):
    kernels.run("named", kernels.ints(3), 40, grid=3, block=96)
    kernels.fails(DataRaceError, "named-give named-take", "named", kernels.ints(1), 70, block=96)


def test_printing_hides_no_race(kernels):
    error = kernels.fails(
        DataRaceError, "before-printing after-printing", "prints", kernels.ints(1), grid=2
    )
    assert error.output == "0\nagain\n1\nagain\n"
