"""`run` and `place` on the driver: streams, the program's memory, and other libraries' faults."""

import ctypes
import os

import anyio
import pytest

import asyncrt

from ..isolation.helpers import until
from . import toy_library as toy
from .standin import KERNELS
from .test_direct_calls import one_loop
from .test_dispatch import both_hostings


def fill(view, value):
    """On the default stream, and without waiting."""
    toy.call("cuMemsetD32Async", view.address, value, 1, 0)


def poke_null(cubin):
    function = toy._make(
        "cuModuleGetFunction", toy._make("cuModuleLoadDataEx", cubin, 0, 0, 0), b"store"
    )
    zero = ctypes.c_uint64(0)
    parameters = (ctypes.c_void_p * 2)(*[ctypes.addressof(zero)] * 2)
    toy.call("cuLaunchKernel", function, *[1] * 6, 0, 0, parameters, None)


@one_loop
@both_hostings
async def test_it_follows_the_arrays_stream_and_waits_for_the_default_one(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        array, side = toy.FastArray.of([0], "i4"), toy.Stream()
        await device.queue.run(fill, device.from_dlpack(array), 1)
        assert array.tolist() == [1]
        with side, side.held():
            array.fill(2)
            operation = device.queue.run(fill, device.from_dlpack(array), 3)
            await anyio.sleep(0.05)
            assert not operation.done
        await operation
        assert array.tolist() == [3]


@one_loop
async def test_a_standby_maps_the_programs_arrays_for_what_is_placed(driver):
    async with asyncrt.open_device("cuda", isolated=True, standby=True) as device:
        array = toy.FastArray.of([0], "i4")
        placed = await device.place(lambda view: view, device.from_dlpack(array))
        for value in 1, 2, 3:
            await device.queue.run(fill, placed, value)
            await device.queue.run(fill, device.from_dlpack(array), value)
            assert array.tolist() == [value]
            await until(lambda: device.statistics().standby_ready)
            with pytest.raises(asyncrt.KernelAbortedError):
                await device.queue.run(os._exit, 1)


@one_loop
@both_hostings
async def test_failure_follows_arrays_that_are_only_named(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        queue, array = device.queue, toy.FastArray.of([0], "i4")
        count = (await device.compile(KERNELS))["checked_count"]
        names = [device.from_dlpack(array), await device.place(id, device.from_dlpack(array))]
        failed = queue.launch(count, array, 0, threads=1, block=1, writes=[array])
        for each in [queue.run(int, reads=name) for name in names]:
            with pytest.raises(asyncrt.DependencyError):
                await each
        with pytest.raises(asyncrt.KernelAssertionError):
            await failed
        queue.launch(count, array, 1, threads=1, block=1, writes=[array])
        assert await queue.run(int, reads=names) == 0
        assert array.tolist() == [1]


@one_loop
@pytest.mark.parametrize("locates", [False, True])
async def test_another_librarys_fault_is_the_functions(driver, locates):
    async with asyncrt.open_device("cuda", isolated=True, locate_faults=locates) as device:
        cubin = (await device.compile(KERNELS))["store"]._function.module.image.binary
        with pytest.raises(asyncrt.MemoryFaultError, match="function poke_null") as caught:
            await device.queue.run(poke_null, cubin)
        assert caught.value.kernel == ("store" if locates else "poke_null")
        assert ("reinterpret_cast" in str(caught.value)) == locates
        assert await device.queue.run(abs, -1) == 1
