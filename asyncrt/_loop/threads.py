"""The loop of blocking devices: whichever thread holds their lock.

A caller runs the runtime's coroutines on its own thread, and lets go of the lock where one would
sleep. The runtime's own tasks run on a private asyncio loop, whose thread lets go of it in
`select`. So no two ever run at once, as on any other loop.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import operator
import os
import selectors
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import update_wrapper
from typing import Any, ClassVar, TypeVar, cast

from trio.lowlevel import disable_ki_protection

from .._binding import extension
from .._errors import DeviceUnavailableError
from .._interrupts import run_uninterrupted, uninterruptible
from .._scheduler.native import holds_lock, locked, unlocked
from .asyncio_loop import AsyncioLoop
from .base import Parked

_T = TypeVar("_T")
_Method = TypeVar("_Method", bound=Callable[..., Any])

_JOIN_SECONDS = 0.1  # a user's function that has not returned keeps the thread for longer
_LONGEST_SLEEP = 3600  # seconds; under SA_RESTART, Ctrl-C ends only a sleep that has a limit


def exclusive(method: _Method, scheduler: str = "_runtime.scheduler") -> _Method:
    """For a plain method of a public object: on a blocking device, it runs with the lock held."""
    wrapper = extension("scheduler").Exclusive(method, operator.attrgetter(scheduler))
    return cast(_Method, update_wrapper(wrapper, method))


class DeadlineError(Exception):
    """Not `TimeoutError`, which may be the very failure that was waited for."""


class _Selector(selectors.PollSelector):
    """Not epoll, whose registrations a forked child would share."""

    def select(self, timeout: float | None = None) -> Any:
        return unlocked(super().select, timeout)


class _Caller(threading.local):
    deadline: float | None = None
    # Set on the thread that runs the tasks. Its ident would not do: later threads reuse that.
    serves: asyncio.AbstractEventLoop | None = None


_caller = _Caller()


class _EventLoop(asyncio.SelectorEventLoop):
    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        """Other threads start and wake its tasks too."""
        schedule = super().call_soon if _caller.serves is self else self.call_soon_threadsafe
        return schedule(callback, *args, context=context)

    def __del__(self) -> None:
        """It is left open only at exit and in a forked child, which is nothing to warn of."""


class ThreadLoop(AsyncioLoop):
    blocking = True
    is_current = staticmethod(holds_lock)
    _shared: ClassVar[ThreadLoop | None] = None

    def __init__(self) -> None:
        super().__init__(loop := _EventLoop(_Selector()))
        loop.set_debug(False)  # in which it refuses other threads
        self._users = 0
        self._sleepers: set[object] = set()
        self._unused = loop.create_future()
        self._turns: weakref.WeakKeyDictionary[object, asyncio.Lock] = weakref.WeakKeyDictionary()
        self._thread = threading.Thread(
            target=locked, args=(self._serve,), name="asyncrt-loop", daemon=True
        )
        try:
            self._thread.start()
        except RuntimeError:
            loop.close()
            raise

    @classmethod
    def for_opening(cls) -> ThreadLoop:
        """With the lock held. The caller must `release` it."""
        try:
            loop = ThreadLoop._shared = ThreadLoop._shared or cls()
        except (OSError, RuntimeError) as error:
            raise DeviceUnavailableError(f"a blocking device cannot be opened: {error}") from error
        loop.retain()
        return loop

    def retain(self) -> None:
        self._users += 1

    @uninterruptible
    def release(self) -> None:
        self._users -= 1
        if not self._users:
            ThreadLoop._shared = None
            self._unused.set_result(None)
            if not self._in_task():
                unlocked(self._thread.join, _JOIN_SECONDS)

    def _serve(self) -> None:
        async def outlast_its_users() -> None:
            await self._unused
            while self._tasks or self._sleepers:
                await asyncio.sleep(0.001)

        _caller.serves = self._loop
        self._loop.run_until_complete(outlast_its_users())
        self._loop.close()

    def run(
        self, steps: Coroutine[Any, Any, _T] | Generator[Any, Any, _T], timeout: float | None = None
    ) -> _T:
        """With the lock held. Past the timeout, its next sleep raises `DeadlineError`."""
        caller = _caller
        outer = caller.deadline
        try:
            if caller.serves:  # a finalizer or a log's handler
                raise RuntimeError("the thread that serves blocking devices cannot wait for one")
            caller.deadline = None if timeout is None else time.monotonic() + timeout
            while True:
                steps.send(None)  # it yields only at checkpoints
        except StopIteration as stop:
            return cast(_T, stop.value)
        finally:
            caller.deadline = outer
            steps.close()

    def _in_task(self) -> bool:
        return _caller.serves is self._loop

    @disable_ki_protection  # or trio, where it runs on this thread, would put Ctrl-C off for good
    async def park_unprotected(self, parked: Parked) -> None:
        if self._in_task():
            return await super().park_unprotected(parked)
        deadline, sleeper = _caller.deadline, threading.Lock()
        seconds = _LONGEST_SLEEP if deadline is None else deadline - time.monotonic()
        if seconds <= 0:
            raise DeadlineError
        sleeper.acquire()
        try:
            self._sleepers.add(sleeper)
            parked[sleeper] = None
            unlocked(sleeper.acquire, True, min(seconds, _LONGEST_SLEEP))
            self._rise(sleeper, parked)
        except BaseException:  # not `finally`, which Ctrl-C could cut short
            self._rise(sleeper, parked)
            raise

    def _rise(self, sleeper: object, parked: Parked) -> None:
        self._sleepers.discard(sleeper)
        parked.pop(sleeper, None)

    def wake(self, parked: Parked) -> None:
        for sleeper in parked:
            if not isinstance(sleeper, asyncio.Future):
                sleeper.release()
            elif not sleeper.done():
                sleeper.set_result(None)
        parked.clear()

    async def shielded(self, function: Callable[[], Awaitable[_T]]) -> _T:
        if self._in_task():
            return await super().shielded(function)
        return await run_uninterrupted(function)  # which blocks and never yields

    async def call_user(
        self, function: Callable[..., Any], args: tuple[Any, ...], series: object | None
    ) -> Any:
        """On a thread of its own, so that it may block, and use the device."""

        def run() -> Awaitable[Any]:
            return self.in_thread(contextvars.copy_context().run, function, *args)

        if series is None:
            result = await self.shielded(run)
        else:
            async with self._turns.setdefault(series, asyncio.Lock()):
                result = await run()
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(f"a blocking device runs plain functions, and {function!r} is async")
        return result

    def pass_on_interrupt(self, interrupt: KeyboardInterrupt) -> None:
        """Ctrl-C goes to the main thread, so the function has raised this one itself."""


os.register_at_fork(after_in_child=lambda: setattr(ThreadLoop, "_shared", None))
