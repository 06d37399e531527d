"""`Signal`."""

from __future__ import annotations

import operator

from ._errors import ArgumentError, public, refuse_pickling
from ._interrupts import uninterruptible
from ._loop.threads import exclusive
from ._operation import Operation
from ._resources.runtime import Runtime
from ._resources.signals import Cell
from ._scheduler.scheduler import State
from ._values import is_integer


def read_count(value: int, name: str) -> int:
    if not is_integer(value) or not 0 <= operator.index(value) < 1 << 64:
        message = f"a signal counts from 0 to 2**64 - 1, so {name} cannot be {value!r}"
        raise ArgumentError(message, parameter=name)
    return operator.index(value)


@public
class Signal:
    """A 64-bit counter that only grows, shared by host and kernels.

    One side advances it at a time. `value`, `set` and `add` work from any thread.
    """

    __slots__ = ("__weakref__", "_cell", "_runtime")

    def __init__(self, runtime: Runtime, cell: Cell) -> None:
        self._runtime, self._cell = runtime, cell

    @property
    def value(self) -> int:
        value = self._read()
        self._runtime.scheduler.observe_signals()
        return value

    def _read(self) -> int:
        if self._runtime.scheduler.state is State.FORKED:
            raise self._runtime.scheduler.ending_error()
        return int(self._cell.shared.value)

    @uninterruptible
    def set(self, n: int) -> None:
        """Raises the value to `n`. It never goes down: a lower `n` is an `ArgumentError`."""
        signals = self._runtime.signals
        with signals.lock:
            if (n := read_count(n, "n")) < (value := self._read()):
                message = f"a signal only grows, and this one is at {value}, past {n}"
                raise ArgumentError(message, parameter="n")
            signals.store(self._cell, n)
        signals.announce(self._cell)

    @uninterruptible
    def add(self, n: int = 1) -> None:
        signals = self._runtime.signals
        with signals.lock:
            signals.store(self._cell, read_count(self._read() + read_count(n, "n"), "the sum"))
        signals.announce(self._cell)

    @exclusive
    def reaches(self, n: int) -> Operation[None]:
        """Succeeds once the value is at least `n`. Await it, or put it in `after=`."""
        runtime = self._runtime
        runtime.check_usable()
        return Operation(runtime.signals.wait_for(self._cell, read_count(n, "n")))

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        return f"<asyncrt.Signal at {self._cell.shared.value} on {self._runtime.name}>"
