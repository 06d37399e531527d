"""What Linux says of this machine's processor and memory."""

from __future__ import annotations

import functools
import os

_MODEL_FIELDS = ("model name", "cpu family", "model", "flags", "Features", "CPU part")


def _fields(path: str) -> dict[str, str]:
    """The first value of each name."""
    with open(path, errors="replace") as file:  # pathlib would slow the start of every engine
        lines = reversed(file.read().splitlines())
    return {name.strip(): value.strip() for name, _, value in (x.partition(":") for x in lines)}


@functools.cache
def processor_facts() -> dict[str, str]:
    """Its model and instruction sets."""
    fields = _fields("/proc/cpuinfo")
    return {name: fields[name] for name in _MODEL_FIELDS if name in fields}


def processor_model() -> str:
    return processor_facts().get("model name", f"{os.uname().machine} processor")


def memory_bytes(field: str) -> int:
    """One figure of /proc/meminfo."""
    return int(_fields("/proc/meminfo")[field].removesuffix("kB")) * 1024
