"""Atomics, shared memory, warps and cooperative groups: the kernels of cooperation.cu."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from .harness import run

pytestmark = [pytest.mark.loops("trio"), pytest.mark.both_paths]

SOURCE = Path(__file__).with_name("cooperation.cu")
VALUES = np.random.default_rng(5).integers(0, 100, 64, dtype="i4")
RANKS = np.arange(64)


async def launch(device, name, *arguments, **shape):
    return await run(device, (await device.compile(SOURCE))[name], *arguments, **shape)


async def check_rows(device, name, expected, block=64):
    blank = np.zeros((len(expected), 64), "i4")
    _, rows = await launch(device, name, VALUES, blank, grid=1, block=block)
    assert_array_equal(rows, np.array(expected).astype("i4"))


def each_gets(function, width, values=VALUES):
    """For each thread, `function` of the values in its group of `width` neighbours."""
    return np.repeat([function(group) for group in values.reshape(-1, width)], width)


def as_bits(truths):
    return sum(int(truth) << rank for rank, truth in enumerate(truths))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
async def test_integer_atomics(device, dtype):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(6).integers(limits.min, limits.max, 4096, dtype=dtype)
    cells = np.array([limits.max, limits.min, limits.max, 1, 0], dtype)
    _, cells = await launch(device, f"atomics_{dtype}", values, cells, threads=4096)
    xor = np.bitwise_xor.reduce(values)
    assert cells.tolist() == [values.min(), values.max(), 0x0FF0, 0x0FF1, xor]


async def test_counters_lose_no_update(device):
    n = 16384
    blanks = [np.zeros(*each) for each in [(5, "u4"), (1, "u8"), (1, "f4"), (1, "f8"), (n, "u4")]]
    *totals, tickets, chain = await launch(
        device, "counters", *blanks, np.zeros(n + 1, "i4"), threads=n
    )
    small = [n, 2**32 - 2 * n, n % 100, -n % 100, 3 * n // 32]
    assert [each.tolist() for each in totals] == [small, [n << 32], [n / 2], [n / 4]]
    assert_array_equal(np.sort(tickets), np.arange(n))
    assert_array_equal(np.sort(chain), np.arange(n + 1))


async def test_atomics_on_shared_memory(device):
    values = np.random.default_rng(7).integers(0, 256, 10_000, dtype="u1")
    _, bins = await launch(
        device, "histogram", values, values.size, np.zeros(256, "u4"), threads=1024
    )
    assert_array_equal(bins, np.bincount(values, minlength=256))


async def test_blocks_hand_results_over_with_a_fence(device):
    values = np.arange(40 * 128, dtype="i4")
    blanks = np.zeros(40, "i4"), np.zeros(1, "i4")
    *_, total = await launch(
        device, "single_pass_sum", values, *blanks, grid=40, block=128, shared_bytes=512
    )
    assert total[0] == values.sum()


async def test_static_shared_tiles(device):
    a, b = np.random.default_rng(8).integers(-9, 9, (2, 48, 48)).astype("f4")
    *_, c = await launch(
        device, "multiply", a, b, np.zeros_like(a), 48, grid=(3, 3), block=(16, 16)
    )
    assert_array_equal(c, a @ b)


async def test_every_dynamic_shared_array_has_one_address(device):
    (rows,) = await launch(
        device,
        "dynamic_shared_spellings",
        np.zeros((2, 64), "i4"),
        grid=1,
        block=64,
        shared_bytes=256,
    )
    assert_array_equal(rows, [7 * (63 - RANKS), 7 * (RANKS ^ 1)])


async def test_shuffles_and_votes(device):
    expected = [
        each_gets(lambda group: group[5], 32),
        each_gets(lambda group: group[3], 8),
        VALUES[RANKS - 3 * (RANKS % 32 >= 3)],
        VALUES[RANKS + 3 * (RANKS % 16 < 13)],
        VALUES[RANKS ^ 9],
        VALUES[RANKS ^ 1],
        each_gets(sum, 32, VALUES & 1),
        each_gets(any, 32, VALUES > 90),
        each_gets(all, 32, VALUES > 2),
        [np.sum((i // 32 == RANKS // 32) & (VALUES[i] % 3 == VALUES % 3)) for i in RANKS],
        RANKS < 32,
        each_gets(sum, 64, VALUES & 1),
        each_gets(all, 64),
        each_gets(any, 64, VALUES == 0),
    ]
    await check_rows(device, "warps", expected)


@pytest.mark.parametrize("block", [64, (4, 8, 2)])
async def test_tiles(device, block):
    expected = [
        RANKS % 8,
        RANKS % 32 // 8,
        np.full(64, 4),
        RANKS // 32,
        each_gets(lambda group: group[2], 8),
        VALUES[RANKS ^ 4],
        VALUES[RANKS + (RANKS % 8 < 7)],
        each_gets(as_bits, 8, VALUES & 1),
        each_gets(any, 8, VALUES > 90),
        each_gets(sum, 32),
        each_gets(min, 8),
        each_gets(max, 32),
        each_gets(np.bitwise_xor.reduce, 8),
        VALUES.reshape(-1, 32).cumsum(1).ravel(),
        VALUES.reshape(-1, 8).cumsum(1).ravel() - VALUES,
        each_gets(sum, 64),
        each_gets(sum, 4),
    ]
    await check_rows(device, "tiles", expected, block)


async def test_partitions_by_value(device):
    def column(i, labels):
        members = np.flatnonzero((i // 32 == RANKS // 32) & (labels == labels[i]))
        group, rank = VALUES[members], members.tolist().index(i)
        shuffled = group[0], group[max(rank - 1, 0)]
        sums = group.sum(), group[: rank + 1].sum()
        return [len(group), rank, *shuffled, *sums, as_bits(group > 50)]

    columns = [column(i, VALUES % 2) + column(i, VALUES % 3) for i in RANKS]
    await check_rows(device, "partitions", np.transpose(columns))


async def test_coalesced_threads_share_one_atomic(device):
    values = np.random.default_rng(9).integers(0, 1000, 512, dtype="i4")
    blanks = np.zeros(512, "i4"), np.zeros(1, "i4")
    _, kept, count = await launch(device, "keep_odd", values, *blanks, threads=512)
    assert sorted(kept[: count[0]]) == sorted(values[values % 2 == 1])


async def test_ranks_in_a_grid_of_three_dimensions(device):
    grid, block = (2, 3, 4), (5, 2, 3)
    expected = [(720, *index) for index in np.ndindex(*grid[::-1], *block[::-1])]
    (out,) = await launch(device, "grid_indices", np.zeros((720, 7), "i4"), grid=grid, block=block)
    assert_array_equal(out, expected)
