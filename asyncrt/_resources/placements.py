"""Functions that have been pickled for an engine, and the objects that `Device.place` keeps."""

from __future__ import annotations

import weakref
from typing import NamedTuple

from .._errors import DependencyError
from .._scheduler.failures import headline
from .._scheduler.native import next_number
from .allocation import Loan, Span
from .supervisor import Engine


class PackedCall(NamedTuple):
    name: str
    pickled: bytes  # the function and its arguments
    spans: list[Span]  # of the arrays in those
    placements: list[Placement]
    kept: list[object]


class Placement:
    """It keeps the arguments, so that each new engine can make the object again."""

    seconds = 0.0  # that it first took
    was_killed = False  # an engine was, from outside, as it made this
    fatal: BaseException | None = None  # how it has ended an engine; no other tries again

    def __init__(self, call: PackedCall) -> None:
        self.key, self.call = next_number(), call
        # For each engine that has tried: what went wrong, if anything.
        self.outcomes: weakref.WeakKeyDictionary[Engine, BaseException | None]
        self.outcomes = weakref.WeakKeyDictionary()

    def keep(self, engine: Engine, spans: list[Span], seconds: float) -> None:
        """It has been made for the first time, over these spans."""
        self.outcomes[engine], self.seconds = None, seconds
        self.call = self.call._replace(spans=spans)
        self._loans = [Loan(span.allocation, f"the placed {self.call.name}()") for span in spans]

    def check(self, engine: Engine | None) -> None:
        if engine and (cause := self.outcomes.get(engine)) is not None:
            raise DependencyError(
                f"the object that {self.call.name}() placed was lost in a recovery, and making it "
                f"again failed with {headline(cause)}; place it again"
            ) from cause
