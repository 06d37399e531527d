"""Calls of kernels on other libraries' streams, on a GPU that is not isolated.

bindings/scheduler/streams.c makes them, from any thread, and calls these methods for what is rare.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from .._engine.hosting import LocalEngine
from .._errors import DependencyError, DeviceLostError, DriverError, QueueFullError
from .._interrupts import uninterruptible
from .._loop.threads import ThreadLoop, exclusive
from .._operations.launch import KernelWork
from .._resources.allocation import Span
from .._resources.borrowed import Borrowed, Mark
from .._resources.programs import Function
from .._resources.runtime import Runtime
from .._scheduler import native, spoilage
from .._scheduler.failures import MAX_KEPT, Failure, headline
from .._scheduler.scheduler import State
from .._scheduler.work import Lane
from . import arrays
from .captures import Captures
from .dlpack import place_of, trace_memory
from .races.scheduler import SanitizingScheduler

LANE_NAME = "(direct calls)"
# How long another thread waits for an event loop to say whether a call has failed. The loop may
# itself be waiting for that thread, as it does in PyTorch's `backward()`.
_PATIENCE_SECONDS = 0.05


class DirectCalls(native.Streams):
    def __init__(self, runtime: Runtime, engine: LocalEngine) -> None:
        self._runtime, self._engine = runtime, engine
        self._lanes: list[Lane] = []
        self._pooled: dict[int, Any] = {}
        (backend, functions), place = engine.server.tables(), place_of(runtime)
        contents = runtime.foreign_memory.contents
        super().__init__(
            runtime.scheduler,
            backend,
            functions,
            place,
            self._lanes,
            self._pooled,
            contents,
            Borrowed,
            Span,
        )
        self.serial = native.next_number()  # to the ledger, all its lanes are one queue
        self.captures = Captures(runtime, self._open_lane)
        self._failures: list[Failure] = []
        self._loop_is_away = False

    def _open_lane(self) -> Lane:
        lane = self._runtime.scheduler.open_lane(LANE_NAME)
        lane.serial, lane.direct = self.serial, True
        return lane

    # This and `capture` take locks that a holder of the blocking devices' lock may want. So they
    # take that one first, or a finalizer that used a device within them could deadlock.
    @exclusive
    @uninterruptible
    def add_lane(self) -> None:
        self._lanes.append(self._open_lane())

    def mark(self, stream: int) -> Mark | None:
        event = self._runtime.sharing.mark(stream)
        return Mark(event) if event else None

    @exclusive
    @uninterruptible
    def capture(self, call: KernelWork, stream: int) -> int:
        return self.captures.add(call, stream)

    def approach(self, call: KernelWork, stream: int) -> None:
        """What the scheduler does for queued work just before it starts."""
        sharing, name = self._runtime.sharing, call.function.name
        if cause := spoilage.cause(call.spans):
            message = f"the call of {name} depends on a failure: {headline(cause.error)}"
            raise DependencyError(message) from cause.error
        for span in call.spans:
            span.allocation.check(call, span)
            ready = isinstance(span.allocation, Borrowed) and span.allocation.ready
            if ready and not sharing.capture_of(stream):
                sharing.follow(stream, ready.event)

    def issue_with_care(
        self, call: KernelWork, args: Iterable[Any], chosen: object, current: int | None
    ) -> None:
        """On the `chosen` stream, else on the `current` one of its arrays' library."""
        runtime, ordinal = self._runtime, self._runtime.options.ordinal
        if chosen is not None:
            current = arrays.read_stream(chosen)
        stream = (arrays.ambient_stream(ordinal) or 0) if current is None else current
        scheduler = runtime.scheduler
        if isinstance(scheduler, SanitizingScheduler) and not runtime.sharing.capture_of(stream):
            trace = functools.partial(trace_memory, runtime)
            scheduler.issue(call, LANE_NAME, trace, lambda: self.issue(call, stream))
        else:
            self.issue(call, stream)
        given = (array for array, _ in map(arrays.unwrap, args))
        tensors = [each for each in given if arrays.is_tensor(each)]
        if not tensors or (chosen is None and not stream):
            return
        # PyTorch gives a freed block straight to the next tensor on the stream that allocated it,
        # unless it has been told of other streams that use the block.
        cuda = sys.modules["torch"].cuda
        if (user := self._pooled.get(stream)) is None:
            user = cuda.current_stream(ordinal) if chosen is None else chosen
            if stream <= 1:
                user = cuda.default_stream(ordinal)
            # It records an event there when the block is freed, and aborts if the stream has gone.
            if isinstance(user, cuda.Stream) and (not stream or user.stream_id != stream):
                self._pooled[stream] = user
            elif runtime.sharing.capture_of(stream):
                return
            else:
                user = _bridge(ordinal)
                user.wait_stream(cuda.ExternalStream(stream, ordinal))
        for tensor in tensors:
            tensor.record_stream(user)

    def note_failure(self, failure: Failure) -> None:
        if len(self._failures) < MAX_KEPT:
            self._failures.append(failure)
        self.has_failures = True

    def refuse(self, function: Function, code: int) -> None:
        runtime = self._runtime
        reason = runtime.faults.explain_code(code)
        if not runtime.takes_work:
            self.settle()  # the runtime's thread saw the fault first, and has its report
        elif self._engine.server.note(code):
            self.settle(faulted=True)
            raise DeviceLostError(f"{runtime.name} is lost: an earlier kernel faulted: {reason}")
        raise DriverError(f"the driver refused the call of {function.name}: {reason}", code=code)

    def settle(self, faulted: bool = False) -> None:
        """Raises whatever stands in the way of the next call: first, an earlier one's failure."""
        runtime, scheduler = self._runtime, self._runtime.scheduler
        if scheduler.state is State.FORKED:
            raise scheduler.ending_error()
        if isinstance(loop := runtime.loop, ThreadLoop):
            if faulted or scheduler.state is State.SUSPENDED:
                native.locked(loop.run, self._outlast_blame())
            error = native.locked(self._take_failure)
        elif scheduler.thread == threading.get_ident():
            error = self._take_failure()
        else:
            error = self._ask_the_loop()
        if error is not None:
            raise error
        scheduler.check_open()
        if scheduler.state is not State.RUNNING:
            raise DeviceLostError(f"{runtime.name} is lost: a kernel has faulted or timed out")
        if scheduler.pending >= scheduler.max_pending:
            raise QueueFullError(runtime.describe_fullness())

    async def _outlast_blame(self) -> None:
        """So that the fault's report comes before the news that the device is lost."""
        while self._runtime.takes_work:
            await self._runtime.loop.sleep(0.001)

    @uninterruptible
    def _take_failure(self) -> BaseException | None:
        scheduler = self._runtime.scheduler
        if scheduler.state is State.RUNNING and not scheduler.advancing:
            scheduler.listen()
            scheduler.poll()
            lanes = [lane for lane in scheduler.lanes.values() if lane.direct]
            while scheduler.has_agenda and any(map(_is_behind, lanes)):
                scheduler.advance()
            if not any(
                _is_behind(lane) or getattr(lane.first, "transcript", None) for lane in lanes
            ):
                self.settled_at = self._runtime.control.channel.consumed
        self.has_failures = False
        error = scheduler.ledger.take_unreceived(self.serial)
        # Their handles are usually gone, so this stands for awaiting them.
        while self._failures:
            if (failure := self._failures.pop()).known:
                spoilage.forgive(failure)
        return error

    def _ask_the_loop(self) -> BaseException | None:
        answer: Future[BaseException | None] = Future()

        def take() -> None:
            self._loop_is_away = False
            if answer.set_running_or_notify_cancel():
                answer.set_result(self._take_failure())

        if self._loop_is_away or self._runtime.closed:
            return None
        self._runtime.loop.call_soon(take)
        with contextlib.suppress(TimeoutError):
            return answer.result(_PATIENCE_SECONDS)
        self._loop_is_away = True
        if answer.cancel():
            return None
        self._loop_is_away = False
        return answer.result()

    async def outlast_replays(self) -> None:
        """Nothing says which streams they are on, so this waits for all."""
        runtime = self._runtime
        if self.captures.may_speak and runtime.takes_work and self.captures.exist():
            with contextlib.suppress(DriverError):  # a fault, which is the exception task's
                await runtime.loop.in_thread(runtime.sharing.finish)
        if self.captures.may_speak and runtime.takes_work:
            runtime.scheduler.listen(force=True)
            await runtime.pump.catch_up()


def _is_behind(lane: Lane) -> bool:
    return bool(lane.unread_from or (lane.first and lane.first.sequence <= lane.finished))


@functools.cache
def _bridge(ordinal: int) -> Any:
    """A stream of PyTorch's own, to stand for those that their owners may destroy."""
    return sys.modules["torch"].cuda.Stream(ordinal)
