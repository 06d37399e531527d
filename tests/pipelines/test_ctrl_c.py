"""Ctrl-C at any point of a call leaves that call done or not done, and the device in order.

Each scenario is run again and again on one device. In run n, a trace function sends a real SIGINT
just before the n-th line that asyncrt executes, in any task, until a run has fewer lines than that.
The lines of asyncio that asyncrt calls count too.
"""

import asyncio
import contextlib
import gc
import inspect
import itertools
import os
import signal
import sys
import threading

import anyio
import numpy as np
import pytest
import trio

import asyncrt
from asyncrt._loop import pump
from stress.common import outcome

from .. import adaptor
from .kit import SUCCEED, hold, load_kit, raised

PACKAGE = os.path.dirname(asyncrt.__file__) + os.sep
ASYNCIO = os.path.dirname(asyncio.__file__) + os.sep
PATIENCE = 20  # seconds, after which one run is taken to hang
LARGE = 300_000  # elements, which the host moves in a task and a thread


class CtrlC:
    def __init__(self):
        self.point = self.received = 0
        self.sent_at = None

    def aim(self, point):
        self.point, self.received, self.sent_at = point, 0, None

    async def during(self, function, *args, **options):
        """The result of a plain or async function, or `None` if Ctrl-C came in its place."""
        points, earlier, result = itertools.count(), sys.gettrace(), None

        def trace(frame, event, argument):
            called_by_us = frame.f_back and frame.f_back.f_trace is trace
            if not frame.f_code.co_filename.startswith(
                (PACKAGE, ASYNCIO) if called_by_us else PACKAGE
            ):
                return None
            if event == "line" and next(points) == self.point:
                sys.settrace(None)  # or a signal that is put off would be handled in here
                self.sent_at = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                signal.raise_signal(signal.SIGINT)
            return trace

        gc.disable()  # Python discards what a finalizer raises, and these would be other tests'
        try:
            sys.settrace(trace)
            try:
                returned = function(*args, **options)
                result = await returned if inspect.iscoroutine(returned) else returned
            finally:
                sys.settrace(None)
                await anyio.lowlevel.checkpoint()  # where a loop delivers what it has put off
        except KeyboardInterrupt:
            self.received += 1
        except asyncio.CancelledError:
            if not self.sent_at or asyncio.current_task().uncancel():
                raise
            self.received += 1
        finally:
            sys.settrace(earlier)
            gc.enable()
        return result


def with_trios_handler(main, ctrl_c):
    """It raises in unprotected code, and otherwise at the main task's next checkpoint."""
    trio.run(main)


def with_a_handler_that_cancels(main, ctrl_c):
    """What `asyncio.run` does, but for every Ctrl-C and not only the first."""

    async def run():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()

        def cancel(number, frame):
            task.cancel()
            loop.call_soon_threadsafe(lambda: None)

        earlier = signal.signal(signal.SIGINT, cancel)
        try:
            await main()
        finally:
            signal.signal(signal.SIGINT, earlier)

    asyncio.run(run())


def with_pythons_handler(main, ctrl_c):
    """It raises anywhere. From outside the main task that stops the loop, which is run again."""
    with asyncio.Runner() as runner:
        task = runner.get_loop().create_task(main())
        while not task.done():
            try:
                runner.get_loop().run_until_complete(task)
            except KeyboardInterrupt:
                if not ctrl_c.sent_at or ctrl_c.received:  # somebody wants to stop the tests
                    raise
                ctrl_c.received += 1
        task.result()


def with_blocking_calls(main, ctrl_c):
    """It raises anywhere, as Python's does. trio would replace that one with its own."""
    earlier = signal.signal(signal.SIGINT, lambda *given: signal.default_int_handler(*given))
    try:
        adaptor.run_on_this_thread(main)
    finally:
        signal.signal(signal.SIGINT, earlier)


HANDLERS = {
    "trio": with_trios_handler,
    "asyncio": with_pythons_handler,
    "blocking": with_blocking_calls,
}


