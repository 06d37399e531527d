"""Sharing memory with other libraries, in both directions."""

from __future__ import annotations

import contextlib
import math
import weakref
from typing import Any, NamedTuple

import numpy as np
import trio

from .._backends.protocol import Sharing
from .._binding import extension
from .._engine.memory import Descriptor
from .._errors import AsyncRTError, DriverError
from .._interrupts import uninterruptible
from .._resources.allocation import Allocation, Loan, Slab, Span
from .._resources.borrowed import Borrowed, HostArray, Mark, Remote
from .._resources.runtime import Runtime
from .._scheduler import spoilage
from .._scheduler.failures import headline
from . import arrays

_NO_WAIT = -1  # DLPack's stream for a consumer that sees to the order itself


class Borrowing(NamedTuple):
    span: Span
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def place_of(runtime: Runtime) -> tuple[int, int]:
    return runtime.capabilities.dlpack_type, runtime.options.ordinal


def device_of(runtime: Runtime, allocation: Allocation) -> tuple[int, int]:
    return arrays.CPU if allocation.on_host else place_of(runtime)


def export(
    runtime: Runtime, span: Span, shape: tuple[int, ...], dtype: np.dtype[Any], versioned: bool
) -> object:
    allocation = span.allocation
    if dtype.name not in arrays.TYPES:
        raise BufferError(f"DLPack has no type for {dtype}; export a view(dtype) of the buffer")
    if allocation.readonly and not versioned:
        raise BufferError("the buffer is read-only, which only DLPack 1.0 or later can say")
    runtime.scheduler.poll()
    if work := allocation.contents.writer_of(span.start, span.end):
        raise BufferError(f"{work.describe()} may still write to the buffer; await it first")
    if failure := spoilage.cause([span]):
        message = f"the buffer is spoiled by {headline(failure.error)}; await that, or accept() it"
        raise BufferError(message) from failure.error
    address = _reveal(runtime, span)
    loan, device = Loan(allocation, "a DLPack export"), device_of(runtime, allocation)
    return extension("dlpack").export(
        loan, address, device, arrays.TYPES[dtype.name], shape, versioned, allocation.readonly
    )


@uninterruptible
def _reveal(runtime: Runtime, span: Span) -> int:
    """Where the span is in this process."""
    allocation, pool = span.allocation, runtime.device_pool
    if isinstance(allocation, Borrowed):
        return span.start + allocation.shift
    slab = allocation.block and allocation.block.slab
    if runtime.options.isolated and not allocation.host_visible:
        if not (slab and runtime.capabilities.shares_streams):
            raise BufferError(
                f"this memory of {runtime.name} is mapped only in its isolated engine; use "
                'queue.read(), memory="host" or a device that is not isolated'
            )
        if slab.shift is None:
            _map_here(runtime.sharing, slab)
    if not slab or (allocation.host_visible and not runtime.capabilities.is_host):
        return span.address
    slab.shift = slab.shift or 0
    allocation.exported = not allocation.host_visible
    pool.exported.add(allocation)
    if streams := runtime.scheduler.streams:
        slabs = (each for each in pool.slabs if each.shift is not None)
        streams.exported = tuple(n for x in slabs for n in (x.address, x.address + x.size))
    return span.address + slab.shift


def _map_here(sharing: Sharing, slab: Slab) -> None:
    assert isinstance(slab.backing, Descriptor)
    try:
        address = sharing.map(slab.backing.number, slab.size, slab.readonly)
    except AsyncRTError as error:
        raise BufferError(f"the buffer cannot be mapped into this process: {error}") from error
    slab.shift = address - slab.address
    weakref.finalize(slab, _unmap_later, sharing, address, slab.size).atexit = False


def _unmap_later(sharing: Sharing, address: int, size: int) -> None:
    def unmap() -> None:
        with contextlib.suppress(AsyncRTError):
            sharing.finish()  # other libraries' streams may still be using it
        sharing.unmap(address, size)

    with contextlib.suppress(RuntimeError):
        trio.lowlevel.start_thread_soon(unmap, lambda _: None)


