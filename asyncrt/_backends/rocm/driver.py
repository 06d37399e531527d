"""Opens an AMD GPU through the HSA runtime. bindings/rocm/device.h explains how work runs on it."""

from __future__ import annotations

import contextlib
import os

from ..._errors import DeviceUnavailableError, DriverError
from ..protocol import DeviceInfo, Function, LoadedModule, Settings
from . import hsa
from .faults import explain_code
from .hsa import ffi, lib
from .memory import Memory
from .modules import Module, builtins


def survey() -> list[DeviceInfo]:
    return [agent.describe(ordinal) for ordinal, agent in enumerate(hsa.gpus())]


class Driver:
    def __init__(self, settings: Settings) -> None:
        if lib.asyncrt_rocm_process_faulted():
            raise DeviceUnavailableError(explain_code(lib.ASYNCRT_ROCM_FAULTED))
        if settings.isolated:  # or else the runtime's threads leave the cores of `cpu_affinity`
            os.environ["HSA_OVERRIDE_CPU_AFFINITY_DEBUG"] = "0"
        agents = hsa.gpus()
        if settings.ordinal >= len(agents):
            present = ", ".join(f"rocm:{ordinal}" for ordinal in range(len(agents)))
            raise DeviceUnavailableError(f"there is no rocm:{settings.ordinal}, only {present}")
        self._agent = agents[settings.ordinal]
        self.info = self._agent.describe(settings.ordinal)
        self._memory = Memory(self._agent, settings.isolated)
        self._modules: dict[int, Module] = {}
        self._builtins = Module(self._agent, builtins(self.info.architecture))
        opened = ffi.new("struct asyncrt_rocm_device **")
        if status := lib.asyncrt_rocm_open(self._native_settings(settings), opened):
            self._builtins.unload()
            raise DeviceUnavailableError(f"{self.info.name} does not open: {explain_code(status)}")
        self._device = opened[0]
        self.operations = int(ffi.cast("uintptr_t", lib.asyncrt_rocm_operations(self._device)))

    def _native_settings(self, settings: Settings) -> object:
        hertz = self._agent.get(lib.ASYNCRT_HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY, "uint64_t")
        for_arguments = lib.ASYNCRT_HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT
        fields = {
            "host": ffi.cast("struct asyncrt_host *", settings.host),
            "agent": self._agent.handle,
            "argument_pool": self._agent.nearest_cpu().pool(for_arguments),
            "tick": (10**9 << 32) // hertz,
            "wants_core_dump": settings.core_dump is not None,
        }
        for name in ("copy", "fill", "stamp", "store"):
            fields[name] = self._builtins.kernel(f"asyncrt_{name}")[0]
        return ffi.new("struct asyncrt_rocm_settings *", fields)

    def pin(self, address: int, size: int) -> None:
        self._memory.pin(address, size)

    def unpin(self, address: int, size: int) -> None:
        lib.asyncrt_rocm_halt_if_faulted(self._device)
        self._memory.unpin(address)

    def allocate(self, size: int, protectable: bool) -> tuple[int, int | None]:
        # HSA can export a descriptor, but only hardware could show that it keeps the contents
        # through a fault and the engine's death. Without one, a recovery spoils the buffers.
        return self._memory.allocate(size), None

    def adopt(self, address: int, size: int, descriptor: int | None) -> None:
        self._memory.allocate(size, address)

    def protect(self, address: int, size: int, on_host: bool) -> None:
        """Does nothing. HSA pins host memory only for writing, and a fault loses all other."""

    def release(self, address: int, size: int) -> None:
        lib.asyncrt_rocm_halt_if_faulted(self._device)
        self._memory.release(address)

    def free_bytes(self) -> int:
        return self._memory.free_bytes()

    def load(
        self, binary: bytes, kernels: list[str], variables: list[str], channel: int | None
    ) -> LoadedModule:
        with contextlib.ExitStack() as undo:
            module = Module(self._agent, binary)
            undo.callback(module.unload)
            functions = [self._function(module, symbol) for symbol in kernels]
            addresses = [module.variable(symbol) for symbol in variables]
            if channel:
                self.write(addresses[-1], channel.to_bytes(8, "little"))
            undo.pop_all()
        self._modules[id(module)] = module
        return LoadedModule(id(module), functions, addresses)

    def _function(self, module: Module, symbol: str) -> Function:
        # No occupancy: only HSA's one cooperative queue keeps all blocks resident, unused here.
        kernel = module.code.kernels[symbol]
        return Function(
            handle=int(ffi.cast("uintptr_t", module.kernel(symbol))),
            max_threads=kernel.max_threads,
            static_shared_bytes=kernel.group_bytes,
            max_dynamic_shared_bytes=self.info.max_shared_bytes - kernel.group_bytes,
            registers=kernel.registers,
            local_bytes=kernel.private_bytes,
        )

    def unload(self, handle: int) -> None:
        lib.asyncrt_rocm_halt_if_faulted(self._device)
        self._modules.pop(handle).unload()

    def write(self, address: int, data: bytes) -> None:
        if status := lib.asyncrt_rocm_write(self._device, address, data, len(data)):
            raise DriverError(f"cannot write to the GPU: {explain_code(status)}", code=status)

    def close(self) -> None:
        # In reverse: the queues go first, then the code and the memory that they could reach.
        with contextlib.ExitStack() as stack:
            stack.callback(self._memory.release_all)
            for module in (self._builtins, *self._modules.values()):
                stack.callback(module.unload)
            lib.asyncrt_rocm_close(self._device)
