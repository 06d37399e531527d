"""Buffers that nothing can change."""

import gc

import numpy as np
import pytest

import asyncrt
from stress.common import outcome

from ..isolation.helpers import until

SOURCE = """
__global__ void twice(int* out, const int* in) { out[threadIdx.x] = 2 * in[threadIdx.x]; }
__global__ void careless(int* out, int* in) { out[threadIdx.x] = in[threadIdx.x]; }
__global__ void scribble(const unsigned long long* starts, int count, long long words) {
    for (int each = 0; each < count; each++)
        for (long long i = threadIdx.x; i < words; i += blockDim.x)
            ((volatile int*)starts[each])[i] = -1;
}
"""
FOUR = {"grid": 1, "block": 4}
both_memories = pytest.mark.parametrize("memory", ["device", "host"])


@both_memories
async def test_it_is_read_like_any_other(device, memory):
    module, out = await device.compile(SOURCE), await device.zeros(4, "i4")
    table = await device.array([[1, 2, 3, 4]], "i4", memory=memory, readonly=True)
    assert (table.readonly, table[0].view("u1").readonly, out.readonly) == (True, True, False)
    assert "read-only" in repr(table)
    device.queue.launch(module["twice"], out, table, **FOUR)
    assert (await device.queue.read(out)).tolist() == [2, 4, 6, 8]
    device.queue.launch(module["careless"], out, table, reads=table, **FOUR)
    assert (await device.queue.read(out)).tolist() == [1, 2, 3, 4]
    device.queue.fill(out, 0)
    device.queue.copy(out, table[0])
    assert (await device.queue.read(out)).tolist() == [1, 2, 3, 4]
    assert (await device.array([], "i4", readonly=True)).readonly


async def test_no_write_to_it_can_be_queued(device):
    module, other, queue = await device.compile(SOURCE), await device.zeros(4, "i4"), device.queue
    table = await device.array([1, 2, 3, 4], "i4", readonly=True)
    for parameter, attempt in [
        ("in", lambda: queue.launch(module["careless"], other, table, **FOUR)),
        ("out", lambda: queue.launch(module["twice"], table[1:], other, **FOUR)),
        ("writes", lambda: queue.launch(module["twice"], other, other, writes=[table], **FOUR)),
        ("buffer", lambda: queue.write(table, np.zeros(4, "i4"))),
        ("buffer", lambda: queue.fill(table[2], 0)),
        ("dst", lambda: queue.copy(table, other)),
    ]:
        with pytest.raises(asyncrt.ArgumentError, match="read-only") as caught:
            attempt()
        assert caught.value.parameter == parameter
    with pytest.raises(ZeroDivisionError):
        await queue.call(lambda buffer: 1 / 0, table)  # which spoils any other buffer
    assert (await queue.read(table)).tolist() == [1, 2, 3, 4]
    with pytest.raises(asyncrt.ArgumentError, match="readonly is True or False"):
        await device.array([1], readonly="yes")


async def test_views_on_the_host_are_read_only_too(device):
    table = await device.array([1, 2], "i4", memory="host", readonly=True)
    for view in table.numpy(), np.from_dlpack(table):
        assert (view.tolist(), view.flags.writeable) == ([1, 2], False)
    with pytest.raises(BufferError, match="read-only"):
        table.__dlpack__()


@pytest.mark.devices("cpu")
@pytest.mark.loops("trio")
async def test_it_stays_read_only_through_pytorch(device):
    torch = pytest.importorskip("torch")
    module, other = await device.compile(SOURCE), await device.zeros(4, "i4")
    table = await device.array([1, 2, 3, 4], "i4", readonly=True)
    tensor = torch.from_dlpack(table)  # which ignores the mark
    for attempt in (
        lambda: device.queue.read(other, out=tensor.numpy()),
        lambda: device.queue.read(other, out=tensor),
        lambda: device.queue.launch(module["twice"], tensor, other, **FOUR),
    ):
        with pytest.raises(asyncrt.ArgumentError, match="read-only"):
            attempt()


@pytest.mark.isolated
@pytest.mark.devices("cpu", "cuda")
@pytest.mark.loops("trio")
@pytest.mark.parametrize("options", [{}, {"standby": True, "checked": True}], ids=["plain", "more"])
async def test_it_survives_a_kernel_that_writes_all_over_memory(open_device, options):
    async with open_device(**options) as device:
        module, data = await device.compile(SOURCE), np.arange(1 << 19, dtype="i4")
        tables = [
            await device.array(data[:size], memory=memory, readonly=True)
            for size, memory in [(len(data), "device"), (5, "device"), (5, "host")]
        ]
        victim = await device.zeros(len(data), "i4")
        for table in tables:  # the later ones on an engine that was given them in a recovery
            starts = await device.array([victim.address, table.address], "u8", readonly=True)
            launch = device.queue.launch(
                module["scribble"], starts, 2, len(data), grid=1, block=256
            )
            assert type(await outcome(launch)) is asyncrt.MemoryFaultError
            assert await device.queue.read(victim[0]) == -1
            for each in tables:
                assert np.array_equal(await device.queue.read(each), data[: each.size])


@both_memories
async def test_its_memory_goes_back_and_is_never_handed_out(device, memory):
    pool = device._pool_of(memory)
    await device.zeros(4, "i4", memory=memory)
    table, held = await device.array([1], "i4", memory=memory, readonly=True), pool.held_bytes
    del table
    gc.collect()
    fresh = await device.zeros(1 << 19, "i4", memory=memory)
    assert not fresh.readonly and not (await device.queue.read(fresh)).any()
    await until(lambda: pool.held_bytes == held - (2 << 20))
