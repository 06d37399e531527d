"""Times measured on the device, and the trace that shows them."""

from __future__ import annotations

import dataclasses
import json
import os
import struct
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._engine import commands
from .._engine.control import DEPTH, LANES
from .._errors import public
from .._operations.execution import Execution
from .._resources.allocation import Allocation
from .._resources.runtime import Runtime
from .._scheduler.failures import headline
from .._scheduler.work import Work

MAX_RECORDS = 1_000_000
_SLOTS = DEPTH + 1  # of stamps for each lane: its flight, and work that may not fit
_STAMPS = struct.Struct("=qq")
_MARGIN_NS = 3  # an arrow ends this far inside its slice, however a reader rounds microseconds
_NARROWEST_NS = 3 * _MARGIN_NS


@public
@dataclasses.dataclass(frozen=True, slots=True)
class Timing:
    """When an operation ran, on the `time.monotonic_ns` clock."""

    start_ns: int
    end_ns: int

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns


class _Record(NamedTuple):
    number: int
    name: str
    track: int
    timing: Timing
    ran: bool
    after: tuple[int, ...]
    launched_at: str | None
    error: str | None


class _Calibration(Work):
    name = "reading of the clock"


class Profiler:
    """The scheduler's observer."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._stamps: Allocation | None = None
        self._started: dict[Work, tuple[int, int]] = {}  # when, and where its stamps are
        self._offset: int | None = None  # from the device's clock to the host's
        self._records: list[_Record] = []
        self._tracks: dict[int, tuple[int, str]] = {}  # by the lane's serial number
        self._dropped = 0

    async def start(self) -> None:
        self._stamps = await self._runtime.host_pool.allocate(LANES * _SLOTS * _STAMPS.size)
        self._runtime.scheduler.observer = self
        for _ in range(20):
            await self._runtime.serve(_Calibration())

    def stop(self) -> None:
        self._stamps = None

    def starting(self, work: Work, built: bytes) -> bytes:
        assert work.lane and self._stamps
        if work.internal and not (work.is_stamped or isinstance(work, _Calibration)):
            return built
        place = (work.lane.index * _SLOTS + work.lane.next_sequence % _SLOTS) * _STAMPS.size
        _STAMPS.pack_into(self._stamps.view(), place, 0, 0)
        self._started[work] = time.monotonic_ns(), place
        address, end = self._stamps.address + place, len(built) - work.checking_bytes
        return commands.stamp(address) + built[:end] + commands.stamp(address + 8) + built[end:]

    def ending(self, work: Work) -> None:
        if (started := self._started.pop(work, None)) and work.sequence:
            self._read_stamps(work, *started)
        elif work.started_ns:
            work.timing = Timing(work.started_ns, time.monotonic_ns())
        if not work.internal:
            self._record(work)

    def _read_stamps(self, work: Work, started_ns: int, place: int) -> None:
        assert work.lane and self._stamps
        now = time.monotonic_ns()
        start, end = _STAMPS.unpack_from(self._stamps.view(), place)
        if work.sequence <= work.lane.finished and 0 < start <= end:
            # The work ran between its handing over and now. Moving the offset only as far as that
            # demands makes it converge, and follow the drift of the two clocks.
            latest = now - end
            self._offset = latest if self._offset is None else self._offset
            self._offset = min(max(self._offset, started_ns - start), latest)
            work.timing = Timing(start + self._offset, end + self._offset)
        elif start and self._offset is not None:
            work.timing = Timing(min(start + self._offset, now), now)

    def _record(self, work: Work) -> None:
        if len(self._records) == MAX_RECORDS:
            self._dropped += 1
            return
        assert work.lane
        track, _ = self._tracks.setdefault(
            work.lane.serial, (len(self._tracks) + 1, work.lane.name)
        )
        now = time.monotonic_ns()
        after = dict.fromkeys(each.number for each in work.after if each.done)
        if work.failure and work.failure.number != work.number and not after:
            after[work.failure.number] = None  # it met the failure through spoiled bytes
        self._records.append(
            _Record(
                work.number,
                work.title if isinstance(work, Execution) else work.name,
                track,
                work.timing or Timing(now, now),
                work.timing is not None,
                tuple(after),
                work.launched_at if isinstance(work, Execution) else None,
                headline(work.exception()) if work.failure else None,
            )
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        trace = {"traceEvents": list(self._events()), "otherData": {"dropped": self._dropped}}
        with open(path, "w", encoding="utf-8") as file:
            json.dump(trace, file)

    def _lay_out(self) -> dict[int, tuple[_Record, int, int]]:
        """Each record's start and end, by its number.

        A slice must follow its track's last one and its dependencies. A step of the clock offset
        can break that, and so can work that failed out of turn.
        """
        records = sorted(self._records)
        origin = min((each.timing.start_ns for each in records), default=0)
        next_start: dict[int, int] = {}
        latest: dict[int, int] = {}  # so that work which never ran displaces none that did
        for record in reversed(records):
            start = record.timing.start_ns
            if record.ran:
                next_start[record.track] = start
            else:
                latest[record.number] = min(start, next_start.get(record.track, start))
        slices: dict[int, tuple[_Record, int, int]] = {}
        free_from: dict[int, int] = {}
        for record in records:
            start = max(
                latest.get(record.number, record.timing.start_ns) - origin,
                free_from.get(record.track, 0),
                *(slices[each][2] for each in record.after if each in slices),
            )
            end = max(record.timing.end_ns - origin if record.ran else 0, start + _NARROWEST_NS)
            free_from[record.track] = end + _MARGIN_NS
            slices[record.number] = record, start, end
        return slices

    def _events(self) -> Iterator[dict[str, Any]]:
        def event(phase: str, name: str, track: int, **rest: object) -> dict[str, Any]:
            return {"ph": phase, "name": name, "pid": 1, "tid": track, **rest}

        yield event("M", "process_name", 0, args={"name": self._runtime.name})
        for track, name in self._tracks.values():
            yield event("M", "thread_name", track, args={"name": name})
        slices = self._lay_out()
        arrows = 0
        for record, start, end in slices.values():
            details = {"launched_at": record.launched_at, "error": record.error}
            yield event(
                "X",
                f"{record.name} (failed)" if record.error else record.name,
                record.track,
                cat="failed" if record.error else "operation",
                ts=start / 1000,
                dur=(end - start) / 1000,
                args={key: value for key, value in details.items() if value},
            )
            for earlier, _, earlier_end in filter(None, map(slices.get, record.after)):
                arrows += 1
                flow = {"cat": "dependency", "id": arrows}
                tail, tip = earlier_end - _MARGIN_NS, start + _MARGIN_NS
                yield event("s", "after", earlier.track, ts=tail / 1000, **flow)
                yield event("f", "after", record.track, ts=tip / 1000, bp="e", **flow)
