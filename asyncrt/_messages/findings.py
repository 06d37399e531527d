"""Decodes what the CPU's sanitizer posts: `struct finding` in bindings/cpu/sanitizer/state.h."""

from __future__ import annotations

import enum
import struct
from typing import NamedTuple

from . import records

_HEAD = struct.Struct("<IIiIQQQ")
_PARTY = struct.Struct("<II3I3I")


class Kind(enum.IntEnum):
    UNWRITTEN = 1
    RACE = 2
    BARRIER_SKIPPED = 3
    BARRIERS_DIFFER = 4
    MASK_WITHOUT_CALLER = 5
    WARP_DEADLOCK = 6
    OUT_OF_BOUNDS = 7
    READ_ONLY = 8
    MISALIGNED = 9


# These three are as in the CPU's sanitizer_abi.h.
class Space(enum.IntEnum):
    GLOBAL = 0
    SHARED = 1
    DYNAMIC_SHARED = 2
    LOCAL = 3
    CONSTANT = 4


class How(enum.IntFlag):
    READS = 1
    WRITES = 2
    ASYNCHRONOUS = 32


class Use(enum.IntEnum):
    AS_DATA = 0
    TO_DECIDE = 1
    AS_ADDRESS = 2


class Party(NamedTuple):
    place: int
    how: int  # a `How`, or a `Use`
    block: tuple[int, int, int]
    thread: tuple[int, int, int]


class Finding(NamedTuple):
    kind: Kind
    space: Space
    buffer: int  # its index among the launch's regions, or -1
    element: int  # the bytes of each that was accessed
    address: int  # or a mask
    start: int  # of the region
    size: int
    own: Party
    other: Party
    variable: str  # its symbol, if it is one
    step: int


def decode_finding(payload: bytes, step: int) -> Finding:
    kind, space, buffer, element, address, start, size = records.unpack(_HEAD, payload)
    offsets = _HEAD.size, _HEAD.size + _PARTY.size
    own, other = (
        Party(x[0], x[1], x[2:5], x[5:])
        for x in (records.unpack(_PARTY, payload, at) for at in offsets)
    )
    name = payload[_HEAD.size + 2 * _PARTY.size :].partition(b"\0")[0].decode(errors="replace")
    where = buffer, element or 1, address, start, size
    return Finding(Kind(kind), Space(space), *where, own, other, name, step)
