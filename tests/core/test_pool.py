"""Memory is never handed out while anything uses it, and comes back when nothing does."""

import random

import numpy as np
import pytest

import asyncrt

LATE_WRITE = """
__global__ void late_write(asyncrt::signal started, asyncrt::signal gate, int* x) {
    started.set(1);
    for (auto start = asyncrt::now(); gate.value() == 0 && asyncrt::now() - start < 20e9;)
        asyncrt::sleep(10000);
    x[0] = 7;
}
"""


async def test_dropping_a_buffer_neither_waits_for_its_kernel_nor_frees_it(device):
    kernel = (await device.compile(LATE_WRITE))["late_write"]
    started, gate, doomed = (
        device.create_signal(),
        device.create_signal(),
        await device.zeros(64, "i4"),
    )
    launch = device.create_queue().launch(kernel, started, gate, doomed, grid=1, block=1)
    await started.reaches(1)
    address = doomed.address
    with pytest.raises(asyncrt.BufferInUseError, match=r"launch of late_write at .*test_pool.py"):
        doomed.free()
    del doomed
    fresh = await device.empty(64, "i4")
    assert not launch.done
    assert fresh.address != address
    assert device.statistics().live_buffers == 2
    gate.set(1)
    await launch
    assert device.statistics().live_buffers == 1
    assert (await device.empty(64, "i4")).address == address


async def test_free_releases_now_unless_something_views_the_memory(device):
    buffer = await device.zeros(1000, "f4", memory="host")
    part, view = buffer[:10], buffer.numpy()[5:]
    with pytest.raises(asyncrt.BufferInUseError, match="numpy"):
        buffer.free()
    assert device.statistics().live_bytes == 4000
    del view
    buffer.free()
    buffer.free()
    assert device.statistics().live_bytes == 0
    kernel = (await device.compile("__global__ void k(float* x) {}"))["k"]
    for use in (
        lambda: device.queue.launch(kernel, part, threads=1),
        lambda: device.queue.read(part),
    ):
        with pytest.raises(asyncrt.ClosedError, match="freed"):
            use()


@pytest.mark.parametrize("memory", ["device", "host"])
async def test_out_of_memory_says_what_was_asked_and_what_is_free(device, memory):
    asked = r"1,125,899,906,842,624 bytes.*: [\d,]+ bytes .* are free"
    with pytest.raises(asyncrt.OutOfMemoryError, match=asked):
        await device.empty(1 << 50, "u1", memory=memory)
    assert not (await device.queue.read(await device.zeros(4, "u1", memory=memory))).any()


@pytest.mark.loops("trio")
async def test_live_buffers_never_overlap_and_freed_blocks_merge(device):
    chooser, live = random.Random(1), []
    for _ in range(1500):
        if live and chooser.random() < 0.45:
            live.pop(chooser.randrange(len(live)))
        else:
            live.append(await device.empty(int(2 ** chooser.uniform(0, 19)), "u1"))
    spans = np.array(sorted((each.address, each.address + each.nbytes) for each in live))
    assert (spans[:-1, 1] <= spans[1:, 0]).all()
    assert not (spans[:, 0] % 256).any()
    assert device.statistics().live_bytes == sum(each.nbytes for each in live)
    live.clear()
    slabs = list(device._runtime.device_pool.slabs)
    await device.empty((4 << 20) - 512, "u1")  # a whole slab, with a checked device's guards
    assert device._runtime.device_pool.slabs == slabs


@pytest.mark.loops("trio")
async def test_large_buffers_of_growing_sizes_do_not_pile_up(device):
    for megabytes in (66, 70, 74):
        buffer = await device.empty(megabytes << 20, "u1")
        await device.queue.fill(buffer[-16:], 1)
        del buffer
    assert sum(slab.size for slab in device._runtime.device_pool.slabs) < 100 << 20
