"""What a function has returned or raised, pickled for the program."""

from __future__ import annotations

import contextlib
import os
import pickle
import traceback
from collections.abc import Sequence

from .._errors import ArgumentError, text_of
from .._ranges import ALIGNMENT, index_of, merged
from .arrays import Place
from .leases import Memory
from .pickling import Pickler

_ATOMS = {type(None), bool, int, float, str, bytes}
_FOLDER = os.path.dirname(__file__)


class Reply:
    """The program must have a copy of each of its `ranges`, in a block of the matching size."""

    arrays: Sequence[Memory] = ()  # kept until they have been copied
    ranges: Sequence[range] = ()
    sizes: Sequence[int] = ()
    parts: Sequence[tuple[int, int, int]] = ()

    def __init__(self, place: Place, value: object, text: str | None = None) -> None:
        self.text = text
        if type(value) in _ATOMS:
            self.body = pickle.dumps(value)
            return
        self.body = (pickler := Pickler(place)).dumps(value)
        if arrays := pickler.memory:
            self.arrays = arrays
            self.ranges = wholes = merged(range(x.address, x.address + x.size) for x in arrays)
            starts = [each.start - each.start % ALIGNMENT for each in wholes]
            self.sizes = [each.stop - start for each, start in zip(wholes, starts, strict=True)]
            homes = ((index_of(wholes, each.address), each) for each in arrays)
            self.parts = [(home, each.address - starts[home], each.size) for home, each in homes]


def reply_of_result(place: Place, name: str, result: object) -> Reply:
    try:
        return Reply(place, result)
    except Exception as error:
        message = f"the result of {name}() cannot be pickled: {text_of(error, str)}"
        raise ArgumentError(message, parameter="function") from error


def reply_of_exception(place: Place, name: str, error: BaseException) -> Reply:
    calls = error.__traceback__
    while calls and calls.tb_frame.f_code.co_filename.startswith(_FOLDER):
        calls = calls.tb_next
    error.with_traceback(calls)
    # The first would end an await as if it were a result, and the others would end the program.
    if isinstance(error, StopIteration) or not isinstance(error, Exception):
        cause, error = error, RuntimeError(f"{name}() raised {text_of(error)}")
        error.__cause__ = cause
    text = "".join(traceback.format_exception(error)).rstrip()
    with contextlib.suppress(Exception):
        return Reply(place, error, text)
    try:  # without its chain, in which the obstacle may be
        error.__cause__ = error.__context__ = None
        error.add_note(f"in the engine:\n{text}")
        return Reply(place, error, text)
    except Exception as obstacle:
        message = f"{name}() raised {text_of(error)}, which cannot be pickled: {obstacle}"
    (stand_in := ArgumentError(message, parameter="function")).add_note(text)
    return Reply(place, stand_in, text)
