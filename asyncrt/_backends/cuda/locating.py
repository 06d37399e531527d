"""What a core dump says of each launch: whether it faulted, and where it was.

The driver shows a fault in one of four ways.

- A warp has the faulting instruction's address. Its threads' own have moved on.
- The warp has exited, as after a bad store at a kernel's end. Only its multiprocessor has the
  address, with nothing to say which launch or block that was.
- A trap is no exception: the warp is marked as at a breakpoint, just past the instruction.
- CUDA's `assert` marks the thread, and has no address.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ..._compiler.elf import Elf, Symbol
from ..._errors import CompileError
from ..evidence import Frame, Sighting, Triple, UnreadableError
from .core_file import CoreFile, Kind, Section
from .faults import TRAP, code_of_exception
from .line_table import frames_at

_MAX_CALLS = 16
_MAX_WARPS_TRIED = 32  # of a launch that hangs, for one that is not waiting at a barrier
_INSTRUCTION_BYTES, _BARRIER_OPCODE = 16, 0xB1D
_DAMAGE = ValueError, LookupError, ArithmeticError, struct.error, CompileError


class _Warp(NamedTuple):
    table: Section
    row: int
    block: Triple
    error_at: int | None
    valid: int  # masks of lanes
    active: int
    trapped: bool


def read_dump(descriptor: int) -> list[Sighting]:
    """One for each launch that was running, and for each kernel whose faulting warps have gone."""
    try:
        return list(_Dump(CoreFile(descriptor)).sightings())
    except _DAMAGE as error:
        raise UnreadableError(f"the driver's core dump is damaged ({error})") from None


class _Dump:
    def __init__(self, file: CoreFile) -> None:
        self._file = file
        self._image = functools.cache(lambda section: Elf(file.content(section)))
        self._exceptions = [
            (exception, address if has_address else None)
            for table in file.find(Kind.MULTIPROCESSORS)
            for exception, has_address, address in file.rows(table)
        ]
        # Users' modules come last, and a launch is likely to be of one.
        self._images = list(file.find(Kind.IMAGE))[::-1]

    def sightings(self) -> Iterator[Sighting]:
        warps, explained = self._warps(), set[tuple[int | None, str | None]]()
        for table in self._file.find(Kind.GRIDS):
            for row, (grid, entry, module, arguments_at, *shape) in enumerate(
                self._file.rows(table)
            ):
                if grid not in warps:
                    continue
                found = self._function_at(entry, module)
                sighting = self._sight(warps[grid], module)._replace(
                    module=module,
                    kernel=found and found[2].name,
                    shape=tuple(shape),
                    arguments=self._arguments(table, row, arguments_at),
                )
                if sighting.code is not None:
                    explained |= {(module, sighting.kernel), (module, None)}
                yield sighting
        for exception, address in dict.fromkeys(self._exceptions):
            if exception and address and (found := self._function_at(address)):
                module, image, symbol = found
                kernel = symbol.section.name.removeprefix(".text.")
                name = kernel if f".nv.constant0.{kernel}" in image.sections else None
                if (module, name) not in explained:
                    explained.add((module, name))
                    frames, code = self._frames([address], module), code_of_exception(exception)
                    yield Sighting(frames, code, module=module, kernel=name)

    def _warps(self) -> dict[int, list[tuple[_Warp, int]]]:
        """By the id of their grid. With each comes its multiprocessor's exception."""
        file, found = self._file, dict[int, list[tuple[_Warp, int]]]()
        for table in file.find(Kind.WARPS):
            grid, x, y, z = file.row_above(table, Kind.BLOCKS)
            exception, _ = self._exceptions[file.section(table.link).info]
            for row, (address, valid, active, trapped, has_address) in enumerate(file.rows(table)):
                error_at = address if has_address else None
                warp = _Warp(table, row, (x, y, z), error_at, valid, active, bool(trapped))
                found.setdefault(grid, []).append((warp, exception))
        return found

    def _sight(self, warps: list[tuple[_Warp, int]], module: int) -> Sighting:
        warps.sort(key=lambda each: (each[0].block[::-1], each[0].row))
        for warp, exception in warps:
            if warp.error_at is not None or warp.trapped:
                return self._sight_warp(warp, exception, module)
        for warp, exception in warps:
            # An assert, which only its multiprocessor and its thread show.
            if exception and not self._has_address(warp) and self._first_thread(warp)[-1]:
                return self._sight_warp(warp, exception, module)
        tried = (warp for warp, _ in warps[:_MAX_WARPS_TRIED])
        busy = (warp for warp in tried if not self._is_at_barrier(warp, module))
        return self._sight_warp(next(busy, warps[0][0]), 0, module)

    def _has_address(self, warp: _Warp) -> bool:
        return self._exceptions[self._file.section(warp.table.link).info][1] is not None

    def _first_thread(self, warp: _Warp) -> tuple[Section, int, int, Triple, int]:
        """Of the active ones: its table, its row, its PC, its index and its exception."""
        if not (table := self._file.below(warp.table, warp.row, Kind.THREADS)):
            raise ValueError("a warp has no threads")
        rows = self._file.rows(table)
        row = next((n for n, each in enumerate(rows) if warp.active >> each[1] % 32 & 1), 0)
        address, _, x, y, z, exception = rows[row]
        return table, row, address, (x, y, z), exception

    def _sight_warp(self, warp: _Warp, exception: int, module: int) -> Sighting:
        table, row, address, thread, own_exception = self._first_thread(warp)
        exception = own_exception or exception
        if warp.error_at is not None:
            address, code = warp.error_at, code_of_exception(exception)
        elif warp.trapped or exception:
            address, code = address - 1, code_of_exception(exception) if own_exception else TRAP
        else:
            code = None
        calls = self._file.rows(self._file.below(table, row, Kind.CALLS))[:_MAX_CALLS]
        frames = self._frames([address, *(each - 1 for (each,) in calls)], module)
        # A bad address is the whole warp's exception, whichever of its threads had it.
        is_known = warp.error_at is None or warp.valid.bit_count() == 1
        return Sighting(frames, code, warp.block, thread if is_known else None)

    def _is_at_barrier(self, warp: _Warp, module: int) -> bool:
        address = self._first_thread(warp)[2]
        if not (found := self._function_at(address, module)):
            return False
        code = found[2].section
        places = (address - code.address - back for back in (0, _INSTRUCTION_BYTES))
        opcodes = (int.from_bytes(code.data[at : at + 2], "little") & 0xFFF for at in places)
        return _BARRIER_OPCODE in opcodes

    def _function_at(
        self, address: int, module: int | None = None
    ) -> tuple[int, Elf, Symbol] | None:
        """With its module. A function that was not inlined lies within each kernel's own code."""
        for section in self._images:
            (handle,) = self._file.row_above(section, Kind.MODULES)
            if module in (None, handle):
                image = self._image(section)
                functions = [
                    each
                    for each in image.symbols.values()
                    if each.kind == "STT_FUNC" and each.section.address
                    if 0 <= address - each.value < each.size
                ]
                if functions:
                    return handle, image, min(functions, key=lambda each: each.size)
        return None

    def _frames(self, addresses: list[int], module: int) -> list[Frame]:
        frames: list[Frame] = []
        for address in addresses:
            if found := self._function_at(address, module):
                _, image, symbol = found
                frames += frames_at(image, address, symbol.name.rpartition("$")[2])
        return frames

    def _arguments(self, grids: Section, row: int, offset: int) -> bytes | None:
        banks = self._file.rows(self._file.below(grids, row, Kind.CONSTANT_BANKS))
        for address, size, number in banks:
            if number == 0 and size >= offset:
                return self._file.memory(address + offset, size - offset)
        return None
