"""Finds a fault's line without waiting for a core dump, which takes seconds on a full GPU.

As it begins to dump, the driver logs the faulting instruction's address. No call of the driver's
says where a kernel's code is, but `entry_point` in modules.py has a way. Should that stop working,
the address lies in no kernel, and the dump is waited for.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence

from ..._compiler import elf
from ..evidence import LoadedKernel, Sighting, UnreadableError
from .faults import ASSERT, logged_exception
from .line_table import DAMAGE, frames_at, function_at

_RELOCATIONS = {".rela.debug_line": "<Q4xIq", ".rel.debug_line": "<Q4xI"}


def read_log(lines: Sequence[str], kernels: Iterable[LoadedKernel]) -> Sighting | None:
    code, address = logged_exception(lines)
    if code is None or address is None:
        return None
    address -= code == ASSERT  # which is logged as past its call
    try:
        for module, symbol, entry, binary in kernels:
            if 0 <= address - entry < len(binary) and binary.startswith(elf.MAGIC):
                image = elf.Elf(binary)
                own = image.symbols[symbol].section
                within = (each for each in image.symbols.values() if each.section is own)
                if function := function_at(within, address - entry):
                    _place_line_table(image, own, entry)
                    frames = frames_at(image, address, function.name)
                    return Sighting(frames, code, module=module, kernel=symbol)
    except DAMAGE as error:
        raise UnreadableError(f"the kernel's line table is damaged ({error})") from None
    return None


def _place_line_table(image: elf.Elf, code: elf.Section, entry: int) -> None:
    """As loading that code does. The rows of all other code stay near address 0."""
    if not (section := image.sections.get(".debug_line")):
        return
    table = bytearray(section.data)
    symbols = list(elf.SYMBOL.iter_unpack(image.sections[".symtab"].data))
    for name, layout in _RELOCATIONS.items():
        data = image.sections[name].data if name in image.sections else b""
        for at, index, *given in struct.iter_unpack(layout, data):
            _, _, home, value, _ = symbols[index]
            if image.numbered_sections[home] is code:
                (addend,) = given or struct.unpack_from("<Q", table, at)
                struct.pack_into("<Q", table, at, entry + value + addend)
    image.sections[".debug_line"] = section._replace(data=memoryview(table))
