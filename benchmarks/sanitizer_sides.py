"""Runs one kernel at one size on one side, checks its result, and prints what it cost as JSON.

benchmarks.sanitizer starts a process for each, so that none inherits another's memory.
"""

import json
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import trio

import asyncrt
from stress import processes

from .sanitizer_cases import CASES, CUDA, OPENCL

WARM_UP = 1024  # threads


def _kib(pid, file, *fields):
    text = Path(f"/proc/{pid}/{file}").read_text()
    return sum(int(re.search(rf"^{each}:\s*(\d+)", text, re.MULTILINE)[1]) for each in fields)


def held_bytes(pids):
    """A page that these processes share counts once, and one of a library not at all."""
    return 1024 * sum(_kib(pid, "smaps_rollup", "Pss_Anon", "Pss_Shmem") for pid in pids)


def forget_peaks(pids):
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")


def peak_bytes(pids):
    """What they hold, and what each has given back since its peak."""
    given_back = (_kib(pid, "status", "VmHWM") - _kib(pid, "status", "VmRSS") for pid in pids)
    return held_bytes(pids) + 1024 * sum(given_back)


async def _launch_times(device, kernel, case, launches):
    arguments = [await device.array(x) if x.ndim else x for x in case.arguments]
    times = []
    for _ in range(launches):
        start = time.perf_counter()
        await device.queue.launch(kernel, *arguments, threads=case.threads, block=case.block)
        times.append(time.perf_counter() - start)
    return times, arguments


async def on_cpu_device(name, size, launches, sanitize):
    """The memory is what buffers and launches add to an idle device with the kernel loaded."""
    case = CASES[name](size)
    async with asyncrt.open_device("cpu", sanitize=sanitize) as device:
        kernel = (await device.compile(CUDA))[name]
        await _launch_times(device, kernel, CASES[name](WARM_UP), 1)
        pids = ["self", *processes.engines()]
        forget_peaks(pids)
        idle = held_bytes(pids)
        times, arguments = await _launch_times(device, kernel, case, launches)
        peak = peak_bytes(pids)
        result = await device.queue.read(arguments[case.output])
    np.testing.assert_array_equal(result, case.expected(launches))
    return {"seconds": statistics.median(times), "bytes": peak - idle}


def on_oclgrind(name, size, launches):
    import pyopencl as cl

    (platform,) = (each for each in cl.get_platforms() if each.name == "Oclgrind")
    context = cl.Context(platform.get_devices())
    queue, kernel = cl.CommandQueue(context), cl.Kernel(cl.Program(context, OPENCL).build(), name)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    for case in map(CASES[name], (WARM_UP, size)):
        arguments = [cl.Buffer(context, flags, hostbuf=x) if x.ndim else x for x in case.arguments]
        times = []
        for _ in range(launches):
            start = time.perf_counter()
            kernel(queue, case.threads, case.block, *arguments).wait()
            times.append(time.perf_counter() - start)
        result = np.empty_like(case.arguments[case.output])
        cl.enqueue_copy(queue, result, arguments[case.output])
        np.testing.assert_array_equal(result, case.expected(launches))
    return {"seconds": statistics.median(times)}


if __name__ == "__main__":
    side, name, size, launches = *sys.argv[1:3], *map(int, sys.argv[3:])
    if side == "oclgrind":
        cost = on_oclgrind(name, size, launches)
    else:
        cost = trio.run(on_cpu_device, name, size, launches, side == "sanitized")
    print(json.dumps(cost))
