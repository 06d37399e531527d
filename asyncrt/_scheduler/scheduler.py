"""The rules by which work starts and ends. Nothing else changes the state of work.

Each call does what it is asked, and then `advance`s: it follows up on the agenda that this leaves,
which is tasks to wake, dependants to fail, and lanes that may be able to go on. The lists
themselves are in bindings/scheduler, which deals with plain work without coming here.
"""

from __future__ import annotations

import enum
import sys
import threading
import time
import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Protocol

from .._engine.control import LANES, Control
from .._errors import (
    AsyncRTError,
    ClosedError,
    DeviceLostError,
    DriverError,
    KernelError,
    OperationCancelledError,
    QueueFullError,
    duplicate,
)
from .._interrupts import uninterruptible
from .._options import Options
from . import native, spoilage
from .failures import Failure, Ledger, ends_an_engine, headline
from .inbox import Inbox
from .work import NO_TIMEOUT, Lane, Work

# One `advance` goes on for this long, and at least this many steps. The rest waits for the next, so
# that failing a long backlog does not stall the caller's other tasks.
_SLICE_NS = 2_000_000
_FEWEST_STEPS = 24
_LANE_STEPS = 8  # in a row, before other lanes have their turn

if TYPE_CHECKING:
    _Scheduler = native.Scheduler[Work, Lane]
else:
    _Scheduler = native.Scheduler


class State(enum.IntEnum):
    """Of a device. In the first three it takes work; bindings/scheduler knows their values."""

    RUNNING = 0
    CATCHING_UP = 1  # after a recovery, only work that may run again starts, or is admitted
    SUSPENDED = 2  # no engine is ready
    LOST = 3
    CLOSED = 4
    FORKED = 5  # this process is a fork of the device's


class Pump(Protocol):
    """Whatever drives the scheduler, and keeps the tasks that wait for its work."""

    def check_thread(self) -> None: ...
    def wait(self, work: Work) -> Generator[Any, Any, Any]: ...
    def wake(self, waiters: dict[Any, None]) -> None: ...


class Observer(Protocol):
    """Told of every operation, which is then never plain."""

    def starting(self, work: Work, commands: bytes) -> bytes: ...
    def ending(self, work: Work) -> None: ...


