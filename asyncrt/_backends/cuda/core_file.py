"""Reads the tables of a core dump of the CUDA driver's, as the toolkit's cudacoredump.h has them.

It is an ELF file with a section for each table. A table's `link` is the table above it, and its
`info` the row there: device, multiprocessor, block, warp, thread. A busy GPU gives nearly a million
sections, so their headers are searched with NumPy, and few of them are read.
"""

from __future__ import annotations

import enum
import os
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..evidence import UnreadableError

_HEADER = struct.Struct("<7sBB7xHHI16xQ10xHH2x")
_IDENTITY = b"\x7fELF\x02\x01\x01", 0x33, 4, 190  # for CUDA's ABI, a core file, of a GPU
_VERSIONS = 7, 8  # of that ABI
_SECTION = np.dtype(
    {
        "names": ["kind", "offset", "size", "link", "info", "row_size"],
        "formats": ["<u4", "<u8", "<u8", "<u4", "<u4", "<u8"],
        "offsets": [4, 24, 32, 40, 44, 56],
        "itemsize": 64,
    }
)


class Kind(enum.IntEnum):
    IMAGE = 0x80000007  # a cubin, with the addresses at which it was loaded
    CALLS = 0x80000008
    MULTIPROCESSORS = 0x8000000B
    GRIDS = 0x8000000C
    BLOCKS = 0x8000000D
    WARPS = 0x8000000E
    THREADS = 0x8000000F
    MODULES = 0x80000010


# The leading fields of each table's rows. Newer drivers only add to the end.
_ROWS = {
    Kind.CALLS: struct.Struct("<8xQ"),  # the return address
    Kind.MULTIPROCESSORS: struct.Struct("<8xIIQ"),  # the exception, whether it has a PC, that PC
    Kind.GRIDS: struct.Struct("<Q16xQQ32x6I"),  # its id, entry point and module; grid and block
    Kind.BLOCKS: struct.Struct("<Q3I"),  # its grid's id, and its index
    # The fault's PC; masks of valid and active lanes; whether it trapped, and whether it has a PC.
    Kind.WARPS: struct.Struct("<Q4x4I"),
    Kind.THREADS: struct.Struct("<Q8x5I12xI"),  # its PC, lane, index, exception and state
    Kind.MODULES: struct.Struct("<Q"),  # the handle
}


class Section(NamedTuple):
    number: int
    kind: int
    offset: int
    size: int
    link: int
    info: int
    row_size: int


class CoreFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._size = descriptor, os.fstat(descriptor).st_size
        fields = _HEADER.unpack(self._read(0, _HEADER.size))
        magic, abi, abi_version, kind, machine, version, table_at, entry_size, count = fields
        if (magic, abi, kind, machine) != _IDENTITY or entry_size != _SECTION.itemsize:
            raise UnreadableError("the driver's core dump is of an unknown format")
        if abi_version not in _VERSIONS or version != 1:
            known = f"{version}.{abi_version}"
            raise UnreadableError(f"the driver's core dump is of an unknown version, {known}")
        # A count that is too large for the file's header is in the first section's.
        count = count or int(np.frombuffer(self._read(table_at, entry_size), _SECTION)["size"][0])
        self._sections = np.frombuffer(self._read(table_at, count * entry_size), _SECTION)
        self._kinds = self._sections["kind"].copy()
        self._parents: dict[Kind, tuple[NDArray[Any], NDArray[Any]]] = {}
        self._rows_above: dict[int, list[tuple[int, ...]]] = {}

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise UnreadableError("the driver's core dump is cut short")
        return os.pread(self._descriptor, size, offset)

    def section(self, number: int) -> Section:
        return Section(number, *self._sections[number].item())

    def find(self, kind: Kind) -> Iterator[Section]:
        return map(self.section, np.flatnonzero(self._kinds == kind).tolist())

    def below(self, table: Section, row: int, kind: Kind) -> Section | None:
        if kind not in self._parents:
            numbers = np.flatnonzero(self._kinds == kind)
            links, infos = (self._sections[field][numbers] for field in ("link", "info"))
            self._parents[kind] = numbers, links.astype("u8") << 32 | infos
        numbers, parents = self._parents[kind]
        numbers = numbers[parents == table.number << 32 | row]
        return self.section(int(numbers[0])) if len(numbers) else None

    def content(self, section: Section) -> bytes:
        return self._read(section.offset, section.size)

    def rows(self, table: Section | None) -> list[tuple[int, ...]]:
        if table is None or not table.size:
            return []
        layout, data = _ROWS[Kind(table.kind)], self.content(table)
        if table.row_size < layout.size:
            raise UnreadableError("the driver's core dump is of an unknown version")
        return [layout.unpack_from(data, at) for at in range(0, len(data), table.row_size)]

    def row_above(self, table: Section, kind: Kind) -> tuple[int, ...]:
        if (above := self.section(table.link)).kind != kind:
            raise ValueError("a table hangs from one of the wrong kind")
        if above.number not in self._rows_above:
            self._rows_above[above.number] = self.rows(above)
        return self._rows_above[above.number][table.info]
