"""Modules that nobody uses, kept loaded for the next time that their image is asked for.

On some GPUs the driver takes memory for each system-wide fence in the code that it loads, and
unloading does not give that back. The device library has such fences, so a program that opens
devices or compiles a source over and over would grow without end.
"""

from __future__ import annotations

import re
import threading
from collections import defaultdict
from typing import Any, NamedTuple

from ..._errors import DriverError
from .api import Context

MAX_MODULES = 32
_MAX_IMAGE_BYTES = 1 << 20
_MAX_VARIABLE_BYTES = 64 << 10
_RELOCATED_DATA = re.compile(r"\.rela?\.nv\.(global|constant3)")


class CachedModule(NamedTuple):
    binary: bytes
    module: Any
    initial_values: dict[int, bytes]  # by address; written, they make the module as good as new


_lock = threading.Lock()
# Oldest first, by the context's id. Its address would not do: if another library destroys the
# context, the next one has the same address and none of the modules.
_caches: defaultdict[int, list[CachedModule]] = defaultdict(list)


def take(context: Context, binary: bytes) -> CachedModule | None:
    with _lock:
        cache = _caches[context.id]
        places = [place for place, entry in enumerate(cache) if entry.binary == binary]
        return cache.pop(places[-1]) if places else None


def put(context: Context, entry: CachedModule) -> Any:
    """Returns the module that must make room for it, if any."""
    with _lock:
        cache = _caches[context.id]
        cache.append(entry)
        return cache.pop(0).module if len(cache) > MAX_MODULES else None


def find_initial_values(context: Context, binary: bytes, module: Any) -> dict[int, bytes] | None:
    """None if the module is too large to keep, or if its variables cannot be set from here."""
    try:
        from ..._compiler import elf  # slow to import, and a new engine must start quickly
        from .images import read_cubin
    except (OSError, ImportError):  # for lack of descriptors
        return None

    if len(binary) > _MAX_IMAGE_BYTES or not binary.startswith(elf.MAGIC):
        return None
    file = elf.Elf(binary)
    # The others are string literals.
    variables = [each for each in read_cubin(binary, file).variables if each.symbol[:1] != "$"]
    if sum(each.size for each in variables) > _MAX_VARIABLE_BYTES:
        return None
    if any(map(_RELOCATED_DATA.match, file.sections)):
        return None
    try:
        return {
            context.find_variable(module, symbol): file.content(symbol).ljust(size, b"\0")
            for symbol, size, _ in variables
        }
    except DriverError:
        return None
