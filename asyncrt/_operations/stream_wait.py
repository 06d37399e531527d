"""`Device.stream_done`: the work that is now on another library's stream."""

from __future__ import annotations

from .._backends.protocol import Event
from .._engine import commands
from .._errors import ArgumentError, DriverError
from .._interrupts import uninterruptible
from .._resources.runtime import Runtime
from .._scheduler.work import Work
from .host import HostWork
from .transfers import Commands

STREAM_WAIT = "wait for a stream"


class _WaitOnHost(HostWork):
    """An isolated engine cannot wait for an event of this process."""

    name = STREAM_WAIT

    def __init__(self, runtime: Runtime, event: Event) -> None:
        super().__init__(runtime)
        self._event = event

    async def run(self) -> None:
        await self.runtime.loop.in_thread(self.runtime.sharing.wait, self._event)

    def call_off(self, error: BaseException | None = None) -> None:
        super().call_off(error)
        if self.cancel_task:
            self.cancel_task()


def mark_stream(runtime: Runtime, stream: int) -> Event | None:
    try:
        return runtime.sharing.mark(stream)
    except DriverError as error:
        raise ArgumentError(
            f"the stream cannot be followed: {error}", parameter="stream"
        ) from error


@uninterruptible
def follow_stream(runtime: Runtime, stream: int) -> Work:
    event = mark_stream(runtime, stream)
    work: Work
    if event and runtime.options.isolated:
        work = _WaitOnHost(runtime, event)
    else:
        work = Commands(commands.wait(event.handle) if event else b"", event, STREAM_WAIT)
    lane = runtime.scheduler.open_lane("(other streams)")  # its own, so that it holds nothing up
    lane.serial = 0  # they share one track of a trace
    runtime.scheduler.submit(lane, work)
    runtime.scheduler.close_lane(lane)
    return work
