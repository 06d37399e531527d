"""Work that runs on the host, in a task of its own, and holds its lane meanwhile."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextvars import Context
from typing import Any

from .._errors import ClosedError
from .._loop.handlers import ends_the_task, shed_frames
from .._resources.runtime import Runtime
from .._scheduler.work import Work


class HostWork(Work):
    """It ends only once `run` has returned, so nothing of it goes on after its end."""

    runs_on_host = needs_head = True
    context: Context | None = None
    stop_error: BaseException | None = None  # set once it has been asked to stop
    cancel_task: Callable[[], object] | None = None

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    async def run(self) -> Any:
        raise NotImplementedError

    def start(self) -> None:
        self.cancel_task = self.runtime.loop.spawn(self._main, f"asyncrt-{self.name}", self.context)

    async def _main(self) -> None:
        error: BaseException | None = None
        self.started_ns, returned = self.started_ns or time.monotonic_ns(), False
        try:
            if not self.stop_error:
                self.result, returned = await self.run(), True
        except BaseException as raised:
            if ends_the_task(self.runtime.loop, raised):
                raise
            error = shed_frames(raised)
        finally:
            if error is None and not returned:
                error = self.stop_error or self._closed_error()
            self.cancel_task = self.context = None
            self.runtime.scheduler.complete(self, error)

    def _closed_error(self) -> ClosedError:
        return ClosedError(f"{self.describe()} was cancelled as it ran")

    def call_off(self, error: BaseException | None = None) -> None:
        self.stop_error = error or self.stop_error or self._closed_error()