class Bench:
    """What a scenario works with. `x` is 1 as each run starts."""

    def __init__(self, kit, x, large, during):
        self.kit, self.x, self.large, self.during = kit, x, large, during
        self.device, self.queue, self.other = (
            kit.device,
            kit.device.queue,
            kit.device.create_queue(),
        )

    def submitted(self):
        statistics = self.device.statistics()
        return statistics.pending + statistics.completed + statistics.failed

    async def submit(self, function, *args, **options):
        """Returns whether the operation went in, which it may have though the call raised."""
        before = self.submitted()
        operation = await self.during(function, *args, **options)
        count = self.submitted() - before
        assert count == 1 or (count == 0 and operation is None)
        return bool(count)

    async def value(self):
        return (await self.queue.read(self.x)).item()

    @contextlib.contextmanager
    def unnoticed(self):
        """The device finishes what is submitted within, and the host has yet to see that."""
        gate, finished = self.device.create_signal(), self.device.create_signal()
        self.kit.deaf(started := self.device.create_signal(), gate, self.large)
        yield
        self.kit.advance(finished, 1, SUCCEED)
        self._kept = started, gate, finished  # so that no finalizer is interrupted
        gate.set(1)
        deadline = anyio.current_time() + PATIENCE
        while not finished.value:
            assert anyio.current_time() < deadline
            os.sched_yield()


SCENARIOS, AWAITING = [], []


def scenario(function):
    SCENARIOS.append(function)
    return function


def awaiting_scenario(function):
    """One in which the interrupted call awaits."""
    AWAITING.append(function)
    return scenario(function)


@scenario
async def launch(bench):
    went_in = await bench.submit(bench.kit.append, bench.x, 2)
    assert await bench.value() == (12 if went_in else 1)


@scenario
async def launch_by_the_full_rules(bench):
    """The launcher in C leaves a list for a block to Python."""
    went_in = await bench.submit(bench.kit.append, bench.x, 2, block=[1])
    assert await bench.value() == (12 if went_in else 1)


@scenario
async def launch_with_options(bench):
    release = hold(bench.other)
    earlier = bench.kit.append(bench.x, 2, on=bench.other)
    after = iter([earlier])  # which the launcher in C leaves to Python
    went_in = await bench.submit(bench.kit.append, bench.x, 3, after=after, timeout=60)
    release()
    await earlier
    assert await bench.value() == (123 if went_in else 12)


@scenario
async def launch_after_a_failure(bench):
    await raised(failed := bench.kit.fail(1))
    await bench.submit(bench.kit.append, bench.x, 2, after=failed, timeout=60)
    await bench.queue.fill(bench.x, 3)
    assert await bench.value() == 3


@scenario
async def launch_with_a_signal(bench):
    progress = bench.device.create_signal()
    reached = progress.reaches(1)
    went_in = await bench.submit(bench.kit.advance, progress, 1, SUCCEED)
    await bench.queue.barrier()
    assert progress.value == reached.done == went_in


@scenario
async def fill(bench):
    went_in = await bench.submit(bench.queue.fill, bench.x, 5)
    assert await bench.value() == (5 if went_in else 1)


@scenario
async def write(bench):
    went_in = await bench.submit(bench.queue.write, bench.x, np.array([5], "i4"))
    assert await bench.value() == (5 if went_in else 1)


@scenario
async def read(bench):
    out = np.zeros(1, "i4")
    went_in = await bench.submit(bench.queue.read, bench.x, out)
    await bench.queue.barrier()
    assert out == went_in


@scenario
async def copy(bench):
    await bench.queue.fill(source := bench.large[:1], 5)
    went_in = await bench.submit(bench.queue.copy, bench.x, source)
    assert await bench.value() == (5 if went_in else 1)


@scenario
async def call(bench):
    calls = []
    went_in = await bench.submit(bench.queue.call, calls.append, 5)
    await bench.queue.barrier()
    assert calls == [5] * went_in


