"""Counters that host and kernels share, and the waits on them."""

from __future__ import annotations

import heapq
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._engine.control import address_of, ffi, hurry, lib
from .._errors import QueueFullError
from .work import Work, next_number

if TYPE_CHECKING:
    from .failures import Failure
    from .runtime import Runtime

_FEW_WAITS = 64


class SignalWait(Work):
    name = "wait for a signal"


class Cell:
    def __init__(self, runtime: Runtime, index: int, vacant: list[int]) -> None:
        self.runtime, self.index, self._vacant = runtime, index, vacant
        self.shared = ffi.addressof(runtime.control.channel.signals, index)
        self.address = address_of(self.shared)
        self.waits: list[tuple[int, int, Work]] = []  # a heap, by the value awaited
        self.shed_at = _FEW_WAITS
        self.broken_by: Failure | None = None
        self.last_failure: Failure | None = None  # which outlasts a mend, for kernels that it ended

    def __del__(self) -> None:
        self._vacant.append(self.index)

    def shed_waits(self) -> None:
        """Forgets those that were cancelled or dropped, as polling with a timeout leaves them."""
        # asyncio keeps a sleeping task alive only through what it waits for.
        awaited = [work for _, _, work in self.waits if work.awaiting]
        weak = [(value, weakref.ref(work)) for value, _, work in self.waits if not work.done]
        self.waits.clear()
        self.waits += sorted((value, work.number, work) for value, ref in weak if (work := ref()))
        del awaited
        self.shed_at = 2 * len(self.waits) + _FEW_WAITS

    def mend(self) -> None:
        self.broken_by, self.shared.broken = None, 0


class Signals:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.lock = threading.RLock()  # of values against other threads, and against closing
        self._cells: weakref.WeakSet[Cell] = weakref.WeakSet()
        self._created = 0
        self._vacant: list[int] = []
        self._lent: Counter[Cell] = Counter()  # to unfinished launches, which may advance them

    def create(self, value: int) -> Cell:
        if self._vacant:
            index = self._vacant.pop()
        elif self._created < lib.ASYNCRT_SIGNALS:
            index, self._created = self._created, self._created + 1
        else:
            raise QueueFullError(
                f"{self._runtime.name} has {self._created:,} signals, which is its limit"
            )
        self._cells.add(cell := Cell(self._runtime, index, self._vacant))
        cell.mend()
        cell.shared.value = value
        return cell

    def store(self, cell: Cell, value: int) -> None:
        """From any thread, with the lock held."""
        runtime = self._runtime
        if runtime.closed or runtime.forked:
            raise runtime.closed_error()
        lib.asyncrt_client_set_signal(runtime.control.client, cell.index, value)
        cell.mend()  # the host has taken over from the launch that failed

    def announce(self, cell: Cell) -> None:
        """From any thread, after `store`."""
        runtime = self._runtime

        def resolve() -> None:
            if not runtime.closed:
                self._resolve(cell)
                runtime.proceed()
                if cell in self._lent:
                    lib.asyncrt_client_hurry(runtime.control.client)

        if threading.get_ident() == runtime.thread and runtime.loop.is_current():
            resolve()
        else:
            runtime.loop.call_soon(resolve)

    def wait_for(self, cell: Cell, value: int) -> Work:
        work = SignalWait()
        work.runtime, work.number, work.held = self._runtime, next_number(), cell
        if len(cell.waits) >= cell.shed_at:
            cell.shed_waits()
        heapq.heappush(cell.waits, (value, work.number, work))
        self._resolve(cell)
        if cell in self._lent:
            self._hurry()
        return work

    def _hurry(self) -> None:
        for lane in self._runtime.lanes.values():
            if lane.flight:
                hurry(lane.address)

    def _resolve(self, cell: Cell) -> None:
        value, waits = cell.shared.value, cell.waits
        while waits and (waits[0][0] <= value or cell.broken_by or waits[0][2].done):
            awaited, _, work = heapq.heappop(waits)
            self._runtime.settle(work, cause=cell.broken_by if awaited > value else None)

    def resolve_lent(self) -> None:
        for cell in [cell for cell in self._lent if cell.waits]:
            self._resolve(cell)

    def lend(self, cell: Cell) -> None:
        self._lent[cell] += 1
        # A retry is a fresh start. A launch made in ignorance would wait for ever on a mended cell.
        if cell.broken_by and cell.broken_by.known:
            cell.mend()

    def take_back(self, cell: Cell, failure: Failure | None) -> None:
        self._lent[cell] -= 1
        if not self._lent[cell]:
            del self._lent[cell]
        if failure:
            cell.broken_by = cell.last_failure = failure.root
            cell.shared.broken = 1
        self._resolve(cell)

    def leave_channel(self) -> None:
        """Each signal keeps its last value, whoever uses its place in the channel next."""
        for cell in list(self._cells):
            cell.shared = ffi.new(ffi.typeof(cell.shared), cell.shared[0])

    def fail_waits(self, error_for: Callable[[Work], BaseException]) -> None:
        for cell in list(self._cells):
            self._resolve(cell)
            while cell.waits:
                work = cell.waits.pop()[2]
                self._runtime.settle(work, error_for(work))
