"""What `launch()` costs its caller with each of its options, against a plain launch.

The kernel, the batches and the clock are those of latency.py.
"""

import functools

import numpy as np

import asyncrt

from .common import BATCH, SCALE_SOURCE, N, interleaved, now
from .portable import ONE, SOURCE, expect_error, open_device, subject_name, unlogged

ROUNDS = 100


# Each spells its keyword out, as a caller would. Passing it by `**` would cost a good part of a
# plain launch.
def plain(launch, kernel, x, _):
    for _ in range(BATCH):
        launch(kernel, 1.0, x, N, grid=1, block=N)


def with_timeout(launch, kernel, x, seconds):
    for _ in range(BATCH):
        launch(kernel, 1.0, x, N, grid=1, block=N, timeout=seconds)


def with_after(launch, kernel, x, operation):
    for _ in range(BATCH):
        launch(kernel, 1.0, x, N, grid=1, block=N, after=operation)


def with_reads(launch, kernel, x, buffer):
    for _ in range(BATCH):
        launch(kernel, 1.0, x, N, grid=1, block=N, reads=buffer)


def with_writes(launch, kernel, x, buffer):
    for _ in range(BATCH):
        launch(kernel, 1.0, x, N, grid=1, block=N, writes=buffer)


class Launcher:
    """A device, and measures of the microseconds that a launch on it costs."""

    @classmethod
    async def on(cls, device):
        self = cls()
        self.device, self.queue, self.side = device, device.queue, device.create_queue()
        self.scale = (await device.compile(SCALE_SOURCE))["scale"]
        self.module = await device.compile(SOURCE)
        self.x, self.other = await device.zeros(N, "f4"), await device.zeros(N, "i4")
        return self

    def _time(self, batch, option):
        launch, kernel, x = self.queue.launch, self.scale, self.x
        start = now()
        batch(launch, kernel, x, option)
        return [(now() - start) / BATCH / 1000]

    async def cost(self, batch, option=None):
        samples = self._time(batch, option)
        await self.queue.synchronize()
        return samples

    async def cost_after_pending(self, queue):
        gate = self.device.create_signal()
        pending = queue.launch(self.module["hold"], gate, **ONE)
        samples = self._time(with_after, pending)
        assert not pending.done, "the launch in after= ended too soon"
        gate.set(1)
        await self.queue.synchronize()
        return samples

    async def spoil_other(self):
        with unlogged():
            self.side.launch(self.module["fail_if"], self.other, 1, **ONE).detach()
            await self.side.synchronize()


async def compare(report, name, plain_measure, measures):
    samples = await interleaved({None: plain_measure} | measures, ROUNDS)
    for case in measures:
        cost, base = np.median(samples[case]), np.median(samples[None])
        report.figure(f"{name}, {case}: cost", cost, f"us  (plain {base:.2f})")
        report.target(f"{name}, {case} / plain", cost / base, at_most=2)


async def run(report, settings):
    bind, name = functools.partial, subject_name(settings)
    async with open_device(settings) as device:
        ours = await Launcher.on(device)
        await (ended := ours.queue.launch(ours.scale, 1.0, ours.x, N, grid=1, block=N))
        measures = {
            "timeout=": bind(ours.cost, with_timeout, 10),
            "after= one that has ended": bind(ours.cost, with_after, ended),
            "after= one pending on its queue": bind(ours.cost_after_pending, ours.queue),
            "after= one pending on another queue": bind(ours.cost_after_pending, ours.side),
            "reads=": bind(ours.cost, with_reads, ours.other),
            "writes=": bind(ours.cost, with_writes, ours.other),
        }
        await compare(report, name, bind(ours.cost, plain), measures)

        # The failure is on a second device, so that nothing of it slows the plain case. The two
        # take turns by themselves, so that both are as often found asleep.
        async with open_device(settings) as second:
            spoiled = await Launcher.on(second)
            await spoiled.spoil_other()
            measures = {"an unrelated buffer spoiled": bind(spoiled.cost, plain)}
            await compare(report, name, bind(ours.cost, plain), measures)
            await expect_error(spoiled.side.read(spoiled.other), asyncrt.DependencyError)
