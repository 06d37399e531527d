"""Loads code objects, and describes their kernels to the C back end."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from ..._compiler.cache import Cache
from ..._compiler.image import Image, Request
from ..._errors import DeviceUnavailableError, DriverError
from .code_object import CodeObject, refusal
from .hsa import Agent, call, call_on_gpu, ffi, lib, query

BUILTINS = Path(__file__).parent / "include" / "rocm" / "builtins.hip"

# What a kernel whose need is unknown gets for its calls, beyond its own frame. Scratch memory is
# this much for every thread that the GPU can hold, so it cannot be generous. HIP gives 1 KiB.
_DYNAMIC_STACK_BYTES = 4096
_NOT_THE_IMAGES_FAULT = (lib.ASYNCRT_HSA_STATUS_ERROR_OUT_OF_RESOURCES, lib.ASYNCRT_ROCM_FAULTED)


class Module:
    """One loaded instance of a code object."""

    def __init__(self, agent: Agent, binary: bytes) -> None:
        self.code = CodeObject(binary)
        self._agent = agent
        self._kernels: list[Any] = []
        with contextlib.ExitStack() as undo:
            try:
                self._load(undo)
            except DriverError as error:
                if error.code in _NOT_THE_IMAGES_FAULT:
                    raise
                gpu = agent.text(lib.ASYNCRT_HSA_AGENT_INFO_NAME)
                message = f"this {gpu} cannot load the image, which is for {self.code.target}"
                raise refusal(f"{message}: {error}") from None
            self._undo = undo.pop_all()

    def _load(self, undo: contextlib.ExitStack) -> None:
        binary = self.code.binary  # which the reader points into for as long as it lives
        reader = query(
            "code_object_reader_create_from_memory",
            "uint64_t",
            ffi.from_buffer(binary),
            len(binary),
        )
        undo.callback(_destroy, "code_object_reader", reader)
        rounding = lib.ASYNCRT_HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT
        self._executable = executable = query(
            "executable_create_alt", "uint64_t", lib.ASYNCRT_HSA_PROFILE_FULL, rounding, ffi.NULL
        )
        undo.callback(_destroy, "executable", executable)
        agent = self._agent.handle
        call("executable_load_agent_code_object", executable, agent, reader, ffi.NULL, ffi.NULL)
        call_on_gpu("executable_freeze", executable, ffi.NULL)

    def unload(self) -> None:
        self._undo.close()

    def _look_up(self, name: str, attribute: int) -> int:
        agent = [self._agent.handle]
        symbol = query(
            "executable_get_symbol_by_name", "uint64_t", self._executable, name.encode(), agent
        )
        return int(query("executable_symbol_get_info", "uint64_t", symbol, attribute))

    def _descriptor(self, symbol: str) -> int:
        return self._look_up(f"{symbol}.kd", lib.ASYNCRT_HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT)

    def variable(self, symbol: str) -> int:
        symbols = self.code.file.symbols
        # HSA cannot look up a `static` variable, but the image is loaded in one piece.
        if kernel := next(iter(self.code.kernels), None):
            return self._descriptor(kernel) - symbols[f"{kernel}.kd"].value + symbols[symbol].value
        return self._look_up(symbol, lib.ASYNCRT_HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS)

    def kernel(self, symbol: str) -> Any:
        """A `struct asyncrt_rocm_kernel *`, which lives as long as this object."""
        kernel = self.code.kernels[symbol]
        limit = lib.ASYNCRT_ROCM_ARGUMENT_BYTES
        if kernel.argument_bytes > limit:
            raise refusal(f"the arguments of {symbol}() take more than {limit} bytes")
        if kernel.argument_alignment > (limit := lib.ASYNCRT_ROCM_ARGUMENT_ALIGNMENT):
            raise refusal(f"the arguments of {symbol}() are aligned to more than {limit} bytes")
        stack = _DYNAMIC_STACK_BYTES if kernel.has_dynamic_stack else 0
        hidden = ffi.typeof("struct asyncrt_rocm_hidden").fields
        fields = {
            "object": self._descriptor(symbol),
            "explicit_bytes": max(map(sum, kernel.parameters), default=0),
            "argument_bytes": kernel.argument_bytes,
            "argument_alignment": kernel.argument_alignment,
            "group_bytes": kernel.group_bytes,
            "private_bytes": kernel.private_bytes + stack,
            "hidden": {name: kernel.hidden.get(name, -1) for name, _ in hidden},
        }
        self._kernels.append(ffi.new("struct asyncrt_rocm_kernel *", fields))
        return self._kernels[-1]


def _destroy(kind: str, handle: int) -> None:
    # After a fault, a load that will never end may hold the loader's lock.
    if not lib.asyncrt_rocm_process_faulted():
        call(f"{kind}_destroy", handle)


def builtins(architecture: str) -> bytes:
    """The kernels behind copies, fills, timestamps and completions. Compiled once, then cached."""

    def build(request: Request) -> Image:
        from . import hiprtc

        hiprtc.locate()
        options = [f"--offload-arch={architecture}", "-std=c++17"]
        binary, log = hiprtc.compile_source(request.text, options)
        if not binary:
            raise DeviceUnavailableError(
                f"hiprtc cannot compile for {architecture}; install a ROCm that supports it:\n{log}"
            )
        return Image(binary, ())

    request = Request(BUILTINS.read_text(), BUILTINS.name)
    return Cache("rocm", f"builtins for {architecture}").get(request, build).binary
