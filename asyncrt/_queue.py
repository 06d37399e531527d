"""`Queue`."""

from __future__ import annotations

import functools
import math
import sys
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from trio.lowlevel import enable_ki_protection

from ._arguments import as_buffer, pack_arguments
from ._binding import extension
from ._buffer import Buffer, span_of_view
from ._dtypes import convert_scalar
from ._engine import commands
from ._engine.control import address_of, ffi, lib
from ._errors import ArgumentError, ClosedError, LaunchConfigError, public, refuse_pickling
from ._geometry import Extent, check_cooperative, check_geometry
from ._module import Kernel
from ._operation import After, Launch, Operation, read_after
from ._runtime import transfers
from ._runtime.lane import Lane
from ._runtime.launch import KernelWork
from ._runtime.modules import Function, Program, Variable
from ._runtime.pool import Allocation
from ._runtime.runtime import Runtime
from ._runtime.work import Span, Work, next_number
from ._signal import Signal
from ._values import is_real, items_of, read_flag

if TYPE_CHECKING:
    from ._device import Device

_T = TypeVar("_T")
_Method = TypeVar("_Method", bound=Callable[..., Any])
_NONE: Any = ()
_new = object.__new__


def read_timeout(timeout: float | None) -> float | None:
    """Infinity means none, so that one launch can opt out of its device's default."""
    if timeout is not None and not (is_real(timeout) and timeout > 0):
        message = f"timeout must be a number of seconds above 0, not {timeout!r}"
        raise LaunchConfigError(message, value=timeout, limit=0)
    return None if timeout is None or timeout > 1e9 else float(timeout)


