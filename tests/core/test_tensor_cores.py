"""Hopper's own instructions, fed by swizzled tensor maps."""

from pathlib import Path

import numpy as np
import pytest


@pytest.mark.devices("cuda")
async def test_a_product_with_tensor_maps_and_wgmma(device):
    if device.info.architecture != "sm_90":
        pytest.skip("only Hopper has wgmma")
    module = await device.compile(Path(__file__).with_name("wgmma.cu"), options=["-arch=sm_90a"])
    chance = np.random.default_rng(2)
    a, b = (chance.integers(-3, 4, (rows, 192)).astype("f2") for rows in (128, 24))
    left = (await device.array(a)).tensor_map((64, 64), swizzle=128)
    right = (await device.array(b)).tensor_map((8, 64), swizzle=128)
    c = await device.zeros((128, 24), "f4")
    device.queue.launch(module["product"], left, right, c, 24, 192, grid=(2, 3), block=128)
    assert np.array_equal(await device.queue.read(c), a.astype("f4") @ b.astype("f4").T)
