"""Times the work that a function queues, on the device's clock.

A sample is the time between two small kernels that read the clock, one on each side of the work.
The first is also a gate: it keeps the queue busy until the host has submitted everything, so that
the work then runs back to back. The gate gives up after a while, because the function may itself
wait for the queue, or load a module, which waits for every running kernel.

On a GPU the two kernels are microseconds apart with nothing between them. That time is measured
too, and taken off.
"""

from __future__ import annotations

import dataclasses
import inspect
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ._base_device import BaseDevice
from ._buffer import Buffer
from ._errors import ArgumentError
from ._module import BaseModule
from ._operation import Operation
from ._queue import BaseQueue
from ._scheduler.native import unlocked
from ._scheduler.work import Work
from ._values import is_real, read_flag

_GATE, _START, _END = range(3)  # the words that the host and the two kernels share
_SOURCE = """
// The gate is 0 while it is shut, and then the nanoseconds that are left to wait.
__global__ void benchmark_start(unsigned long long* words, unsigned long long patience) {
    volatile unsigned long long* gate = words + GATE;
    unsigned long long since = asyncrt::now();
    while (!*gate && asyncrt::now() - since < patience) asyncrt::sleep(2000);
    asyncrt::sleep(*gate);
    words[START] = asyncrt::now();
}

__global__ void benchmark_end(unsigned long long* words) { words[END] = asyncrt::now(); }
"""

_FEWEST_WARM_UPS, _FEWEST_SAMPLES = 2, 5
_SHORTEST_PATIENCE_NS, _LONGEST_PATIENCE_NS = 2_000_000, 1_000_000_000
# What was submitted has yet to reach the driver. The dispatcher may have to wake, and then takes
# 5.5 µs for each launch on an H200. It hands over no more than 64 ahead of the device.
_WAKING_NS, _DISPATCH_NS, _MOST_DISPATCHED = 200_000, 10_000, 64
# While somebody waits for a queue, the CPU device wakes the watcher after each operation. With two
# cores that added about 100 µs to a sample, so short work is left to finish before the wait begins.
_QUIET_SECONDS = 0.001
# A GPU's L2 grows with its multiprocessors. On an H200 this makes 264 MiB, several times its L2.
_FLUSH_BYTES_PER_MULTIPROCESSOR = 2 << 20


@dataclasses.dataclass(frozen=True, slots=True)
class BenchmarkResult:
    """How long the device took over the work of one `submit()`, in that many `samples`."""

    median_ns: int
    min_ns: int
    max_ns: int
    samples: int


BenchmarkResult.__module__ = "asyncrt.testing"


class _Sample(NamedTuple):
    device_ns: int
    host_ns: int
    gated: bool  # the gate held until everything had been submitted


def check_queue(queue: object, *, blocking: bool) -> None:
    if not isinstance(queue, BaseQueue):
        message = f"benchmark() takes a queue, such as device.queue, not {queue!r}"
    elif queue._runtime.loop.blocking == blocking:
        return
    elif blocking:
        message = f"{queue!r} belongs to an event loop; await asyncrt.testing.benchmark() instead"
    else:
        message = f"{queue!r} belongs to a blocking device; use asyncrt.blocking.benchmark()"
    raise ArgumentError(message, parameter="queue")


async def measure(
    queue: BaseQueue[Any], submit: Callable[[], object], flush_cache: bool, seconds: float
) -> BenchmarkResult:
    if not callable(submit):
        message = f"submit is a function, such as lambda: queue.launch(...), not {submit!r}"
        raise ArgumentError(message, parameter="submit")
    if inspect.iscoroutinefunction(submit):
        raise _async_error(submit)
    flush_cache = read_flag(flush_cache, "flush_cache")
    if not (is_real(seconds) and 0 < seconds < math.inf):
        message = f"seconds must be a finite number above 0, not {seconds!r}"
        raise ArgumentError(message, parameter="seconds")
    queue._check()
    await queue._synchronize()

    sampler = await _Sampler.create(queue, submit, flush_cache)
    warm_ups = await sampler.repeat(_FEWEST_WARM_UPS, seconds / 4, _SHORTEST_PATIENCE_NS)
    patience_ns = _SHORTEST_PATIENCE_NS + 2 * min(each.host_ns for each in warm_ups)
    patience_ns = min(patience_ns, _LONGEST_PATIENCE_NS)
    unchecked = dataclasses.replace(sampler, checks_guards=False)
    samples = await unchecked.repeat(_FEWEST_SAMPLES, seconds, patience_ns)
    if queue._runtime.options.checked:  # so that no later launch is blamed for a broken guard
        await sampler.repeat(1, 0, patience_ns)
    times = [each.device_ns for each in samples if each.gated]
    if len(times) < _FEWEST_SAMPLES:  # as when `submit` waits for the queue
        times = [each.device_ns for each in samples]
    own_ns = await sampler.time_itself()
    times = [max(each - own_ns, 0) for each in times]
    return BenchmarkResult(round(statistics.median(times)), min(times), max(times), len(times))


