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
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..._compiler.elf import Elf, Symbol
from ..evidence import Frame, Sighting, Triple, UnreadableError
from .core_file import CoreFile, Kind, Section
from .faults import ASSERT, code_of_exception
from .instructions import FREE, freedom, past_yield
from .line_table import DAMAGE, frames_at, function_at
from .shortcut import read_log

__all__ = ["read_dump", "read_log"]

_MAX_CALLS = 16
_MAX_WARPS_TRIED = 32  # of a launch that hangs, for a thread that is not waiting for others
_UNBLOCKED = range(1, 6)  # the states of a thread that is not waiting for the rest of its warp


class _Warp(NamedTuple):
    table: Section
    row: int
    block: Triple
    exception: int  # of its multiprocessor, so perhaps another warp's
    error_at: int | None
    active: int  # a mask of lanes
    trapped: bool


class _Thread(NamedTuple):
    table: Section
    row: int
    address: int
    place: Triple
    exception: int
    is_active: bool
    is_blocked: bool


def read_dump(descriptor: int, modules: Collection[int] | None) -> list[Sighting]:
    """One for each launch that was running, and for each kernel whose faulting warps have gone.

    Only the code of these modules is looked at, or with `None` that of all.
    """
    try:
        return list(_Dump(CoreFile(descriptor), modules).sightings())
    except DAMAGE as error:
        raise UnreadableError(f"the driver's core dump is damaged ({error})") from None


class _Dump:
    def __init__(self, file: CoreFile, modules: Collection[int] | None) -> None:
        self._file = file
        self._exceptions = [
            (exception, address if has_address else None)
            for table in file.find(Kind.MULTIPROCESSORS)
            for exception, has_address, address in file.rows(table)
        ]
        handles = ((file.row_above(x, Kind.MODULES)[0], x) for x in file.find(Kind.IMAGE))
        # PyTorch's have thousands of symbols each. So those of running grids come first.
        running = {row[2] for table in file.find(Kind.GRIDS) for row in file.rows(table)}
        wanted = [(each, x) for each, x in handles if modules is None or each in modules]
        self._images = sorted(wanted, key=lambda each: each[0] not in running)
        self._parse = functools.cache(lambda section: Elf(file.content(section)))
        self._function_at = functools.cache(self._find_function)

    def sightings(self) -> Iterator[Sighting]:
        warps, explained = self._warps(), set[tuple[int, str | None]]()
        for table in self._file.find(Kind.GRIDS):
            for grid, entry, module, *shape in self._file.rows(table):
                if grid in warps:
                    kernel = found[2].name if (found := self._function_at(entry)) else None
                    sighting = self._sight(warps[grid])
                    if sighting.code is not None:
                        explained |= {(module, kernel), (module, None)}
                    yield sighting._replace(
                        module=module, kernel=kernel, shape=tuple(shape), order=grid
                    )
        for exception, address in dict.fromkeys(self._exceptions):
            if exception and address and (found := self._function_at(address)):
                module, image, symbol = found
                name = symbol.section.name.removeprefix(".text.")
                kernel = name if f".nv.constant0.{name}" in image.sections else None
                if (module, kernel) not in explained:
                    explained.add((module, kernel))
                    frames, code = self._frames([address]), code_of_exception(exception)
                    yield Sighting(frames, code, module=module, kernel=kernel)

    def _warps(self) -> dict[int, list[_Warp]]:
        """By the id of their grid."""
        file, found = self._file, dict[int, list[_Warp]]()
        for table in file.find(Kind.WARPS):
            grid, x, y, z = file.row_above(table, Kind.BLOCKS)
            exception, _ = self._exceptions[file.section(table.link).info]
            for row, (address, _, active, trapped, has_address) in enumerate(file.rows(table)):
                error_at = address if has_address else None
                warp = _Warp(table, row, (x, y, z), exception, error_at, active, bool(trapped))
                found.setdefault(grid, []).append(warp)
        return found

    def _threads(self, warp: _Warp) -> list[_Thread]:
        """Those that have not exited, the active ones first."""
        if not (table := self._file.below(warp.table, warp.row, Kind.THREADS)):
            raise ValueError("a warp has no threads")
        threads = []
        for row, (address, lane, x, y, z, exception, state) in enumerate(self._file.rows(table)):
            states = bool(warp.active >> lane % 32 & 1), state not in _UNBLOCKED
            threads.append(_Thread(table, row, address, (x, y, z), exception, *states))
        return sorted(threads, key=lambda each: not each.is_active)

    def _sight(self, warps: list[_Warp]) -> Sighting:
        """Of one launch: its first fault, or else a thread that the others may be waiting for."""
        warps.sort(key=lambda each: (each.block[::-1], each.row))
        for warp in warps:
            if warp.error_at is not None:
                first, *others = self._threads(warp)
                code = code_of_exception(first.exception or warp.exception)
                # A bad address is the whole warp's exception, whichever of its threads had it.
                sighting = self._sight_thread(warp, first, warp.error_at, code)
                return sighting._replace(thread=None) if others else sighting
            if warp.trapped or code_of_exception(warp.exception) == ASSERT:
                first = self._threads(warp)[0]
                if warp.trapped or first.exception:
                    code = code_of_exception(first.exception)
                    return self._sight_thread(warp, first, first.address - 1, code)
        threads = [
            (warp, each) for warp in warps[:_MAX_WARPS_TRIED] for each in self._threads(warp)
        ]
        warp, thread = max(threads, key=lambda each: self._freedom(each[1]))
        found = self._function_at(thread.address)
        address = past_yield(found[2].section, thread.address) if found else thread.address
        return self._sight_thread(warp, thread, address, None)

    def _sight_thread(
        self, warp: _Warp, thread: _Thread, address: int, code: int | None
    ) -> Sighting:
        calls = self._file.rows(self._file.below(thread.table, thread.row, Kind.CALLS))
        frames = self._frames([address, *(each - 1 for (each,) in calls[:_MAX_CALLS])])
        return Sighting(frames, code, warp.block, thread.place)

    def _freedom(self, thread: _Thread) -> int:
        if thread.is_blocked:
            return -1
        found = self._function_at(thread.address)
        return freedom(found[2].section, thread.address) if found else FREE

    def _find_function(self, address: int) -> tuple[int, Elf, Symbol] | None:
        """With its module."""
        for module, section in self._images:
            image = self._parse(section)
            loaded = (each for each in image.symbols.values() if each.section.address)
            if function := function_at(loaded, address):
                return module, image, function
        return None

    def _frames(self, addresses: list[int]) -> list[Frame]:
        frames: list[Frame] = []
        for address in addresses:
            if found := self._function_at(address):
                _, image, symbol = found
                frames += frames_at(image, address, symbol.name)
        return frames
