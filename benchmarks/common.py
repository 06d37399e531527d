"""The kernels, the report and the clocks that the benchmarks share."""

import contextlib
import functools
import random
import time

import anyio
import numpy as np

import asyncrt

SCALE_SOURCE = """
extern "C" __global__ void scale(float a, float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= a;
}
"""
BUSY_SOURCE = """\
extern "C" __global__ void busy(unsigned long long ns) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < ns);
}
"""
SOURCE = SCALE_SOURCE + BUSY_SOURCE
RAISING_SOURCE = """
extern "C" __global__ void scale(float a, float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    assert(n > 0);
    if (i < n) x[i] *= a;
}
"""
N = 32
BATCH = 100  # launches whose cost is timed together: few enough that no queue fills
now = time.perf_counter_ns


class Report:
    def __init__(self):
        self.figures = {}

    def begin(self, section):
        self._section = self.figures[section] = {}
        print(f"\n== {section}", flush=True)

    def figure(self, name, value, unit):
        self._section[name] = float(value)
        print(f"{name:<66}{value:>10.2f} {unit}", flush=True)

    def target(self, name, value, *, at_most=None, at_least=None, unit="x"):
        if at_most is None and at_least is None:
            return self.figure(name, value, unit)
        met = value <= at_most if at_least is None else value >= at_least
        goal = f"<= {at_most}" if at_least is None else f">= {at_least}"
        self.figure(name, value, f"{unit}  (target {goal}: {'met' if met else 'MISSED'})")


class Subject:
    """An open device with the kernels loaded."""

    def __init__(self, device, module, x):
        self.device, self.queue, self.x = device, device.queue, x
        self.scale, self.busy = module["scale"], module["busy"]
        self.name = "asyncrt isolated" if device.isolated else "asyncrt"


@contextlib.asynccontextmanager
async def open_subjects():
    """One device that is not isolated, and one that is."""
    async with contextlib.AsyncExitStack() as stack:
        subjects = []
        for isolated in (False, True):
            device = await stack.enter_async_context(asyncrt.open_device("cuda", isolated=isolated))
            subjects.append(
                Subject(device, await device.compile(SOURCE), await device.zeros(N, "f4"))
            )
        yield subjects


async def interleaved(measures, rounds):
    """Takes turns between the measures, so that drift hits all alike. The first turn warms up.

    Each is an async function that returns a list of samples. The order is shuffled for every turn,
    since a measure can slow the one that follows it.
    """
    samples, order = {name: [] for name in measures}, random.Random(0)
    for turn in range(rounds + 1):
        for name in order.sample(list(measures), len(measures)):
            taken = await measures[name]()
            samples[name] += taken if turn else []
    return {name: np.array(taken) for name, taken in samples.items()}


def timed(step, count, pause=0.0):
    """A measure of the microseconds that `await step()` takes."""

    async def measure():
        samples = []
        for _ in range(count):
            if pause:
                await anyio.sleep(pause)
            start = now()
            await step()
            samples.append((now() - start) / 1000)
        return samples

    return measure


def timed_blocking(step, count):
    async def measure():
        samples = []
        for _ in range(count):
            start = now()
            step()
            samples.append((now() - start) / 1000)
        return samples

    return measure


async def with_ticker(work, *args):
    """Returns the work's result, and the longest that a 1 ms ticker ran late meanwhile, in ms."""
    delays = [0.0]

    async def tick():
        while True:
            start = now()
            await anyio.sleep(0.001)
            delays.append((now() - start) / 1e6 - 1)

    async with anyio.create_task_group() as group:
        group.start_soon(tick)
        result = await functools.partial(work, *args)()
        group.cancel_scope.cancel()
    return result, max(delays)