@scenario
async def poll(bench):
    with bench.unnoticed():
        launches = [bench.kit.append(bench.x, 2), bench.kit.append(bench.x, 3, timeout=60)]
        seen = bench.queue.read(bench.x)
        dependant = bench.kit.append(bench.x, 4, on=bench.other, after=seen)
    await bench.during(lambda: launches[0].done)
    await dependant
    assert all(each.done for each in launches)
    assert (await seen, await bench.value()) == (123, 1234)


@scenario
async def poll_a_failure(bench):
    with bench.unnoticed():
        failed, dependant = bench.kit.spoil(bench.x), bench.kit.increment(bench.x)
    await bench.during(lambda: failed.done)
    await raised(dependant, asyncrt.DependencyError)
    await raised(failed)


@awaiting_scenario
async def await_a_launch(bench):
    launch = bench.kit.append(bench.x, 2)
    await bench.during(launch.wait)
    await launch
    assert await bench.value() == 12


@awaiting_scenario
async def await_asleep(bench):
    """Behind another queue, so that the task sleeps and asyncrt's own task wakes it."""
    earlier = bench.kit.append(bench.x, 2, on=bench.other, after=bench.kit.nap(100_000))
    read = bench.queue.read(bench.x, after=earlier)
    await bench.during(read.wait)
    assert await read == 12


@awaiting_scenario
async def await_a_failure(bench):
    failed, dependant = bench.kit.spoil(bench.x), bench.kit.increment(bench.x)
    await raised(dependant, asyncrt.DependencyError)
    await bench.during(outcome, failed)
    await raised(failed)
    await bench.kit.store(bench.x, 2)
    assert await bench.value() == 2


@awaiting_scenario
async def await_a_call(bench):
    calls = []
    call = bench.queue.call(calls.append, 5)
    await bench.during(outcome, call)
    if await outcome(call):  # the function is the program's own code, which Ctrl-C does stop
        assert calls in ([], [5])
    else:
        assert calls == [5]


@awaiting_scenario
async def await_a_large_write(bench):
    await bench.queue.fill(bench.large, 0)
    write = bench.queue.write(bench.large, np.ones(LARGE, "i4"))
    await bench.during(write.wait)
    await write
    assert await bench.queue.read(bench.large[-1]) == 1


@awaiting_scenario
async def synchronize(bench):
    bench.kit.append(bench.x, 2, on=bench.other, after=bench.kit.nothing())
    await bench.during(bench.device.synchronize)
    await bench.device.synchronize()
    assert await bench.value() == 12


@scenario
async def cancel_before_the_start(bench):
    release = hold(bench.queue)
    launch, dependant = bench.kit.append(bench.x, 2), bench.kit.append(bench.x, 3)
    await bench.during(launch.cancel)
    cancelled = launch.done
    release()
    if cancelled:
        await raised(dependant, asyncrt.DependencyError)
        await raised(launch, asyncrt.OperationCancelledError)
    assert await bench.value() == (1 if cancelled else 123)


@scenario
async def cancel_a_running_kernel(bench):
    started = bench.device.create_signal()
    launch = bench.kit.until_cancelled(started, None, False)
    await started.reaches(1)
    await bench.during(launch.cancel)
    launch.cancel()
    await raised(launch, asyncrt.OperationCancelledError)


@scenario
async def detach(bench):
    failed = bench.kit.fail(1)
    await bench.queue.barrier()
    await bench.during(failed.detach)
    failed.detach()


@scenario
async def set_a_signal(bench):
    gate = bench.device.create_signal()
    launch = bench.kit.append(bench.x, 2, after=gate.reaches(1))
    await bench.during(gate.set, 1)
    if not gate.value:
        gate.set(1)
    await launch
    assert await bench.value() == 12


@awaiting_scenario
async def await_a_signal_that_a_thread_sets(bench):
    gate = bench.device.create_signal()
    reached = gate.reaches(1)
    setter = threading.Thread(target=gate.set, args=(1,))
    setter.start()
    setter.join()
    await bench.during(reached.wait)
    await reached


