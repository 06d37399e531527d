"""The median that `benchmark` gives, against that of Triton's `do_bench` for the same kernel.

One kernel waits for a given time. The other is bound by memory, so the cache's state matters to it.
"""

import functools

import cupy
import numpy as np
import torch
from triton.testing import do_bench

import asyncrt
from asyncrt.testing import benchmark

from .common import SOURCE, interleaved

MICROSECONDS, ELEMENTS, BLOCK, ROUNDS = (20, 100, 1000, 5000), (1 << 23, 1 << 27), 256, 3


def cases():
    """The title, the kernel's name, its arguments with a count for an array, and its grid."""
    for each in MICROSECONDS:
        yield f"waiting {each} us", "busy", [np.uint64(each * 1000)], 1
    for each in ELEMENTS:
        arguments = [np.float32(1), each, np.int32(each)]
        yield f"scaling {each >> 18} MiB", "scale", arguments, each // BLOCK


async def ours(device, name, arguments, grid):
    kernel, queue = (await device.compile(SOURCE))[name], device.queue
    given = [await device.zeros(x, "f4") if type(x) is int else x for x in arguments]
    submit = functools.partial(queue.launch, kernel, *given, grid=grid, block=BLOCK)

    async def measure():
        return [(await benchmark(queue, submit)).median_ns / 1000]

    return measure


def theirs(name, arguments, grid):
    """On the default stream, which is PyTorch's current one too."""
    given = tuple(cupy.zeros(x, "f4") if type(x) is int else x for x in arguments)
    launch = functools.partial(cupy.RawKernel(SOURCE, name), (grid,), (BLOCK,), given)

    async def measure():
        median_ms = do_bench(launch, return_mode="median")
        torch.cuda.synchronize()
        return [median_ms * 1000]

    return measure


async def run(report):
    async with (
        asyncrt.open_device("cuda") as plain,
        asyncrt.open_device("cuda", checked=True) as checked,
    ):
        for title, *case in cases():
            measures = {
                "benchmark": await ours(plain, *case),
                "benchmark, checked": await ours(checked, *case),
                "do_bench": theirs(*case),
            }
            samples = await interleaved(measures, ROUNDS)
            median = {name: np.median(each) for name, each in samples.items()}
            for name, value in median.items():
                report.figure(f"{title}: {name}", value, "us")
            for name in "benchmark", "benchmark, checked":
                off = abs(median[name] / median["do_bench"] - 1) * 100
                report.target(f"{title}: {name}, off by", off, at_most=5, unit="%")
