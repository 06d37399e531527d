"""Gives unused graphs, modules and memory back, at a moment when that holds no kernel up."""

from __future__ import annotations

import time
from collections.abc import Callable

from .._resources.runtime import Runtime
from .modules import Modules

_IDLE_SECONDS = 0.2  # for which a dropped buffer's slab stays, since another often follows
_ROUND_SECONDS = 0.05
_LULL_SECONDS = 0.02


class Housekeeper:
    def __init__(self, runtime: Runtime, modules: Modules) -> None:
        self._runtime, self._modules = runtime, modules
        self._wanted = self._active = self._at_once = False
        self._stop_resting: Callable[[], object] | None = None
        modules.on_unused = runtime.scripts.on_unused = runtime.segments.on_idle = self.soon
        for pool in runtime.pools:
            pool.on_surplus = self.soon

    def soon(self, at_once: bool = False) -> None:
        """From any thread or finalizer."""
        self._wanted, self._at_once = True, self._at_once or at_once
        if not self._active and self._runtime.takes_work:
            self._active = True
            self._runtime.loop.call_soon(self._start)

    def stop(self) -> None:
        if self._stop_resting:
            self._stop_resting()

    def _start(self) -> None:
        if self._runtime.takes_work:
            self._runtime.supervisor.in_background(self._tidy)

    async def _tidy(self) -> None:
        pools, segments = self._runtime.pools, self._runtime.segments
        try:
            idle = 0 if self._at_once else _IDLE_SECONDS
            self._wanted = self._at_once = False
            for pool in pools:
                await pool.reclaim()
            due = (pool.surplus(idle) or pool.has_much_in_quarantine() for pool in pools)
            if self._modules.has_unused or segments.idle(_IDLE_SECONDS) or any(due):
                await self._await_lull()
                await self._modules.unload_unused()
                await segments.close_idle(_IDLE_SECONDS)
                for pool in pools:
                    if pool.has_much_in_quarantine():
                        await pool.recycle_exports()
                    await pool.release(pool.surplus(idle))
        finally:
            if self._runtime.takes_work:
                self._stop_resting = self._runtime.loop.spawn(self._rest, "asyncrt-chore")

    async def _rest(self) -> None:
        await self._runtime.loop.sleep(_ROUND_SECONDS)
        self._active, self._stop_resting = False, None
        runtime = self._runtime
        if self._wanted or runtime.segments.idle() or any(pool.surplus() for pool in runtime.pools):
            self.soon()

    async def _await_lull(self) -> None:
        """A GPU's driver lets go of nothing until the running kernels have ended."""
        runtime = self._runtime
        while not runtime.capabilities.is_host:
            start, lanes = time.monotonic(), runtime.scheduler.lanes.values()
            ends = [lane.next.preceding if lane.next else lane.last for lane in lanes]
            while ends:
                if work := ends.pop():
                    await runtime.pump.outlast(work)
            if time.monotonic() - start < _LULL_SECONDS:
                return
