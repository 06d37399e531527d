"""An awaited replay of small kernels, against CuPy's blocking launch of the same graph.

How long a small kernel takes depends on its buffer's address. So one more pair of graphs
gives each step another address.
"""

import cupy as cp
import numpy as np

import asyncrt

from .common import SOURCE, N, Subject, interleaved, now, open_subjects, timed_blocking
from .peers import CuPy

SIZES, COUNT, ROUNDS = (1, 10, 100), 200, 50
SPREAD, SPREAD_SHAPE = "100, at as many addresses", (100, 1 << 14)


def captured(cupy, arrays):
    stream = cupy.stream
    cp.cuda.Device().synchronize()
    stream.begin_capture()
    for x in arrays:
        cupy.scale((1,), (N,), (np.float32(1), x, np.int32(N)), stream=stream)
    graph = stream.end_capture()

    def launch():
        graph.launch(stream)
        stream.synchronize()

    return timed_blocking(launch, COUNT)


def replayed(subject, buffers, *, updated=False):
    queue, graph, x = subject.queue, subject.device.create_graph(), subject.x
    steps = [graph.launch(subject.scale, 1.0, each, N, grid=1, block=N) for each in buffers]
    step = steps[len(steps) // 2]

    async def measure():
        samples = []
        for turn in range(COUNT):
            start = now()
            if updated:
                step.update(1.0, x, N - turn % 2)
            await queue.replay(graph)
            samples.append((now() - start) / 1000)
        return samples

    return measure


async def run(report):
    cupy = CuPy()
    async with (
        open_subjects() as usual,
        asyncrt.open_device("cuda", isolated=True, locate_faults=False) as device,
    ):
        unlocating = Subject(device, await device.compile(SOURCE), await device.zeros(N, "f4"))
        unlocating.name += ", not locating"
        subjects = [*usual, unlocating]
        measures = {("CuPy, blocking", size): captured(cupy, [cupy.x] * size) for size in SIZES}
        theirs = cp.zeros(SPREAD_SHAPE, "f4")
        measures["CuPy, blocking", SPREAD] = captured(cupy, list(theirs))
        for subject in subjects:
            name, x = subject.name, subject.x
            measures |= {(name, size): replayed(subject, [x] * size) for size in SIZES}
            measures[f"{name}, updated", 100] = replayed(subject, [x] * 100, updated=True)
            rows = await subject.device.zeros(SPREAD_SHAPE, "f4")
            measures[name, SPREAD] = replayed(subject, [rows[i : i + 1] for i in range(100)])
        samples = await interleaved(measures, ROUNDS)

    median = {key: np.median(each) for key, each in samples.items()}
    for (name, size), value in median.items():
        report.figure(f"{name}: a graph of {size}", value, "us")
    for name in (subject.name for subject in subjects):
        for size in *SIZES, SPREAD:
            ratio = median[name, size] / median["CuPy, blocking", size]
            report.target(f"{name}: a graph of {size} / CuPy's", ratio, at_most=1.05)
        ratio = median[f"{name}, updated", 100] / median[name, 100]
        report.target(f"{name}: an update and a replay / a replay", ratio, at_most=1.2)