def host_array(data: ArrayLike, name: str, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    if isinstance(data, Buffer):
        raise ArgumentError(f"{name} is a host array; between buffers use copy()", parameter=name)
    try:
        return np.asarray(data, dtype)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ArgumentError(f"{name} is not a host array: {error}", parameter=name) from error


def _check_alike(method: str, name: str, buffer: Buffer, other: Buffer | NDArray[Any]) -> None:
    if other.dtype != buffer.dtype:
        problem = f"holds {other.dtype} and the buffer {buffer.dtype}; it never casts"
    elif other.size != buffer.size:
        problem = f"has {other.size:,} elements and the buffer {buffer.size:,}; slice one of them"
    else:
        return
    raise ArgumentError(f"{method}(): {name} {problem}", parameter=name)


def _copy(to: Span, source: Span, name: str, result: object = None) -> Work:
    if to.overlaps(source):
        raise ArgumentError(f"{name}(): the source and the destination overlap")
    return transfers.Copy(to, source, name, result)


def _note_special_memory(work: KernelWork) -> None:
    used = dict.fromkeys(span.allocation for spans in work.spans() for span in spans)
    work.relocatable = any(isinstance(each, Variable) for each in used)
    work.events = [each.ready for each in used if each.ready]


def _express(launch: _Method) -> _Method:
    """Puts the hot path, bindings/packer/express.c, in front of the method."""
    packer, await_lane = extension("packer"), address_of(ffi.addressof(lib, "asyncrt_lane_await"))
    classes = Runtime, Lane, KernelWork, Launch, Kernel, Function, Program, Allocation
    packer.bind(classes, next_number, deque.append, deque.pop, await_lane)
    return cast(_Method, functools.update_wrapper(packer.Express(launch), launch))


@public
class Queue:
    """Operations that run in order. Get one from `Device.queue` or `Device.create_queue`."""

    def __init__(self, device: Device, lane: Lane) -> None:
        self._device, self._lane, self._runtime = device, lane, lane.runtime
        options = lane.runtime.options
        # For the hot path; None where no launch is ordinary.
        self._express_lane = None if options.checked or options.profile or options.timeout else lane
        # A queue that is dropped finishes its work, then gives up its place.
        weakref.finalize(self, lane.close_soon).atexit = False

    @property
    def name(self) -> str:
        return self._lane.name

    @property
    def device(self) -> Device:
        return self._device

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        lane = self._lane
        state = "closed" if lane.closed or self._runtime.closed else f"{len([*lane])} pending"
        return f"<asyncrt.Queue {lane.name!r} on {self._runtime.name}, {state}>"

    def _check(self) -> None:
        self._runtime.check_usable()
        if self._lane.closed:
            raise ClosedError(f"queue {self.name!r} is closed")
        self._runtime.check_room()

    @enable_ki_protection
    def _submit(self, work: Work, after: After) -> Operation[Any]:
        self._lane.submit(work, None if after is _NONE else read_after(after, self._runtime))
        return Operation(work)

    @_express
    @enable_ki_protection
    def launch(
        self,
        kernel: Kernel,
        *args: object,
        grid: Extent = None,
        block: Extent = None,
        threads: Extent = None,
        shared_bytes: int = 0,
        cooperative: bool = False,
        reads: Buffer | Iterable[Buffer] = _NONE,
        writes: Buffer | Iterable[Buffer] = _NONE,
        timeout: float | None = None,
        after: After = _NONE,
    ) -> Launch:
        """Runs a kernel. Give `grid` and `block`, or `threads`.

        `reads` and `writes` name buffers that the kernel reaches through stored pointers.
        """
        # `_express` has dealt with an ordinary launch for which there was room in the ring.
        self._check()
        runtime = self._runtime
        work = self._pack(kernel, args, (grid, block, threads, shared_bytes), cooperative)
        if timeout is not None or runtime.options.timeout:
            work.timeout = read_timeout(runtime.options.timeout if timeout is None else timeout)
        if reads is not _NONE or writes is not _NONE:
            work.reads, work.writes = self._spans(reads, "reads"), self._spans(writes, "writes")
        if work.reads or work.writes or not work.plain:
            _note_special_memory(work)
        if runtime.options.checked:
            work.guard()
        if kernel._injected:
            work.injected = kernel._injected
            work.is_step = work.needs_head = True
        if self._express_lane is None or work.reads or work.writes or work.timeout:
            work.plain = False
        earlier = None if after is _NONE else read_after(after, runtime)
        caller = sys._getframe(1)
        work.code, work.instruction = caller.f_code, caller.f_lasti
        for cell in work.signals:
            runtime.signals.lend(cell)
        self._lane.submit(work, earlier)
        launch = _new(Launch)
        launch._work, launch._kernel = work, kernel
        return launch

    def _pack(
        self,
        kernel: Kernel,
        args: tuple[object, ...],
        shape: tuple[Extent, Extent, Extent, int],
        cooperative: bool,
    ) -> KernelWork:
        if not isinstance(kernel, Kernel):
            message = f'launch() takes a kernel, such as module["name"], not {kernel!r}'
            raise ArgumentError(message, parameter="kernel")
        work = KernelWork()
        function = work.function = kernel._function
        cooperative = cooperative is not False and read_flag(cooperative, "cooperative")
        plan = None if cooperative else kernel._plan
        if plan and (command := plan.pack(self._runtime.token, args, *shape)):
            work.command, work.held = command, args
            return work
        if function.module.runtime is not self._runtime:
            function.module.runtime.check_usable()
            message = f"{kernel!r} was compiled for another open device; compile it for this one"
            raise ArgumentError(message, parameter="kernel")
        packed, work.held = pack_arguments(self._device, function, args)
        geometry = check_geometry(function, *shape)
        work.command, work.plain = b"", False
        if math.prod(geometry.grid):
            if cooperative:
                check_cooperative(function, geometry)
            work.command = commands.launch(function.index, *geometry, cooperative, packed)
        work.signals = [each._cell for each in args if isinstance(each, Signal)]
        return work

    def _spans(self, buffers: Buffer | Iterable[Buffer], name: str) -> tuple[Span, ...]:
        given = [buffers] if hasattr(buffers, "__dlpack__") else items_of(buffers)
        return tuple(
            as_buffer(self._device, each, name)._span for each in given if each is not None
        )

    def _pinned(self, array: NDArray[Any]) -> Span | None:
        """The array as memory that the device can reach with no staging, if it is that."""
        span = span_of_view(array) if array.flags.c_contiguous else None
        return span if span and span.allocation.runtime is self._runtime else None

    def write(self, buffer: Buffer, array: ArrayLike, *, after: After = _NONE) -> Operation[None]:
        """Copies a host array in. Leave the array alone until the operation ends."""
        self._check()
        buffer, array = as_buffer(self._device, buffer, "buffer"), host_array(array, "array")
        _check_alike("write", "array", buffer, array)
        if source := self._pinned(array):
            return self._submit(_copy(buffer._span, source, "write"), after)
        work = transfers.Upload(buffer._span, array)
        if (viewed := span_of_view(array)) and viewed.size:
            work.read_from(viewed, self._runtime)
        # An earlier read may be on its way into this very array.
        work.needs_head |= any(
            np.may_share_memory(array, out) for out in self._lane.arriving.values()
        )
        return self._submit(work, after)

    def read(
        self, buffer: Buffer, out: NDArray[Any] | None = None, *, after: After = _NONE
    ) -> Operation[NDArray[Any]]:
        """Resolves to the contents: `out`, or a new array."""
        self._check()
        buffer = as_buffer(self._device, buffer, "buffer")
        if out is None:
            return self._submit(
                transfers.Download(buffer._span, np.empty(buffer.shape, buffer.dtype)), after
            )
        if not (isinstance(out, np.ndarray) and out.flags.c_contiguous and out.flags.writeable):
            message = "read(): out must be a contiguous, writable NumPy array"
            raise ArgumentError(message, parameter="out")
        _check_alike("read", "out", buffer, out)
        if to := self._pinned(out):
            return self._submit(_copy(to, buffer._span, "read", out), after)
        operation = self._submit(work := transfers.Download(buffer._span, out), after)
        if not work.done:
            self._lane.arriving[work] = out
        return operation

    def copy(self, dst: Buffer, src: Buffer, *, after: After = _NONE) -> Operation[None]:
        """Copies between buffers, which may belong to other devices."""
        self._check()
        dst = as_buffer(self._device, dst, "dst", any_device=True)
        src = as_buffer(self._device, src, "src", any_device=True)
        _check_alike("copy", "src", dst, src)
        local = _copy(dst._span, src._span, "copy")  # which refuses an overlap on any device
        if dst._device is src._device is self._device:
            return self._submit(local, after)
        for each in (dst, src):
            each._device._runtime.check_usable()
        return self._submit(transfers.CrossCopy(dst._span, src._span), after)

    def fill(self, buffer: Buffer, value: object, *, after: After = _NONE) -> Operation[None]:
        """Sets every element to a value, which must fit the dtype."""
        self._check()
        buffer = as_buffer(self._device, buffer, "buffer")
        try:
            pattern = convert_scalar(value, buffer.dtype)
        except ValueError as error:
            message = f"fill(): the buffer holds {buffer.dtype}, but {error}"
            raise ArgumentError(message, parameter="value") from None
        return self._submit(transfers.Fill(buffer._span, pattern), after)

    def call(
        self, function: Callable[..., _T | Awaitable[_T]], *args: object, after: After = _NONE
    ) -> Operation[_T]:
        """Runs a plain or async function on the event loop. The queue waits for it."""
        self._check()
        if not callable(function):
            message = f"call() takes a function and its arguments, not {function!r}"
            raise ArgumentError(message, parameter="function")
        spans = (each._span if isinstance(each, Buffer) else span_of_view(each) for each in args)
        return self._submit(transfers.Call(function, args, [*filter(None, spans)]), after)

    def barrier(self, after: After = _NONE) -> Operation[None]:
        """Resolves when the queue's earlier work has ended and `after` has succeeded."""
        self._check()
        return self._submit(Work(), after)

    async def synchronize(self) -> None:
        """Waits for all work so far, then raises the first failure that nobody has received."""
        await self._runtime.drain([self._lane])
        if (error := self._runtime.ledger.take_unreceived(self._lane)) is not None:
            raise error

    async def aclose(self) -> None:
        """Synchronizes, then closes."""
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._runtime.check_thread()
        try:
            if error is None:
                await self.synchronize()
        except BaseException as interruption:
            error = interruption
            raise
        finally:
            if error is not None:
                self._lane.call_off(f"queue {self.name!r}")
            self._lane.close()
