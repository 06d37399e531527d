"""The CPU device, inside its engine. Launches run in C: see bindings/cpu/."""

from __future__ import annotations

import itertools
import os
from typing import Any

from ..._binding import memory_file, native
from ..._errors import CompileError, DeviceUnavailableError, DriverError
from ..evidence import Fault, read_fault
from ..protocol import DeviceInfo, Function, LoadedModule, Occupancy, Settings
from .processor import memory_bytes, processor_model

# A launch has the limits of NVIDIA's H100, so that what runs on one runs on the other.
MAX_THREADS = 1024
MAX_SHARED_BYTES = 227 << 10

# Each block of a cooperative launch gets a thread. An H100 has so many multiprocessors, and
# programs often give each one block, or two small ones.
_MULTIPROCESSORS = 132
_BLOCKS_BY_WARPS = bytes([2] * 8 + [1] * 24)

ADDRESS_PREFIX = "asyncrt_address_of_"  # of the exported pointer to each variable


def survey() -> list[DeviceInfo]:
    info = DeviceInfo(
        name="cpu",
        backend="cpu",
        model=processor_model(),
        architecture=os.uname().machine,
        multiprocessors=len(os.sched_getaffinity(0)),
        memory_bytes=memory_bytes("MemTotal"),
        warp_size=32,
        max_threads_per_block=MAX_THREADS,
        max_block=(MAX_THREADS, MAX_THREADS, 64),
        max_grid=(2**31 - 1, 65535, 65535),
        max_shared_bytes=MAX_SHARED_BYTES,
    )
    return [info]


class Driver:
    def __init__(self, settings: Settings) -> None:
        self._ffi, self._lib = native("cpu")
        (self.info,) = survey()
        self._serials = itertools.count(1)
        self._backend = self._lib.asyncrt_cpu_open(
            self._pointer(settings.host),
            self.info.multiprocessors - 1,  # a lane's own thread is the other worker
            os.fsencode(settings.core_dump) if settings.core_dump else self._ffi.NULL,
        )
        if not self._backend:
            raise DeviceUnavailableError(
                f"the CPU device cannot start: {os.strerror(self._ffi.errno)}"
            )
        self.operations = self._address(self._backend)

    def pin(self, address: int, size: int) -> None:
        """Whatever the engine has mapped, its kernels see."""

    def unpin(self, address: int, size: int) -> None:
        self._lib.asyncrt_cpu_remove_slab(address)

    def watch(self, address: int, size: int) -> None:
        self._lib.asyncrt_cpu_add_slab(address, size)

    def protect(self, address: int, size: int, on_host: bool) -> None:
        if code := native("core")[1].asyncrt_protect(address, size):
            raise OSError(code, os.strerror(code))

    def locate(self, lanes: list[int]) -> list[Fault]:
        core_ffi, found = native("core")[0], []
        for lane in lanes:
            record = core_ffi.new("struct asyncrt_fault *")
            if self._lib.asyncrt_cpu_sample(lane, record):
                found.append(read_fault(core_ffi, record))
        return found

    def free_bytes(self) -> int:
        return memory_bytes("MemAvailable")

    def load(
        self, binary: bytes, kernels: list[str], variables: list[str], channel: int | None
    ) -> LoadedModule:
        library = self._open_library(binary)
        try:
            functions = [self._function(self._symbol(library, name)) for name in kernels]
            pointers = [self._symbol(library, ADDRESS_PREFIX + name) for name in variables]
        except CompileError:
            self._lib.dlclose(library)
            raise
        addresses = [self._ffi.cast("uintptr_t *", each)[0] for each in pointers]
        if channel:
            self.write(addresses[-1], channel.to_bytes(8, "little"))
        return LoadedModule(self._address(library), functions, addresses)

    def unload(self, handle: int) -> None:
        self._lib.dlclose(self._pointer(handle))

    def write(self, address: int, data: bytes) -> None:
        self._ffi.memmove(self._pointer(address), data, len(data))

    def close(self) -> None:
        self._lib.asyncrt_cpu_close(self._backend)

    def _open_library(self, binary: bytes) -> Any:
        # Given a path that it has loaded before, dlopen returns that library, and descriptors are
        # reused. So each load spells its path in its own way, with a serial number in "/" and "./".
        spelling = "".join("./" if bit == "1" else "/" for bit in f"{next(self._serials):b}")
        try:
            with open(memory_file("asyncrt-module"), "wb") as file:
                file.write(binary)
                file.flush()
                path = f"/proc/{os.readlink('/proc/self')}/fd/{spelling}{file.fileno()}"
                library = self._lib.dlopen(path.encode(), os.RTLD_NOW | os.RTLD_LOCAL)
        except OSError as error:
            raise DriverError(f"cannot load a module: {error}", code=error.errno) from None
        if not library:
            raise self._loader_error()
        return library

    def _symbol(self, library: Any, name: str) -> Any:
        symbol = self._lib.dlsym(library, name.encode())
        if not symbol:
            raise self._loader_error()
        return symbol

    def _loader_error(self) -> CompileError:
        log = os.fsdecode(self._ffi.string(self._lib.dlerror()))
        return CompileError(f"the CPU device cannot load this image: {log}", log=log)

    def _function(self, kernel: Any) -> Function:
        room = max(_MULTIPROCESSORS, self.info.multiprocessors)
        occupancy = Occupancy(room, 32, _BLOCKS_BY_WARPS, MAX_SHARED_BYTES, 0, 1)
        static = self._lib.asyncrt_cpu_static_shared_bytes(kernel)
        return Function(
            self._address(kernel), MAX_THREADS, static, MAX_SHARED_BYTES - static, occupancy
        )

    def _pointer(self, address: int) -> Any:
        return self._ffi.cast("void *", address)

    def _address(self, pointer: Any) -> int:
        return int(self._ffi.cast("uintptr_t", pointer))
