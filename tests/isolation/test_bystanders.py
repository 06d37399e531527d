"""Work gets done beside a queue that keeps faulting or printing, and beside a stopped engine."""

import contextlib
import os
import signal
import threading

import anyio
import numpy as np
import pytest

import asyncrt
from stress.common import outcome
from stress.kernels import ONE, load_kernels

from .helpers import assert_works, until

FLOOD = r"""
__global__ void flood(int lines) {
    for (int i = 0; i < lines; ++i) printf("thread %d, line %d: %f\n", threadIdx.x, i, i * .5);
}
"""


@contextlib.asynccontextmanager
async def repeated_faults(device, kernels):
    """A task launches a faulting kernel again as soon as it has failed."""
    queue, faulted, enough = device.create_queue(), anyio.Event(), anyio.Event()

    async def retry():
        while not enough.is_set():
            error = await outcome(queue.launch(kernels["poke"], None, 0, **ONE))
            assert type(error) is asyncrt.MemoryFaultError
            faulted.set()

    with anyio.fail_after(90):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(retry)
            await faulted.wait()
            yield
            enough.set()


@pytest.mark.isolated
async def test_a_compile_finishes_under_repeated_faults(device):
    kernels = await load_kernels(device)
    async with repeated_faults(device, kernels):
        compiled = [await load_kernels(device) for _ in range(3)]
    for each in compiled:
        await assert_works(device, each)


@pytest.mark.isolated
async def test_large_transfers_finish_under_repeated_faults(device):
    kernels, data = await load_kernels(device), np.arange(20 << 20, dtype="i4")
    async with repeated_faults(device, kernels):
        buffer = await device.empty(data.shape, data.dtype)
        await device.queue.write(buffer, data)
        found = await device.queue.read(buffer)
    assert np.array_equal(found, data)


@pytest.mark.options(echo=False)
async def test_a_launch_overtakes_another_queues_flood_of_output(device):
    kernels, module = await load_kernels(device), await device.compile(FLOOD)
    x, threads, lines = await device.zeros(1, "i4"), 256, 200
    await device.queue.launch(kernels["add"], x, 1, 1, **ONE)
    flood = device.create_queue().launch(module["flood"], lines, grid=1, block=threads)
    await until(lambda: flood.output)
    for _ in range(3):
        await device.queue.launch(kernels["add"], x, 1, 1, **ONE)
    assert await device.queue.read(x) == 4
    assert flood.output.count("\n") < threads * lines
    await flood
    assert flood.output.count("\n") == threads * lines


@pytest.mark.isolated
async def test_a_cooperative_launch_asks_the_engine_nothing(device, engines):
    kernels, x = await load_kernels(device), await device.zeros(1, "i4")
    (engine,), rescued, launches = engines(), threading.Event(), []

    def rescue():
        rescued.set()
        os.kill(engine, signal.SIGCONT)

    os.kill(engine, signal.SIGSTOP)
    (timer := threading.Timer(10, rescue)).start()
    try:
        await until(lambda: is_stopped(engine))
        with pytest.raises(asyncrt.LaunchConfigError, match="cooperative"):
            device.queue.launch(kernels["add"], x, 1, 1, grid=10**6, block=32, cooperative=True)
        if device.info.backend == "cuda":  # the others refuse every one
            launches.append(device.queue.launch(kernels["add"], x, 1, 1, cooperative=True, **ONE))
        assert not rescued.is_set()
    finally:
        timer.cancel()
        os.kill(engine, signal.SIGCONT)
    assert await device.queue.read(x) == len(launches)


def is_stopped(pid):
    with open(f"/proc/{pid}/stat") as file:
        return file.read().rpartition(")")[2].split()[0] == "T"
