"""Device memory that a launch needs for itself. It is taken only when the launch is to start."""

from __future__ import annotations

from .._engine.memory import round_up
from .._errors import AsyncRTError
from .._scheduler.work import Work
from .allocation import Allocation, Span
from .runtime import Runtime


class Scratch(Allocation):
    """A graph's step may run on several lanes at once, so each lane gets memory of its own."""

    label = "scratch memory"
    relocatable = True
    _memory: Allocation | None = None  # for the work that is being built
    _spare: Allocation | None = None
    _problem: AsyncRTError | None = None

    def __init__(self, runtime: Runtime, nbytes: int, alignment: int) -> None:
        super().__init__(runtime.scheduler, 0, nbytes + alignment)
        self._alignment, self._by_lane = alignment, dict[int, Allocation]()
        self._runtime, self._waiting = runtime, dict[Work, None]()

    @property
    def address(self) -> int:  # type: ignore[override]
        assert self._memory
        return round_up(self._memory.address, self._alignment)

    def approach(self, work: Work, span: Span) -> bytes | None:
        assert work.lane
        if memory := self._by_lane.get(work.lane.index) or self._take():
            self._memory = self._by_lane[work.lane.index] = memory
            return b""
        if not self._waiting:
            self._runtime.loop.spawn(self._allocate, "asyncrt-scratch")
        self._waiting[work] = None
        return None

    def _take(self) -> Allocation | None:
        if self._problem:
            problem, self._problem = self._problem, None
            raise problem
        spare, self._spare = self._spare, None
        return spare or self._runtime.device_pool.take(self.nbytes)

    async def _allocate(self) -> None:
        try:
            self._spare = await self._runtime.device_pool.allocate(self.nbytes)
        except AsyncRTError as error:
            self._problem = error.with_traceback(None)
        waiting, self._waiting = self._waiting, {}
        for work in waiting:
            work.scheduler.retry(work)
