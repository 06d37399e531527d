"""One open NVIDIA GPU."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from ..._errors import CompileError, DeviceUnavailableError, DriverError, OutOfMemoryError
from ..protocol import DeviceInfo, Function, LoadedModule, Settings
from . import module_cache
from .api import Context, check, describe_code, driver_api, ffi, initialise, lib, number, query
from .foreign import ForeignStreams
from .memory import ExportedMemory

SHARES_HOST_MEMORY = False

# PTX, so that it needs no compiler but the driver's own.
_STAMP = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry asyncrt_stamp(.param .u64 to) {
    .reg .b64 %address, %now;
    ld.param.u64 %address, [to];
    mov.u64 %now, %globaltimer;
    st.global.u64 [%address], %now;
    ret;
}
"""
_LOG_BYTES = 8192


def _attribute(device: int, name: str) -> int:
    attribute = getattr(lib, f"ASYNCRT_CU_DEVICE_ATTRIBUTE_{name}")
    return int(query("cuDeviceGetAttribute", "int", attribute, device))


def _describe(ordinal: int) -> DeviceInfo:
    device, model = query("cuDeviceGet", "int", ordinal), ffi.new("char[256]")
    check("cuDeviceGetName", driver_api().cuDeviceGetName(model, len(model), device))

    def triple(name: str) -> tuple[int, int, int]:
        x, y, z = (_attribute(device, f"{name}_{axis}") for axis in "XYZ")
        return x, y, z

    major, minor = (_attribute(device, f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
    return DeviceInfo(
        name=f"cuda:{ordinal}",
        backend="cuda",
        model=ffi.string(model).decode(errors="replace"),
        architecture=f"sm_{major}{minor}",
        multiprocessors=_attribute(device, "MULTIPROCESSOR_COUNT"),
        memory_bytes=query("cuDeviceTotalMem_v2", "size_t", device),
        warp_size=_attribute(device, "WARP_SIZE"),
        max_threads_per_block=_attribute(device, "MAX_THREADS_PER_BLOCK"),
        max_block=triple("MAX_BLOCK_DIM"),
        max_grid=triple("MAX_GRID_DIM"),
        max_shared_bytes=_attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
    )


def survey() -> list[DeviceInfo]:
    initialise()
    try:
        return [_describe(ordinal) for ordinal in range(query("cuDeviceGetCount", "int"))]
    except DriverError as error:
        raise DeviceUnavailableError(f"CUDA cannot describe its GPUs: {error}") from error


def _ask_for_core_dump(path: str) -> None:
    # The driver then aborts this process. With its flag for not doing so, the counter would move
    # past the faulting kernel, and the fault would pass for a success.
    os.environ.pop("CUDA_COREDUMP_GENERATION_FLAGS", None)
    os.environ.update(
        CUDA_ENABLE_COREDUMP_ON_EXCEPTION="1",
        CUDA_COREDUMP_SHOW_PROGRESS="1",  # which names the exception: see faults.py
        CUDA_COREDUMP_FILE=path.replace("%", "%%"),
    )


class _Module(NamedTuple):
    binary: bytes
    worth_keeping: bool
    initial_values: dict[int, bytes] | None  # known if it came from the cache
    kept: list[Any]  # what its function handles point to


class Driver:
    def __init__(self, settings: Settings) -> None:
        if settings.core_dump:
            _ask_for_core_dump(settings.core_dump)
        found = survey()
        if settings.ordinal >= len(found):
            raise DeviceUnavailableError(
                f"there is no cuda:{settings.ordinal}: CUDA finds {len(found)} GPU(s), numbered "
                "from 0; check $CUDA_VISIBLE_DEVICES"
            )
        self.info = found[settings.ordinal]
        self._modules: dict[int, _Module] = {}
        try:
            self._open(settings)
        except (DriverError, OutOfMemoryError) as error:
            raise DeviceUnavailableError(
                f"{self.info.name} cannot be opened: {error}. If a kernel has faulted in this "
                "process, only a new process or isolated=True can use CUDA again"
            ) from error

    def _open(self, settings: Settings) -> None:
        device = query("cuDeviceGet", "int", settings.ordinal)
        if not _attribute(device, "CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM"):
            raise DeviceUnavailableError(
                f"{self.info.name} cannot see pinned memory at the host's address, as asyncrt needs"
            )
        context = self._context = Context(device, settings.host)
        self.operations = number(ffi.addressof(context.native.operations))
        self.foreign = ForeignStreams(context)
        self._exported = None
        if settings.isolated:
            self._exported = ExportedMemory(context, device, self.info.memory_bytes)
        self._stream = context.create_stream()
        with context.current():
            check("cuStreamCreate", lib.asyncrt_cuda_stock_streams(context.native))
        self._stamp_module = None
        if settings.profile:
            self._stamp_module = self._load_image(_STAMP)
            context.native.stamp_function = self._find(self._stamp_module, "asyncrt_stamp")

    def pin(self, address: int, size: int) -> None:
        flags = lib.ASYNCRT_CU_MEMHOSTREGISTER_PORTABLE | lib.ASYNCRT_CU_MEMHOSTREGISTER_DEVICEMAP
        self._context.call("cuMemHostRegister_v2", ffi.cast("void *", address), size, flags)

    def unpin(self, address: int, size: int) -> None:
        self._context.call("cuMemHostUnregister", ffi.cast("void *", address))

    def allocate(self, size: int) -> tuple[int, int | None]:
        if self._exported:
            return self._exported.allocate(size)
        return self._context.get("cuMemAlloc_v2", "unsigned long long", size), None

    def adopt(self, address: int, size: int, descriptor: int | None) -> None:
        assert self._exported and descriptor is not None
        self._exported.adopt(address, size, descriptor)

    def release(self, address: int, size: int) -> None:
        if self._exported:
            self._exported.release(address, size)
        else:
            self._context.call("cuMemFree_v2", address)

    def free_bytes(self) -> int:
        return int(self._context.get("cuMemGetInfo_v2", "size_t", ffi.new("size_t *")))

    def _load_image(self, binary: bytes) -> Any:
        module, log = ffi.new("void **"), ffi.new("char[]", _LOG_BYTES)
        options = [
            lib.ASYNCRT_CU_JIT_ERROR_LOG_BUFFER,
            lib.ASYNCRT_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        values = ffi.new("void *[]", [log, ffi.cast("void *", _LOG_BYTES)])
        image = ffi.new("char[]", binary)  # which ends it with the NUL that PTX needs
        code = self._context.attempt(
            "cuModuleLoadDataEx", module, image, len(options), ffi.new("int[]", options), values
        )
        if code and code != lib.ASYNCRT_CUDA_ERROR_OUT_OF_MEMORY:
            check("cuStreamQuery", self._fault())
            text = ffi.string(log).decode(errors="replace")
            where = f"{self.info.name} ({self.info.architecture})"
            message = f"{where} cannot load the image: {describe_code(code)}\n{text}"
            raise CompileError(message.rstrip(), log=text)
        check("cuModuleLoadDataEx", code)
        return module[0]

    def _fault(self) -> int:
        code = self._context.attempt("cuStreamQuery", self._stream)
        return 0 if code == lib.ASYNCRT_CUDA_ERROR_NOT_READY else code

    def _find(self, module: Any, symbol: str) -> Any:
        return self._context.get("cuModuleGetFunction", "void *", module, symbol.encode())

    def _prepare(self, function: Any, needs_lane: bool, kept: list[Any]) -> Function:
        context = self._context
        max_threads, static = (
            context.get("cuFuncGetAttribute", "int", attribute, function)
            for attribute in (
                lib.ASYNCRT_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                lib.ASYNCRT_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
            )
        )
        room = self.info.max_shared_bytes - static
        opt_in = lib.ASYNCRT_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        context.call("cuFuncSetAttribute", function, opt_in, room)
        offsets: list[int] = []
        place = ffi.new("size_t[2]")
        while not context.attempt("cuFuncGetParamInfo", function, len(offsets), place, place + 1):
            offsets.append(place[0])
        kept.append(table := ffi.new("uint32_t[]", offsets))
        fields = function, needs_lane, len(offsets), table
        kept.append(handle := ffi.new("struct asyncrt_cuda_function *", fields))
        padding = (lib.ASYNCRT_LANES - 1) * needs_lane  # the most that a launch may add
        return Function(number(handle), max_threads, static, room - padding)

    def load(
        self, binary: bytes, kernels: list[str], variables: list[str], uses_channel: bool
    ) -> LoadedModule:
        cached = module_cache.take(self._context, binary)
        module = cached.module if cached else self._load_image(binary)
        values = cached.initial_values if cached else None
        kept: list[Any] = []
        # Not if it has variables besides the channel's: another library may still be using them.
        worth_keeping = uses_channel and len(variables) == 1
        self._modules[number(module)] = _Module(binary, worth_keeping, values, kept)
        try:
            if values:
                self._write_all(values)
            functions = [self._prepare(self._find(module, k), uses_channel, kept) for k in kernels]
            addresses = [self._context.find_variable(module, name) for name in variables]
        except BaseException:
            self.unload(number(module))
            raise
        return LoadedModule(number(module), functions, addresses)

    def unload(self, handle: int) -> None:
        context, module = self._context, ffi.cast("void *", handle)
        binary, worth_keeping, values, _ = self._modules.pop(handle)
        if worth_keeping:
            values = values or module_cache.find_initial_values(context, binary, module)
        if values:
            module = module_cache.put(context, module_cache.CachedModule(binary, module, values))
        if module:
            context.call("cuModuleUnload", module)

    def write(self, address: int, data: bytes) -> None:
        self._write_all({address: data})

    def _write_all(self, values: dict[int, bytes]) -> None:
        """With one wait, since libcu++ alone gives a module a thousand variables."""
        for address, data in values.items():
            source = ffi.from_buffer(data)
            self._context.call("cuMemcpyHtoDAsync_v2", address, source, len(data), self._stream)
        self._context.call("cuStreamSynchronize", self._stream)

    def resident_blocks(self, function: int, threads: int, shared_bytes: int) -> int:
        entry = ffi.cast("struct asyncrt_cuda_function *", function)
        shared_bytes += (lib.ASYNCRT_LANES - 1) * entry.needs_lane
        name = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        each = self._context.get(name, "int", entry.function, threads, shared_bytes)
        return int(each * self.info.multiprocessors)

    def close(self) -> None:
        self._context.reports_faults = False  # the engine is about to go, and exports may stay
        self.foreign.close()
        if self._stamp_module:
            self._context.attempt("cuModuleUnload", self._stamp_module)
        self._context.attempt("cuStreamDestroy_v2", self._stream)
        with self._context.current():
            lib.asyncrt_cuda_destroy_stock(self._context.native)
