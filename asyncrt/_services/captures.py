"""Direct calls that another library has captured into its graphs.

A graph may run at any time until it is destroyed. For that long this keeps what its calls use, and
listens for their messages.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from .._backends.protocol import Graph
from .._engine.control import Message
from .._operations.direct import Replays
from .._operations.launch import KernelWork
from .._resources.allocation import Loan
from .._resources.runtime import Runtime
from .._resources.signals import Cell
from .._scheduler.work import Lane, Work

_ROUND_SECONDS = 0.5  # between looks for graphs that have gone


class _Capture(NamedTuple):
    graph: Graph
    kept: list[object]
    sites: set[Hashable]
    signals: dict[Work, Sequence[Cell]]


class Captures:
    def __init__(self, runtime: Runtime, open_lane: Callable[[], Lane]) -> None:
        self._runtime, self._open_lane = runtime, open_lane
        self._lock = threading.RLock()  # any thread may capture
        self._captures: dict[int, _Capture] = {}
        # A message names only its lane, so each place that calls a kernel has one.
        self._by_site: dict[Hashable, Replays] = {}
        self._by_lane: dict[int, Replays] = {}
        self._stop_watching: Callable[[], object] | None = None

    @property
    def may_speak(self) -> bool:
        return bool(self._by_lane)

    def exist(self) -> bool:
        return any(each.graph.exists for each in list(self._captures.values()))

    def add(self, call: KernelWork, stream: int) -> int:
        """Returns the lane that the call's kernel is to name."""
        runtime, site = self._runtime, (call.function, call.code, call.instruction)
        with self._lock:
            if (capture := self._captures.get(key := runtime.sharing.capture_of(stream))) is None:
                capture = _Capture(runtime.sharing.graph_of(stream), [], set(), {})
                self._captures[key] = capture
                runtime.loop.call_soon(self._watch)
            loans = [Loan(span.allocation, "a captured graph") for span in call.spans]
            capture.kept.extend([call.function, *loans, *call.kept])
            if call.signals:
                capture.signals[stand_in := Work()] = call.signals
                runtime.signals.lend(call.signals)
                runtime.signals.watch(stand_in, call.signals)
            if not call.function.module.image.uses_channel:
                return 0
            if site not in self._by_site:
                replays = self._by_site[site] = Replays(call, self._open_lane())
                self._by_lane[replays.lane.index] = replays
                runtime.control.hear_replays(True)
            capture.sites.add(site)
            return self._by_site[site].lane.index

    def hear(self, message: Message) -> bool:
        """Whether it is a replay's."""
        if replays := self._by_lane.get(message.lane):
            replays.hear(message)
        return replays is not None

    def stop(self) -> None:
        """The device is closing."""
        if self._stop_watching:
            self._stop_watching()
        with self._lock:
            for replays in self._by_lane.values():
                if replays.transcript:
                    replays.transcript.close()
            self._runtime.control.hear_replays(False)

    def _watch(self) -> None:
        if self._runtime.takes_work and not self._stop_watching:
            self._stop_watching = self._runtime.loop.spawn(self._outlast, "asyncrt-graphs")

    async def _outlast(self) -> None:
        runtime = self._runtime
        while self._captures and runtime.takes_work:
            await runtime.loop.sleep(_ROUND_SECONDS)
            gone = [key for key, each in list(self._captures.items()) if not each.graph.exists]
            if gone and runtime.takes_work:
                runtime.scheduler.listen(force=True)  # for their last words
                await runtime.pump.catch_up()
                self._forget(gone)
        self._stop_watching = None

    def forget_the_gone(self) -> None:
        """Now, so that what they kept can be freed. Their lanes stay until the next round."""
        for each in list(self._captures.values()):
            if not each.graph.exists:
                each.kept.clear()

    def _forget(self, gone: list[int]) -> None:
        runtime = self._runtime
        with self._lock:
            for key in gone:
                for stand_in, cells in self._captures.pop(key).signals.items():
                    runtime.signals.take_back(stand_in, cells)
            wanted = {site for each in self._captures.values() for site in each.sites}
            for site in self._by_site.keys() - wanted:
                replays = self._by_lane.pop(self._by_site.pop(site).lane.index)
                runtime.control.clear_status(replays.lane.index, replays.sequence)
                runtime.scheduler.close_lane(replays.lane)
            runtime.control.hear_replays(bool(self._by_lane))
