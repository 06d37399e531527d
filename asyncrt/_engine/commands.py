"""Commands as the dispatcher reads them: `struct asyncrt_command` in bindings/core/commands.h."""

from __future__ import annotations

import enum
import struct
from collections.abc import Sequence

from .._binding import native

_ffi, _lib = native("core")
_OPERANDS = struct.Struct("=IIQQQQ8x")
_LAUNCH = struct.Struct("=II3III3HHHHB3BH2x")
_TENSOR_MAP = struct.Struct("=Q5Q5IIIII")
_REGION = struct.Struct("=QQI?B10x")
_NO_ARGUMENT = 0xFFFFFFFF
_STEP_OFFSET = _ffi.offsetof("struct asyncrt_command", "launch", "step")

ARGUMENTS_OFFSET = _LAUNCH.size


class Elements(enum.IntEnum):
    """What a region holds."""

    STRUCTS = _lib.ASYNCRT_STRUCTS
    VECTORS = _lib.ASYNCRT_VECTORS
    NUMBERS = _lib.ASYNCRT_NUMBERS


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 16)


def launch(
    function: int,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    shared_bytes: int,
    cluster: tuple[int, ...] | None,
    cooperative: bool,
    arguments: bytes,
    tensor_maps: Sequence[int] = (),
) -> bytes:
    """`tensor_maps` has the offsets of those among the arguments, in order."""
    rest = _padded(arguments) + _padded(struct.pack(f"={len(tensor_maps)}H", *tensor_maps))
    head = _lib.ASYNCRT_LAUNCH, _LAUNCH.size + len(rest), *grid, shared_bytes, function, *block
    counts = len(arguments), 0, len(tensor_maps)
    return _LAUNCH.pack(*head, *counts, cooperative, *(cluster or (0, 0, 0)), 0) + rest


def region(
    address: int, size: int, argument: int | None, is_writable: bool, elements: Elements
) -> bytes:
    offset = _NO_ARGUMENT if argument is None else argument
    return _REGION.pack(address, size, offset, is_writable, elements)


def with_regions(launch: bytes, regions: bytes) -> bytes:
    kind, size, *middle, _ = _LAUNCH.unpack_from(launch)
    head = _LAUNCH.pack(kind, size + len(regions), *middle, len(regions) // _REGION.size)
    return head + launch[_LAUNCH.size :] + regions


def as_step(launch: bytes, index: int) -> bytes:
    number = (index + 1).to_bytes(2, "little")
    return launch and launch[:_STEP_OFFSET] + number + launch[_STEP_OFFSET + 2 :]


def shape_of(launch: bytes) -> tuple[int, ...]:
    """The grid, then the block."""
    fields = _LAUNCH.unpack_from(launch)
    return fields[2:5] + fields[7:10]


def tensor_map(
    address: int, shape: Sequence[int], box: Sequence[int], itemsize: int, type: int, swizzle: int
) -> bytes:
    """An argument of a launch. The innermost axis comes last."""
    unused = [0] * (5 - len(shape))
    axes = *shape[::-1], *unused, *box[::-1], *unused
    return _TENSOR_MAP.pack(address, *axes, len(shape), itemsize, type, swizzle)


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


def replay(graph: int, script_offset: int, script_bytes: int) -> bytes:
    return _command(_lib.ASYNCRT_REPLAY, graph, script_offset, script_bytes)
