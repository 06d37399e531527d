"""A program runs out of descriptors for a moment. The limit is a process's, so each is a program.

Each step is tried with several numbers of descriptors to spare, and so fails at several stages.
"""

import contextlib
import gc
import os
import resource
import uuid

import anyio
import pytest

import asyncrt
from stress.common import outcome
from stress.kernels import ONE, load_kernels

from .helpers import assert_works

MOMENT = 0.15  # seconds, in which a restart or an unload is tried more than once


@contextlib.contextmanager
def only_descriptors_left(spare):
    limits, taken = resource.getrlimit(resource.RLIMIT_NOFILE), []
    highest = max(map(int, os.listdir("/proc/self/fd")))
    # An engine that starts meanwhile inherits the limit, so that has room for a driver's files.
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(highest + 256, limits[1]), limits[1]))
    try:
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(spare):
            os.close(taken.pop())
        yield
    finally:
        for descriptor in taken:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def assert_typed(device, errors):
    assert errors[0] or not device.isolated, "asking an engine takes descriptors, and none was left"
    assert all(isinstance(each, asyncrt.AsyncRTError | None) for each in errors), errors


async def recover(open_device):
    async with open_device() as device:
        kernels, x = await load_kernels(device), await device.zeros(1, "i4", memory="host")
        await assert_works(device, kernels)
        await anyio.sleep(0)  # its first use imports a module
        for count, spare in enumerate((0, 2, 4), 1):
            with only_descriptors_left(spare):
                culprit = device.queue.launch(kernels["poke"], None, 0, **ONE)
                behind = device.queue.launch(kernels["add"], x, 1, 1, **ONE)
                error = await outcome(culprit)
                await anyio.sleep(MOMENT)
            assert type(error) is asyncrt.MemoryFaultError, repr(error)
            await behind
            assert x.numpy() == count
        await assert_works(device, kernels)


@pytest.mark.isolated
def test_during_a_recovery(start):
    assert start(recover).finish() == (0, "")


async def compile_(open_device):
    uncached = f"__global__ void store(int* x) {{ *x = 5; }} // {uuid.uuid4()}"
    async with open_device() as device:
        kernels, errors = await load_kernels(device), []
        for spare in range(4):
            with only_descriptors_left(spare):
                errors.append(await outcome(device.compile(uncached)))
                errors.append(await outcome(load_kernels(device)))
        assert_typed(device, errors)
        module, x = await device.compile(uncached), await device.zeros(1, "i4")
        await device.queue.launch(module["store"], x, **ONE)
        assert await device.queue.read(x) == 5
        await assert_works(device, kernels)
        assert device.statistics().recoveries == 0


@pytest.mark.loops("asyncio")
def test_during_a_compile(start):
    assert start(compile_).finish() == (0, "")


async def unload(open_device):
    async with open_device() as device:
        kernels = await load_kernels(device)
        await anyio.sleep(0)  # its first use imports a module
        for spare in range(3):
            unwanted = await load_kernels(device)
            with only_descriptors_left(spare):
                del unwanted
                gc.collect()
                await anyio.sleep(MOMENT)
            await assert_works(device, kernels)
        await assert_works(device, await load_kernels(device))
        assert device.statistics().recoveries == 0


@pytest.mark.loops("trio")
def test_during_an_unload(start):
    assert start(unload).finish() == (0, "")


async def allocate(open_device):
    async with open_device() as device:
        kernels, errors, kept = await load_kernels(device), [], []

        async def grow(memory):
            kept.append(await device.empty(65 << 20, "u1", memory=memory))  # a slab of its own

        for spare in range(3):
            with only_descriptors_left(spare):
                errors += [await outcome(grow(memory)) for memory in ("host", "device")]
        assert_typed(device, errors)
        await grow("host")
        await grow("device")
        for buffer in kept:
            device.queue.fill(buffer[-1], 5)
            assert await device.queue.read(buffer[-1]) == 5
        await assert_works(device, kernels)
        statistics = device.statistics()
        assert (statistics.recoveries, statistics.live_buffers) == (0, len(kept))


@pytest.mark.loops("asyncio")
def test_during_an_allocation(start):
    assert start(allocate).finish() == (0, "")
