"""`Operation`."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import Any, Generic, TypeAlias, TypeVar

from ._errors import ArgumentError, public, refuse_pickling
from ._scheduler.native import Handle
from ._scheduler.scheduler import Scheduler
from ._scheduler.work import Work
from ._services.profiling import Timing
from ._values import items_of, read_flag

_T = TypeVar("_T", covariant=True)


@public
class Operation(Handle, Generic[_T]):
    """Something that was submitted. Await it for its result or its failure."""

    __slots__ = ("__weakref__",)
    _work: Work

    def __await__(self) -> Generator[Any, None, _T]:
        work = self._work
        return (yield from work.scheduler.pump.wait(work))  # type: ignore[no-any-return]

    async def wait(self) -> _T:
        """The same as awaiting the operation, for where a coroutine function is wanted."""
        return await self

    @property
    def done(self) -> bool:
        scheduler = self._scheduler()
        if not self._work.done:
            scheduler.poll()
        return self._work.done

    @property
    def timing(self) -> Timing | None:
        """When it ran; `None` until then, and unless the device has `profile=True`."""
        timing: Timing | None = self._work.timing
        return timing

    def cancel(self, *, force: bool = False) -> None:
        """Asks for the operation not to run, or to stop. Await it to learn what came of that."""
        self._scheduler().cancel(self._work, read_flag(force, "force"))

    def detach(self) -> None:
        """Says that nobody will await it: a failure goes to `faults()` and the log only."""
        self._scheduler().detach(self._work)

    def _scheduler(self) -> Scheduler:
        scheduler: Scheduler = self._work.scheduler
        scheduler.pump.check_thread()
        return scheduler

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        work = self._work
        state = "succeeded" if work.done else "pending"
        if work.failure:
            error = work.failure.error if work.failure.number == work.number else work.exception()
            state = f"failed with {type(error).__name__}"
        return f"<asyncrt.{type(self).__name__}: {work.describe()}, {state}>"


After: TypeAlias = Operation[Any] | Iterable[Operation[Any] | None] | None


def read_after(after: After, scheduler: Scheduler) -> tuple[Work, ...]:
    works = []
    for each in (after,) if isinstance(after, Operation) else items_of(after):
        if each is None:
            continue
        if not isinstance(each, Operation):
            hint = "; use signal.reaches(n)" if hasattr(each, "reaches") else ""
            raise ArgumentError(f"after= takes operations, not {each!r}{hint}", parameter="after")
        other = each._work.scheduler
        if other is not scheduler and not (each._work.done or other.pump.loop.is_current()):
            raise ArgumentError(f"{each!r} belongs to another event loop", parameter="after")
        works.append(each._work)
    return tuple(works)
