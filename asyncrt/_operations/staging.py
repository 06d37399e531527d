"""What work needs just before it starts: pinned memory, and other libraries' arrays."""

from __future__ import annotations

from .._errors import AsyncRTError
from .._resources.allocation import Allocation
from .._resources.runtime import Runtime
from .._scheduler.work import Work

_DEEP = 16  # with this many in flight the device is busy, so waiting for theirs costs nothing


class StagedWork(Work):
    scratch: Allocation | None = None
    _growing = False

    def stage(self, runtime: Runtime, size: int) -> Allocation | None:
        """For `build`. After `None`, the scheduler will ask again."""
        assert self.lane

        async def grow() -> None:
            try:
                scratch = await runtime.host_pool.allocate(size)
            except AsyncRTError as error:
                if not self.sequence:
                    runtime.scheduler.complete(self, error)
            else:
                if not (self.done or self.scratch):
                    self.scratch = scratch
                    runtime.scheduler.retry(self)

        self.scratch = self.scratch or runtime.host_pool.take(size)
        if not (self.scratch or self._growing or self.lane.in_flight >= _DEEP):
            self._growing = True
            runtime.loop.spawn(grow, "asyncrt-staging")
        return self.scratch

    def approach(self) -> bytes | None:
        """For `build`, and likewise: the commands that must precede a use of its spans."""
        found = [span.allocation.approach(self, span) for span in self.spans]
        return None if None in found else b"".join(dict.fromkeys(filter(None, found)))

    def ended(self) -> None:
        if self.scratch:
            self.scratch = None
