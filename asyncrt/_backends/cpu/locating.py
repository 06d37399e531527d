"""From the addresses of a fault's trace to lines of source, with the toolchain's addr2line."""

from __future__ import annotations

import functools
import re
import shutil
import subprocess
from collections.abc import Sequence

from ..._binding import memory_file
from ..._compiler.elf import Elf
from ..evidence import Frame, UnreadableError
from .ptx.places import FILE, TABLE_SYMBOL, Places

_PATIENCE_SECONDS = 10
_ADDRESS = re.compile(r"^0x[0-9a-f]+\n", re.MULTILINE)
_FRAME = re.compile(r"^(.*)\n(.*):([1-9]\d*)(?: \(discriminator \d+\))?$", re.MULTILINE)


def read_trace(binary: bytes, symbol: str, trace: Sequence[int]) -> Sequence[Frame]:
    """`symbol` is that of the kernel, from whose handle the trace counts."""
    file = Elf(binary)
    origin, is_translated = file.symbols[symbol].value, TABLE_SYMBOL in file.symbols
    # The others are in libraries, such as the C library.
    addresses = [origin + each for each in trace if 0 <= origin + each < 1 << 32]
    frames = _look_up(binary, tuple(addresses)) if addresses else ()
    return _in_source(_places(file), frames) if is_translated else frames


def read_place(binary: bytes, place: int) -> Sequence[Frame]:
    return [*_places(Elf(binary)).frames(place)]


def _places(library: Elf) -> Places:
    return Places(library.content(TABLE_SYMBOL)[:-1])  # which is a C string


def _in_source(places: Places, frames: Sequence[Frame]) -> Sequence[Frame]:
    return [x for each in frames if each.file.endswith(FILE) for x in places.frames(each.line)]


@functools.lru_cache(maxsize=8)  # a program that retries meets the same fault again
def _look_up(binary: bytes, addresses: tuple[int, ...]) -> Sequence[Frame]:
    if not (program := shutil.which("addr2line")):
        raise UnreadableError("addr2line was not found; install binutils")
    # Each twice. The first time, addr2line names an inlined function that has no mangled name
    # after the symbol around it.
    twice = [hex(each) for each in addresses for _ in range(2)]
    with open(memory_file("asyncrt-module"), "wb") as file:
        file.write(binary)
        file.flush()
        try:
            outcome = subprocess.run(
                [program, "-a", "-f", "-i", "-e", f"/proc/self/fd/{file.fileno()}", *twice],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                pass_fds=[file.fileno()],
                process_group=0,  # so that Ctrl-C reaches only the program
                timeout=_PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise UnreadableError(f"addr2line took over {_PATIENCE_SECONDS} s") from None
    if outcome.returncode:
        raise UnreadableError(f"addr2line failed: {outcome.stderr.strip()}")
    return [
        Frame(path, int(line), None if function == "??" else function)
        for answer in _ADDRESS.split(outcome.stdout)[2::2]
        for function, path, line in _FRAME.findall(answer)
    ]
