"""Lets a test that is written with `await` drive a real blocking device.

The test runs on trio, where `asyncrt.open_device` opens a blocking device. What the test calls
without awaiting, such as `launch`, is not adapted at all. Each await becomes the blocking call, on
a thread of its own, so the test's tasks reach the device as that many threads.

Cancelling such an await acts as Ctrl-C does on the main thread: the call raises where it sleeps.
A handler is called by a thread of the runtime, which then blocks while the test's loop runs it.
"""

import contextlib
import contextvars
import functools
import inspect
import itertools
import os
import queue
import sys
import threading
from collections.abc import Mapping
from unittest import mock

import outcome
import trio

import asyncrt
from asyncrt import _opening, blocking, testing
from asyncrt._loop.threads import ThreadLoop
from asyncrt._scheduler.native import holds_lock, locked


class Interrupt(BaseException):
    """Stands for Ctrl-C, which only the main thread can get."""


class Caller:
    """One blocking call, on its thread."""

    def __init__(self):
        self.interrupted, self.shields, self.wake = False, 0, None
        self.has_slept_or_ended = threading.Event()

    def interrupt(self):
        self.interrupted = True
        if self.wake:
            self.wake()

    def check(self):
        if self.interrupted and not self.shields:
            self.interrupted = False
            raise Interrupt


# A thousand threads that end together fight over the GIL for minutes.
MAX_THREADS = 300
_thread, _callers = threading.local(), set()
_process = None  # in which the test began


def interruptible_sleep(park):
    async def sleep(loop, parked):
        caller = getattr(_thread, "caller", None) or Caller()
        caller.check()
        caller.wake = lambda: loop.wake(parked)  # every sleeper checks its condition again
        caller.has_slept_or_ended.set()
        try:
            await park(loop, parked)
        finally:
            caller.wake = None
        caller.check()

    return sleep


def shielded_from_interrupts(shielded):
    async def shield(loop, function):
        caller = getattr(_thread, "caller", None) or Caller()
        caller.shields += 1
        try:
            return await shielded(loop, function)
        finally:
            caller.shields -= 1

    return shield


@trio.lowlevel.enable_ki_protection
async def on_a_thread(function, *args, **options):
    """Starts the call even if the task is cancelled, and waits for it to return or raise."""
    if os.getpid() != _process:  # a fork may have left one of trio's locks held
        return function(*args, **options)
    task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
    caller, context, cancellations = Caller(), contextvars.copy_context(), []
    # In lists, so that the thread keeps nothing alive once the task goes on.
    calls, results = [functools.partial(function, *args, **options)], []

    def call():
        _thread.caller = caller
        results.append(outcome.capture(context.run, calls.pop()))
        _thread.caller = None
        caller.has_slept_or_ended.set()

    def abort(raise_cancel):
        cancellations.append(raise_cancel)
        locked(caller.interrupt)
        return trio.lowlevel.Abort.FAILED

    trio.lowlevel.start_thread_soon(
        call, lambda _: token.run_sync_soon(trio.lowlevel.reschedule, task)
    )
    caller.has_slept_or_ended.wait(5)  # as a task has, before the next one runs
    _callers.add(caller)
    crowded = len(_callers) > MAX_THREADS
    await trio.lowlevel.wait_task_rescheduled(abort)
    _callers.remove(caller)
    assert not crowded, "this test has too many tasks for a thread each; keep it to event loops"
    if cancellations and isinstance(getattr(results[0], "error", None), Interrupt):
        notes = getattr(results.pop().error, "__notes__", ())
        try:
            cancellations[-1]()
        except BaseException as cancellation:
            for note in notes:
                cancellation.add_note(note)
            raise
    return results.pop().unwrap()


def awaitable(method):
    @functools.wraps(method)
    async def call(*args, **options):
        await trio.lowlevel.checkpoint_if_cancelled()
        return await on_a_thread(method, *args, **options)

    return call


def on_the_loop(function):
    """A plain function for the runtime to call, in place of a test's plain or async one."""
    if not (callable(function) and trio.lowlevel.in_trio_run()):
        return function
    token = trio.lowlevel.current_trio_token()

    async def handle(args):
        result = function(*args)
        return await result if inspect.isawaitable(result) else result

    def handler(*args):
        results = queue.SimpleQueue()

        async def run():
            results.put(await outcome.acapture(handle, args))

        context = contextvars.copy_context()
        token.run_sync_soon(lambda: trio.lowlevel.spawn_system_task(run, context=context))
        return results.get().unwrap()

    return handler


