"""From launching a kernel with a bad address until the next launch has finished."""

import contextlib

import anyio
import cupy
import numpy as np

import asyncrt

from .common import SCALE_SOURCE, N, interleaved, now
from .recovery import restart

SOURCE = f"""{SCALE_SOURCE}
extern "C" __global__ void nap() {{ asyncrt::sleep(100'000'000); }}
extern "C" __global__ void weigh(const float* weights, float* x) {{
    x[threadIdx.x] *= weights[threadIdx.x];
}}
"""
MODULES, BUFFERS, BUFFER_BYTES = 200, 1000, 1 << 20
ROUNDS = 7
STANDBY, STANDBY_WITH_LINE, WITH_LINE, NEITHER = CASES = {
    "a standby": {"standby": True},
    "a standby, with the line": {"standby": True, "locate_faults": True},
    "no standby, with the line": {},
    "no standby, no line": {"locate_faults": False},
}
TARGETS = {STANDBY: 0.05, STANDBY_WITH_LINE: 0.25, WITH_LINE: 0.45}


class Subject:
    async def open(self, stack, options, crowded=False):
        self.has_standby = options.get("standby", False)
        self.locates = options.get("locate_faults", not self.has_standby)
        opening = asyncrt.open_device("cuda", isolated=True, **options)
        device = self.device = await stack.enter_async_context(opening)
        self.module, self.x = await device.compile(SOURCE), await device.zeros(N, "f4")
        self.held = []
        for number in range(1, MODULES if crowded else 0):
            self.held.append(await device.compile(f"{SOURCE}// module {number}"))
        for _ in range(1, BUFFERS if crowded else 0):
            self.held.append(await device.empty(BUFFER_BYTES, "u1"))
        return self

    async def settle(self):
        while self.has_standby and not self.device.statistics().standby_ready:
            await anyio.sleep(0.01)

    async def recover(self, blocks=1, block=N):
        queue, scale = self.device.queue, self.module["scale"]
        await self.settle()
        start = now()
        try:
            await queue.launch(scale, 1.0, None, blocks * block, grid=blocks, block=block)
        except asyncrt.MemoryFaultError as fault:
            await queue.launch(scale, 1.0, self.x, N, grid=1, block=N)
            taken = (now() - start) / 1e6
            assert bool(fault.line) == self.locates, vars(fault)
        else:
            raise AssertionError("a null pointer did not fault")
        await self.settle()  # so that no engine starts or ends during another's turn
        await anyio.sleep(0.1)
        return [taken]

    async def time_out(self, blocks, block, timeout=0.1):
        queue, start = self.device.queue, now()
        try:
            await queue.launch(self.module["nap"], grid=blocks, block=block, timeout=timeout)
        except asyncrt.KernelTimeoutError as error:
            await queue.launch(self.module["scale"], 1.0, self.x, N, grid=1, block=N)
            assert error.line, vars(error)
        return (now() - start) / 1e6 - timeout * 1e3


async def measure_recoveries(report):
    async with contextlib.AsyncExitStack() as stack:
        subjects = {name: await Subject().open(stack, each) for name, each in CASES.items()}
        for name in TARGETS:
            subjects[f"{name}, crowded"] = await Subject().open(stack, CASES[name], crowded=True)
        measures = {name: each.recover for name, each in subjects.items()} | {"CuPy": restart}
        time = {name: np.median(x) for name, x in (await interleaved(measures, ROUNDS)).items()}
        (full,) = await subjects[WITH_LINE].recover(blocks=100_000, block=256)
        hang = await subjects[WITH_LINE].time_out(blocks=100_000, block=256)
    report.figure("restarting a minimal CuPy program", time["CuPy"], "ms")
    for name in CASES:
        report.figure(name, time[name], "ms")
        report.target(f"{name} / restart", time[name] / time["CuPy"], at_most=TARGETS.get(name))
    for name in TARGETS:
        title = f"{name}: {MODULES} modules, {BUFFERS:,} buffers / one"
        report.target(title, time[f"{name}, crowded"] / time[name], at_most=1.3)
    report.figure(f"{WITH_LINE}, of a kernel that fills the GPU", full, "ms")
    report.figure("likewise, from its timeout, of one that hangs", hang, "ms")


async def measure_launches(report):
    """Two devices of each kind, since where an engine's threads land moves its latency a little."""

    def launches(subject, weights, **options):
        queue, kernel, x = subject.device.queue, subject.module["weigh"], subject.x

        async def measure():
            samples = []
            for _ in range(1000):
                start = now()
                await queue.launch(kernel, weights, x, grid=1, block=N, **options)
                samples.append((now() - start) / 1000)
            return samples

        return measure

    measures = {}
    async with contextlib.AsyncExitStack() as stack:
        for copy in range(2):
            for name, everything in (STANDBY_WITH_LINE, True), (NEITHER, False):
                subject = await Subject().open(stack, CASES[name])
                weights = await subject.device.array(np.ones(N, "f4"), readonly=everything)
                measures[everything, copy] = launches(subject, weights, idempotent=everything)
        samples = await interleaved(measures, 50)
    on, off = (np.median([samples[each, 0], samples[each, 1]]) for each in (True, False))
    report.figure("an awaited launch, isolated", off, "µs")
    report.target(
        "with a standby, the line, idempotent, read-only / without", on / off, at_most=1.03
    )


async def measure_memory(report):
    taken = {}
    for name in NEITHER, WITH_LINE, STANDBY:
        await anyio.sleep(0.3)
        free, _ = cupy.cuda.runtime.memGetInfo()
        async with contextlib.AsyncExitStack() as stack:
            await (await Subject().open(stack, CASES[name])).settle()
            taken[name] = (free - cupy.cuda.runtime.memGetInfo()[0]) / 2**20
    report.figure("GPU memory of a standby", taken[STANDBY] - taken[NEITHER], "MiB")
    report.figure("GPU memory of locating", taken[WITH_LINE] - taken[NEITHER], "MiB")


async def run(report):
    await measure_memory(report)
    await measure_launches(report)
    await measure_recoveries(report)
