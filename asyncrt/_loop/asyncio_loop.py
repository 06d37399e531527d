"""asyncio."""

from __future__ import annotations

import asyncio
import types
from collections.abc import Awaitable, Callable, Generator
from contextvars import Context
from typing import Any, TypeVar

from .._engine.control import Doorbell
from .._interrupts import run_uninterrupted, uninterrupted, uninterruptible
from .base import Loop, Parked

_T = TypeVar("_T")


@types.coroutine
def _checkpoint() -> Generator[None, None, None]:
    yield


@uninterruptible
def _answer(bell: Doorbell, rung: asyncio.Event) -> None:
    rung.set()
    bell.clear()


@uninterruptible
def _call_back(function: Callable[[], object]) -> None:
    """The loop calls it only once, so Ctrl-C must not cut it short."""
    function()


class AsyncioLoop(Loop):
    cancelled = asyncio.CancelledError

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.checkpoint = _checkpoint
        self._loop = loop
        self._tasks: set[asyncio.Future[None]] = set()  # asyncio holds them only weakly
        # Tasks inside `shielded`, with the cancellation that each has put off.
        self._shielded: dict[asyncio.Task[Any] | None, BaseException | None] = {}
        self._watched: dict[int, asyncio.Event] = {}

    def is_current(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._loop
        except RuntimeError:
            return False

    async def park_unprotected(self, parked: Parked) -> None:
        future = self._loop.create_future()
        parked[future] = None
        try:
            await future
        except asyncio.CancelledError as cancellation:
            parked.pop(future, None)
            if (task := asyncio.current_task()) not in self._shielded:
                raise
            self._shielded[task] = cancellation

    def wake(self, parked: Parked) -> None:
        for future in parked:
            if not future.done():
                future.set_result(None)
        parked.clear()

    async def wait_rung(self, bell: Doorbell) -> None:
        """The reader stays between waits: adding and removing it is a tenth of a wake-up's cost."""
        if (rung := self._watched.get(descriptor := bell.number)) is None:
            rung = self._watched[descriptor] = asyncio.Event()
            self._loop.add_reader(descriptor, _answer, bell, rung)
        await self._wait_with_reader(descriptor, rung)
        rung.clear()

    async def watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._loop.add_reader(descriptor, on_readable)
        never = self._watched[descriptor] = asyncio.Event()
        await self._wait_with_reader(descriptor, never)

    async def _wait_with_reader(self, descriptor: int, event: asyncio.Event) -> None:
        try:
            await event.wait()
        except BaseException:
            if self._watched.get(descriptor) is event:  # else the number may be another file's
                self.forget(descriptor)
            raise

    def forget(self, descriptor: int) -> None:
        if self._watched.pop(descriptor, None) is not None:
            self._loop.remove_reader(descriptor)

    async def shielded(self, function: Callable[[], Awaitable[_T]]) -> _T:
        task = asyncio.current_task()
        if task in self._shielded:
            return await function()
        self._shielded[task] = None
        try:
            result = await run_uninterrupted(function)
        finally:
            cancellation = self._shielded.pop(task)
        if cancellation:
            raise cancellation
        return result

    def _start(
        self, function: Callable[[], Awaitable[None]], name: str, context: Context | None
    ) -> Callable[[], object]:
        started = cancelled = False

        async def run() -> None:
            nonlocal started
            started = True
            if cancelled:
                task.cancel()
            await function()

        def cancel() -> None:
            # As on trio, the function always starts, so its `finally` clauses always run.
            nonlocal cancelled
            cancelled = True
            if started:
                task.cancel()

        # Not create_task: an eager task factory would run the function inside our caller.
        # Ctrl-C is put off from its very first step, as it is in trio's system tasks.
        steps = uninterrupted(run(), instead_of_none=self._next_turn)
        task = asyncio.Task(steps, loop=self._loop, name=name, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return cancel

    def _next_turn(self) -> object:
        """What a task yields for a checkpoint when Ctrl-C is about to be raised. After a bare
        `yield` it would be raised in the loop's `call_soon`, and the task would never run again."""
        future = self._loop.create_future()
        self._loop.call_soon(_call_back, lambda: self.wake({future: None}))
        return next(future.__await__())

    def _call_soon(self, function: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(_call_back, function)

    def is_stray_cancellation(self, error: BaseException) -> bool:
        if not isinstance(error, asyncio.CancelledError):
            return False
        task = asyncio.current_task()
        return task is not None and not task.cancelling()

    def pass_on_interrupt(self, interrupt: KeyboardInterrupt) -> None:
        raise interrupt  # which ends the loop, as it does from any task
