"""The memory that devices hold, as the system sees it. asyncrt itself is not asked."""

import contextlib
import ctypes
import functools
import os
from pathlib import Path

from asyncrt._binding import memory_file  # since conda's Pythons lack os.memfd_create

_MEMORY_FILE = "/memfd:asyncrt"


class Unmeasurable(Exception):
    """The system does not say how much of a GPU's memory is in use."""


@functools.cache
def _files_report_their_pages() -> bool:
    """Some sandboxes count every page of a sparse file as present."""
    with open(memory_file("sparse"), "wb") as file:
        file.truncate(1 << 20)
        return os.fstat(file.fileno()).st_blocks == 0


def shared_bytes() -> int:
    """What this process's asyncrt memory files hold: pinned memory, and all of the CPU device's.

    That is the pages that exist, whoever has touched them. A file whose descriptor has been closed
    cannot be asked, so all that is still mapped of it counts.
    """
    held: dict[int, int] = {}  # by inode
    if _files_report_their_pages():
        for link in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(link).startswith(_MEMORY_FILE):
                    status = link.stat()
                    held[status.st_ino] = status.st_blocks * 512
    total = sum(held.values())
    for line in Path("/proc/self/maps").read_text().splitlines():
        addresses, _, _, _, inode, *_ = line.split()
        if _MEMORY_FILE in line and int(inode) not in held:
            start, end = (int(each, 16) for each in addresses.split("-"))
            total += end - start
    return total


class _NvmlMemory(ctypes.Structure):
    _fields_ = [(name, ctypes.c_ulonglong) for name in ("total", "free", "used")]


def _call(library: ctypes.CDLL, name: str, *args: object) -> None:
    if status := getattr(library, name)(*args):
        raise Unmeasurable(f"NVML's {name} failed with status {status}")


@functools.cache
def _nvml() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError as error:
        raise Unmeasurable(f"NVML cannot be loaded: {error}") from None
    _call(library, "nvmlInit_v2")
    return library


def _cuda_bytes() -> int:
    nvml, count, used = _nvml(), ctypes.c_uint(), 0
    _call(nvml, "nvmlDeviceGetCount_v2", ctypes.byref(count))
    for index in range(count.value):
        handle, memory = ctypes.c_void_p(), _NvmlMemory()
        _call(nvml, "nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(handle))
        _call(nvml, "nvmlDeviceGetMemoryInfo", handle, ctypes.byref(memory))
        used += memory.used
    return used


def _rocm_bytes() -> int:
    files = list(Path("/sys/class/drm").glob("renderD*/device/mem_info_vram_used"))
    if not files:
        raise Unmeasurable("no GPU in /sys/class/drm has a mem_info_vram_used")
    return sum(int(file.read_text()) for file in files)


def gpu_bytes(backend: str) -> int:
    """What is in use on all of a back end's GPUs, by any process.

    A virtual machine or a container may have no figures for single processes, and memory that is
    kept between two engines belongs to no process that the driver lists.
    """
    return {"cuda": _cuda_bytes, "rocm": _rocm_bytes}[backend]()
