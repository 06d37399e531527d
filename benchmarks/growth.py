"""How the processor time of the loop's thread grows with ten times the work, in each pattern."""

import gc
import time

from .patterns import PATTERNS, Workbench
from .portable import SOURCE, open_device, subject_name, unlogged

MOST_TURNS = 5
SECONDS = 0.4  # after which a pattern starts no further turn
WARM_UP = 20


async def best_times(device, pattern, sizes, turns):
    """For each size, in seconds. The sizes take turns."""
    bench = Workbench(device, await device.compile(SOURCE))
    await bench.time(pattern, WARM_UP)
    samples, start = [], time.monotonic()
    for _ in range(turns or MOST_TURNS):
        gc.collect()
        samples.append([await bench.time(pattern, size) for size in sizes])
        if not turns and time.monotonic() - start > SECONDS:
            break
    return [min(times) for times in zip(*samples, strict=True)]


async def run(report, settings):
    few, many = sizes = settings.size, 10 * settings.size
    for name in settings.patterns:
        with unlogged():
            async with open_device(settings) as device:  # so that no pattern pays for another
                short, long = await best_times(device, PATTERNS[name], sizes, settings.turns)
        title = f"{subject_name(settings)}, {name}"
        report.figure(f"{title}: {many:,}", long * 1000, f"ms  ({few:,}: {short * 1000:.2f})")
        if short:
            report.target(f"{title}: {many:,} / {few:,}", long / short, at_most=12)
        else:
            print(f"{title}: {few:,} are too few for this system's clock; raise --size")
