"""From an address in a loaded cubin to lines of source.

The table is DWARF's `.debug_line`. NVIDIA adds two instructions, by which a row of inlined code
names its function and the row that called it.
"""

from __future__ import annotations

import contextlib
import os
import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._compiler.elf import Elf, Symbol, name_in
from ..._errors import CompileError
from ..evidence import Frame, UnreadableError

DAMAGE = ValueError, LookupError, ArithmeticError, struct.error, CompileError  # raises these
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _INLINED_CALL, _SET_FUNCTION_NAME = 1, 2, 0x90, 0x91
_ESCAPE = re.compile(rb"\\([23][0-7]{2})")


class _Row(NamedTuple):
    address: int
    file: int
    line: int
    caller: int  # a row of the same sequence, counted from 1, or 0
    name_at: int


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, count: int) -> bytes:
        start, self.at = self.at, self.at + count
        if self.at > len(self.data):
            raise ValueError("it ends too soon")
        return self.data[start : self.at]

    def fixed(self, count: int) -> int:
        return int.from_bytes(self.take(count), "little")

    def leb128(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte, self.at = self.data[self.at], self.at + 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (1 << shift + 7 if signed and byte & 0x40 else 0)
        raise ValueError("a number has no end")

    def text(self) -> bytes:
        return self.take(self.data.index(0, self.at) + 1 - self.at)[:-1]


class _Unit:
    """One compilation's files, and the program that makes its rows."""

    def __init__(self, data: bytes) -> None:
        self._program = _Reader(data)
        if not 2 <= (version := self._program.fixed(2)) <= 4:
            raise UnreadableError(f"the line table is of DWARF version {version}")
        header = _Reader(self._program.take(self._program.fixed(4)))
        self._step = header.take(3 if version == 4 else 2)[0]
        self._line_base, self._line_range, self._first_special = struct.unpack(
            "bBB", header.take(3)
        )
        self._operand_counts = header.take(max(self._first_special - 1, 0))
        folders = [b"", *iter(header.text, b"")]
        self._files: list[tuple[str, tuple[int, int] | None]] = [("", None)]
        for name in iter(header.text, b""):
            folder, time, size = header.leb128(), header.leb128(), header.leb128()
            self._files.append((_path(folders[folder], name), (time, size) if time else None))
        self.names_at = int.from_bytes(header.data[header.at : header.at + 4], "little")

    def frame(self, row: _Row, symbol: str) -> Frame:
        path, version = self._files[row.file]
        return Frame(path, row.line, symbol, version)

    def sequences(self) -> Iterator[list[_Row]]:
        """The last row of each only marks its end."""
        program, rows = self._program, list[_Row]()
        address, file, line, caller, name_at = 0, 1, 1, 0, 0
        while program.at < len(program.data):
            if (code := program.fixed(1)) >= self._first_special:
                steps, lines = divmod(code - self._first_special, self._line_range)
                address, line = address + steps * self._step, line + self._line_base + lines
                rows.append(_Row(address, file, line, caller, name_at))
            elif code == _COPY:
                rows.append(_Row(address, file, line, caller, name_at))
            elif code == _ADVANCE_PC:
                address += program.leb128() * self._step
            elif code == _ADVANCE_LINE:
                line += program.leb128(signed=True)
            elif code == _SET_FILE:
                file = program.leb128()
            elif code == _CONST_ADD_PC:
                address += (255 - self._first_special) // self._line_range * self._step
            elif code == _FIXED_ADVANCE_PC:
                address += program.fixed(2)
            elif code:
                for _ in range(self._operand_counts[code - 1]):
                    program.leb128()
            else:
                extended = _Reader(program.take(program.leb128()))
                if (code := extended.fixed(1)) == _END_SEQUENCE:
                    yield [*rows, _Row(address, file, line, caller, name_at)]
                    rows, address, file, line, caller, name_at = [], 0, 1, 1, 0, 0
                elif code == _SET_ADDRESS:
                    address = extended.fixed(8)
                elif code == _INLINED_CALL:
                    caller, name_at = extended.leb128(), extended.leb128()
                elif code == _SET_FUNCTION_NAME:
                    name_at = extended.leb128()


def _path(folder: bytes, name: bytes) -> str:
    """Bytes past ASCII come as octal escapes, and ptxas takes the last backslash for a slash."""
    paths = [os.path.join(folder, name)]
    if _ESCAPE.fullmatch(folder[-4:]):
        paths.insert(0, folder + b"\\" + name)
    for path in paths:
        with contextlib.suppress(UnicodeDecodeError):
            plain = _ESCAPE.sub(lambda found: bytes([int(found[1], 8)]), path)
            if b"\\" not in plain:
                return plain.decode()
    return paths[-1].decode(errors="replace")


def function_at(symbols: Iterable[Symbol], value: int) -> Symbol | None:
    """The innermost. A function that was not inlined lies within each kernel's own code."""
    functions = (x for x in symbols if x.kind == "STT_FUNC" and 0 <= value - x.value < x.size)
    return min(functions, key=lambda each: each.size, default=None)


def frames_at(image: Elf, address: int, symbol: str) -> list[Frame]:
    """The innermost first. `symbol` is the function that holds the address: `$kernel$f` for an
    `f` that was not inlined."""
    table, strings = (
        bytes(section.data) if (section := image.sections.get(name)) else b""
        for name in (".debug_line", ".debug_str")
    )
    units = _Reader(table)
    while units.at < len(table):
        unit = _Unit(units.take(units.fixed(4)))
        for rows in unit.sequences():
            if not rows[0].address <= address < rows[-1].address:
                continue
            place, frames = max(n for n, row in enumerate(rows) if row.address <= address), []
            while 0 < (row := rows[place]).caller <= place:
                inlined = name_in(strings, unit.names_at + row.name_at)
                frames.append(unit.frame(row, inlined))
                place = row.caller - 1
            frames.append(unit.frame(row, symbol.rpartition("$")[2]))
            return [frame for frame in frames if frame.line > 0]
    return []
