"""What a function has returned or raised, on its way into the program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._errors import ArgumentError, AsyncRTError, text_of
from .._functions import pickling
from .._functions.leases import Memory
from .._functions.messages import Body
from .._resources.allocation import Allocation, Loan
from .._resources.exports import reveal
from .._resources.runtime import Runtime


class Outcome:
    """Its arrays are copied into blocks of the device's pool, which outlive the engine."""

    text: str | None  # of the exception, if it is one
    sizes: list[int]
    is_slow = False  # to load, so that it takes a thread
    blocks: Sequence[Allocation] = ()
    _memory: Sequence[Memory] = ()
    problem: AsyncRTError | None = None  # why there are no blocks

    def __init__(self, name: str, head: tuple[Any, ...], body: Body) -> None:
        self._name, self.body = name, body
        self.text, self.sizes, self._parts = head[-3:]

    def lend(self, runtime: Runtime) -> None:
        """Before `load`, once the blocks have been filled."""
        if self._memory or not self.sizes:
            return
        lent = []
        try:
            for block in self.blocks:
                block.label = f"a result of {self._name}()"
                runtime.device_pool.enrol(block)
                lent.append((reveal(runtime, block.whole), Loan(block, block.label)))
        except BufferError as error:
            self.problem = ArgumentError(f"{self._name}() returned an array, but {error}")
        if not self.problem:
            self._memory = [
                Memory(lent[x][0] + at, size, lent[x][1]) for x, at, size in self._parts
            ]

    def load(self, may_import: bool = True) -> tuple[Any, BaseException | None]:
        """The result, and the error. Any thread may call it. It may raise `NeedsImportError`."""
        error: BaseException | None = self.problem
        try:
            if error is None:
                value = pickling.loads(self.body, self._memory, may_import=may_import)
                return (value, None) if self.text is None else (None, value)
        except pickling.NeedsImportError:
            raise
        except Exception as obstacle:
            what = "the result of" if self.text is None else "the exception raised by"
            message = f"{what} {self._name}() cannot be unpickled: {text_of(obstacle)}"
            error = ArgumentError(message, parameter="function")
        if self.text is not None:
            error.add_note(self.text)
        return None, error
