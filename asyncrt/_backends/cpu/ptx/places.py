"""Carries PTX's lines of source through the C++ compiler.

An instruction that was inlined has a chain of lines, and `#line` can say only one. So the C++
claims to come from a file whose lines are the places, and the library holds a table of those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import msgpack

from ...evidence import Frame
from .syntax import Module

FILE = "<ptx>"
TABLE_SYMBOL = "asyncrt_places"
NOWHERE = '#line 1 "<asyncrt>"\n'


def line_of(place: int) -> str:
    return f'#line {place} "{FILE}"\n' if place else NOWHERE


def pack_places(module: Module) -> bytes:
    names = dict.fromkeys(each.function for each in module.places)
    numbers = {name: at for at, name in enumerate(names)}
    functions = [module.strings.get(name, name.encode()).partition(b"\0")[0] for name in names]
    places = [(file, line, numbers[name], caller) for file, line, name, caller in module.places]
    return bytes(msgpack.packb((list(module.files.items()), functions, places)))


class Places:
    def __init__(self, packed: bytes) -> None:
        files, self._functions, places = msgpack.unpackb(packed)
        self._files: dict[int, Sequence[Any]] = dict(files)
        self._places: Sequence[Sequence[int]] = places

    def frames(self, place: int) -> Iterator[Frame]:
        """The innermost first."""
        while 0 < place < len(self._places):
            file, line, function, place = self._places[place]
            if line and file in self._files:
                path, time, size = self._files[file]
                symbol = self._functions[function].decode(errors="replace")
                yield Frame(path, line, symbol, (time, size) if time else None)
