"""Ways of using a device whose time should be linear in `n`. growth.py times them, on asyncio."""

import asyncio
import contextlib
import time

import numpy as np

import asyncrt

from .portable import ONE, expect_error

PATTERNS = {}


def pattern(function):
    PATTERNS[function.__name__] = function
    return function


class Workbench:
    """What a pattern works with. Its time runs from its call of `start` until it returns."""

    def __init__(self, device, module):
        self.device, self.queue, self.module = device, device.queue, module
        self.others = [device.create_queue() for _ in range(4)]
        self._increment, self._fail_if = module["increment"], module["fail_if"]

    async def time(self, pattern, n):
        """In seconds of this thread's processor time. It leaves nothing pending."""
        self.x = await self.device.zeros(4, "i4")
        async with contextlib.AsyncExitStack() as self.afterwards:
            await pattern(self, n)
            spent = time.thread_time() - self._start
        await self.device.synchronize()
        return spent

    def start(self):
        self._start = time.thread_time()

    def increment(self, x):
        return self.queue.launch(self._increment, x, grid=1, block=1)

    def fail(self, x, fails=True):
        return self.queue.launch(self._fail_if, x, int(fails), grid=1, block=1)

    def hold(self, queue):
        """Holds what follows on the queue until the signal is set, or the pattern has returned."""
        gate = self.device.create_signal()
        queue.barrier(gate.reaches(1))
        self.afterwards.callback(gate.set, 1)
        return gate

    async def spoiled_rows(self, n):
        """Rows that one launch has spoiled, and that launch, whose failure is not yet received."""
        rows = await self.device.zeros((n, 4), "i4")
        failed = self.fail(rows)
        await self.queue.barrier()
        return rows, failed


async def receive(failed):
    await expect_error(failed, asyncrt.KernelAssertionError)


async def _write_launch_read(bench, n, outs):
    arrays = np.zeros((n, 4), "i4")
    bench.start()
    for array, out in zip(arrays, outs, strict=True):
        bench.queue.write(bench.x, array)
        bench.increment(bench.x)
        bench.queue.read(bench.x, out)
    await bench.device.synchronize()


@pattern
async def write_read(bench, n):
    await _write_launch_read(bench, n, np.zeros((n, 4), "i4"))


@pattern
async def write_read_without_out(bench, n):
    await _write_launch_read(bench, n, [None] * n)


@pattern
async def free_while_pending(bench, n):
    """The pending launches use none of the buffers that are freed."""
    buffers = [await bench.device.empty(4, "i4") for _ in range(n)]
    gate = bench.hold(bench.queue)
    for _ in range(n):
        bench.increment(bench.x)
    bench.start()
    for buffer in buffers:
        buffer.free()
    gate.set(1)
    await bench.device.synchronize()


@pattern
async def fail_each_row(bench, n):
    rows = await bench.device.zeros((n, 4), "i4")
    bench.start()
    for failed in [bench.fail(row) for row in rows]:
        await receive(failed)


@pattern
async def launch_on_spoiled_rows(bench, n):
    rows, failed = await bench.spoiled_rows(n)
    bench.start()
    dependants = [bench.increment(row) for row in rows]
    await bench.queue.barrier()
    await receive(failed)
    await expect_error(dependants[-1], asyncrt.DependencyError)


@pattern
async def fill_spoiled_rows(bench, n):
    rows, failed = await bench.spoiled_rows(n)
    bench.start()
    fills = [bench.queue.fill(row, 0) for row in rows]
    await fills[-1]
    await receive(failed)


@pattern
async def fill_spoiled_shuffled(bench, n):
    rows, failed = await bench.spoiled_rows(n)
    order = np.random.default_rng(0).permutation(n).tolist()
    bench.start()
    for index in order:
        await bench.queue.fill(rows[index], 0)
    await receive(failed)


@pattern
async def accept_while_held(bench, n):
    bench.hold(bench.others[0])
    bench.start()
    for _ in range(n):
        await receive(bench.fail(bench.x))
        bench.x.accept()


@pattern
async def fail_and_go_on(bench, n):
    bench.start()
    for _ in range(n):
        await receive(bench.fail(bench.x))
        await bench.increment(bench.x)


@pattern
async def fail_while_held(bench, n):
    bench.hold(bench.others[0])
    await fail_and_go_on(bench, n)


@pattern
async def chain(bench, n):
    last, kernel = None, bench.module["increment"]
    bench.start()
    for i in range(n):
        last = bench.others[i % len(bench.others)].launch(kernel, bench.x, after=last, **ONE)
    await last


@pattern
async def fan_in(bench, n):
    bench.start()
    await bench.others[0].barrier([bench.increment(bench.x) for _ in range(n)])


@pattern
async def cancel_all(bench, n):
    rows = await bench.device.zeros((n, 4), "i4")
    gate = bench.hold(bench.queue)
    launches = [bench.increment(row) for row in rows]
    bench.start()
    for launch in launches:
        launch.cancel()
    gate.set(1)
    await bench.device.synchronize()


@pattern
async def fill_then_cancel(bench, n):
    gate = bench.hold(bench.queue)
    bench.start()
    for _ in range(n):
        bench.queue.fill(bench.x, 0)
        bench.increment(bench.x).cancel()
    gate.set(1)
    await bench.device.synchronize()


@pattern
async def detached_failures(bench, n):
    """One launch in ten fails, and the next fill mends its buffer."""
    reads = []
    bench.start()
    for i in range(n):
        bench.queue.fill(bench.x, 0)
        bench.fail(bench.x, i % 10 == 0).detach()
        reads.append(bench.queue.read(bench.x))
    await bench.device.synchronize()


@pattern
async def fragmented_pool(bench, n):
    """The later buffers fit none of the holes that dropping every other one has left."""
    bench.start()
    buffers = [await bench.device.zeros(100 + i % 900, "i4") for i in range(n)]
    del buffers[::2]
    for _ in range(n // 2):
        buffers.append(await bench.device.empty(2000, "i4"))


@pattern
async def signals(bench, n):
    """Each is given to a launch, and has a wait that stays unmet."""
    bench.start()
    gates = [bench.device.create_signal(1) for _ in range(n)]
    pairs = [(bench.queue.launch(bench.module["hold"], g, **ONE), g.reaches(2)) for g in gates]
    waits = [wait for _, wait in pairs]
    for launch, _ in pairs:
        await launch

    @bench.afterwards.push_async_callback
    async def meet_the_waits():
        for gate in gates:
            gate.set(2)
        for wait in waits:
            await wait


@pattern
async def calls(bench, n):
    bench.start()
    for _ in range(n):
        bench.queue.call(int)
    await bench.device.synchronize()


@pattern
async def synchronizing_tasks(bench, n):
    async def task():
        bench.increment(bench.x)
        await bench.device.synchronize()

    bench.start()
    await asyncio.gather(*(task() for _ in range(n)))
