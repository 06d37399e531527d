"""What the system says about this process and its engines."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path
from typing import NamedTuple

_GONE = (FileNotFoundError, ProcessLookupError)


def _status(pid: int) -> list[str]:
    """State, parent and so on. Empty once the process has been reaped."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except _GONE:
        return []


def is_running(pid: int) -> bool:
    return _status(pid)[:1] not in ([], ["Z"], ["X"])


def children(parent: int | None = None) -> set[int]:
    """Those that have ended but have not been reaped count too."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return {pid for pid in pids if _status(pid)[1:2] == [str(parent or os.getpid())]}


def descendants(parent: int | None = None) -> set[int]:
    return {pid for child in children(parent) for pid in (child, *descendants(child))}


def engines() -> set[int]:
    """The processes below this one that run engines, or that fork them."""
    found = set()
    for pid in descendants():
        with contextlib.suppress(*_GONE):
            if b"from asyncrt._engine." in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.add(pid)
    return found


def kill(pids: set[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def descriptors(pid: int | str = "self") -> list[str]:
    """What each open descriptor refers to."""
    targets = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(*_GONE):
            targets.append(os.readlink(link))
    return targets


def threads(pid: int | str = "self") -> dict[int, str]:
    names = {}
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(*_GONE):
            names[int(task.name)] = (task / "comm").read_text().strip()
    return names


class Schedule(NamedTuple):
    name: str
    nanoseconds: int  # that the thread has run
    turns: int  # that it has had on a core


def schedules(pid: int | str = "self") -> dict[int, Schedule]:
    found = {}
    for number, name in threads(pid).items():
        with contextlib.suppress(*_GONE):
            ran, _, turns = Path(f"/proc/{pid}/task/{number}/schedstat").read_text().split()
            found[number] = Schedule(name, int(ran), int(turns))
    return found


def resident_bytes(pid: int | str = "self") -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class _Mallinfo(ctypes.Structure):
    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_uint) for name in _NAMES.split()]


def heap_bytes() -> int:
    """What this process has from malloc. It shows a leak long before resident memory does."""
    info = ctypes.CFUNCTYPE(_Mallinfo)(("mallinfo", ctypes.CDLL(None)))()
    return int(info.uordblks + info.hblkhd)