def compile_with_handlers(compile):
    async def adapted(device, *args, hostcalls=None, **options):
        if isinstance(hostcalls, Mapping):
            hostcalls = {name: on_the_loop(each) for name, each in hostcalls.items()}
        return await awaitable(compile)(device, *args, hostcalls=hostcalls, **options)

    return functools.wraps(compile)(adapted)


def call_with_handler(call):
    @functools.wraps(call)
    def adapted(queue, function, *args, **options):
        return call(queue, on_the_loop(function), *args, **options)

    return adapted


async def result_of(operation):
    if operation._work.done:  # it cannot block, and some tests await 100,000 such
        await trio.lowlevel.checkpoint()
        return operation.result()
    return await awaitable(operation.result)()


def await_by_result(original):
    """Within a blocking call, such as `assert_allclose`, the runtime itself awaits."""
    return lambda self: original(self) if holds_lock() else result_of(self).__await__()


async def enter(self):
    return self.__enter__()


async def leave(self, *exception):
    await on_a_thread(self.__exit__, *exception)


async def close(self):
    await on_a_thread(self.close)


async def next_fault(faults):
    if (fault := await awaitable(next)(faults, None)) is None:
        raise StopAsyncIteration
    return fault


def open_on(cores, *args, **options):
    """As if on the test's thread, whose cores a device would take."""
    earlier = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        return blocking.open_device(*args, **options)
    finally:
        os.sched_setaffinity(0, earlier)


class Opener:
    def __init__(self, *args, **options):
        _opening.open_device(*args, **options)  # tests expect a bad option to raise with no await
        self._open = functools.partial(
            awaitable(open_on), os.sched_getaffinity(0), *args, **options
        )

    def __await__(self):
        return self._open().__await__()

    async def __aenter__(self):
        self._device = await self._open()
        return await enter(self._device)

    async def __aexit__(self, *exception):
        await leave(self._device, *exception)


def testing_helpers():
    """Where `asyncrt.testing`'s coroutine functions are, which tests also import by name."""
    modules = [each for name, each in [*sys.modules.items()] if name.startswith("tests.")]
    found = {}
    for module, name in itertools.product([testing, *modules], ("assert_allclose", "benchmark")):
        if vars(module).get(name) is getattr(testing, name):
            found.setdefault(module, {})[name] = awaitable(getattr(blocking, name))
    return found


def replacements():
    device, module = blocking.Device, blocking.Module
    closing = {"aclose": close, "__aenter__": enter, "__aexit__": leave}
    waiting = ("load", "empty", "zeros", "array", "place", "synchronize")
    return testing_helpers() | {
        asyncrt: {
            "open_device": functools.wraps(blocking.open_device)(functools.partial(Opener)),
            "Module": module,
        },
        asyncrt.Operation: {"__await__": await_by_result(asyncrt.Operation.__await__)},
        device: {
            **closing,
            **{name: awaitable(getattr(device, name)) for name in waiting},
            "compile": compile_with_handlers(device.compile),
        },
        blocking.Queue: {
            **closing,
            "synchronize": awaitable(blocking.Queue.synchronize),
            "call": call_with_handler(blocking.Queue.call),
        },
        module: {"reset": awaitable(module.reset)},
        blocking._Faults: {"__aiter__": lambda self: self, "__anext__": next_fault},
        ThreadLoop: {
            "park_unprotected": interruptible_sleep(ThreadLoop.park_unprotected),
            "shielded": shielded_from_interrupts(ThreadLoop.shielded),
        },
    }


def run(main):
    """As `trio.run`, with blocking devices."""
    global _process
    _process = os.getpid()
    with contextlib.ExitStack() as patches:
        for owner, attributes in replacements().items():
            patches.enter_context(mock.patch.multiple(owner, create=True, **attributes))
        return trio.run(main)


def run_on_this_thread(main):
    """For a test with one task and plain handlers, whose calls a real Ctrl-C is to interrupt."""

    async def directly(function, *args, **options):
        return function(*args, **options)

    with mock.patch.multiple(__name__, on_a_thread=directly, on_the_loop=lambda function: function):
        return run(main)
