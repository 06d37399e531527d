import asyncio
import functools
import gc
import itertools
import pickle
import threading
import time

import anyio
import pytest

import asyncrt
from asyncrt import blocking
from asyncrt.testing import benchmark, inject_fault

SOURCE = """
__global__ void nap(unsigned long long ns) { asyncrt::sleep(ns); }
__global__ void count(int* calls, int limit) {
    int seen = ++*calls;
    assert(seen <= limit);
}
"""
MS = 1_000_000
# Most tests need no flush, which is slow on a simulated GPU.
BRIEFLY = {"flush_cache": False, "seconds": 0.01}


def napping(queue, kernels, ns=0):
    return lambda: queue.launch(kernels["nap"], ns, threads=1)


@pytest.fixture
def blocking_device(device_options):
    with blocking.open_device(**device_options) as device:
        yield device


@pytest.mark.parametrize("mode", [{}, {"checked": True}, {"profile": True}], ids=str)
async def test_it_times_all_that_one_call_queues(open_device, mode):
    async with open_device(**mode) as device:
        queue = device.create_queue()
        nap = napping(queue, await device.compile(SOURCE), 2 * MS)
        result = await benchmark(queue, lambda: [nap(), nap(), nap()], **BRIEFLY)
        assert 5.9 * MS <= result.min_ns <= result.median_ns <= result.max_ns
        assert result.min_ns < 200 * MS
        assert result.samples >= 5
        assert device.statistics().pending == 0
        assert pickle.loads(pickle.dumps(result)) == result


async def test_the_hosts_time_is_left_out(device):
    nap = napping(device.queue, await device.compile(SOURCE), MS)

    def submit():
        time.sleep(0.05)
        nap()
        time.sleep(0.05)
        nap()

    assert 1.9 * MS <= (await benchmark(device.queue, submit, **BRIEFLY)).median_ns < 45 * MS


async def test_the_warm_up_is_left_out(device):
    kernels, lengths = await device.compile(SOURCE), iter([500 * MS])

    def submit():
        device.queue.launch(kernels["nap"], next(lengths, 0), threads=1)

    assert (await benchmark(device.queue, submit, **BRIEFLY)).max_ns < 490 * MS


async def test_it_goes_on_for_the_seconds_given(device):
    nap, start = napping(device.queue, await device.compile(SOURCE)), time.monotonic()
    await benchmark(device.queue, nap, flush_cache=False, seconds=0.5)
    assert time.monotonic() - start >= 0.5


async def test_it_takes_more_work_than_a_queue_has_in_flight(device):
    nap = napping(device.queue, await device.compile(SOURCE), 10_000)
    result = await benchmark(device.queue, lambda: [nap() for _ in range(600)], **BRIEFLY)
    assert result.min_ns >= 5 * MS


async def test_it_takes_work_of_every_kind(device):
    queue, x = device.queue, await device.zeros(1024, "f4")
    for submit in (lambda: queue.fill(x, 1), lambda: queue.read(x), queue.barrier):
        assert (await benchmark(queue, submit, **BRIEFLY)).min_ns >= 0
    result = await benchmark(queue, lambda: queue.call(time.sleep, 0.002), **BRIEFLY)
    assert result.min_ns >= 1.9 * MS


@pytest.mark.parametrize("flush_cache", [False, True])
async def test_a_flush_takes_memory_on_a_gpu_and_gives_it_back(device, flush_cache):
    nap, live = napping(device.queue, await device.compile(SOURCE)), []

    def submit():
        live.append(device.statistics().live_bytes)
        nap()

    await benchmark(device.queue, submit, flush_cache=flush_cache, seconds=0.01)
    assert (min(live) >= 1 << 20) == (flush_cache and device.info.backend != "cpu")
    gc.collect()
    assert device.statistics().live_bytes == 0


@pytest.mark.options(echo=False)
@pytest.mark.parametrize("limit", [0, 4])
async def test_it_raises_the_works_failure(device, limit):
    kernels, calls = await device.compile(SOURCE), await device.zeros(1, "i4")

    def submit():
        device.queue.launch(kernels["count"], calls, limit, threads=1)

    with pytest.raises(asyncrt.KernelAssertionError):
        await benchmark(device.queue, submit, **BRIEFLY)
    # The buffer is now spoiled, and work that never runs must not pass for fast.
    with pytest.raises(asyncrt.DependencyError):
        await benchmark(device.queue, submit, **BRIEFLY)


@pytest.mark.isolated
async def test_it_raises_a_fault_and_works_after_the_recovery(device):
    kernels = await device.compile(SOURCE)
    nap = napping(device.queue, kernels, MS)
    with (
        inject_fault(kernels["nap"], asyncrt.MemoryFaultError),
        pytest.raises(asyncrt.MemoryFaultError),
    ):
        await benchmark(device.queue, nap, **BRIEFLY)
    assert (await benchmark(device.queue, nap, **BRIEFLY)).min_ns >= 0.9 * MS


async def test_the_queue_goes_on_after_an_exception_or_a_cancellation(device):
    nap = napping(device.queue, await device.compile(SOURCE))
    with pytest.raises(ZeroDivisionError):
        await benchmark(device.queue, lambda: [nap(), 1 / 0], **BRIEFLY)
    with anyio.CancelScope() as scope:
        await benchmark(device.queue, lambda: [nap(), scope.cancel()], **BRIEFLY)
    assert scope.cancelled_caught
    await nap()


