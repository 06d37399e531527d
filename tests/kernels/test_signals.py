"""Signals and time, as a kernel sees them."""

import numpy as np
import pytest

import asyncrt

SOURCE = """
__global__ void count(asyncrt::signal total, long long amount) { total.add(amount); }
__global__ void highest(asyncrt::signal top) { top.set(blockIdx.x * blockDim.x + threadIdx.x); }
__global__ void failing(asyncrt::signal given) { assert(false); }

__global__ void echo(asyncrt::signal asked, asyncrt::signal answered, volatile int* box, int n) {
    for (int i = 1; i <= n; ++i) {
        asked.wait(i);
        box[1] = 2 * box[0];
        answered.set(i);
    }
}

__global__ void gated(asyncrt::signal waiting, asyncrt::signal gate, int* passed) {
    waiting.add();
    gate.wait(1);
    *passed = 1;
}

__global__ void abandoned(asyncrt::signal gate) {
    if (threadIdx.x == 0) {
        asyncrt::sleep(1000000);
        asyncrt::raise(1);
    }
    gate.wait(1);
}

__global__ void nap(unsigned long long ns, unsigned long long* spent) {
    auto start = asyncrt::now();
    asyncrt::sleep(ns);
    *spent = asyncrt::now() - start;
}
"""
ONE = {"grid": 1, "block": 1}


@pytest.mark.both_paths
async def test_many_threads_add_and_set_and_the_value_only_grows(device):
    module = await device.compile(SOURCE)
    total, top = device.create_signal(5), device.create_signal()
    await device.queue.launch(module["count"], total, 3, threads=1024)
    await device.queue.launch(module["highest"], top, threads=1024)
    await device.queue.launch(module["highest"], top, threads=256)
    with pytest.raises(asyncrt.KernelAssertionError, match="not negative"):
        await device.queue.launch(module["count"], total, -1, **ONE)
    assert (total.value, top.value) == (5 + 3 * 1024, 1023)


@pytest.mark.both_paths
async def test_a_signal_carries_the_writes_before_it_in_both_directions(device):
    echo = (await device.compile(SOURCE))["echo"]
    asked, answered = device.create_signal(), device.create_signal()
    box = await device.zeros(2, "i4", memory="host")
    shared = box.numpy()
    launch = device.queue.launch(echo, asked, answered, box, 50, **ONE)
    for i in range(1, 51):
        shared[0] = i
        asked.set(i)
        await answered.reaches(i)
        assert shared[1] == 2 * i
    await launch


async def start_waiting(device, module, gate):
    waiting, passed = device.create_signal(), await device.zeros(1, "i4")
    launch = device.queue.launch(module["gated"], waiting, gate, passed, grid=1, block=64)
    await waiting.reaches(64)
    return launch, passed


@pytest.mark.both_paths
async def test_wait_honours_cancel(device):
    launch, passed = await start_waiting(
        device, await device.compile(SOURCE), device.create_signal()
    )
    launch.cancel()
    with pytest.raises(asyncrt.OperationCancelledError):
        await launch
    assert await device.queue.read(passed) == [0]


async def test_wait_ends_when_a_launch_that_was_given_the_signal_fails(device):
    module, gate, queue = (
        await device.compile(SOURCE),
        device.create_signal(),
        device.create_queue(),
    )
    launch, passed = await start_waiting(device, module, gate)
    with pytest.raises(asyncrt.KernelAssertionError):
        await queue.launch(module["failing"], gate, **ONE)
    with pytest.raises(asyncrt.DependencyError) as caught:
        await launch
    assert isinstance(caught.value.__cause__, asyncrt.KernelAssertionError)
    passed.accept()
    assert await device.queue.read(passed) == [0]


async def test_wait_ends_when_its_own_launch_fails(device):
    abandoned = (await device.compile(SOURCE))["abandoned"]
    with pytest.raises(asyncrt.KernelRaisedError):
        await device.queue.launch(abandoned, device.create_signal(), grid=1, block=128)


async def test_sleep_lasts_at_least_as_long_as_asked(device):
    nap = (await device.compile(SOURCE))["nap"]
    asked = np.array([0, 1000, 3_000_000])
    spent = await device.zeros(3, "u8")
    for i, ns in enumerate(asked):
        device.queue.launch(nap, int(ns), spent[i : i + 1], **ONE)
    assert (await device.queue.read(spent) >= asked).all()
