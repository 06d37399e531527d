"""What the program and a worker say to each other, over the worker's socket.

A message is a tuple that starts with its `Kind`, and then a body of bytes.
"""

from __future__ import annotations

import pickle
import struct
from typing import Any, NamedTuple

from .._binding import native

Body = bytes | bytearray | memoryview

_HEADER = struct.Struct("=QQ")
_LARGE = 1 << 16
RECEIVED_BYTES = 1 << 16  # at a time; more would have malloc map memory for each call
LOADING_SECONDS = 120  # for a function's imports, which its timeout does not count

spin_until_readable = native("core")[1].asyncrt_spin_until_readable


class Kind:
    """Plain numbers, which are quicker to pickle than an enum's members."""

    JOB = 1  # the fields of a `Job`; the body is the function and its arguments
    MEMORY = 2  # an address for each of the sizes of an outcome, or none if there is no room
    # The rest go to the program.
    CLOCK = 3  # if the job `is_timed`: from when its timeout counts, or 0 once it no longer does
    # The text of an exception, or None. Then the sizes of the blocks of memory that it needs, and
    # for each of its arrays the block's index, an offset and a size. The body is the value.
    OUTCOME = 4
    # The driver's error, or None once the GPU's work has ended. Then what `Leases.settle` returns,
    # and the outcome unless it has been sent.
    DONE = 5
    PRINTED = 6  # "stdout" or "stderr"; the body is UTF-8
    LOGGED = 7  # the attributes of a record, and the engine's own handlers that have had it
    WARNED = 8  # the text, file, line, module and built-in class; the body is the category
    IMPORTED = 9  # the names of installed modules


class Job(NamedTuple):
    name: str  # of the function
    memory: list[tuple[int, int]]  # the address and size of each array in the arguments
    events: list[int]  # that the stream must wait for
    spares: list[tuple[int, int]]  # blocks for the outcome, if it needs exactly these sizes
    key: int | None  # under which the engine keeps the result
    is_timed: bool
    limit: float | None  # in seconds, after which the engine ends itself
    # The working folder, `sys.path` and the loggers' levels, if any has changed.
    surroundings: tuple[str, list[str], dict[str, int]] | None


def header(head: tuple[Any, ...], body_size: int = 0) -> bytes:
    """All of a message that comes before its body."""
    pickled = pickle.dumps(head)
    return _HEADER.pack(len(pickled), body_size) + pickled


class Reader:
    """Cuts what was received into messages."""

    def __init__(self) -> None:
        self.received = bytearray()

    def pop(self) -> tuple[tuple[Any, ...], Body] | None:
        data = self.received
        if len(data) < _HEADER.size:
            return None
        head_size, body_size = _HEADER.unpack_from(data)
        middle = _HEADER.size + head_size
        if len(data) < (end := middle + body_size):
            return None
        head = pickle.loads(data[_HEADER.size : middle])
        if body_size < _LARGE:
            body = data[middle:end]
            del data[:end]
            return head, body
        self.received = data[end:]
        return head, memoryview(data)[middle:end]
