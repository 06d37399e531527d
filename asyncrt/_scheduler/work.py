"""What the scheduler asks of work, and the lane that keeps it in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._engine.control import Message
from .._errors import DependencyError
from . import native
from .clocks import NOTHING, Clock, Stamp, Timeline
from .failures import Failure, headline

NO_TIMEOUT = -1.0

if TYPE_CHECKING:
    _Work = native.Work[Any]
    _Lane = native.Lane["Work"]
else:
    _Work, _Lane = native.Work, native.Lane


class Work(_Work):
    """By itself, a barrier. A kind of operation overrides what it needs.

    Its spans and its `after=` go to `declare`, before it is submitted. It keeps them alive.
    """

    lane: Lane | None  # None if something other than a queue decides when it ends
    failure: Failure | None  # the first of the chain, which may be another's

    name = "barrier"
    result: Any = None
    timing: Any = None
    detached = False
    raised = False  # its error is what a user's function raised
    overwrites = False  # `writes` are replaced whole, so their contents do not matter
    needs_head = False  # starts only once its lane has nothing in flight
    runs_on_host = False  # runs by `start`, not by `build`, and holds its lane meanwhile
    may_run_again = True  # if an engine ends under it
    ends_soon = False  # as it runs on the host: an awaiter should `spin` before it sleeps
    started_ns = 0  # when it began to run on the host
    checking_bytes = 0  # of its last commands, which only check it, and are no part of its time
    interruptions = 0
    refusal = 0  # the driver's code, if it refused a command
    cause: Failure | None = None  # as it concludes: the failure that makes its result worthless
    notes: Sequence[str] = ()  # for its `DependencyError`
    is_stamped = False  # a profiler times it, though it is `internal`
    # These are for a sanitizing device. Some spans stand for `numpy()` views, which may have gaps
    # and may not be writable.
    stamp: Stamp | None = None
    views: Mapping[Any, tuple[object, bool]] = {}

    def build(self) -> bytes | None:
        """Its commands, or `None` if it must wait. It may be asked again, and may raise to fail."""
        return b""

    def can_start(self) -> bool:
        """As `build`, for work that is `runs_on_host`."""
        return True

    def start(self) -> None:
        """Starts work that is `runs_on_host`, which must go on to call `Scheduler.complete`."""
        raise NotImplementedError

    def hear(self, message: Message) -> None:
        """Takes a message that the device sent in its name."""

    def flush(self) -> None:
        """Follows a run of messages."""

    def conclude(self, finished: bool) -> list[BaseException]:
        """The device is done with it. Returns its errors, the gravest first."""
        return []

    def ended(self) -> None:
        """It has its outcome, and lets go of what it kept."""

    def interrupt(self, force: bool) -> None:
        """Asks it to stop, if it can, now that it is too late to withdraw it."""

    def call_off(self, error: BaseException | None = None) -> None:
        """Likewise, because its queue is closing, or else because of that error."""

    def describe(self) -> str:
        return f"the {self.name} on queue {self.lane.name!r}" if self.lane else f"the {self.name}"

    def exception(self) -> BaseException:
        """What awaiting it raises. Made on demand, so that a long chain costs no memory."""
        failure, lane = self.failure, self.lane
        assert failure
        if failure.number == self.number:
            return failure.exception()
        if lane and lane.rejection and failure is lane.shared_failure:
            return lane.rejection(self.describe())
        return self.dependency_error(failure)

    def dependency_error(self, cause: Failure) -> BaseException:
        error = DependencyError(f"{self.describe()} depends on a failure: {headline(cause.error)}")
        error.__cause__ = cause.error
        for note in self.notes:
            error.add_note(note)
        return error


class Lane(_Lane):
    """A queue's unfinished work: what is in flight in its ring, then the backlog behind that.

    Work leaves the backlog only when nothing on the host stands in its way: its `after=` has
    succeeded, and no work is running on the host before it. So the device never waits on the host.
    """

    name: str
    serial: int  # unlike its index, never used again
    is_background = False  # `Device.synchronize` does not wait for it
    timed = range(0)  # the numbers of work that a benchmark times, whose guards are left unchecked
    step: Work | None = None  # the work that is running on the host
    # Once set, it makes the error for all work that has not started, from a description of that.
    rejection: Callable[[str], BaseException] | None = None
    shared_failure: Failure | None = None  # of rejected work that need not be told apart
    # These are for a sanitizing device.
    timeline: Timeline | None = None
    clock: Clock = NOTHING  # of its last work that has one
    holders = 0  # its work that is a gate, or has no clock yet
    has_gates = False  # a plain function of one of its calls has returned an awaitable

    @property
    def has_backlog(self) -> bool:
        return self.length > self.in_flight + (self.step is not None)

    def flight(self) -> Iterator[Work]:
        work = self.first
        while work and work.sequence:
            yield work
            work = work.following
