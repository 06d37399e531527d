"""Clusters and tensor maps reach the driver, in launches and in graphs."""

import numpy as np
import pytest

import asyncrt

from .standin import HOPPER, KERNELS

pytestmark = [pytest.mark.loops("trio"), pytest.mark.parametrize("isolated", [False, True])]
ONE = {"grid": 1, "block": 1}


def next_in_cluster(blocks, size):
    return np.roll(np.arange(blocks).reshape(-1, size), -1, axis=1).ravel().tolist()


async def test_a_block_reads_its_neighbours_shared_memory(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        module, out = await device.compile(HOPPER), await device.zeros(32, "i4")
        queue, graph, kernel = device.queue, device.create_graph(), module["neighbours"]
        step = graph.launch(kernel, out, grid=32, block=1, cluster=2)
        for size in 1, 2, 8, 16:
            queue.launch(kernel, out, grid=32, block=1, cluster=size)
            assert (await queue.read(out)).tolist() == next_in_cluster(32, size)
            step.update(out, cluster=size)
            queue.fill(out, -1)
            queue.replay(graph)
            assert (await queue.read(out)).tolist() == next_in_cluster(32, size)
        for shape, complaint, value, limit in [
            ({"grid": 30, "cluster": 4}, r"grid\.x is 30, .* cluster\.x, 4", 30, 4),
            ({"grid": (4, 3), "cluster": (2, 2)}, r"grid\.y is 3", 3, 2),
            ({"grid": 32, "cluster": 32}, "has 32 blocks, and cuda:0 allows 16", 32, 16),
            ({"grid": 32, "cluster": 0}, "below 1", 0, 1),
        ]:
            with pytest.raises(asyncrt.LaunchConfigError, match=complaint) as caught:
                queue.launch(kernel, out, block=1, **shape)
            assert (caught.value.value, caught.value.limit) == (value, limit)
        if driver == "gpu":
            await check_a_compiled_cluster(queue, module["neighbours_in_fours"], out)


async def test_an_assert_names_its_step_among_special_launches(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        hopper, check = (
            await device.compile(HOPPER),
            (await device.compile(KERNELS))["checked_count"],
        )
        graph, out, n = (
            device.create_graph(),
            await device.zeros(32, "i4"),
            await device.zeros(1, "i4"),
        )
        if driver == "gpu":
            graph.launch(hopper["neighbours_in_fours"], out, grid=32, block=1)
        graph.launch(hopper["neighbours"], out, grid=32, block=1, cluster=16)
        graph.launch(check, n, 1, **ONE, cooperative=True)
        bad = graph.launch(check, n, 0, grid=(2, 2), block=1, cluster=(1, 2))
        graph.launch(check, n, 1, **ONE, shared_bytes=device.info.max_shared_bytes)
        with pytest.raises(asyncrt.KernelAssertionError) as caught:
            await device.queue.replay(graph)
        assert caught.value.steps == [bad.index]
        assert (await device.queue.read(out)).tolist() == next_in_cluster(32, 16)


async def check_a_compiled_cluster(queue, kernel, out):
    for cluster in None, 4:
        queue.fill(out, -1)
        queue.launch(kernel, out, grid=32, block=1, cluster=cluster)
        assert (await queue.read(out)).tolist() == next_in_cluster(32, 4)
    with pytest.raises(asyncrt.LaunchConfigError, match="no multiple"):
        queue.launch(kernel, out, grid=30, block=1)
    with pytest.raises(asyncrt.LaunchConfigError, match="compiled for a cluster"):
        queue.launch(kernel, out, grid=32, block=1, cluster=2)


async def test_a_tensor_map_loads_a_box(driver, isolated):
    values = np.arange(6 * 20, dtype="f4").reshape(6, 20)
    padded = np.pad(values, (0, 8))
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        load_box = (await device.compile(HOPPER))["load_box"]
        queue, graph, out = device.queue, device.create_graph(), await device.zeros((4, 8), "f4")
        tiles = (await device.array(values, readonly=True)).tensor_map((4, 8))
        assert "box [4, 8]" in repr(tiles)
        await device.array(-values)  # which would take its place, had the map not kept it
        step = graph.launch(load_box, out, tiles, 0, 0, **ONE)
        for row, column in (1, 4), (4, 16):
            expected = padded[row : row + 4, column : column + 8].tolist()
            queue.launch(load_box, out, tiles, row, column, **ONE)
            assert (await queue.read(out)).tolist() == expected
            step.update(out, tiles, row, column)
            queue.fill(out, -1)
            queue.replay(graph)
            assert (await queue.read(out)).tolist() == expected


async def test_failure_and_freeing_follow_a_tensor_map(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        module, queue = await device.compile(HOPPER), device.queue
        x, out = await device.zeros((4, 8), "f4"), await device.zeros(32, "f4")
        tiles = x.tensor_map((4, 8))
        failed = queue.call(lambda _: 1 / 0, x)
        with pytest.raises(asyncrt.DependencyError):
            await queue.launch(module["load_box"], out, tiles, 0, 0, **ONE)
        with pytest.raises(ZeroDivisionError):
            await failed
        with pytest.raises(asyncrt.ArgumentError, match="got TensorMap"):
            queue.launch(module["load_box"], out, tiles, tiles, 0, **ONE)
        with pytest.raises(asyncrt.ArgumentError, match="is for a const __grid_constant__"):
            queue.launch(module["load_box"], tiles, tiles, 0, 0, **ONE)
        with pytest.raises(asyncrt.ArgumentError, match=r"buffer\.tensor_map\(box\)"):
            queue.launch(module["load_box"], out, x, 0, 0, **ONE)
        x.free()
        with pytest.raises(asyncrt.ClosedError, match="was freed"):
            queue.launch(module["load_box"], out, tiles, 0, 0, **ONE)