@scenario
async def wait_for_a_signal(bench):
    gate = bench.device.create_signal()
    reached = await bench.during(gate.reaches, 1) or gate.reaches(1)
    assert not reached.done
    gate.set(1)
    await reached


@awaiting_scenario
async def allocate(bench):
    buffer = await bench.during(bench.device.empty, 64, "i4")
    assert buffer is None or buffer.address != (await bench.device.empty(64, "i4")).address


@awaiting_scenario
async def allocate_an_array(bench):
    buffer = await bench.during(bench.device.array, [5], "i4")
    assert buffer is None or await bench.queue.read(buffer) == 5


@scenario
async def free(bench):
    buffer = await bench.device.empty(64, "i4")
    await bench.during(buffer.free)
    buffer.free()
    fresh = [await bench.device.empty(64, "i4") for _ in range(2)]
    assert fresh[0].address != fresh[1].address


@scenario
async def create_a_queue(bench):
    queue = await bench.during(bench.device.create_queue) or bench.device.create_queue()
    async with queue:
        await bench.kit.append(bench.x, 2, on=queue)
    assert await bench.value() == 12


@awaiting_scenario
async def close_a_queue(bench):
    queue = bench.device.create_queue()
    earlier = bench.kit.nothing()
    launch = bench.kit.append(bench.x, 2, on=queue, after=earlier)
    await bench.during(queue.aclose)
    error = await outcome(launch)
    assert isinstance(error, asyncrt.ClosedError | None)
    assert await bench.value() == (1 if error else 12)
    await queue.aclose()
    with pytest.raises(asyncrt.ClosedError):
        queue.barrier()


async def sweep(open_device, scenario, ctrl_c):
    async with open_device() as device:
        kit, x = await load_kit(device), await device.zeros(1, "i4")
        bench = Bench(kit, x, await device.zeros(LARGE, "i4"), ctrl_c.during)
        await device.queue.read(x)
        point = misses = 0
        while misses < 3:  # some runs are shorter than others, as the device's timing has it
            ctrl_c.aim(point)
            try:
                with anyio.fail_after(PATIENCE):
                    await device.queue.fill(x, 1)
                    await scenario(bench)
                    await device.synchronize()
                    await assert_in_order(bench)
                assert ctrl_c.received == bool(ctrl_c.sent_at)
            except Exception as error:
                error.add_note(f"Ctrl-C number {point} was sent at {ctrl_c.sent_at}")
                raise
            point, misses = (point + 1, 0) if ctrl_c.sent_at else (point, misses + 1)
        return point


async def assert_in_order(bench):
    """Nothing is left over, and a task that sleeps is still woken."""
    await bench.kit.store(bench.x, 7, after=bench.kit.nothing(on=bench.other))
    assert await bench.value() == 7
    if bench.device.statistics().live_buffers > 2:
        gc.collect()  # a traceback may hold one
    statistics = bench.device.statistics()
    assert (statistics.pending, statistics.recoveries, statistics.live_buffers) == (0, 0, 2)
    assert statistics.live_bytes == bench.x.nbytes + bench.large.nbytes


def run(with_handler, open_device, scenario):
    ctrl_c, points = CtrlC(), []

    async def main():
        points.append(await sweep(open_device, scenario, ctrl_c))

    with_handler(main, ctrl_c)
    return points[0]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_keyboard_interrupt_at_each_point(open_device, loop, scenario):
    assert run(HANDLERS[loop], open_device, scenario) > 0


@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("scenario", [await_asleep, await_a_large_write, close_a_queue])
def test_it_does_not_lose_a_signal_task_that_is_polling(open_device, scenario, monkeypatch):
    monkeypatch.setattr(pump, "CORES_TO_LINGER", 1)
    assert run(with_pythons_handler, open_device, scenario) > 0


@pytest.mark.loops("asyncio")
@pytest.mark.parametrize(
    "scenario", [launch_with_options, poll, cancel_before_the_start, *AWAITING]
)
def test_a_cancellation_by_ctrl_c_at_each_point(open_device, scenario):
    assert run(with_a_handler_that_cancels, open_device, scenario) > 0