@pytest.mark.loops("trio", "asyncio")  # one of them is a queue of an event loop
async def test_bad_arguments_are_named(device):
    queue, other = device.queue, device.create_queue()

    async def waits():
        await queue.barrier()

    for parameter, value, words in [
        ("queue", device, "such as device.queue"),
        ("submit", queue.barrier(), "is a function"),
        ("submit", waits, "is async"),
        ("submit", functools.partial(waits), "is async"),
        ("submit", lambda: waits(), "is async"),
        ("submit", lambda: None, "queued nothing on queue 'default'"),
        ("submit", other.barrier, "queued nothing on queue 'default'"),
        ("flush_cache", "no", "True or False"),
        *(("seconds", each, "above 0") for each in (0, -1, float("nan"), float("inf"), "1", None)),
    ]:
        with pytest.raises(asyncrt.ArgumentError, match=words) as caught:
            await benchmark(
                **{"queue": queue, "submit": queue.barrier, **BRIEFLY, parameter: value}
            )
        assert caught.value.parameter == parameter
    with pytest.raises(asyncrt.ArgumentError, match=r"await asyncrt\.testing\.benchmark"):
        blocking.benchmark(queue, queue.barrier)
    await other.aclose()
    with pytest.raises(asyncrt.ClosedError):
        await benchmark(other, other.barrier)


def test_blocking_leaves_out_the_hosts_time(blocking_device):
    queue, threads = blocking_device.queue, set()
    nap = napping(queue, blocking_device.compile(SOURCE), 2 * MS)

    def submit():
        threads.add(threading.current_thread())
        time.sleep(0.05)
        nap()

    assert 1.9 * MS <= blocking.benchmark(queue, submit, **BRIEFLY).median_ns < 45 * MS
    assert threads == {threading.current_thread()}


def test_blocking_lets_submit_and_other_threads_use_the_device(blocking_device):
    device, queue = blocking_device, blocking_device.queue

    def submit():
        napping(queue, device.compile(SOURCE), MS)().result(timeout=60)
        assert queue.read(device.zeros(1, "i4")).result(timeout=60) == 0
        (thread := threading.Thread(target=queue.synchronize)).start()
        thread.join(60)
        assert not thread.is_alive()

    assert blocking.benchmark(queue, submit, **BRIEFLY).min_ns >= 0.9 * MS


@pytest.mark.options(echo=False)
def test_blocking_raises_failures_and_refuses_mistakes(blocking_device):
    queue, calls = blocking_device.queue, blocking_device.zeros(1, "i4")
    count = blocking_device.compile(SOURCE)["count"]
    with pytest.raises(asyncrt.KernelAssertionError):
        blocking.benchmark(queue, lambda: queue.launch(count, calls, 3, threads=1), **BRIEFLY)
    with pytest.raises(asyncrt.ArgumentError, match="queued nothing"):
        blocking.benchmark(queue, lambda: None, **BRIEFLY)
    with pytest.raises(asyncrt.ArgumentError, match="takes a queue"):
        blocking.benchmark(None, queue.barrier)
    with pytest.raises(asyncrt.ArgumentError, match=r"use asyncrt\.blocking\.benchmark"):
        asyncio.run(benchmark(queue, queue.barrier))


@pytest.mark.options(checked=True)
@pytest.mark.parametrize("first_overrun", [0, 4])
async def test_an_overrun_is_blamed_on_the_kernel_that_is_timed(device, first_overrun):
    module = await device.compile("__global__ void poke(int* x, int i) { x[i] = 1; }")
    x, calls = await device.zeros(4, "i4"), itertools.count()

    def submit():
        device.queue.launch(module["poke"], x, 4 * (next(calls) >= first_overrun), threads=1)

    with pytest.raises(asyncrt.MemoryFaultError, match="poke wrote past the end"):
        await benchmark(device.queue, submit, flush_cache=False, seconds=1e-9)
    x.accept()
    with pytest.raises(asyncrt.MemoryFaultError):  # so guards are checked again
        await device.queue.launch(module["poke"], x, 4, threads=1)
    await device.queue.launch(module["poke"], x, 3, threads=1)


@pytest.mark.options(checked=True)
@pytest.mark.loops("trio", "asyncio")
async def test_other_work_on_the_queue_is_still_checked(device):
    module = await device.compile("__global__ void poke(int* x, int i) { x[i] = 1; }")
    x, nap = await device.zeros(4, "i4"), napping(device.queue, await device.compile(SOURCE))
    calls, sampling = itertools.count(), anyio.Event()

    def submit():
        if next(calls) == 2:  # the warm-up is over
            sampling.set()
        nap()

    async def overrun():
        await sampling.wait()
        stray = device.queue.launch(module["poke"], x, 4, threads=1)
        with pytest.raises(asyncrt.MemoryFaultError, match="poke wrote past the end"):
            await stray

    async with anyio.create_task_group() as group:
        group.start_soon(overrun)
        await benchmark(device.queue, submit, flush_cache=False, seconds=1e-9)
