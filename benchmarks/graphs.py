"""An awaited replay of small kernels, against CuPy's blocking launch of the same graph."""

import numpy as np

from .common import N, interleaved, now, open_subjects, timed_blocking
from .peers import CuPy

SIZES, COUNT, ROUNDS = (1, 10, 100), 200, 50


def captured(cupy, size):
    stream = cupy.stream
    stream.begin_capture()
    for _ in range(size):
        cupy.launch()
    graph = stream.end_capture()

    def launch():
        graph.launch(stream)
        stream.synchronize()

    return timed_blocking(launch, COUNT)


def replayed(subject, size, *, updated=False):
    queue, graph, x = subject.queue, subject.device.create_graph(), subject.x
    steps = [graph.launch(subject.scale, 1.0, x, N, grid=1, block=N) for _ in range(size)]
    step = steps[size // 2]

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
    async with open_subjects() as subjects:
        measures = {("CuPy, blocking", size): captured(cupy, size) for size in SIZES}
        for subject in subjects:
            measures |= {(subject.name, size): replayed(subject, size) for size in SIZES}
            measures[f"{subject.name}, updated", 100] = replayed(subject, 100, updated=True)
        samples = await interleaved(measures, ROUNDS)

    median = {key: np.median(each) for key, each in samples.items()}
    for (name, size), value in median.items():
        report.figure(f"{name}: a graph of {size}", value, "us")
    for name in (subject.name for subject in subjects):
        for size in SIZES:
            ratio = median[name, size] / median["CuPy, blocking", size]
            report.target(f"{name}: a graph of {size} / CuPy's", ratio, at_most=1.05)
        ratio = median[f"{name}, updated", 100] / median[name, 100]
        report.target(f"{name}: an update and a replay / a replay", ratio, at_most=1.2)
