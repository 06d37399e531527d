"""Reads the object file of the compiler's first pass, where every definition has its own section.

Relocations then say what refers to what, and so what each kernel can reach.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from typing import NamedTuple

from ..._compiler import elf

_RELOCATION = struct.Struct("<12xI8x")
_KINDS = {1: "object", 2: "function", 6: "thread_local"}
_WRITABLE, _RETAINED = 0x1, 0x200000


class Definition(NamedTuple):
    symbol: str
    kind: str  # "object", "function" or "thread_local"
    section: int
    offset: int  # within the section
    size: int
    local: bool
    writable: bool
    retained: bool


class Reach(NamedTuple):
    definitions: list[Definition]
    undefined: set[str]


def _is_relocated(section: str, symbol: str) -> bool:
    """Whether this is a constant that holds addresses, which only the loader writes."""
    return section.removesuffix(f".{symbol}").startswith(".data.rel.ro")


class ObjectFile:
    def __init__(self, file: elf.Elf) -> None:
        sections = file.numbered_sections
        table = next(each for each in sections if each.kind == elf.SYMBOL_TABLE)
        names = bytes(sections[table.link].data)

        self.definitions: list[Definition] = []
        self.undefined_thread_locals: list[str] = []
        places: list[int | str] = []  # of each symbol: its section, or its name if undefined
        for name_at, info, section, offset, size in elf.SYMBOL.iter_unpack(table.data):
            name = elf.name_in(names, name_at)
            kind = _KINDS.get(info & 0xF)
            places.append(section or name)
            if not section and kind == "thread_local":
                self.undefined_thread_locals.append(name)
            elif kind and 0 < section < len(sections):
                home = sections[section]
                writable = bool(home.flags & _WRITABLE) and not _is_relocated(home.name, name)
                traits = not info >> 4, writable, bool(home.flags & _RETAINED)
                self.definitions.append(Definition(name, kind, section, offset, size, *traits))

        self._references: defaultdict[int | str, set[int | str]] = defaultdict(set)
        for each in sections:
            if each.kind == elf.RELOCATIONS:
                targets = (places[index] for (index,) in _RELOCATION.iter_unpack(each.data))
                self._references[each.info].update(targets)

    def referent(self, pointer: str) -> str:
        """The symbol that a variable points at from the start, or "" if there is none."""
        section = next(each.section for each in self.definitions if each.symbol == pointer)
        place = next(iter(self._references[section]), "")
        return next((each.symbol for each in self.definitions if each.section == place), "")

    def reach(self, start: Definition) -> Reach:
        seen: set[int | str] = {start.section}
        pending = list(seen)
        while pending:
            found = self._references[pending.pop()] - seen
            seen |= found
            pending += found
        return Reach(
            [each for each in self.definitions if each.section in seen],
            {each for each in seen if isinstance(each, str)},
        )
