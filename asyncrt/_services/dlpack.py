"""Sharing memory with other libraries, and waiting for their streams."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._binding import extension
from .._engine import commands
from .._engine.hosting import LocalEngine
from .._errors import ArgumentError, DriverError
from .._interrupts import uninterruptible
from .._operations.transfers import Commands
from .._resources.allocation import Allocation, Loan, Span
from .._resources.runtime import Runtime
from .._scheduler import spoilage
from .._scheduler.failures import headline
from .._scheduler.work import Work

_CPU = 1, 0
_TYPES = {  # DLPack's code and bits
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    **{f"complex{bits}": (5, bits) for bits in (64, 128)},
    "bfloat16": (4, 16),
    "bool": (6, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e5m2": (12, 8),
}
_NAMES = {(*code, 1): name for name, code in _TYPES.items()}


def _gpu(runtime: Runtime) -> tuple[int, int]:
    return runtime.capabilities.dlpack_type, runtime.options.ordinal


def device_of(runtime: Runtime, allocation: Allocation) -> tuple[int, int]:
    return _CPU if allocation.on_host else _gpu(runtime)


def export(
    runtime: Runtime, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any], versioned: bool
) -> object:
    allocation = span.allocation
    if dtype.name not in _TYPES:
        raise BufferError(f"DLPack has no type for {dtype}; export a view(dtype) of the buffer")
    if runtime.options.isolated and not allocation.host_visible:
        raise BufferError(
            f"this memory of {runtime.name} is mapped only in its isolated engine; use "
            'queue.read(), memory="host" or a device that is not isolated'
        )
    runtime.scheduler.poll()
    if work := allocation.contents.writer_of(span.start, span.end):
        raise BufferError(f"{work.describe()} may still write to the buffer; await it first")
    if failure := spoilage.cause([span]):
        message = f"the buffer is spoiled by {headline(failure.error)}; await that, or accept() it"
        raise BufferError(message) from failure.error
    if allocation.block and not allocation.host_visible:
        allocation.exported = True
        runtime.device_pool.exported.add(allocation)
    loan, device = Loan(allocation, "a DLPack export"), device_of(runtime, allocation)
    return extension("dlpack").export(
        loan, span.address, device, _TYPES[dtype.name], shape, versioned
    )


def _streams(runtime: Runtime, what: str) -> Any:
    engine = runtime.supervisor.engine
    if not isinstance(engine, LocalEngine):
        raise ArgumentError(
            f"{runtime.name} is isolated, so its engine is another process, which cannot see "
            f"another library's {what}; copy host data with array() or write(), or use a GPU "
            "without isolated=True"
        )
    if not runtime.capabilities.shares_streams:
        raise ArgumentError(f"{runtime.name} cannot share another library's {what}")
    return engine.server.driver.foreign  # type: ignore[attr-defined]


def borrow(runtime: Runtime, array: Any) -> tuple[Span, tuple[int, ...], np.dtype[Any]]:
    kind = type(array).__name__
    if not hasattr(array, "__dlpack__"):
        raise ArgumentError(f"a {kind} is not an array that DLPack can share")
    streams = _streams(runtime, "memory")
    try:
        place = tuple(map(int, array.__dlpack_device__()))
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"the {kind} cannot be shared: {error}") from error
    if place != _gpu(runtime):
        where = "on the host; use array() or write()" if place[0] in (1, 3) else "on another device"
        raise ArgumentError(f"the {kind} is not in the memory of {runtime.name}, but {where}")
    try:
        # The producer makes this stream wait for its own, and the event passes that on to a lane.
        capsule = array.__dlpack__(stream=(handoff := streams.handoff()))
        address, _, code, shape, strides = extension("dlpack").describe(capsule)
        ready = streams.mark(handoff)
    except (BufferError, RuntimeError, TypeError, ValueError, DriverError) as error:
        raise ArgumentError(f"the {kind} cannot be shared: {error}") from error
    if code not in _NAMES:
        raise ArgumentError(f"the {kind} has a type that NumPy lacks (DLPack's {code})")
    if strides and math.prod(shape) and any(
        side > 1 and stride != math.prod(shape[axis + 1 :])
        for axis, (side, stride) in enumerate(zip(shape, strides, strict=True))
    ):  # fmt: skip
        raise ArgumentError(f"the {kind} is strided; make it contiguous first")
    dtype = np.dtype(_NAMES[code])
    base, contents = 0, runtime.foreign_memory
    for own in runtime.device_pool.exports():  # it may be one of ours, on its way back
        if own.address <= address < own.address + own.nbytes:
            base, contents = own.address, own.contents
    allocation = Allocation(runtime.scheduler, base, 0, contents)
    allocation.label, allocation.keeps, allocation.ready = f"a {kind}", capsule, ready
    start = address - allocation.address
    return Span(allocation, start, start + math.prod(shape) * dtype.itemsize), shape, dtype


@uninterruptible
def follow_stream(runtime: Runtime, stream: Any) -> Work:
    streams = _streams(runtime, "streams")
    if hasattr(stream, "__cuda_stream__") and not isinstance(stream, type):
        handle = stream.__cuda_stream__()[1]
    else:  # PyTorch's and CuPy's own names, from before that protocol
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    if not isinstance(handle, int) or not 0 <= handle < 1 << 64:
        message = f"{stream!r} is not a stream of PyTorch or CuPy, and has no __cuda_stream__"
        raise ArgumentError(message, parameter="stream")
    try:
        event = streams.mark(handle)
    except DriverError as error:
        raise ArgumentError(
            f"{stream!r} cannot be followed: {error}", parameter="stream"
        ) from error
    work = Commands(commands.wait(event.handle), event, "wait for a stream")
    lane = runtime.scheduler.open_lane("(other streams)")  # its own, so that it holds nothing up
    lane.serial = 0  # they share one track of a trace
    runtime.scheduler.submit(lane, work)
    runtime.scheduler.close_lane(lane)
    return work
