"""`Placed`, and the packing of a function and its arguments for an engine."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Mapping
from numbers import Number
from types import FrameType, FunctionType
from typing import Any, Generic, TypeVar

from ._arguments import as_buffer
from ._buffer import Buffer
from ._dlpack_codes import TYPES
from ._errors import ArgumentError, ClosedError, public, refuse_pickling, text_of
from ._functions import pickling
from ._functions.arrays import BufferView, gaps_of
from ._functions.leases import Memory
from ._operations.run import Run
from ._part import DeviceLike
from ._resources.allocation import Span
from ._resources.borrowed import Borrowed
from ._resources.placements import PackedCall, Placement
from ._scheduler.work import NO_TIMEOUT
from ._services import dlpack

_T = TypeVar("_T", covariant=True)
_Bytes = tuple[int, int, object]  # an array's address, size and gaps
Accesses = tuple[list[Span], list[Span]]  # what is only read, and what may be written


@public
class Placed(Generic[_T]):
    """An object that lives in the engine. Get one from `Device.place`, and pass it to `run`."""

    __slots__ = ("__weakref__", "_device", "_placement")

    def __init__(self, device: DeviceLike, placement: Placement) -> None:
        self._device, self._placement = device, placement

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        return f"<asyncrt.Placed {self._placement.call.name}() on {self._device._runtime.name}>"


class _Packer(pickling.RequestPickler):
    def __init__(self, device: DeviceLike, borrowed: Mapping[_Bytes, Span] = {}) -> None:
        """`borrowed` has spans that need not be borrowed again."""
        runtime = device._runtime
        super().__init__(dlpack.place_of(runtime), runtime.options.isolated)
        self._device, self._borrowed = device, borrowed
        self.placements: list[Placement] = []

    def _reduce_instance(self, value: Any) -> Any:
        if isinstance(value, Buffer):
            as_buffer(self._device, value, "an argument")
            index = self.listed(Memory(0, value.nbytes, value))
            place, code = value.__dlpack_device__(), TYPES.get(value.dtype.name)
            return BufferView, (index, value.shape, value.dtype, code, place, value.readonly)
        if not isinstance(value, Placed):
            return super()._reduce_instance(value)
        if value._device._runtime.closed:
            raise ClosedError(f"{value!r} belongs to a device that has closed; place it again")
        if value._device is not self._device:
            raise ArgumentError(f"{value!r} belongs to another open device; place it on this one")
        self.placements.append(value._placement)
        return pickling.placed_object, (value._placement.key,)

    def pack(self, value: object, what: str) -> tuple[bytes, list[Span]]:
        """Also returns the spans of its arrays."""
        try:
            return self.dumps(value), [*map(self._span_of, self.memory)]
        except (ClosedError, MemoryError):
            raise
        except Exception as error:
            message = f"{what} cannot be sent to the engine: {text_of(error, str)}"
            remedy = "Make such an object in the engine, with device.place()"
            is_ours = isinstance(error, ArgumentError | ValueError)
            raise ArgumentError(message if is_ours else f"{message}. {remedy}") from error

    def _span_of(self, memory: Memory) -> Span:
        address, size, array = memory
        if isinstance(array, Buffer):
            return array._span
        known = self._borrowed.get((address, size, gaps := gaps_of(array)))
        span = known or dlpack.borrow_bytes(self._device._runtime, array, address, size)
        span.allocation.gaps = gaps
        return span


def _name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, Placed):
        return function._placement.call.name
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__


def _is_async(function: object) -> bool:
    if type(function) is FunctionType:  # the usual case, which `inspect` is slow to tell
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(function)


def pack_call(
    device: DeviceLike, method: str, function: object, args: tuple[object, ...]
) -> PackedCall:
    if not (callable(function) or isinstance(function, Placed)):
        message = f"{method}() takes a function and its arguments, not {function!r}"
        raise ArgumentError(message, parameter="function")
    name = _name_of(function)
    if _is_async(function):
        message = f"{method}() takes a plain function, and {name} is async; queue.call() awaits one"
        raise ArgumentError(message, parameter="function")
    packer = _Packer(device)
    pickled, spans = packer.pack((function, args), f"{method}(): {name} or its arguments")
    return PackedCall(name, pickled, spans, packer.placements, packer.kept)


def _read_names(
    device: DeviceLike, reads: object, call: PackedCall
) -> tuple[list[Span], list[Span]]:
    """`reads=` takes arrays, or whatever holds them. Those of placed objects are given apart."""
    named, placed, borrowed = list[Span](), list[Span](), dict[_Bytes, Span]()
    for span in call.spans:
        if isinstance(allocation := span.allocation, Borrowed):
            borrowed[allocation.shift + span.start, span.size, allocation.gaps] = span
    # A module may be iterable too, but its children are not all that it holds.
    for each in reads if isinstance(reads, Iterator | list | tuple | set) else [reads]:
        if isinstance(each, Number | str | bytes):
            message = f"reads= takes arrays, or what holds some, not {text_of(each)}"
            raise ArgumentError(message, parameter="reads")
        named += (packer := _Packer(device, borrowed)).pack(each, "reads=")[1]
        placed += (span for placement in packer.placements for span in placement.call.spans)
    return named, placed


def _stand_in(span: Span) -> Span:
    """Failures follow it as they do the span, but nothing is copied or mapped for it."""
    if not (allocation := span.allocation).is_moved:
        return span
    return span._replace(allocation=Borrowed(allocation.scheduler, 0, 0, allocation.contents))


def find_accesses(device: DeviceLike, call: PackedCall, reads: object) -> Accesses:
    only_read, written = list[Span](), list[Span]()
    named, others = ([], []) if reads is None else _read_names(device, reads, call)
    names = set(named)  # which spares a whole model the search
    for span in call.spans:
        is_read = span in names or span.allocation.readonly or any(x.covers(span) for x in named)
        (only_read if is_read else written).append(span)
    others += names.difference(call.spans)
    return [*only_read, *map(_stand_in, others)], written


def make_run(
    device: DeviceLike,
    call: PackedCall,
    accesses: Accesses,
    timeout: float | None,
    priority: int,
    caller: FrameType,
) -> Run:
    work = Run(device._runtime, call, priority)
    work.timeout = timeout or NO_TIMEOUT
    work.code, work.instruction = caller.f_code, caller.f_lasti
    if any(accesses):
        work.declare(tuple(accesses[0]), tuple(accesses[1]))
    return work
