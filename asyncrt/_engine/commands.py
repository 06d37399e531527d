"""Commands as the dispatcher reads them: `struct asyncrt_command` in bindings/core/layout.h."""

from __future__ import annotations

import struct

from .._binding import native

_, _lib = native("core")
_OPERANDS = struct.Struct("=IIQQQQ8x")
_LAUNCH = struct.Struct("=II3I3IIIII")

ARGUMENTS_OFFSET = _LAUNCH.size


def launch(
    function: int,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    shared_bytes: int,
    cooperative: bool,
    arguments: bytes,
) -> bytes:
    padded = arguments + bytes(-len(arguments) % 16)
    size = _LAUNCH.size + len(padded)
    settings = shared_bytes, cooperative, function, len(arguments)
    return _LAUNCH.pack(_lib.ASYNCRT_LAUNCH, size, *grid, *block, *settings) + padded


def shape_of(launch: bytes) -> tuple[int, ...]:
    """The grid, then the block."""
    return _LAUNCH.unpack_from(launch)[2:8]


def _command(kind: int, to: int, source: int = 0, count: int = 1, width: int = 0) -> bytes:
    return _OPERANDS.pack(kind, _OPERANDS.size, to, source, count, width) if count else b""


def copy(to: int, source: int, size: int) -> bytes:
    return _command(_lib.ASYNCRT_COPY, to, source, size)


def fill(to: int, pattern: bytes, count: int) -> bytes:
    """The pattern is 1, 2 or 4 bytes, and `to` is aligned to it."""
    return _command(_lib.ASYNCRT_FILL, to, int.from_bytes(pattern, "little"), count, len(pattern))


def stamp(to: int) -> bytes:
    return _command(_lib.ASYNCRT_STAMP, to)


def wait(event: int) -> bytes:
    return _command(_lib.ASYNCRT_WAIT, event)
