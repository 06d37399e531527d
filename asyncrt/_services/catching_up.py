"""What goes first on a new engine, before the device runs everything again."""

from __future__ import annotations

import time
from collections.abc import Callable

from .._operations.execution import Execution, Suspicion
from .._resources.runtime import Runtime
from .._scheduler.scheduler import State
from .._scheduler.work import Work

_HEAD_START_SECONDS = 1.0
# A suspect may be waiting for another kernel. So it is alone for twice as long as it had run, and
# at most for this long, which doubles each time that it is a suspect again.
_ALONE_SECONDS = 1.0
_MARGIN_SECONDS = 0.05


class CatchUp:
    """Interrupted requests and transfers go before any kernel. One that is retried as soon as it
    faults would otherwise never leave them the time to finish. Then each idempotent kernel that
    was one of several suspects runs alone, so that a second fault can only be its own."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._head_start = runtime, _HEAD_START_SECONDS

    def resume(self) -> None:
        scheduler, supervisor = self._runtime.scheduler, self._runtime.supervisor
        engine, requests = supervisor.engine, set(supervisor.requests)
        lanes = scheduler.lanes.values()
        heads = (lane.step or lane.first for lane in lanes)
        transfers = [x for x in heads if x and x.overwrites and (x.runs_on_host or x.interruptions)]
        kernels = (lane.first for lane in lanes if isinstance(lane.first, Execution))
        suspects = {x: x.suspicion for x in kernels if x.suspicion and x.suspicion.must_run_alone}

        def is_current() -> bool:
            return scheduler.state is State.CATCHING_UP and supervisor.engine is engine

        async def outlast(goes_on: Callable[[], object], seconds: float) -> bool:
            """Returns whether that took too long."""
            deadline = time.monotonic() + seconds
            while is_current() and goes_on():
                if time.monotonic() > deadline:
                    return True
                await self._runtime.loop.sleep(0.001)
            return False

        async def run_alone(work: Execution, suspicion: Suspicion) -> None:
            suspicion.must_run_alone = False
            enough = 2 * suspicion.seconds + _MARGIN_SECONDS + work.warm_up_seconds
            most = _ALONE_SECONDS * 2 ** (suspicion.count - 1) + work.warm_up_seconds
            scheduler.admit(work)
            if await outlast(lambda: not work.done, min(enough, most)) and enough <= most:
                work.suspicion = None

        async def catch_up() -> None:
            late = await outlast(
                lambda: requests & supervisor.requests or any(map(_is_going, transfers)),
                self._head_start,
            )
            if is_current():
                self._head_start = 2 * self._head_start if late else _HEAD_START_SECONDS
            # Most faults come soon after the launch.
            for work, suspicion in sorted(suspects.items(), key=lambda each: each[1].seconds):
                if is_current() and not work.done:
                    await run_alone(work, suspicion)
            if is_current():
                scheduler.resume()

        is_behind = bool(requests or transfers or suspects)
        scheduler.resume(catching_up=is_behind)
        supervisor.announce()
        if is_behind:
            self._runtime.loop.spawn(catch_up, "asyncrt-catch-up")


def _is_going(work: Work) -> bool:
    return bool(work.lane and (work.sequence or work is work.lane.step))
