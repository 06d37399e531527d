"""The longest that asyncrt keeps the event loop from a 1 ms ticker, in its heaviest moments.

Setting a case up, and dropping its arrays, are the program's own work, and are not timed. The
garbage collector runs as it does in any program.
"""

import contextlib
import gc
import time

import anyio
import numpy as np

import asyncrt

from .common import now
from .portable import ONE, SOURCE, expect_error, open_device, subject_name

FLOODS = r"""
__global__ void print(int lines) {
    for (int i = 0; i < lines; i++) printf("thread %d step %d value %f\n", threadIdx.x, i, i * .5);
}
__global__ void ask(int calls) {
    for (int i = 0; i < calls; i++) asyncrt::hostcall<int>("count", i);
}
"""
TARGET = 20  # ms
BLOCK, LINES = 256, 4
GIVING_BACK = 1  # seconds within which a pool returns idle memory, which is a part of freeing it


class Ticker:
    def __init__(self, report, name):
        self.report, self.name = report, name
        self._worst = 0.0, 0.0  # a delay, and the processor time of the loop's thread in it

    async def run(self):
        wall, processor = now(), time.thread_time_ns()
        while True:
            await anyio.sleep(0.001)
            earlier = wall, processor
            wall, processor = now(), time.thread_time_ns()
            gap = (wall - earlier[0]) / 1e6 - 1, (processor - earlier[1]) / 1e6
            self._worst = max(self._worst, gap)

    async def _let_tick(self):
        # One sleep is not enough: after a stall it can end together with the ticker's, and first.
        for _ in range(3):
            await anyio.sleep(0.002)

    async def start(self):
        await self._let_tick()
        self._worst = 0.0, 0.0

    async def stop(self, case, at_most=TARGET):
        await self._let_tick()
        delay, busy = self._worst
        unit = f"ms  (loop busy {busy:.0f})"
        self.report.target(f"{self.name}, {case}", delay, at_most=at_most, unit=unit)

    @contextlib.asynccontextmanager
    async def during(self, case, at_most=TARGET):
        await self.start()
        yield
        await self.stop(case, at_most)


class Interruption(Exception):
    pass


async def opening(ticker, settings):
    """It comes first, since the first opening in a process does the most."""
    await ticker.start()
    async with open_device(settings):
        await ticker.stop("opening a device")


async def buffers(ticker, settings):
    size, amount = settings.mebibytes << 20, f"{settings.mebibytes:,} MiB"
    async with open_device(settings) as device:
        for memory in ("host", "device"):
            async with ticker.during(f"allocating {amount} of {memory} memory"):
                buffer = await device.empty(size, "u1", memory=memory)
            await device.queue.fill(buffer, 1)
            async with ticker.during(f"freeing {amount} of {memory} memory"):
                buffer.free()
                await anyio.sleep(GIVING_BACK)

        array = np.ones(size // 8, "f8")
        async with ticker.during(f"converting {amount} from f8 to f4"):
            converted = await device.array(array, "f4")
        assert await device.queue.read(converted[-1:]) == 1
        buffer = await device.empty(array.shape, "f8")
        async with ticker.during(f"writing {amount}"):
            await device.queue.write(buffer, array)
        del array
        async with ticker.during(f"reading {amount}"):
            array = await (read := device.queue.read(buffer))
        assert array[0] == array[-1] == 1
        del array, read

        pinned = await device.zeros(size, "u1", memory="host")
        await ticker.start()
    del buffer, converted, pinned  # whatever closing has left to their finalizers counts too
    await ticker.stop("closing with large buffers")


async def floods(ticker, settings):
    calls, threads = 0, settings.blocks * BLOCK

    def count(number):
        nonlocal calls
        calls += 1
        return number

    async with open_device(settings) as device:
        module = await device.compile(FLOODS, hostcalls={"count": count})
        increment, x = (await device.compile(SOURCE))["increment"], await device.zeros(1, "i4")
        other = device.create_queue()
        await other.launch(increment, x, **ONE)

        async def flood(case, kernel, repeats):
            waits = []
            async with ticker.during(case):
                launch = device.queue.launch(kernel, repeats, grid=settings.blocks, block=BLOCK)
                while not (waits and launch.done):
                    start = now()
                    await other.launch(increment, x, **ONE)
                    waits.append((now() - start) / 1e6)
                    await anyio.sleep(0.005)
                await launch
            name = f"{ticker.name}, {case}: another queue's wait"
            ticker.report.target(name, max(waits), at_most=TARGET, unit="ms")
            return launch

        printed = await flood(f"{threads * LINES:,} printfs", module["print"], LINES)
        assert printed.output.startswith("thread ")
        await flood(f"{threads:,} hostcalls", module["ask"], 1)
        assert calls == threads


async def pile_up(queue, count, fault=False):
    """Launches behind a running kernel. Returns its gate, that kernel's launch, and the last."""
    device = queue.device
    module, x = await device.compile(SOURCE), await device.zeros(1, "i4")
    gate, increment = device.create_signal(), module["increment"]
    first = queue.launch(module["hold_then_store"], gate, x, None if fault else x, **ONE)
    for _ in range(count):
        last = queue.launch(increment, x, grid=1, block=1)
    assert not first.done, "the kernel at the head ended too soon"
    return gate, first, last


async def closes(ticker, settings):
    backlog = f"by an exception, {settings.queued:,} queued"
    with contextlib.suppress(Interruption):
        async with open_device(settings) as device:
            with contextlib.suppress(Interruption):
                async with device.create_queue() as queue:
                    *_, last = await pile_up(queue, settings.queued)
                    await ticker.start()
                    raise Interruption
            await device.synchronize()
            assert last.done
            await ticker.stop(f"closing a queue {backlog}")

            *_, last = await pile_up(device.queue, settings.queued)
            await ticker.start()
            raise Interruption
    await ticker.stop(f"closing a device {backlog}")
    assert last.done


async def fault(ticker, settings):
    """It comes last, since without isolation it ends CUDA for the process."""
    with contextlib.suppress(Interruption):
        async with open_device(settings) as device:
            gate, first, last = await pile_up(device.queue, settings.queued, fault=True)
            async with ticker.during(f"a fault, {settings.queued:,} queued"):
                gate.set(1)
                await expect_error(first, asyncrt.HardwareFaultError)
                await expect_error(last, asyncrt.AsyncRTError)
                if device.isolated:
                    await device.zeros(1, "i4")  # which waits for the new engine
            raise Interruption  # an ordinary close would raise the other launches' failures


GROUPS = {group.__name__: group for group in (opening, buffers, floods, closes, fault)}


async def run(report, settings):
    ticker = Ticker(report, subject_name(settings))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ticker.run)
        async with ticker.during("nothing going on", at_most=None):
            await anyio.sleep(0.5)
        # The package loads its modules at the first use of a public name. That blocks as any
        # import does, so it has no target.
        async with ticker.during("importing, at the first use of a name", at_most=None):
            assert asyncrt.open_device
        for name, group in GROUPS.items():
            if name in settings.stalls:
                gc.collect()  # what the group before has left
                await group(ticker, settings)
        tasks.cancel_scope.cancel()
