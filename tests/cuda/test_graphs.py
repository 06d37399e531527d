"""A graph is one of the driver's, and an update patches it."""

import gc

import anyio
import numpy as np
import pytest

import asyncrt
from stress.kernels import ONE

from .standin import KERNELS, reading

pytestmark = pytest.mark.loops("trio")


async def test_updates_build_nothing_and_dropping_frees_it(driver):
    async with asyncrt.open_device("cuda") as device:
        saxpy, queue = (await device.compile(KERNELS))["saxpy"], device.queue
        x, y, z, other = [await device.zeros(600, "f4") for _ in range(4)]
        graph = device.create_graph()
        fill, launch = graph.fill(x, 1), graph.launch(saxpy, 2, x, y, 600, threads=600)
        copy = graph.copy(z, y)
        queue.replay(graph)
        fill.update(x[:300], 5)
        launch.update(3, x, y, 300, threads=300, block=64)
        copy.update(other[:400], y[:400])
        queue.replay(graph)
        await device.create_queue().replay(graph, after=queue.barrier())
        assert (await queue.read(z) == 2).all()
        assert (await queue.read(other)).tolist() == [32] * 300 + [2] * 100 + [0] * 200
        if driver == "standin":
            assert (reading("instantiations"), reading("graph_launches")) == (2, 3)
            del graph, fill, launch, copy
            gc.collect()
            with anyio.fail_after(10):
                while reading("live_executables"):
                    await anyio.sleep(0.01)


async def test_what_cannot_be_patched_is_built_anew(driver):
    async with asyncrt.open_device("cuda") as device:
        module, queue, graph = await device.compile(KERNELS), device.queue, device.create_graph()
        n, here = await device.zeros(1, "i4"), await device.zeros(1, "i4")
        there = await device.zeros(1, "i4", memory="host")
        count, copy = graph.launch(module["count"], n, **ONE), graph.copy(here, n)
        queue.replay(graph)
        copy.update(there, n)
        queue.replay(graph)
        count.update(n, cooperative=True)
        queue.replay(graph)
        await module.reset()
        await queue.replay(graph)
        assert (await queue.read(here), there.numpy()) == ([1], [4])
    assert driver == "gpu" or reading("live_executables") == 0


async def test_each_queue_hears_its_own_replay(driver):
    async with asyncrt.open_device("cuda", echo=False) as device:
        module, graph = await device.compile(KERNELS), device.create_graph("sums")
        n, other = await device.zeros(1, "i4"), await device.zeros(1, "i4")
        graph.fill(other, 7)
        step = graph.launch(module["checked_count"], n, 1, **ONE)
        first, second = device.create_queue(), device.create_queue()
        await first.replay(graph)
        step.update(n, 0)
        with pytest.raises(asyncrt.KernelAssertionError, match="step 1 of graph 'sums'") as caught:
            await second.replay(graph)
        assert (caught.value.queue, caught.value.steps) == (second.name, [1])
        await device.synchronize()


async def test_a_dump_narrows_the_steps_and_the_graph_outlives_the_engine(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module, graph = await device.compile(KERNELS), device.create_graph()
        n, bytes_ = await device.zeros(1, "i4"), await device.zeros(4, "i1")
        graph.launch(module["count"], n, **ONE)
        step = graph.launch(module["store"], None, 0, **ONE)
        graph.launch(module["count"], n, **ONE)
        with pytest.raises(asyncrt.MemoryFaultError) as caught:
            await device.queue.replay(graph)
        assert (caught.value.kernel, caught.value.steps) == ("store", [1])
        step.update(bytes_, 0)
        device.queue.fill(n, 0)
        device.queue.replay(graph)
        assert np.array_equal(await device.queue.read(n), [2])
