"""What a device does differently once it finds compute-sanitizer's variable set."""

import os
from ctypes import byref, c_uint64

import numpy as np
import pytest

import asyncrt

from ..isolation.helpers import until
from . import toy_library as toy
from .standin import KERNELS, reading
from .test_direct_calls import ONE, one_loop
from .test_dispatch import on_the_standin, start_holding

pytestmark = one_loop
GRANULE = 2 << 20


def open_as_if_sanitized(**options):
    os.environ["NV_SANITIZER_INJECTION_PORT_BASE"] = "49152"
    return asyncrt.open_device("cuda", **options)


def margins(buffer):
    """The bytes of the driver's allocation before the buffer, and after it."""
    start, size = c_uint64(), c_uint64()
    toy.call("cuMemGetAddressRange_v2", byref(start), byref(size), buffer.address)
    before = buffer.address - start.value
    return before, size.value - before - buffer.nbytes


def is_allocated(address):
    try:
        toy.call("cuMemGetAddressRange_v2", None, None, address)
    except toy.CudaError:
        return False
    return True


@on_the_standin
async def test_each_buffer_is_an_untouched_allocation_of_its_size(driver):
    for options in {}, {"sanitize": True}:
        async with open_as_if_sanitized(**options) as device:
            for count in 1, 201, 1 << 20:
                buffer = await device.empty(count, "f4")
                assert margins(buffer) == (0, 0)
                assert not (await device.queue.read(buffer)).any()  # as the stand-in makes it
            address = buffer.address
            buffer.free()
            await until(lambda address=address: not is_allocated(address))
            assert (await device.queue.read(await device.empty(0, "f4"))).size == 0
            fixed = await device.array(np.arange(201, dtype="f4"), readonly=True)
            other = await device.array([1], readonly=True)
            assert margins(fixed) == (GRANULE - 816, 12)
            assert not any(is_allocated(x.address + x.nbytes + 16) for x in (fixed, other))
            assert toy.FastArray.from_dlpack(await device.array([1, 2], "i4")).tolist() == [1, 2]


async def assert_has_guards_and_poison(device, memory):
    store, buffer = (
        (await device.compile(KERNELS))["store"],
        await device.empty(4, "f4", memory=memory),
    )
    assert np.isnan(await device.queue.read(buffer)).all()
    with pytest.raises(asyncrt.MemoryFaultError, match="wrote past the end"):
        await device.queue.launch(store, buffer.view("i1"), 16, **ONE)


@on_the_standin
async def test_guards_and_poison_give_way_only_to_the_tool_and_only_with_sanitize(driver):
    async with asyncrt.open_device("cuda", sanitize=True) as device:
        await assert_has_guards_and_poison(device, "device")
    async with open_as_if_sanitized(checked=True) as device:
        await assert_has_guards_and_poison(device, "device")
    async with open_as_if_sanitized(sanitize=True) as device:
        await assert_has_guards_and_poison(device, "host")


@on_the_standin
async def test_an_isolated_buffer_ends_with_its_mapping_and_outlives_an_overrun(driver):
    async with open_as_if_sanitized(sanitize=True, isolated=True) as device:
        store, data = (await device.compile(KERNELS))["store"], np.arange(200, dtype="i4")
        kept = [await device.array(data, readonly=each) for each in (False, True)]
        overrun = await device.empty(800, "i1")
        await device.queue.launch(store, overrun, 796, **ONE)
        with pytest.raises(asyncrt.MemoryFaultError, match="store accessed an illegal address"):
            await device.queue.launch(store, overrun, 800, **ONE)
        for buffer in kept:
            assert np.array_equal(await device.queue.read(buffer), data)
        assert toy.FastArray.from_dlpack(kept[0]).tolist() == list(data)
        assert device.statistics().recoveries == 1


@on_the_standin
async def test_each_operation_is_synchronized_and_none_holds_up_another_queue(driver):
    async with open_as_if_sanitized() as device:
        module, n = await device.compile(KERNELS), await device.zeros(1, "i4")
        assert not reading("refused_parameters")
        held, gate = await start_holding(device, device.create_queue(), module)
        before = reading("stream_synchronizations")
        launches = [device.queue.launch(module["checked_count"], n, x, **ONE) for x in (1, 1, 0)]
        await launches[1]
        with pytest.raises(asyncrt.KernelAssertionError):
            await launches[2]
        assert reading("stream_synchronizations") == before + 3
        gate.set(1)
        await held
        assert reading("stream_synchronizations") == before + 4


@on_the_standin
async def test_a_graphs_steps_run_one_by_one(driver):
    async with open_as_if_sanitized() as device:
        count, graph = (await device.compile(KERNELS))["checked_count"], device.create_graph()
        n, copied = await device.zeros(1, "i4"), await device.empty(1, "i4")
        step = graph.launch(count, n, 1, **ONE)
        graph.copy(copied, n)
        for _ in range(2):
            device.queue.replay(graph)
        assert await device.queue.read(copied) == 2
        step.update(n, 0)
        with pytest.raises(asyncrt.KernelAssertionError) as caught:
            await device.queue.replay(graph)
        assert caught.value.steps == [0]
        assert not reading("graph_launches")
