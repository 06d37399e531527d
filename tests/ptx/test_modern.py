"""CUDA's libraries, tensor cores and inline PTX need no option on the CPU."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ..conformance.harness import run

pytestmark = [
    pytest.mark.devices("cpu", "cuda"),
    pytest.mark.loops("trio"),
    pytest.mark.usefixtures("with_nvrtc"),
]

BLOCK = 128
VALUES = np.random.default_rng(0).integers(-1000, 1000, BLOCK).astype("i4")


async def launch(device, name, *arguments, grid=1, block=BLOCK):
    module = await device.compile(Path(__file__).with_name("modern.cu"))
    return await run(device, module[name], *arguments, grid=grid, block=block, timeout=20)


async def test_cubs_warp_and_block_algorithms(device):
    _, rows = await launch(device, "collectives", VALUES, np.zeros((4, BLOCK), "i4"))
    warps = VALUES.reshape(-1, 32)
    assert_array_equal(
        rows[:3], [VALUES.cumsum() - VALUES, warps.cumsum(1).ravel(), sorted(VALUES)]
    )
    assert_array_equal(rows[3, :5], [*warps.sum(1), VALUES.sum()])


async def test_threads_of_a_block_may_spin_on_each_other(device):
    (order,) = await launch(device, "relay", np.zeros(BLOCK + 1, "i4"))
    assert order.tolist() == [*reversed(range(BLOCK)), BLOCK]


async def test_a_semaphore_keeps_out_all_blocks(device):
    (count,) = await launch(device, "count_under_a_lock", np.zeros(1, "i4"), grid=5, block=40)
    assert count == 200


async def test_a_barrier_waits_for_a_copy(device):
    _, out = await launch(device, "reverse_after_a_barrier", VALUES, np.zeros(BLOCK, "i4"))
    assert_array_equal(out, VALUES[::-1])


async def test_a_pipeline_joins_producers_to_consumers(device):
    tiles = np.arange(9 * 64, dtype="i4").reshape(9, 64) ** 2
    _, out = await launch(device, "sum_through_a_pipeline", tiles, 9, np.zeros(64, "i4"))
    assert_array_equal(out, tiles.sum(0)[::-1])


async def test_curand(device):
    blanks = np.zeros(4, "u4"), np.zeros(BLOCK, "u4"), np.zeros(100 * BLOCK, "f4")
    philox, xorwow, normal = await launch(device, "draw", *blanks)
    # Random123's known answer, for a counter and a key of zeros.
    assert philox.tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert len(set(xorwow)) == BLOCK
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.03)


async def test_floats_of_8_bits(device):
    x = VALUES.astype("f4") / 7
    _, e4m3, e5m2 = await launch(device, "narrow", x, np.zeros_like(x), np.zeros_like(x))
    assert_array_equal(e4m3, x.astype(ml_dtypes.float8_e4m3fn).astype("f4"))
    assert_array_equal(e5m2, x.astype(ml_dtypes.float8_e5m2).astype("f4"))


async def test_tensor_cores(device):
    a, b = np.random.default_rng(1).integers(-9, 9, (2, 16, 16)).astype("f2")
    *_, c = await launch(device, "multiply", a, b, np.zeros((16, 16), "f4"), block=32)
    assert_array_equal(c, a.astype("f4") @ b.astype("f4"))


async def test_inline_ptx(device):
    (out,) = await launch(device, "lanes", np.zeros(BLOCK, "u4"))
    assert out.tolist() == [int(f"{at % 32:032b}"[::-1], 2) for at in range(BLOCK)]
