"""What `sanitize=True` does only on a GPU: it compares const buffers, and follows direct calls."""

import pytest
import trio

import asyncrt
from asyncrt import DataRaceError, MemoryFaultError, blocking
from asyncrt._operations import snapshots

from . import toy_library as toy
from .standin import KERNELS

ONE = {"grid": 1, "block": 1}
pytestmark = pytest.mark.loops("trio")


@pytest.mark.parametrize("isolated", [False, True], ids=["local", "isolated"])
async def test_a_write_to_what_is_only_read_fails_the_launch(driver, isolated):
    snapshots._WINDOW = 256
    async with asyncrt.open_device("cuda", isolated=isolated, sanitize=True) as device:
        kernels, queue = await device.compile(KERNELS), device.queue
        store, x, y = kernels["store"], await device.zeros(1000, "i1"), await device.zeros(9, "i1")
        with pytest.raises(MemoryFaultError) as caught:
            await queue.launch(store, x[100:], 700, **ONE, reads=[y, x[100:]])
        error = caught.value
        assert (error.kernel, error.offset, error.address) == ("store", 800, x.address + 800)
        assert "argument 1 'base', buffer int8[1000]" in str(error) and "800 of 1,000" in str(error)
        await queue.launch(store, x, 400, **ONE, reads=x, writes=x[400:404])
        with pytest.raises(MemoryFaultError, match="index 404 of"):
            await queue.launch(store, x, 404, **ONE, reads=x, writes=x[400:404])

        graph = device.create_graph()
        graph.fill(x[:8], 5)
        step = graph.launch(store, x, 4, **ONE, reads=x)
        await queue.replay(graph)
        step.update(x, 8)
        with pytest.raises(MemoryFaultError, match="argument 1 'base'") as caught:
            await queue.replay(graph)
        assert (caught.value.steps, caught.value.offset) == ([1], 8)

        array = toy.FastArray.of([0] * 16, "i1")
        with pytest.raises(MemoryFaultError, match="a FastArray") as caught:
            await queue.launch(store, array, 12, **ONE, reads=array)
        assert (caught.value.offset, device.statistics().recoveries) == (12, 0)

        graph, side = device.create_graph(), toy.Stream()
        graph.launch(kernels["saxpy"], 1, factors := toy.FastArray.of([0], "f4"), None, 0, **ONE)
        with side, side.held():
            factors.fill(1)  # which the snapshot must wait for, as the replay does
            replay = queue.replay(graph)
            await trio.sleep(0.05)
        await replay

        n, flags = await device.zeros(1, "i4"), await device.zeros(2, "i4", memory="host")
        polling = queue.launch(kernels["store_when_told"], flags, n, **ONE, reads=flags)
        while not flags.numpy()[1]:
            await trio.sleep(0.001)
        flags.numpy()[0] = 1
        await polling

        with pytest.raises(asyncrt.KernelAssertionError):
            await queue.launch(kernels["checked_count"], n, 0, **ONE, reads=x)
        with pytest.raises(MemoryFaultError) as caught:
            await queue.launch(store, x, 1 << 40, **ONE, reads=x)
        assert (caught.value.kernel, device.lost) == ("store", not isolated)


async def test_a_direct_call_races_with_queues_until_it_has_finished(driver):
    with blocking.open_device("cuda", sanitize=True) as device:
        kernels = device.compile(KERNELS)
        count, queue, side = kernels["count"], device.queue, toy.Stream()
        n, array = device.zeros(1, "i4"), toy.FastArray.of([0], "i4")
        for queued, called in (n, n), (array, array), (n, toy.FastArray.from_dlpack(n)):
            filling = queue.fill(queued, 1)
            with pytest.raises(DataRaceError, match="the launch of count may write") as caught:
                count(called, **ONE, stream=side)
            assert (caught.value.kernel, caught.value.other.queue) == ("count", "default")
            filling.result()

        with side.held():
            count(n, **ONE, stream=side)
            with pytest.raises(DataRaceError) as caught:
                queue.read(n).result()
            assert caught.value.other.kernel == "count"
            reading = device.create_queue().read(n, after=device.stream_done(side))
        assert reading.result() == [2]
        with side, side.held():
            count(array, **ONE)
            reading = queue.read(array)
        assert reading.result() == [2]
        count(n, **ONE, stream=side)
        side.synchronize()
        assert queue.read(n).result() == [3]

        flags, spare = device.zeros(2, "i4", memory="host"), device.zeros(1, "i4")
        kernels["store_when_told"](flags, spare, **ONE, stream=side)
        counting = count(n, **ONE, stream=side)  # which the flag holds back
        try:
            queue.fill(n, 7).result()
        finally:
            flags.numpy()[0] = 1
        counting.result()
        assert queue.read(n).result() == [8]
