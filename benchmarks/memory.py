"""What a pool takes from the system in a burst of allocations, and what it gives back.

A GPU's figure is for the whole GPU, so nothing else should be using it.
"""

import anyio
import numpy as np

from stress import device_memory

from .portable import open_device, subject_name

MIB = 1 << 20
TASKS, EARLIER = 500, 600  # buffers of one MiB: allocated at once, and one by one before that
ALLOWANCE = 256  # MiB


def taken(device, memory):
    """In MiB."""
    if memory == "host" or device.info.backend == "cpu":
        return device_memory.shared_bytes() / MIB
    return device_memory.gpu_bytes(device.info.backend) / MIB


async def burst(report, settings, memory, earlier):
    """Returns whether the pool stayed within its bound."""
    title = f"{subject_name(settings)}, {memory}, {earlier} + {TASKS} MiB"
    data, buffers = np.ones(MIB, "u1"), []
    async with open_device(settings) as device:

        async def allocate():
            buffers.append(await device.array(data, memory=memory))

        await device.queue.barrier()
        before = {each: taken(device, each) for each in (memory, "host")}
        for _ in range(earlier):
            buffers.append(await device.empty(MIB, "u1", memory=memory))
        async with anyio.create_task_group() as tasks:
            for _ in range(TASKS):
                tasks.start_soon(allocate)
        held, bound = taken(device, memory) - before[memory], 2 * len(buffers) + ALLOWANCE
        report.target(f"{title}: held after the burst", held, at_most=bound, unit="MiB")
        report.figure(f"{title}: held / in use", held / len(buffers), "x")

        buffers.clear()
        await anyio.sleep(1)
        idle = {each: taken(device, each) - before[each] for each in before}
        report.target(
            f"{title}: held 1 s after dropping", idle[memory], at_most=ALLOWANCE, unit="MiB"
        )
        if memory == "device" and device.info.backend != "cpu":  # the arrays were staged there
            report.target(f"{title}: pinned, likewise", idle["host"], at_most=ALLOWANCE, unit="MiB")
    return held <= bound


async def run(report, settings):
    bounded = await burst(report, settings, "device", 0)
    if settings.device != "cpu":
        await burst(report, settings, "host", 0)
    # A larger pool grows in larger steps. A GPU that runs out refuses, but a host kills a process.
    if bounded or settings.device != "cpu":
        await burst(report, settings, "device", EARLIER)
    else:
        print("the burst on a larger pool is left out: it could take all of the host's memory")
