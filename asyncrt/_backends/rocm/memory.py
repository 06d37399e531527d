"""A GPU's own memory, and host memory that it can reach."""

from __future__ import annotations

import contextlib
import mmap
import threading

from ..._errors import DeviceUnavailableError, DriverError, OutOfMemoryError
from .hsa import STATUS_OUT_OF_MEMORY, Agent, call, ffi, lib, query

# An isolated engine places memory from here up, where a fresh process has nothing, so that its
# successor finds the same addresses free. The program's host memory comes to lie below.
_FIRST_ADDRESS = 0x4000_0000_0000
_GAP = 2 << 20  # left unmapped between allocations, so that running off the end of one faults


class Memory:
    def __init__(self, agent: Agent, isolated: bool) -> None:
        supported = lib.ASYNCRT_HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED
        if not query("system_get_info", "bool", supported):
            raise DeviceUnavailableError(
                "the amdgpu driver or libdrm is too old for ROCm's virtual memory; "
                "install those that come with ROCm 6.3 or later"
            )
        self._agent = agent
        self._isolated = isolated
        self._device_pool = agent.device_pool()
        self._host_pool = agent.nearest_cpu().pool(
            lib.ASYNCRT_HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED
        )
        self._lock = threading.Lock()
        self._allocations: dict[int, tuple[int, contextlib.ExitStack]] = {}

    def free_bytes(self) -> int:
        return int(self._agent.get(lib.ASYNCRT_HSA_AMD_AGENT_INFO_MEMORY_AVAIL, "uint64_t"))

    def pin(self, address: int, size: int) -> None:
        pointer, agents = ffi.cast("void *", address), [self._agent.handle]
        arguments = (pointer, size, agents, len(agents), self._host_pool, 0)
        try:
            seen_at = query("amd_memory_lock_to_pool", "void *", *arguments)
        except DriverError as error:
            if error.code not in STATUS_OUT_OF_MEMORY:
                raise
            raise OutOfMemoryError(f"cannot pin {size:,} bytes of host memory") from None
        if seen_at != pointer:
            self.unpin(address)
            raise DeviceUnavailableError(
                "this GPU sees host memory at other addresses than the program does; use a kernel "
                "built with CONFIG_HSA_AMD_SVM, and leave HSA_USE_SVM unset"
            )

    def unpin(self, address: int) -> None:
        call("amd_memory_unlock", ffi.cast("void *", address))

    def allocate(self, size: int, address: int | None = None) -> int:
        with self._lock, contextlib.ExitStack() as undo:
            try:
                start = self._map(size, address or self._place(size), undo)
            except DriverError as error:
                if error.code not in STATUS_OUT_OF_MEMORY:
                    raise
                message = f"cannot allocate {size:,} bytes: the GPU has {self.free_bytes():,} free"
                raise OutOfMemoryError(message) from None
            if address not in (None, start):
                raise DriverError(f"the address {address:#x} is taken in the new engine")
            self._allocations[start] = size, undo.pop_all()
            return start

    def release(self, address: int) -> None:
        with self._lock:
            self._allocations.pop(address)[1].close()

    def release_all(self) -> None:
        with self._lock, contextlib.ExitStack() as stack:
            while self._allocations:
                stack.push(self._allocations.popitem()[1][1])

    def _place(self, size: int) -> int:
        """The lowest address with room, or 0 to leave the choice to the runtime."""
        if not self._isolated:
            return 0
        address = _FIRST_ADDRESS
        for start, (length, _) in sorted(self._allocations.items()):
            if address + size + _GAP <= start:
                break
            address = max(address, start + length + _GAP)
        return address

    def _map(self, size: int, wanted: int, undo: contextlib.ExitStack) -> int:
        pinned = lib.ASYNCRT_MEMORY_TYPE_PINNED
        memory = query("amd_vmem_handle_create", "uint64_t", self._device_pool, size, pinned, 0)
        undo.callback(call, "amd_vmem_handle_release", memory)
        reserved = ffi.new("void **")
        call("amd_vmem_address_reserve", reserved, size, wanted, 0)
        start = reserved[0]
        undo.callback(call, "amd_vmem_address_free", start, size)
        call("amd_vmem_map", start, size, 0, memory, 0)
        undo.callback(call, "amd_vmem_unmap", start, size)
        access = [(lib.ASYNCRT_HSA_ACCESS_PERMISSION_RW, self._agent.handle)]
        call("amd_vmem_set_access", start, size, access, len(access))
        self._wait_for_page_tables()
        return int(ffi.cast("uintptr_t", start))

    def _wait_for_page_tables(self) -> None:
        """The calls above only queue their change, and a kernel that overtakes it loses its stores.

        An ordinary mapping joins the same queue, and the driver waits for that one.
        """
        page = query("amd_memory_pool_allocate", "void *", self._host_pool, mmap.PAGESIZE, 0)
        try:
            call("amd_agents_allow_access", 1, [self._agent.handle], ffi.NULL, page)
        finally:
            lib.asyncrt_rocm_free_host_memory(page)
