"""Modules that are kept for reuse, since loading them again would make the driver leak."""

import contextlib
import ctypes
import gc
import logging

import anyio
import pytest

import asyncrt
from asyncrt._backends.cuda import module_cache
from asyncrt._services.blame import running

from ..isolation.helpers import until
from .standin import reading
from .test_dispatch import on_the_standin, start_holding

SOURCE = """
extern "C" __global__ void hold(asyncrt::signal started, asyncrt::signal gate) {
    started.add(1);
    gate.wait(1);
}
"""
# Variables that are not listed as the user's: one zeroed, one with a value, and the header's.
HIDDEN_STATE = """
#include <cooperative_groups.h>
__device__ int asyncrt_calls, asyncrt_total = 40;
extern "C" __global__ void tally(int* out) {
    assert(out);
    *out = 1000 * ++asyncrt_calls + (asyncrt_total += 2);
}
"""
HIDDEN_POINTER = """
__device__ int asyncrt_values[2] = {1, 2}, *asyncrt_next = asyncrt_values;
__global__ void call(int* out) {
    assert(out);
    *out = *asyncrt_next++;
}
"""


def cached():
    return sum(map(len, module_cache._caches.values()))


async def let_modules_go():
    await anyio.sleep(0.01)  # asyncio holds a result until its next turn
    gc.collect()


async def talk(device, module):
    """Works only if the module's channel is this device's."""
    launch, gate = await start_holding(device, device.queue, module)
    gate.set(1)
    await launch


async def test_a_later_device_takes_the_module_of_an_earlier_one(driver):
    async with asyncrt.open_device("cuda"):  # so that the channel's address differs
        async with asyncrt.open_device("cuda") as device:
            await talk(device, await device.compile(SOURCE))
        await until(cached)
    for _ in range(3):
        async with asyncrt.open_device("cuda") as device:
            module = await device.compile(SOURCE)
            assert cached() == 0
            await talk(device, module)
        assert await until(cached) == 1
    assert driver == "gpu" or reading("module_loads") == 1


async def test_devices_that_are_open_together_have_a_module_each(driver):
    for _ in range(2):
        async with contextlib.AsyncExitStack() as stack:
            opens = [asyncrt.open_device("cuda") for _ in range(2)]
            devices = [await stack.enter_async_context(each) for each in opens]
            modules = [await device.compile(SOURCE) for device in devices]
            for device, module in zip(devices, modules, strict=True):
                await talk(device, module)
        assert await until(lambda: cached() == 2)


@on_the_standin
async def test_the_oldest_module_makes_room(driver):
    module_cache.MAX_MODULES = 2
    async with asyncrt.open_device("cuda") as device:
        for number in 0, 1, 2, 1, 0:
            await device.compile(f"{SOURCE} __global__ void variant_{number}() {{}}")
            await let_modules_go()
    assert await until(lambda: reading("live_modules") == cached() == 2)
    assert reading("module_loads") == 4


@on_the_standin
@pytest.mark.parametrize(
    "source",
    [
        "__global__ void no_fence() {}",
        SOURCE + "__device__ int exportable;",
        SOURCE + "__device__ char __large[100000]; __global__ void k(char** p) { *p = __large; }",
        HIDDEN_POINTER,
    ],
    ids=["no library", "a user's variable", "large", "relocated"],
)
async def test_other_modules_are_unloaded(driver, source):
    async with asyncrt.open_device("cuda") as device:
        await device.compile(source)
    assert await until(lambda: reading("live_modules") == 0)
    assert (reading("module_loads"), cached()) == (1, 0)


@on_the_standin
async def test_the_module_of_an_abandoned_kernel_is_not_passed_on(driver):
    logging.disable()  # closing warns of the kernel
    with pytest.raises(ZeroDivisionError) as caught:
        async with asyncrt.open_device("cuda") as device:
            module = await device.compile(SOURCE + 'extern "C" __global__ void endless() {}')
            device.queue.launch(module["endless"], grid=1, block=1)  # the stand-in acts the name
            del module
            await until(lambda: running(device._runtime, device.queue._lane))
            raise ZeroDivisionError
    assert caught.value.__notes__[0].endswith("abandoned")
    await let_modules_go()
    assert (reading("live_modules"), cached()) == (1, 0)


async def test_a_module_that_is_taken_back_starts_afresh(driver):
    async with asyncrt.open_device("cuda") as device:
        out = await device.zeros(1, "i4")
        for _ in range(3):
            module = await device.compile(HIDDEN_STATE)
            assert cached() == 0
            for expected in 1042, 2044:
                await device.queue.launch(module["tally"], out, grid=1, block=1)
                assert await device.queue.read(out) == [expected]
            del module
            await let_modules_go()
            await until(cached)
    assert driver == "gpu" or reading("module_loads") == 1


async def test_nothing_is_taken_from_a_context_that_another_library_destroyed(driver):
    for _ in range(2):
        async with asyncrt.open_device("cuda") as device:
            await talk(device, await device.compile(SOURCE))
        await until(lambda: len(module_cache._caches) == cached())
        assert ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxRelease_v2(0) == 0
    assert cached() == 2
