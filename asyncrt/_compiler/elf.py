"""The little that is needed of an ELF file: its symbols, and the bytes of sections and objects.

A cubin that includes libcu++ has thousands of symbols. A general parser makes dozens of objects for
each, and the garbage collections that follow would stall the event loop.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from .._errors import CompileError

MAGIC = b"\x7fELF"
SYMBOL = struct.Struct("<IBxHQQ")  # name, binding and kind, section, value, size
SYMBOL_TABLE, RELOCATIONS = 2, 4  # kinds of section

_LITTLE_ENDIAN_64 = b"\x02\x01"
_HEADER = struct.Struct("<18xH12xQQ6x5H")
_SECTION = struct.Struct("<IIQQQQII16x")
_NOT_STORED, _DYNAMIC_SYMBOL_TABLE, _FIRST_VENDORS_KIND = 8, 11, 0x60000000
_FIRST_RESERVED_INDEX, _INDEX_IS_ELSEWHERE = 0xFF00, 0xFFFF
_MACHINES = {62: "EM_X86_64", 183: "EM_AARCH64", 190: "EM_CUDA", 224: "EM_AMDGPU"}
_SYMBOL_KINDS = {0: "STT_NOTYPE", 1: "STT_OBJECT", 2: "STT_FUNC", 3: "STT_SECTION", 6: "STT_TLS"}


class Section(NamedTuple):
    name: str
    address: int
    data: memoryview  # empty if the file does not store it
    kind: int
    flags: int
    link: int  # the index of a symbol table's names
    info: int  # the index of the section that relocations apply to


class Symbol(NamedTuple):
    name: str
    kind: str | int  # "STT_FUNC", "STT_OBJECT"..., or the number of a vendor's own
    value: int
    size: int
    section: Section


class Elf:
    """Parses everything at once, so that only this constructor meets a damaged file."""

    def __init__(self, binary: bytes) -> None:
        try:
            machine, self.numbered_sections = _read_sections(binary)
            self.machine = _MACHINES.get(machine, f"machine {machine}")
            self.sections = {section.name: section for section in self.numbered_sections}
            self.symbols: dict[str, Symbol] = {}  # those that are defined here
            for table in self.numbered_sections:
                if table.kind in (SYMBOL_TABLE, _DYNAMIC_SYMBOL_TABLE):
                    self._add_symbols(table)
        except (struct.error, ValueError, IndexError, OverflowError) as error:
            message = f"the image is a damaged or truncated ELF file ({error})"
            raise CompileError(message, log=message) from None

    def _add_symbols(self, table: Section) -> None:
        names = bytes(self.numbered_sections[table.link].data)
        for name_at, info, index, value, size in SYMBOL.iter_unpack(table.data):
            if 0 < index < _FIRST_RESERVED_INDEX:
                name, kind = name_in(names, name_at), _SYMBOL_KINDS.get(info & 0xF, info & 0xF)
                self.symbols[name] = Symbol(name, kind, value, size, self.numbered_sections[index])

    def content(self, name: str) -> bytes:
        """The initial value of an object."""
        symbol = self.symbols[name]
        start = symbol.value - symbol.section.address
        return bytes(symbol.section.data[start : start + symbol.size])


def name_in(names: bytes, start: int) -> str:
    return names[start : names.index(0, start)].decode(errors="replace")


def _read_sections(binary: bytes) -> tuple[int, list[Section]]:
    """Also the machine's number."""
    header = _HEADER.unpack_from(binary)
    machine, programs_at, table_at, program_size, programs, entry_size, count, names_index = header
    if not binary.startswith(MAGIC + _LITTLE_ENDIAN_64):
        raise ValueError("it is not for a little-endian machine of 64 bits")
    if programs_at + programs * program_size > len(binary):
        raise ValueError("its program headers end after the file does")
    if not table_at:
        return machine, []
    if entry_size != _SECTION.size:
        raise ValueError(f"its section headers have {entry_size} bytes")
    # Numbers that are too large for the file's header are in the first section's.
    *_, large_count, large_index, _ = _SECTION.unpack_from(binary, table_at)
    places = range(table_at, table_at + (count or large_count) * entry_size, entry_size)
    entries = [_SECTION.unpack_from(binary, place) for place in places]
    names_index = large_index if names_index == _INDEX_IS_ELSEWHERE else names_index
    start, size = entries[names_index][4:6]
    names, whole, sections = binary[start : start + size], memoryview(binary), []
    for name_at, kind, flags, address, start, size, link, info in entries:
        name = name_in(names, name_at)
        if kind == _NOT_STORED:
            start = size = 0
        # A vendor's own kind of section may not be stored either.
        if start + size > len(binary) and kind < _FIRST_VENDORS_KIND:
            raise ValueError(f"section {name} ends after the file does")
        sections.append(
            Section(name, address, whole[start : start + size], kind, flags, link, info)
        )
    return machine, sections
