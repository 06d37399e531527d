"""Memory stays flat and time linear. Time is counted in lines of Python, which no load changes."""

import contextlib
import gc
import os
import sys
import tracemalloc
import weakref

import pytest

import asyncrt
from benchmarks.patterns import PATTERNS, Workbench
from benchmarks.portable import SOURCE, unlogged

from .kit import hold, load_kit, raised

PACKAGE = os.path.dirname(asyncrt.__file__) + os.sep
FEW = 30
ROUNDS = 250
BYTES_A_ROUND = 80  # an operation or a failure that is kept takes several hundred


class LineCounter:
    """Counts the lines that asyncrt executes in this thread, from `start` to the block's end."""

    def __enter__(self):
        self.lines, self._earlier = 0, sys.gettrace()
        return self

    def start(self):
        sys.settrace(self._trace)

    def _trace(self, frame, event, argument):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        self.lines += event == "line"
        return self._trace

    def __exit__(self, *details):
        sys.settrace(self._earlier)


async def growth_in_bytes(one_round):
    """What each further round leaves allocated."""
    for _ in range(50):
        await one_round()
    with contextlib.ExitStack() as stack:
        if not tracemalloc.is_tracing():
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
        gc.collect()
        before = tracemalloc.get_traced_memory()[0]
        for _ in range(ROUNDS):
            await one_round()
        gc.collect()
        return (tracemalloc.get_traced_memory()[0] - before) / ROUNDS


@pytest.mark.parametrize("links", [1, 2], ids=["after ended work", "after pending work"])
async def test_a_chain_keeps_no_ended_operations(device, links):
    kit, x, last = await load_kit(device), await device.zeros(1, "i4"), None
    queues = [device.create_queue() for _ in range(links)]

    async def extend():
        nonlocal last
        for queue in queues:
            last = kit.increment(x, on=queue, after=last)
        await last

    assert await growth_in_bytes(extend) < BYTES_A_ROUND
    assert await device.queue.read(x) > links * ROUNDS


async def test_an_ended_operation_keeps_nothing_of_what_it_came_after(device):
    kit, x = await load_kit(device), await device.zeros(1, "i4")
    read = device.queue.read(x)
    dependants = [kit.nothing(after=read), device.queue.barrier(read)]
    dependants.append(device.queue.call(int, after=read))
    result = weakref.ref(await read)
    await device.synchronize()
    del read, x
    gc.collect()
    assert result() is None
    assert device.statistics().live_buffers == 0
    assert all(each.done for each in dependants)


@pytest.mark.loops("trio")
@pytest.mark.parametrize("handling", ["awaited", "accepted", "detached and overwritten"])
async def test_handled_failures_do_not_pile_up_while_other_work_is_pending(device, handling):
    kit, x, other = await load_kit(device), await device.zeros(1, "i4"), device.create_queue()
    release, pending = hold(other), kit.increment(await device.zeros(1, "i4"), on=other)

    async def fail_and_go_on():
        failed = kit.spoil(x)
        if handling == "awaited":
            await raised(failed)
        else:
            failed.detach()
            x.accept() if handling == "accepted" else device.queue.fill(x, 0)
        await kit.increment(x)

    with unlogged():
        assert await growth_in_bytes(fail_and_go_on) < BYTES_A_ROUND
    assert not pending.done
    release()


async def test_a_spoiled_buffer_costs_unrelated_launches_nothing(device):
    kit, other = await load_kit(device), device.create_queue()
    x, spoiled = await device.zeros(1, "i4"), await device.zeros(1, "i4")
    increment = kit.module["increment"]

    async def fewest_lines():
        counts = []
        for _ in range(20):
            with LineCounter() as counter:
                counter.start()
                launch = device.queue.launch(increment, x, grid=1, block=1)
            counts.append(counter.lines)
            await launch
        return min(counts)

    before = await fewest_lines()
    with unlogged():
        kit.spoil(spoiled, on=other).detach()
        await other.synchronize()
    assert await fewest_lines() == before
    await raised(other.read(spoiled), asyncrt.DependencyError)


async def count_lines(bench, pattern, n):
    counter = LineCounter()
    bench.start = lambda: (Workbench.start(bench), counter.start())

    async def counted(bench, n):
        with counter:
            await pattern(bench, n)

    await bench.time(counted, n)
    return counter.lines


@pytest.mark.loops("asyncio")  # as the patterns are written
@pytest.mark.parametrize("name", PATTERNS)
async def test_ten_times_the_work_takes_at_most_twelve_times_the_lines(device, name):
    bench, few, many = Workbench(device, await device.compile(SOURCE)), [], []
    with unlogged():
        await bench.time(PATTERNS[name], FEW)
        # How often the host has to sleep or poll varies, and a square would show in every turn.
        for _ in range(5):
            few.append(await count_lines(bench, PATTERNS[name], FEW))
            many.append(await count_lines(bench, PATTERNS[name], 10 * FEW))
            if min(many) <= 12 * max(few):
                break
    assert 0 < min(many) <= 12 * max(few)