def check_place(runtime: Runtime, array: Any) -> None:
    """Like the rest of borrowing, it raises `ValueError` with what is wrong and the way out."""
    kind, capabilities = type(array).__name__, runtime.capabilities
    if isinstance(array, np.ndarray):
        raise ValueError("got a NumPy array, which is on the host; await device.array(it) first")
    if not hasattr(array, "__dlpack__"):
        raise ValueError(f"a {kind} is not an array that DLPack can share")
    if not (capabilities.shares_streams or capabilities.is_host):
        raise ValueError(f"{runtime.name} cannot share another library's memory")
    if (place := arrays.locate(array)) != place_of(runtime):
        where = "on the host" if place[0] in arrays.HOST_KINDS else "on another device"
        remedy = "copy it with array() or write()"
        if arrays.is_tensor(array):
            where, remedy = f"{where} ({array.device})", f'move it with .to("{runtime.name}")'
        raise ValueError(
            f"the {kind} is not in the memory of {runtime.name}, but {where}; {remedy}"
        )


def _read(array: Any, stream: int | None, strided: bool) -> arrays.View:
    view = arrays.read(array, stream)
    if view.strides and not strided:
        copy = "contiguous()" if arrays.is_tensor(array) else "a copy"
        raise ValueError(
            f"the {type(array).__name__} is not contiguous; pass {copy}, or asyncrt.strided(it) "
            "to a kernel that follows its strides"
        )
    return view


def _borrowing(allocation: Borrowed, view: arrays.View) -> Borrowing:
    itemsize = allocation.itemsize = view.dtype.itemsize
    before, after = 0, math.prod(view.shape) * itemsize
    if view.strides:
        strides = tuple(each * itemsize for each in view.strides)
        reaches = [(side - 1) * stride for side, stride in zip(view.shape, strides, strict=True)]
        before = -sum(each for each in reaches if each < 0)
        after = sum(each for each in reaches if each > 0) + itemsize
        allocation.lead = before
    first = view.address - allocation.shift
    return Borrowing(Span(allocation, first - before, first + after), view.shape, view.dtype)


def borrow_on(stream: int, runtime: Runtime, array: Any, strided: bool) -> Borrowing:
    """For a direct call on that stream, from any thread. The scheduler keeps no books of it."""
    check_place(runtime, array)
    knows_stream = arrays.current_stream(array, place_of(runtime)) is not None
    view = _read(array, _NO_WAIT if knows_stream else stream, strided)
    allocation = Borrowed(runtime.scheduler, 0, 0)
    if not arrays.is_tensor(array):  # whose memory its stream's order keeps
        allocation.keeps, allocation.capsule = view.owner, view.capsule
    return _borrowing(allocation, view)


def borrow(runtime: Runtime, array: Any, strided: bool = False) -> Borrowing:
    """For work that follows what the array's library now has on its current stream."""
    check_place(runtime, array)
    try:
        if runtime.capabilities.is_host:
            view, event = _read(array, None, strided), None
        else:
            stream = arrays.current_stream(array, place_of(runtime))
            handoff = runtime.sharing.handoff() if stream is None else None
            view = _read(array, handoff or _NO_WAIT, strided)
            event = runtime.sharing.mark(handoff or stream or 0)
    except DriverError as error:
        raise ValueError(f"the {type(array).__name__} cannot be shared: {error}") from error
    allocation = _allocation_for(runtime, view)
    allocation.label, allocation.ready = f"a {type(array).__name__}", Mark(event) if event else None
    allocation.keeps, allocation.capsule = view.owner, view.capsule
    if allocation.contents is runtime.foreign_memory.contents:
        runtime.foreign_memory.forget_the_freed(allocation)
    return _borrowing(allocation, view)


def _allocation_for(runtime: Runtime, view: arrays.View) -> Borrowed:
    base, shift, contents, readonly = 0, 0, runtime.foreign_memory.contents, False
    for own in runtime.device_pool.exports():  # it may be one of ours, on its way back
        here = own.address + ((own.block and own.block.slab.shift) or 0)
        if here <= view.address < here + own.nbytes:
            base, shift, contents, readonly = own.address, here, own.contents, own.readonly
    readonly |= runtime.host_pool.is_readonly(view.address)  # as through a numpy() view
    out_of_reach = not base and all(view.shape)
    kind = Remote if runtime.options.isolated else Borrowed
    if runtime.capabilities.is_host:
        kind = HostArray if out_of_reach else Borrowed
    allocation = kind(runtime.scheduler, base, 0, contents)
    allocation.shift, allocation.readonly = shift, readonly
    if isinstance(allocation, Remote):
        try:
            allocation.bind(runtime.segments, base, view.address if out_of_reach else None)
        except DriverError as error:
            raise ValueError(
                f"the driver cannot share its memory with the engine of {runtime.name} ({error}). "
                "It shares only what cudaMalloc made: take expandable_segments and cudaMallocAsync "
                "out of PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF, copy the array into a "
                "buffer's export, or use a device that is not isolated"
            ) from error
    return allocation
