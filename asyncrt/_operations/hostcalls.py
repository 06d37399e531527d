"""The hostcalls of one launch. Each runs its handler in a task of its own."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from .._engine.control import Control, Message, lib
from .._loop.handlers import ends_the_task, run_handler, shed_frames
from .._messages import payloads
from .._resources.runtime import Runtime
from .execution import Execution

# Handlers that start in one turn of the loop. Thousands of tasks at once would set off Python's
# full collections, at 20 to 50 ms each.
_PER_TURN = 32

logger = logging.getLogger("asyncrt")


def turn_away(control: Control, message: Message) -> None:
    """For a message of no launch: releases a thread of a kernel that was abandoned."""
    if message.kind == lib.ASYNCRT_MESSAGE_HOSTCALL:
        try:
            call = payloads.decode_hostcall(message.payload)
        except ValueError:
            logger.debug("ignored a garbled message")
        else:
            control.answer(call.mailbox, call.token, None)


class Hostcalls:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # Of the first that failed: its name, its exception and its thread's place.
        self.failure: tuple[str, BaseException, Sequence[int]] | None = None
        self.failed = 0
        self.garbled = False
        self.outdated = False  # they are of a run of the kernel that has been forgotten
        self._handlers: dict[int, Callable[[], object]] = {}  # how to cancel each, by mailbox
        self._waiting: deque[tuple[Any, ...]] = deque()  # for a task: a payload, then a place
        self._cancelled = 0  # how many of the first of those
        self._starting = 0  # tasks that have not had their first turn

    @property
    def are_running(self) -> bool:
        return bool(self._handlers or self._waiting)

    def add(self, launch: Execution, message: Message) -> None:
        self._waiting.append((message.payload, *message.place))
        self._start_some(launch)

    def cancel(self) -> None:
        self._cancelled = len(self._waiting)
        for cancel in list(self._handlers.values()):
            cancel()

    def _start_some(self, launch: Execution) -> None:
        while self._waiting and self._starting < _PER_TURN:
            payload, *place = self._waiting.popleft()
            cancelled, self._cancelled = self._cancelled, max(self._cancelled - 1, 0)
            try:
                call = payloads.decode_hostcall(payload)
            except ValueError:
                self.garbled = True
                continue
            self._start(launch, call, place)
            if cancelled:
                self._handlers[call.mailbox]()

    def _start(self, launch: Execution, call: payloads.Hostcall, place: Sequence[int]) -> None:
        runtime = self._runtime

        async def handle() -> None:
            value, problem = None, None
            try:
                self._starting -= 1
                self._start_some(launch)
                if runtime.closed or launch.done or self.outdated:
                    return
                if launch.stamp:
                    launch.stamp.observe_start()
                handler = launch.handler(call.name, place[-1])
                value = call.encode(await run_handler(runtime.loop, handler, call.arguments, self))
            except BaseException as error:
                if ends_the_task(runtime.loop, error):
                    raise
                problem = shed_frames(error)
            finally:
                self._handlers.pop(call.mailbox, None)
                if value is None and launch.sequence and launch.lane and not self.outdated:
                    runtime.control.status(launch.lane.index, launch.sequence).hostcall_failed = 1
                    self.failed += 1
                    problem = runtime.scheduler.closed_error() if problem is None else problem
                    self.failure = self.failure or (call.name, problem, place)
                # After a recovery the mailbox may be another thread's.
                if (launch.sequence and not self.outdated) or runtime.scheduler.loss:
                    launch.flush()  # a replay's failure is known before its kernel can end
                    runtime.control.answer(call.mailbox, call.token, value)

        self._handlers[call.mailbox] = runtime.loop.spawn(handle, "asyncrt-hostcall")
        self._starting += 1