class Scheduler(_Scheduler):
    state: State
    pump: Pump
    observer: Observer | None = None
    keeps_clocks = False  # to find races between queues
    foreign_memory: Any  # told when other libraries' memory is spoiled
    loss: DeviceLostError | None = None  # the error with which the device was lost

    def __init__(self, options: Options, control: Control, explain: Callable[[int], str]) -> None:
        """`explain` says why the driver refused a command with some code."""
        limit, timeout = min(options.max_pending, sys.maxsize), options.timeout or NO_TIMEOUT
        super().__init__(control.address, State.SUSPENDED, limit, timeout)
        self.name, self._control, self._explain = options.name, control, explain
        self.ledger, self.inbox = Ledger(), Inbox(control, self)
        self.abandoned: list[object] = []  # what work that could not be stopped was using
        self.behind = False  # the last `advance` left part of the agenda for the pump
        # Another thread's direct call may open a lane. So `lanes` is replaced, and never changed.
        self._opening = threading.RLock()
        self._vacant: list[int] = []
        self._written_off = False
        self._admitted = 0  # the number of that work

    def check_open(self) -> None:
        if self.state > State.SUSPENDED:
            raise self.ending_error()

    def ending_error(self) -> AsyncRTError:
        if self.state is State.FORKED:
            return ClosedError(
                f"{self.name} belongs to the parent of this forked process; start the child with "
                'multiprocessing\'s "spawn" method, and open a device there'
            )
        if self.loss and self.state is State.LOST:
            return duplicate(self.loss)
        return self.closed_error()

    def closed_error(self) -> ClosedError:
        return ClosedError(f"{self.name} is closed")

    @uninterruptible
    def open_lane(self, name: str, priority: int = 0) -> Lane:
        with self._opening:
            self.check_open()
            # The lowest index, since a launch on CUDA pays a byte of shared memory for each.
            self._vacant.sort(reverse=True)
            index = self._vacant.pop() if self._vacant else len(self.lanes)
            if index >= LANES:
                message = f"{self.name} has no room for another queue; close some first"
                raise QueueFullError(message)
            lane = Lane(self, self._control.open_lane(index, priority))
            lane.name, lane.serial = name, native.next_number()
            self.lanes = {**self.lanes, index: lane}
        return lane

    @uninterruptible
    def close_lane(self, lane: Lane) -> None:
        """The lane takes no more work, and gives up its index once it is idle."""
        lane.closed = True
        if self.state <= State.LOST:
            lane.mark_ready()
            self.advance()

    @uninterruptible
    def submit(self, lane: Lane | None, work: Work, ahead_of: Work | None = None) -> None:
        """Work with no lane waits for `complete`. A step's own work goes `ahead_of` it."""
        self._enter(work, lane, ahead_of)
        if work.after:  # no task retires anything while a long pipeline is being submitted
            self.poll()
        elif self.has_agenda:
            self.advance()

    @uninterruptible
    def cancel(self, work: Work, force: bool = False) -> None:
        self._change(self._cancel, work, force)

    def _cancel(self, work: Work, force: bool) -> None:
        if work.done or work.failure:
            return
        if not (work.lane and work is work.lane.step) and work.withdraw():
            moment = "could run again" if work.interruptions else "started"
            message = f"{work.describe()} was cancelled before it {moment}"
            self._fail(work, OperationCancelledError(message))
        else:
            work.interrupt(force)

    def _change(self, change: Callable[..., None], *args: object) -> None:
        """Advances afterwards, and not meanwhile, as a finalizer that polls would."""
        was_advancing, self.advancing = self.advancing, True
        try:
            change(*args)
        finally:
            self.advancing = was_advancing
        self.advance()

    @uninterruptible
    def complete(
        self, work: Work, error: BaseException | None = None, cause: Failure | None = None
    ) -> None:
        """Ends work that the lane's counter does not: it ran on the host, or its engine ended."""
        if not work.done:
            work.cause, work.plain = cause, False
            self._change(self._conclude, work, error)

    @uninterruptible
    def listen(self, force: bool = False) -> None:
        """Takes what running kernels have sent; with `force`, however much is still unread."""
        self._change(self.inbox.listen, force)

    @uninterruptible
    def retry(self, work: Work) -> None:
        """What its `build` was waiting for has come."""
        if work.lane and not work.done:
            work.lane.mark_ready()
            self.advance()

    @uninterruptible
    def expire(self, work: Work) -> None:
        """Gives work in flight a timeout of zero."""
        assert work.lane
        work.timeout = 0.0
        if work is work.lane.first:
            work.lane.start_clock()

    def set_deadline(self, step: Work, nanoseconds: int) -> None:
        """For work that is running on the host, and that a recovery can stop. 0 means none."""
        assert step.lane
        step.lane.deadline = nanoseconds
        if nanoseconds and self.state < State.LOST:
            self._control.add_deadline(nanoseconds)

    def take_back(self, step: Work) -> None:
        """While suspended: work that was running on the host will be started again."""
        assert step.lane
        step.lane.step, step.lane.deadline = None, 0

    def suspend(self) -> None:
        """Nothing more starts, on the device or the host."""
        self.state = max(self.state, State.SUSPENDED)

    @uninterruptible
    def recall(self) -> None:
        """Takes back what was in flight when the engine ended, for the next engine."""
        self.inbox.discard()
        for lane in self.lanes.values():
            lane.recall(True)

    @uninterruptible
    def resume(self, catching_up: bool = False) -> None:
        if self.state <= State.SUSPENDED:
            self._admitted = 0
            self.state = State.CATCHING_UP if catching_up else State.RUNNING
            for lane in self.lanes.values():
                lane.mark_ready()
            self.advance()

    @uninterruptible
    def admit(self, work: Work) -> None:
        """While catching up, lets this one start too."""
        self._admitted = work.number
        self.retry(work)
        work.hurry()

    def stop(self, state: State, loss: DeviceLostError | None = None) -> None:
        """The device takes no more work, for good."""
        self.state, self.loss = max(self.state, state), self.loss or loss

    @uninterruptible
    def call_off(self, lanes: list[Lane], what_closed: str) -> None:
        """Fails what has not started, and asks the rest to stop."""

        def rejection(what: str) -> BaseException:
            return ClosedError(f"{what_closed} closed before {what} started")

        for lane in lanes:
            lane.closed, lane.rejection = True, lane.rejection or rejection
            lane.recall(False)
            lane.mark_ready()
        for lane in lanes:
            if lane.step:
                lane.step.call_off()
            for work in reversed([*lane.flight()]):
                work.call_off()
        self.advance()

    @uninterruptible
    def fail_all(self) -> None:
        """After `stop`: no engine will finish anything. Work on the host ends when it returns."""
        with self._opening:  # so that a lane that another thread is opening is not left out
            self._written_off, error = True, self.ending_error()
        self.inbox.discard()
        for lane in self.lanes.values():
            lane.disconnect()
            lane.rejection = lane.rejection or (lambda what: duplicate(error))
            lane.mark_ready()
            if lane.step:
                lane.step.call_off(self.ending_error())
        self._control.write_off()
        self.advance()

    def disconnect(self) -> None:
        """After `fail_all`: the control area is about to go."""
        self._disconnect()
        self.abandoned = []

    @uninterruptible
    def receive(self, work: Work) -> BaseException:
        """The exception for a task that awaited failed work."""
        assert work.failure
        work.failure.mark_received()
        work.failure.known = True
        if work.failure.number == work.number:
            spoilage.forgive(work.failure)
        return work.exception()

    @uninterruptible
    def detach(self, work: Work) -> None:
        work.detached = True
        if work.failure and work.failure.number == work.number and work.failure.mark_received():
            work.failure.log()

    @uninterruptible
    def report(self, failure: Failure, lane: Lane) -> None:
        """A failure that is no work's: a graph's replay was not submitted here."""
        failure.number, failure.queue = native.next_number(), lane.serial
        self.ledger.publish(failure.error)
        self.ledger.add(failure)

    def observe_signals(self) -> None:
        """The program has read a signal. Only a sanitizing device cares."""

    def observe_pending(self) -> None:
        """Likewise, it has read how much work is pending."""

    def note_waiting(self, call: Work) -> None:
        """Likewise, a call's plain function has returned an awaitable."""

    def fail_doomed(self) -> None:
        """All that waits for a failure, however long that takes."""
        while self.has_doomed and not self.advancing:
            self.advance()

    @uninterruptible
    def advance(self) -> None:
        if self.advancing:  # a finalizer, or work that ends other work: the loop below goes on
            return
        self.advancing, steps = True, 0
        # Once the pump has been asked to go on, other callers do only their own share.
        deadline = 0 if self.behind else time.monotonic_ns() + _SLICE_NS
        try:
            while self.has_agenda and (steps < _FEWEST_STEPS or time.monotonic_ns() < deadline):
                steps += self._take_turn()
        finally:
            self.advancing = False
            if self.has_agenda and not self.behind:
                self.behind = True
                self._alert()

    def _take_turn(self) -> int:
        """One item of each kind on the agenda. Returns how many steps that took."""
        steps = 1
        if work := self._take_to_wake():
            assert work.waiters is not None
            self.pump.wake(work.waiters)
        if doomed := self._first_doomed():
            work, cause = doomed
            self._reject(work) if work.lane and work.lane.rejection else self._stop(work, cause)
        if lane := self._take_ready():
            cost = 1
            try:
                while steps <= _LANE_STEPS and (cost := self._step(lane)):
                    steps += cost
            finally:
                if cost:  # also after an exception, such as one from another signal's handler
                    lane.mark_ready()
        return steps

    def _step(self, lane: Lane) -> int:
        """Does the next thing in a lane. Returns about how much that was, or 0 for nothing."""
        if work := lane.retire():
            self._conclude(work)
        elif lane.attention and self.inbox.attend(lane):
            pass
        elif self._written_off and (work := lane.first) and work.sequence:
            # A kernel that cannot be stopped keeps what it uses, and is asked to stop by itself.
            self.abandoned.append((work.spans, work.function, vars(work).copy()))
            sequence = work.sequence
            self._conclude(work, self.ending_error())
            self._control.status(lane.index, sequence).cancel_requested = 1
        elif lane.rejection and lane.has_backlog and (work := lane.next):
            self._reject(work.following if work is lane.step else work)
        elif lane.unread_from:
            self.inbox.deliver(lane)
            return _LANE_STEPS
        elif (work := lane.start()) and work is not lane.step:
            return self._start(lane, work)
        else:
            if lane.closed and lane.is_idle and self.lanes.get(lane.index) is lane:
                with self._opening:
                    self.lanes = {index: x for index, x in self.lanes.items() if x is not lane}
                    lane.disconnect()
                    self._vacant.append(lane.index)
            return 0
        return 1

    def _start(self, lane: Lane, work: Work) -> bool:
        """Starts or fails the first of the backlog, or returns False if it must wait."""
        is_held = not work.may_run_again and work.number != self._admitted
        if self.state is State.CATCHING_UP and is_held:
            return False
        cause = self._spoiler(work, starting=True)
        if (cause or work.needs_head) and lane.in_flight:  # which may yet overwrite spoiled bytes
            commands = None
        elif cause:
            self._stop(work, cause)
            return True
        else:
            try:
                commands = None if work.runs_on_host else work.build()
                starts_on_host = work.runs_on_host and work.can_start()
            except AsyncRTError as error:
                self._fail(work, error.with_traceback(None))
                return True
            if starts_on_host:
                lane.step = work
                work.start()
                return True
            if commands is not None and self.observer:
                commands = self.observer.starting(work, commands)
        pushed = commands is not None and lane.push(work, commands)
        if not pushed or self.observer:
            lane.hurry()
        return pushed

    @staticmethod
    def _spoiler(work: Work, starting: bool = False) -> Failure | None:
        if work.internal:
            return None
        return spoilage.cause(work.reads if work.overwrites else work.spans, work.number, starting)

    def _conclude(self, work: Work, error: BaseException | None = None) -> None:
        """Ends work that has started, with the gravest of its errors. The rest become notes."""
        errors = [] if error is None else [error]  # a user's exception may be false
        if work.sequence or (work.overwrites and not errors):
            work.cause = self._spoiler(work)
        if work.refusal:
            message = f"the driver refused {work.describe()}: {self._explain(work.refusal)}"
            errors.append(DriverError(message, code=work.refusal))
        errors += work.conclude(finished=not errors)
        cause, work.cause = work.cause, None
        # A kernel that ran on spoiled input is reported as if it had not run, so that the outcome
        # does not depend on timing, unless it took the engine with it.
        if cause and not (errors and ends_an_engine(errors[0])):
            if errors:
                self.ledger.publish(errors[0])
                work.notes = [f"also: {headline(each)}" for each in errors]
            self._stop(work, cause)
        elif errors:
            for other in errors[1:] + ([cause.error] if cause else []):
                errors[0].add_note(f"also: {headline(other)}")
            self._fail(work, errors[0])
        else:
            self._end(work, None)

    def _reject(self, work: Work) -> None:
        """Work that nobody can tell apart shares one failure, so a long backlog leaves little."""
        lane = work.lane
        assert lane and lane.rejection
        is_held = work.handles or work.awaiting or work.has_dependants
        anonymous = self.state is State.CLOSED or not is_held
        anonymous &= not (work.internal or work.detached)
        if anonymous and (shared := lane.shared_failure):
            if not shared.known:
                self.ledger.count(lane.serial)
            self._end(work, shared)
            return
        self._fail(work, lane.rejection(work.describe()))
        if anonymous and work.failure:
            lane.shared_failure = Failure(lane.rejection("an operation"))
            lane.shared_failure.known = work.failure.known

    def _stop(self, work: Work, cause: Failure) -> None:
        """Fails work because of an earlier failure."""
        if cause.is_condition:
            (failure := Failure(work.dependency_error(cause))).number = work.number
            self._end(work, failure)
            return
        if work.awaiting and not cause.known:
            cause.add_dependant(work)
        self._end(work, cause)

    def _fail(self, work: Work, error: BaseException) -> None:
        """Fails work with an error of its own."""
        failure, lane = Failure(error), work.lane
        failure.number, failure.from_user_code = work.number, work.raised
        failure.work = weakref.ref(work)
        cancelled = isinstance(error, OperationCancelledError)
        # A `ClosedError` was asked for only if it is this work's own queue that is closing.
        closing = self.state >= State.CLOSED or bool(lane and lane.closed)
        if not work.raised and (cancelled or (closing and isinstance(error, ClosedError))):
            failure.known = True
        elif lane and not work.internal:
            failure.queue = lane.serial
            if isinstance(error, KernelError) and not work.raised:  # a loss is published once
                self.ledger.publish(error)
            failure.log() if work.detached else self.ledger.add(failure)
        started = bool(work.sequence or (lane and work is lane.step))
        self._end(work, failure, ran=started and not cancelled)

    def _end(self, work: Work, failure: Failure | None, ran: bool = False) -> None:
        if work.done:  # by a finalizer, while its error was being made
            return
        lane, work.failure, work.plain = work.lane, failure, False
        users = work.earlier_users()
        if failure and work.result is not None:
            work.result = None
        if lane and not work.internal:
            for span in work.writes:
                if failure:
                    spoilage.spoil(span, failure, work.number, users, ran)
                    span.allocation.note_spoiled(work, span)
                elif work.overwrites:
                    spoilage.overwrite(span, work.number, users)
        if lane and self.observer:
            self.observer.ending(work)
        spoilage.release(work, users)
        work.end()
        work.ended()
        if lane:
            if lane.step is work:
                lane.step = None
            lane.mark_ready()