def _async_error(submit: object) -> ArgumentError:
    message = f"submit must be a plain function that only queues work, and {submit!r} is async"
    return ArgumentError(message, parameter="submit")


@dataclasses.dataclass
class _Sampler:
    queue: BaseQueue[Any]
    submit: Callable[[], object]
    kernels: BaseModule[Any]
    words: Buffer
    flushed: Buffer | None  # writing it evicts all else from the cache
    checks_guards: bool = True

    @classmethod
    async def create(
        cls, queue: BaseQueue[Any], submit: Callable[[], object], flush_cache: bool
    ) -> _Sampler:
        device: BaseDevice[Any] = queue.device
        defines = {"GATE": _GATE, "START": _START, "END": _END}
        program = await device._compile(_SOURCE, None, name="benchmark.cu", defines=defines)
        words, flushed = await device._empty(3, "uint64", "host"), None
        words._span.allocation.guarded = False  # or a checked device would time the checks
        if flush_cache and not device._runtime.capabilities.is_host:
            size = device.info.multiprocessors * _FLUSH_BYTES_PER_MULTIPROCESSOR
            flushed = await device._empty(size, "uint8", "device")
        return cls(queue, submit, BaseModule(device, program), words, flushed)

    async def repeat(self, fewest: int, seconds: float, patience_ns: int) -> list[_Sample]:
        samples: list[_Sample] = []
        start = time.monotonic()
        while len(samples) < fewest or time.monotonic() - start < seconds:
            samples.append(await self._sample(patience_ns))
        return samples

    async def time_itself(self) -> int:
        if self.queue._runtime.capabilities.is_host:
            return 0  # there it varies by more than its own size
        samples = [await self._sample(_SHORTEST_PATIENCE_NS, True) for _ in range(_FEWEST_SAMPLES)]
        return min(each.device_ns for each in samples)

    async def _sample(self, patience_ns: int, is_empty: bool = False) -> _Sample:
        queue, words = self.queue, self.words.numpy()
        words[:] = 0
        if self.flushed:
            queue.fill(self.flushed, 0)
        delay_ns = _WAKING_NS
        try:
            start = self._launch("benchmark_start", patience_ns)
            sequence, began_ns = queue._lane.next_sequence, time.monotonic_ns()
            works = [] if is_empty else self._submit(start)
            host_ns = time.monotonic_ns() - began_ns
            has_queued = bool(works) or queue._lane.next_sequence != sequence
            end = self._launch("benchmark_end")
            gated = not words[_START]
            delay_ns += _DISPATCH_NS * min(len(works), _MOST_DISPATCHED)
        finally:
            words[_GATE] = delay_ns

        if queue._runtime.capabilities.is_host:
            await queue._runtime.loop.sleep(delay_ns / 1e9 + _QUIET_SECONDS)
        await queue._synchronize()
        # That passes over work which was cancelled, or stopped by a failure already received.
        for work in (start, *works, end):
            if work.failure:
                await queue._runtime.pump.wait(work)
        if not (has_queued or is_empty):
            message = f"submit() queued nothing on queue {queue.name!r}, the one that is timed"
            raise ArgumentError(message, parameter="submit")
        return _Sample(int(words[_END]) - int(words[_START]), host_ns, gated)

    def _launch(self, name: str, *args: object) -> Work:
        kernel = self.kernels[name]
        return self.queue.launch(kernel, self.words, *args, grid=1, block=1, timeout=math.inf)._work

    def _submit(self, start: Work) -> list[Work]:
        """Returns the work that it left on the queue, and any that it returned and has ended."""
        lane = self.queue._lane
        lane.timed = range(start.number, 0 if self.checks_guards else sys.maxsize)
        try:
            result = unlocked(self.submit) if self.queue._runtime.loop.blocking else self.submit()
        finally:
            lane.timed = lane.timed[: lane.last.number + 1 - start.number if lane.last else 0]
        works, work = [], lane.last
        while work and work.number > start.number:
            works.append(work)
            work = work.preceding
        works.reverse()
        if isinstance(result, Operation):
            returned = result._work
            if returned.done and returned.lane is lane and returned.number > start.number:
                works.append(returned)
        elif inspect.isawaitable(result):
            if inspect.iscoroutine(result):
                result.close()
            raise _async_error(self.submit)
        return works
