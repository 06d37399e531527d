"""`Queue.call`: a user's function, run in a queue's order."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Callable
from typing import Any

from .._loop.handlers import ends_the_task, run_handler
from .._loop.pump import check_deadlock
from .._resources.allocation import Span
from .._resources.runtime import Runtime
from .._scheduler.work import Lane, Work
from .host import HostWork

_DEADLOCK_SEARCH = 200  # operations of other queues, so that an await in a call stays cheap


class Call(HostWork):
    name = "call"

    def __init__(
        self,
        runtime: Runtime,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        spans: tuple[Span, ...],
    ) -> None:
        super().__init__(runtime)
        reads = tuple(span for span in spans if span.allocation.readonly)
        self.declare(reads, tuple(span for span in spans if not span.allocation.readonly))
        self._called: Any = function, args
        self.context = contextvars.copy_context()

    @property
    def may_wait(self) -> bool:
        """For other work, or for the rest of the program."""
        return self.runtime.loop.blocking or inspect.iscoroutinefunction(self._called[0])

    async def run(self) -> Any:
        function, args = self._called
        if self.stamp:  # the function can tell the rest of the program how far it has got
            self.stamp.observe()
            function = function if self.stamp.is_gate else self._call_and_watch
        check_deadlock.set(self._refuse_deadlock)
        try:
            return await run_handler(self.runtime.loop, function, args)
        except BaseException as error:
            self.raised = not ends_the_task(self.runtime.loop, error)
            raise

    def _call_and_watch(self, *args: Any) -> Any:
        if inspect.isawaitable(result := self._called[0](*args)):
            self.scheduler.note_waiting(self)
        return result

    def call_off(self, error: BaseException | None = None) -> None:
        super().call_off(error)
        if self.cancel_task:
            self.cancel_task()

    def ended(self) -> None:
        self._called = self.context = None

    def _refuse_deadlock(self, awaited: Work) -> None:
        if not self.done and self._holds_up(awaited):
            raise RuntimeError(
                f"a function run by call() awaits {awaited.describe()}, which waits for that "
                "function to return; use another queue, or await after the call"
            )

    def _holds_up(self, awaited: Work) -> bool:
        waiting, budget = [awaited], _DEADLOCK_SEARCH
        searched: dict[Lane, int] = {}  # up to which number
        while waiting and budget > 0:
            work = waiting.pop()
            lane = work.lane
            if work.done or lane is None or work.number < searched.get(lane, self.number):
                continue
            if lane is self.lane:
                return True
            searched[lane], ahead = work.number + 1, lane.next
            while ahead and ahead.number <= work.number and (budget := budget - 1) >= 0:
                waiting += ahead.after
                ahead = ahead.following
        return False
