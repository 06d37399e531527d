"""The options, the leak check and the summary that every command shares."""

import argparse
import asyncio
import functools
import gc
import os
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import trio

import asyncrt

from . import device_memory, processes

PATIENCE = 120  # seconds, after which a future that has not settled is taken to be lost


class Usage(NamedTuple):
    """Of the program and its engines together, but the heap is the program's alone.

    A GPU's memory is that of all processes.
    """

    mebibytes: int
    heap_kibibytes: int
    descriptors: int
    threads: int
    shared_mebibytes: int
    gpu_mebibytes: int

    @classmethod
    def measure(cls, gpu: str | None) -> "Usage":
        gc.collect()
        gc.collect()  # what the finalizers of the first pass let go
        pids = ["self", *processes.engines()]
        return cls(
            sum(map(processes.resident_bytes, pids)) >> 20,
            processes.heap_bytes() >> 10,
            sum(len(processes.descriptors(pid)) for pid in pids),
            sum(len(processes.threads(pid)) for pid in pids),
            device_memory.shared_bytes() >> 20,
            device_memory.gpu_bytes(gpu) >> 20 if gpu else 0,
        )


# Rings are touched page by page, pools keep slabs, Python's own tables double now and then,
# and idle worker threads stay for a while.
ALLOWED_GROWTH = Usage(
    mebibytes=32,
    heap_kibibytes=4096,
    descriptors=8,
    threads=8,
    shared_mebibytes=32,
    gpu_mebibytes=64,
)


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


async def outcome(operation: Awaitable[object]) -> Exception | None:
    """Its error, if it has one."""
    try:
        await operation
    except Exception as error:
        return error
    return None


class Trial:
    def __init__(
        self, open_device: Callable[..., Any], seed: int, count: int, gpu: str | None = None
    ) -> None:
        """`gpu` is the back end whose GPUs' memory is watched."""
        self.open_device, self.count, self.gpu = open_device, count, gpu
        self.chance = random.Random(seed)
        self.tally: Counter[str] = Counter()
        self._done = 0
        self._usages: list[Usage] = []

    def measures_after(self, done: int = 1) -> bool:
        """Whether `goes_on` will then measure usage."""
        total = self._done + done
        return total >= self.count or (not self._usages and total >= self.count / 5)

    def goes_on(self, done: int = 1) -> bool:
        """Counts what was done. Call it when no work is running, so that usages compare."""
        if self.measures_after(done):
            self._usages.append(Usage.measure(self.gpu))
        self._done += done
        return self._done < self.count

    def summary(self) -> str:
        """Raises if usage has grown since the first fifth of the run."""
        rows = zip(Usage._fields, self._usages[0], self._usages[-1], ALLOWED_GROWTH, strict=True)
        changes = []
        for field, warm, last, allowed in rows:
            name = field.replace("_", " ")
            require(last - warm <= allowed, f"{name} grew from {warm} to {last}")
            if self.gpu or field != "gpu_mebibytes":
                changes.append(f"{name} {warm} -> {last}")
        events = ", ".join(f"{count:,} {name}" for name, count in self.tally.most_common())
        return f"{self._done:,} done ({events}); {', '.join(changes)}"


def gpu_to_watch(name: str | None) -> str | None:
    """The back end of the device that `open_device(name)` opens, if that is a GPU that is there."""
    backend = (name or os.environ.get("ASYNCRT_DEVICE") or "").partition(":")[0]
    if backend == "cpu":
        return None
    gpus = (info.backend for info in asyncrt.devices() if info.backend != "cpu")
    gpu = next((each for each in gpus if backend in ("", each)), None)
    if gpu:
        device_memory.gpu_bytes(gpu)  # so that what measuring itself takes is no growth
    return gpu


def main(run: Callable[[Trial], Awaitable[None]], description: str | None, count: int) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", help="as for open_device (default: the first GPU, or cpu)")
    parser.add_argument("--isolated", action="store_true")
    parser.add_argument("--shared-gpu", action="store_true", help="do not watch the GPU's memory")
    parser.add_argument("--loop", choices=["trio", "asyncio"], default="trio")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=count, help=f"default: {count:,}")
    given = parser.parse_args()
    if given.count < 1:
        parser.error(f"--count must be at least 1, not {given.count}")
    open_device = functools.partial(asyncrt.open_device, given.device, isolated=given.isolated)
    try:
        gpu = None if given.shared_gpu else gpu_to_watch(given.device)
    except device_memory.Unmeasurable as error:
        parser.exit(1, f"{error}; --shared-gpu runs without watching the GPU's memory\n")
    trial, start = Trial(open_device, given.seed, given.count, gpu), time.monotonic()
    try:
        trio.run(run, trial) if given.loop == "trio" else asyncio.run(run(trial))
    except asyncrt.DeviceUnavailableError as error:
        parser.exit(1, f"{error}\n")
    print(f"ok, seed {given.seed}, {time.monotonic() - start:.0f} s: {trial.summary()}")
