"""A graph is one of the driver's, and an update patches it."""

import gc
import itertools

import anyio
import numpy as np
import pytest

import asyncrt
from stress.kernels import ONE

from .standin import KERNELS, reading, variable
from .test_dispatch import on_the_standin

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


@pytest.mark.parametrize("isolated", [False, True])
async def test_an_assert_names_its_step_among_transfers_of_every_kind(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        check, graph = (await device.compile(KERNELS))["checked_count"], device.create_graph()
        n, here = await device.zeros(1, "i4"), await device.zeros(5, "c16")
        there, other = await device.zeros(5, "c16", memory="host"), await device.zeros(5, "c16")
        large = [await device.empty(4097, "u1", memory=x) for x in ("device", "host")]
        between = [
            lambda: graph.copy(there, here),
            lambda: None,
            lambda: graph.fill(here, 1 + 2j),  # which takes several nodes
            lambda: graph.copy(other, here),
            lambda: graph.launch(check, n, 0, threads=0),  # and this none
            lambda: graph.copy(here, there),
            lambda: graph.fill(large[0], 1),
            lambda: graph.fill(large[0][1:], 1),
            lambda: graph.fill(large[1], 1),
        ]
        steps = []
        for add_another in between * 2:
            add_another()
            steps.append(graph.launch(check, n, 1, **ONE))
        for step, queue in zip(steps, itertools.cycle([device.queue, device.create_queue()])):
            step.update(n, 0)
            with pytest.raises(asyncrt.KernelAssertionError) as caught:
                await queue.replay(graph)
            assert caught.value.steps == [step.index]
            step.update(n, 1)
        assert await device.queue.read(n) == len(steps) * (len(steps) - 1)


@on_the_standin
async def test_another_threads_launches_only_widen_the_steps(driver):
    async with asyncrt.open_device("cuda") as device:
        check, graph = (await device.compile(KERNELS))["checked_count"], device.create_graph()
        n = await device.zeros(1, "i4")
        for index in range(10):
            graph.launch(check, n, index != 4, **ONE)
        variable("intruding_launches").value = 2
        with pytest.raises(asyncrt.KernelAssertionError) as caught:
            await device.queue.replay(graph)
        assert caught.value.steps == [4, 5, 6]


async def test_pending_replays_keep_their_steps_when_the_graph_is_built_anew(driver):
    async with asyncrt.open_device("cuda") as device:
        module, queue = await device.compile(KERNELS), device.queue
        check, graph = module["checked_count"], device.create_graph()
        started, gate = device.create_signal(), device.create_signal()
        queue.launch(module["hold"], started, gate, **ONE)
        first, second, _ = (graph.launch(check, None, 0, **ONE) for _ in range(3))
        first.update(None, 0, threads=0)
        replays = [queue.replay(graph)]
        first.update(None, 0, **ONE)
        second.update(None, 0, threads=0)  # so that only the numbers of the steps differ
        replays.append(queue.replay(graph))
        await device.create_queue().launch(module["count"], await device.zeros(1, "i4"), **ONE)
        gate.set(1)
        for replay, step in zip(replays, [1, 0], strict=True):
            with pytest.raises(asyncrt.KernelAssertionError) as caught:
                await replay
            assert caught.value.steps == [step]


async def test_a_dump_tells_steps_of_one_kernel_apart(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        store, graph = (await device.compile(KERNELS))["store_when_told"], device.create_graph()
        gate, n = await device.array(np.int32([1, 0])), await device.zeros(1, "i4")
        steps = [graph.launch(store, gate, n, **ONE) for _ in range(5)]
        for step in steps[3], steps[1]:  # each engine has ids of its own
            step.update(await device.zeros(2, "i4"), n)
            with pytest.raises(asyncrt.KernelTimeoutError) as caught:
                await device.queue.replay(graph, timeout=0.3)
            assert caught.value.steps == [step.index]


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
