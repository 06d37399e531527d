"""`Operation` and `Launch`."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from ._errors import ArgumentError, public, refuse_pickling
from ._runtime.launch import KernelWork
from ._runtime.profiling import Timing
from ._runtime.runtime import Runtime
from ._runtime.work import Work
from ._values import items_of, read_flag

if TYPE_CHECKING:
    from ._module import Kernel

_T = TypeVar("_T", covariant=True)


@public
class Operation(Generic[_T]):
    """Something that was submitted. Await it for its result or its failure."""

    __slots__ = ("__weakref__", "_work")

    def __init__(self, work: Work) -> None:
        self._work = work

    def __await__(self) -> Generator[Any, None, _T]:
        return (yield from self._work.wait())  # type: ignore[no-any-return]

    async def wait(self) -> _T:
        """The same as awaiting the operation, for where a coroutine function is wanted."""
        return await self

    @property
    def done(self) -> bool:
        work = self._work
        work.runtime.check_thread()
        if work.sequence and work.lane:
            work.lane.collect()
        return work.done

    @property
    def timing(self) -> Timing | None:
        """When it ran; `None` until then, and unless the device has `profile=True`."""
        return self._work.timing

    def cancel(self, *, force: bool = False) -> None:
        """Asks for the operation not to run, or to stop. Await it to learn what came of that."""
        self._work.runtime.cancel(self._work, read_flag(force, "force"))

    def detach(self) -> None:
        """Says that nobody will await it: a failure goes to `faults()` and the log only."""
        work = self._work
        work.runtime.check_thread()
        work.detached = True
        if work.failure:
            work.runtime.ledger.detach(work.failure)

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        work = self._work
        state = "succeeded" if work.done else "pending"
        if work.failure:
            state = f"failed with {type(work.failure.error).__name__}"
        return f"<asyncrt.{type(self).__name__}: {work.describe()}, {state}>"


@public
class Launch(Operation[None]):
    """A kernel's launch."""

    __slots__ = ("_kernel",)
    _work: KernelWork
    _kernel: Kernel

    @property
    def kernel(self) -> Kernel:
        return self._kernel

    @property
    def output(self) -> str:
        """What the kernel has printed."""
        return self._work.output


After: TypeAlias = Operation[Any] | Iterable[Operation[Any] | None] | None


def read_after(after: After, runtime: Runtime) -> list[Work]:
    works = []
    for each in (after,) if isinstance(after, Operation) else items_of(after):
        if each is None:
            continue
        if not isinstance(each, Operation):
            hint = "; use signal.reaches(n)" if hasattr(each, "reaches") else ""
            raise ArgumentError(f"after= takes operations, not {each!r}{hint}", parameter="after")
        other = each._work.runtime
        if other is not runtime and not (each._work.done or other.loop.is_current()):
            raise ArgumentError(f"{each!r} belongs to another event loop", parameter="after")
        works.append(each._work)
    return works
