"""Triton's kernels on the CPU device, beside its interpreter: `python -m benchmarks.triton_cpu`.

Needs Triton and PyTorch, and no GPU. The interpreter of Triton 3.6 also needs NumPy below 2.4. Both
sides get the same inputs and block sizes, and every result is checked against PyTorch's. They take
turns, and each time to run is a median. Compiling, by Triton and by `load`, has empty caches.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

import torch
import trio

import asyncrt

from . import triton_cases as cases

TARGET = 5
CASES = {
    "add, 1M floats": partial(cases.add, 1 << 20),
    "softmax, 1024 x 1000": partial(cases.softmax, 1024, 1000),
    "matrix product, 512 cubed, f16": partial(cases.product, 512, 512, 512, 64),
    "layer norm, 1024 x 4096, f16": partial(cases.layer_norm, 1024, 4096),
    "attention, 2 x 1024 x 64, f16": partial(cases.attention, 2, 1024, 64, 64),
}


class Stopwatch(list):
    def __enter__(self):
        self._start = time.perf_counter()

    def __exit__(self, *_):
        self.append(time.perf_counter() - self._start)


def interpret(make_case):
    """In a process of its own, since Triton chooses its interpreter when it is imported."""
    case, stopwatch = make_case(), Stopwatch()
    with stopwatch:
        for launch in case.launches:
            launch.kernel[launch.grid](*launch.arguments, **launch.settings)
    case.check(each for each, _ in case.expected)
    return stopwatch[0]


async def measure(device, interpreter, make_case, rounds):
    """In seconds: Triton's compiling, `load`, our run and the interpreter's."""
    case, compiling, ours, theirs = make_case(), Stopwatch(), Stopwatch(), []
    with compiling:
        compiled = [launch.compile() for launch in case.launches]
    with compiling:
        run = await case.load(device, compiled)
    for _ in range(1 + rounds):  # the first warms up
        await run(ours)
        theirs.append(interpreter.submit(interpret, make_case).result())
    return *compiling, statistics.median(ours[1:]), statistics.median(theirs[1:])


async def compare(chosen, interpreter, rounds):
    async with asyncrt.open_device("cpu") as device:
        print(f"{device.info.model}, {device.info.multiprocessors} cores\n")
        print(f"{'':36}{'Triton':>9}{'load':>9}{'asyncrt':>13}{'interpreter':>13}{'faster':>9}")
        ratios = []
        for title, make_case in chosen.items():
            compiling, loading, ours, theirs = await measure(device, interpreter, make_case, rounds)
            ratios.append(theirs / ours)
            times = (
                f"{compiling:7.1f} s{loading:7.1f} s{ours * 1e3:10.1f} ms{theirs * 1e3:10.1f} ms"
            )
            print(f"{title:36}{times}{ratios[-1]:8.1f}x", flush=True)
    mean = statistics.geometric_mean(ratios)
    verdict = "met" if mean >= TARGET else "MISSED"
    print(f"{'geometric mean':80}{mean:8.1f}x  (target >= {TARGET}: {verdict})")


def main(chosen):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes")
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    with (
        tempfile.TemporaryDirectory() as empty,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as interpreter,
    ):
        os.environ.update(TRITON_CACHE_DIR=f"{empty}/triton", ASYNCRT_CACHE_DIR=f"{empty}/asyncrt")
        with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
            interpreter.submit(torch.set_num_threads, 1).result()  # which starts the process
        # It only checks results, and its workers would go on spinning while a launch is timed.
        torch.set_num_threads(1)
        trio.run(compare, chosen, interpreter, rounds)


if __name__ == "__main__":
    main(CASES)
