"""Loads and unloads a device's modules, and describes their kernels."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._errors import CompileError
from ..protocol import DeviceInfo, Function, LoadedModule, Occupancy, Settings
from . import first_launch, module_cache
from .api import Context, check, describe_code, device_attribute, ffi, lib, number
from .probe import load_probe

if TYPE_CHECKING:
    from ..._compiler.foreign import RawKernel

_LOG_BYTES = 8192
_PORTABLE_CLUSTER = 8  # blocks, which every GPU with clusters takes
_serials = itertools.count(1)


class _Module(NamedTuple):
    binary: bytes
    worth_keeping: bool
    initial_values: dict[int, bytes] | None  # known if it came from the cache
    kept: list[Any]  # what its function handles point to


class Modules:
    def __init__(
        self, context: Context, device: int, info: DeviceInfo, stream: Any, settings: Settings
    ) -> None:
        self._context, self._device, self._info, self._stream = context, device, info, stream
        self._modules: dict[int, _Module] = {}
        self._may_dump = bool(settings.scratch or settings.core_dump)
        # No attribute gives the granule. These are the values in the toolkit's cuda_occupancy.h.
        granule = 128 if device_attribute(device, "COMPUTE_CAPABILITY_MAJOR") >= 8 else 256
        context.native.max_shared_bytes = info.max_shared_bytes
        context.native.shared_granule = granule
        self._occupancy = _device_occupancy(device, info, granule)
        self._has_clusters = device_attribute(device, "CLUSTER_LAUNCH")

    def load_image(self, binary: bytes) -> Any:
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
        shortages = lib.ASYNCRT_CUDA_ERROR_OUT_OF_MEMORY, lib.ASYNCRT_CUDA_ERROR_OPERATING_SYSTEM
        if code and code not in shortages:
            check("cuStreamQuery", self._fault())
            text = ffi.string(log).decode(errors="replace")
            where = f"{self._info.name} ({self._info.architecture})"
            message = f"{where} cannot load the image: {describe_code(code)}\n{text}"
            raise CompileError(message.rstrip(), log=text)
        check("cuModuleLoadDataEx", code)
        return module[0]

    def _fault(self) -> int:
        code = self._context.attempt("cuStreamQuery", self._stream)
        return 0 if code == lib.ASYNCRT_CUDA_ERROR_NOT_READY else code

    def load(
        self, binary: bytes, kernels: list[str], variables: list[str], channel: int | None
    ) -> LoadedModule:
        context, uses_channel = self._context, channel is not None
        kept: list[Any] = []
        # Even a cached module needs the pause, for its writes. And finding a function loads its
        # code, after which the GPU starts no kernel until all running ones have ended.
        with context.paused(), contextlib.ExitStack() as on_failure:
            cached = module_cache.take(context, binary)
            module = cached.module if cached else self.load_image(binary)
            on_failure.callback(context.attempt, "cuModuleUnload", module)
            initial_values = cached.initial_values if cached else None
            found = [context.find_function(module, name) for name in kernels]
            addresses = [context.find_variable(module, name) for name in variables]
            values = dict(initial_values or {})
            if channel is not None:
                values[addresses[-1]] = channel.to_bytes(8, "little")
            if values:
                self.write(values)
            if uses_channel or self._may_dump:  # where a grid's id may turn up
                load_probe(context, self.load_image)
            first_launch.start_services(context, binary, self._stream)
            first_launch.reserve_stack(context, self._device, self._info.memory_bytes, found)
            on_failure.pop_all()
        # Not if it has variables besides the channel's: another library may still be using them.
        worth_keeping = uses_channel and len(variables) == 1
        self._modules[number(module)] = _Module(binary, worth_keeping, initial_values, kept)
        try:
            known = self._read_ahead(binary)
            functions = [
                self._describe(each, known.get(name), uses_channel, kept)
                for name, each in zip(kernels, found, strict=True)
            ]
        except BaseException:
            self.unload(number(module))
            raise
        return LoadedModule(number(module), functions, addresses, [*map(entry_point, found)])

    def unload(self, handle: int) -> None:
        context, module = self._context, ffi.cast("void *", handle)
        binary, worth_keeping, values, _ = self._modules.pop(handle)
        if context.native.under_sanitizer:
            # It may have yet to read a direct call's findings, and crashes if their code has gone.
            with context.paused():
                context.finish()
        if worth_keeping:
            values = values or module_cache.find_initial_values(context, binary, module)
        if values:
            module = module_cache.put(context, module_cache.CachedModule(binary, module, values))
        if module:
            with context.paused():
                context.call("cuModuleUnload", module)

    def write(self, values: dict[int, bytes]) -> None:
        """In a pause, since its stream is no slot's, and may share a busy hardware queue.

        With one wait, since libcu++ alone gives a module a thousand variables.
        """
        for address, data in values.items():
            source = ffi.from_buffer(data)
            self._context.call("cuMemcpyHtoDAsync_v2", address, source, len(data), self._stream)
        self._context.call("cuStreamSynchronize", self._stream)

    def _read_ahead(self, binary: bytes) -> dict[str, RawKernel]:
        """Spares the driver questions that it would refuse, since memcheck reports each refusal.

        Other engines do without, since they start sooner if they import no reader of images.
        """
        if not self._context.native.under_sanitizer:
            return {}
        from .images import read_contents

        contents = read_contents(binary, int(self._info.architecture.removeprefix("sm_")))
        return {each.symbol: each for each in contents.kernels}

    def _describe(
        self, function: Any, known: RawKernel | None, needs_lane: bool, kept: list[Any]
    ) -> Function:
        context = self._context
        max_threads, static, registers, local = (
            context.get("cuFuncGetAttribute", "int", attribute, function)
            for attribute in (
                lib.ASYNCRT_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                lib.ASYNCRT_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                lib.ASYNCRT_CU_FUNC_ATTRIBUTE_NUM_REGS,
                lib.ASYNCRT_CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
            )
        )
        room = self._info.max_shared_bytes - static
        opt_in = lib.ASYNCRT_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        context.call("cuFuncSetAttribute", function, opt_in, room)
        offsets: list[int] = []
        place = ffi.new("size_t[2]")
        for index in range(len(known.layout)) if known else itertools.count():
            if context.attempt("cuFuncGetParamInfo", function, index, place, place + 1):
                break
            offsets.append(place[0])
        kept.append(table := ffi.new("uint32_t[]", offsets))
        fields = function, needs_lane, static, len(offsets), table, next(_serials)
        kept.append(handle := ffi.new("struct asyncrt_cuda_function *", fields))
        padding = (lib.ASYNCRT_LANES - 1) * needs_lane  # the most that a launch may add
        occupancy = self._kernel_occupancy(function, max_threads, static + padding)
        limits = max_threads, static, room, occupancy
        clusters = self._clusters(function, (known and known.required_block) or (1, 1, 1))
        return Function(number(handle), *limits, registers, local, *clusters)

    def _clusters(self, function: Any, block: Sequence[int]) -> tuple[int, tuple[int, ...] | None]:
        """The most blocks in one, and the shape that the kernel was compiled for."""
        if not self._has_clusters:
            return 1, None
        context = self._context
        beyond_eight = lib.ASYNCRT_CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        context.call("cuFuncSetAttribute", function, beyond_eight, 1)
        required = tuple(
            context.get("cuFuncGetAttribute", "int", attribute, function)
            for attribute in (
                lib.ASYNCRT_CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
                lib.ASYNCRT_CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
                lib.ASYNCRT_CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
            )
        )
        if all(required):
            return math.prod(required), required
        smallest = ffi.new("struct asyncrt_cuda_configuration *", [1, 1, 1, *block])
        most = ffi.new("int *", _PORTABLE_CLUSTER)  # which stays if the kernel takes no such block
        context.attempt("cuOccupancyMaxPotentialClusterSize", most, function, smallest)
        return max(most[0], _PORTABLE_CLUSTER), None

    def _kernel_occupancy(self, function: Any, max_threads: int, shared: int) -> Occupancy | None:
        """Only shared memory is left to arithmetic: the driver knows the rules for the rest."""
        if (common := self._occupancy) is None:
            return None
        counts = ffi.new("unsigned char[]", -(-max_threads // common.warp_size))
        with self._context.current():
            lib.asyncrt_cuda_blocks_by_warps(
                self._context.native, function, max_threads, common.warp_size, counts
            )
        return common._replace(
            blocks_by_warps=bytes(counts), shared_overhead=common.shared_overhead + shared
        )


def entry_point(function: Any) -> int:
    """Where the kernel's code is, by a private field of driver 580's. shortcut.py trusts it only
    if a fault's address falls within the code, and a test on a GPU fails if the field moves."""
    return int(ffi.cast("uint64_t *", function)[13])


def _device_occupancy(device: int, info: DeviceInfo, shared_granule: int) -> Occupancy | None:
    """The part that is the same for every kernel."""
    if not device_attribute(device, "COOPERATIVE_LAUNCH"):
        return None
    return Occupancy(
        info.multiprocessors,
        info.warp_size,
        blocks_by_warps=b"",
        shared_capacity=device_attribute(device, "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        shared_overhead=device_attribute(device, "RESERVED_SHARED_MEMORY_PER_BLOCK"),
        shared_granule=shared_granule,
    )
