"""`Queue`."""

from __future__ import annotations

import functools
import math
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable
from types import TracebackType
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arguments import as_buffer, pack_arguments
from ._binding import extension
from ._buffer import Buffer, span_of_view
from ._dtypes import convert_scalar
from ._engine import commands
from ._errors import ArgumentError, ClosedError, public, refuse_pickling
from ._geometry import Extent, check_cooperative, check_geometry
from ._module import Kernel
from ._operation import After, Operation, read_after
from ._operations import large_transfers, transfers
from ._operations.call import Call
from ._operations.injection import InjectedFault
from ._operations.launch import KernelWork
from ._part import AnyDevice, Part
from ._resources.allocation import Span
from ._resources.runtime import Runtime
from ._scheduler.scheduler import State
from ._scheduler.work import NO_TIMEOUT, Lane, Work
from ._signal import Signal
from ._values import items_of, read_flag, read_timeout

_T = TypeVar("_T")
_Method = TypeVar("_Method", bound=Callable[..., Any])
_NONE: Any = ()


@public
class Launch(Operation[None]):
    """A kernel's launch."""

    __slots__ = ("_kernel",)
    _work: KernelWork
    _kernel: Kernel

    @property
    def kernel(self) -> Kernel:
        return self._kernel

    @property
    def output(self) -> str:
        """What the kernel has printed."""
        return self._work.output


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


def _is_reachable(span: Span | None) -> bool:
    """Whether a `numpy()` view is of a device whose work this thread orders."""
    owner = span.allocation.scheduler if span and span.size else None
    return bool(owner and owner.state < State.CLOSED and owner.thread == threading.get_ident())


def make_upload(
    runtime: Runtime, to: Buffer, array: NDArray[Any], pending_reads: transfers.PendingReads
) -> Work:
    """Only a large array may differ from the buffer in its dtype."""
    if to.nbytes > transfers.LARGEST_STAGED:
        return large_transfers.LargeUpload(runtime, to._span, array, to.dtype)
    return transfers.Upload(runtime, to._span, array, pending_reads)


def _close_soon(runtime: Runtime, lane: Lane) -> None:
    """From a finalizer. A callback would keep a closed device's memory until it had run."""
    if not runtime.closed:
        runtime.loop.call_soon(lambda: runtime.scheduler.close_lane(lane))


def _with_fast_path(launch: _Method) -> _Method:
    """bindings/scheduler/launch.c takes an ordinary launch, and calls the method for any other."""
    launcher = extension("scheduler").Launcher(launch, Kernel, KernelWork, Launch)
    return cast(_Method, functools.update_wrapper(launcher, launch))


@public
class Queue(Part[AnyDevice]):
    """Operations that run in order. Get one from `Device.queue` or `Device.create_queue`."""

    def __init__(self, device: AnyDevice, name: str, priority: int = 0) -> None:
        self._device, self._runtime = device, device._runtime
        self._lane = self._runtime.scheduler.open_lane(name, priority)
        self._lane.plain = not (self._runtime.options.checked or self._runtime.options.profile)
        self._pending_reads: transfers.PendingReads = {}
        # A queue that is dropped finishes its work, then gives up its place.
        weakref.finalize(self, _close_soon, self._runtime, self._lane).atexit = False

    @property
    def name(self) -> str:
        return self._lane.name

    @property
    def device(self) -> AnyDevice:
        return self._device

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        lane = self._lane
        state = "closed" if lane.closed or self._runtime.closed else f"{lane.length} pending"
        return f"<asyncrt.Queue {lane.name!r} on {self._runtime.name}, {state}>"

    def _check(self) -> None:
        self._runtime.check_usable()
        if self._lane.closed:
            raise ClosedError(f"queue {self.name!r} is closed")
        self._runtime.check_room()

    def _submit(self, work: Work, after: After) -> Operation[Any]:
        scheduler = self._runtime.scheduler
        if after is not _NONE:
            work.declare(after=read_after(after, scheduler))
        operation: Operation[Any] = Operation(work)
        scheduler.submit(self._lane, work)
        return operation

    @_with_fast_path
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
        self._check()
        runtime, shape = self._runtime, (grid, block, threads, shared_bytes)
        if not isinstance(kernel, Kernel):
            message = f'launch() takes a kernel, such as module["name"], not {kernel!r}'
            raise ArgumentError(message, parameter="kernel")
        cooperative = cooperative is not False and read_flag(cooperative, "cooperative")
        work, plan = KernelWork(), None if cooperative else kernel._plan
        if not (plan and plan.prepare(runtime.scheduler, work, args, reads, writes, *shape)):
            work = self._pack(kernel, args, shape, cooperative, reads, writes)
        seconds = read_timeout(runtime.options.timeout if timeout is None else timeout)
        work.timeout, caller = seconds or NO_TIMEOUT, sys._getframe(1)
        work.code, work.instruction = caller.f_code, caller.f_lasti
        work.declare(after=read_after(after, runtime.scheduler))
        work.prepare()
        launch = Launch(work)
        launch._kernel = kernel
        runtime.scheduler.submit(self._lane, work)
        return launch

    def _pack(
        self,
        kernel: Kernel,
        args: tuple[object, ...],
        shape: tuple[Extent, Extent, Extent, int],
        cooperative: bool,
        reads: Buffer | Iterable[Buffer],
        writes: Buffer | Iterable[Buffer],
    ) -> KernelWork:
        """Checks and packs a launch that the kernel's plan has not accepted."""
        function = kernel._function
        if function.module.runtime is not self._runtime:
            function.module.runtime.check_usable()
            message = f"{kernel!r} was compiled for another open device; compile it for this one"
            raise ArgumentError(message, parameter="kernel")
        packed, args = pack_arguments(self._device, function, args)
        geometry = check_geometry(function, *shape)
        work = InjectedFault(kernel._injected) if kernel._injected else KernelWork()
        work.function, work.commands = function, b""
        if math.prod(geometry.grid):
            if cooperative:
                check_cooperative(function, geometry)
            work.commands = commands.launch(function.index, *geometry, cooperative, packed)
        spans = [each._span if isinstance(each, Buffer) else None for each in args]
        work.declare_arguments(spans, self._spans(reads, "reads"), self._spans(writes, "writes"))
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
        return span if span and span.allocation.scheduler is self._runtime.scheduler else None

    def write(self, buffer: Buffer, array: ArrayLike, *, after: After = _NONE) -> Operation[None]:
        """Copies a host array in. Leave the array alone until the operation ends."""
        self._check()
        buffer, array = as_buffer(self._device, buffer, "buffer"), host_array(array, "array")
        _check_alike("write", "array", buffer, array)
        if source := self._pinned(array):
            return self._submit(_copy(buffer._span, source, "write"), after)
        work = make_upload(self._runtime, buffer, array, self._pending_reads)
        if (viewed := span_of_view(array)) and _is_reachable(viewed):
            work.declare(reads=(viewed,))  # which earlier work may still write, or spoil
            work.needs_head = True
        return self._submit(work, after)

    def read(
        self, buffer: Buffer, out: NDArray[Any] | None = None, *, after: After = _NONE
    ) -> Operation[NDArray[Any]]:
        """Resolves to the contents: `out`, or a new array."""
        self._check()
        buffer = as_buffer(self._device, buffer, "buffer")
        runtime, pending_reads = self._runtime, None
        if out is None:
            out = np.empty(buffer.shape, buffer.dtype)
        elif isinstance(out, np.ndarray) and out.flags.c_contiguous and out.flags.writeable:
            _check_alike("read", "out", buffer, out)
            if to := self._pinned(out):
                return self._submit(_copy(to, buffer._span, "read", out), after)
            pending_reads = self._pending_reads
        else:
            message = "read(): out must be a contiguous, writable NumPy array"
            raise ArgumentError(message, parameter="out")
        if buffer.nbytes > transfers.LARGEST_STAGED:
            return self._submit(large_transfers.LargeDownload(runtime, buffer._span, out), after)
        return self._submit(transfers.Download(runtime, buffer._span, out, pending_reads), after)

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
            each._runtime.check_usable()
        ends = ((each._runtime, each._span) for each in (dst, src))
        return self._submit(large_transfers.CrossCopy(self._runtime, *ends), after)

    def fill(self, buffer: Buffer, value: object, *, after: After = _NONE) -> Operation[None]:
        """Sets every element to a value, which must fit the dtype."""
        self._check()
        buffer = as_buffer(self._device, buffer, "buffer")
        try:
            pattern = convert_scalar(value, buffer.dtype)
        except ValueError as error:
            message = f"fill(): the buffer holds {buffer.dtype}, but {error}"
            raise ArgumentError(message, parameter="value") from None
        return self._submit(transfers.Fill(self._runtime, buffer._span, pattern), after)

    def call(
        self, function: Callable[..., _T | Awaitable[_T]], *args: object, after: After = _NONE
    ) -> Operation[_T]:
        """Runs a plain or async function on the event loop. The queue waits for it."""
        self._check()
        if not callable(function):
            message = f"call() takes a function and its arguments, not {function!r}"
            raise ArgumentError(message, parameter="function")
        spans = (each._span if isinstance(each, Buffer) else span_of_view(each) for each in args)
        used = tuple(span for span in spans if span and _is_reachable(span))
        return self._submit(Call(self._runtime, function, args, used), after)

    def barrier(self, after: After = _NONE) -> Operation[None]:
        """Resolves when the queue's earlier work has ended and `after` has succeeded."""
        self._check()
        return self._submit(Work(), after)

    async def synchronize(self) -> None:
        """Waits for all work so far, then raises the first failure that nobody has received."""
        await self._runtime.pump.drain([self._lane])
        if (error := self._runtime.scheduler.ledger.take_unreceived(self._lane.serial)) is not None:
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
        runtime, lane = self._runtime, self._lane
        runtime.pump.check_thread()
        try:
            if error is None:
                await self.synchronize()
        except BaseException as interruption:
            error = interruption
            raise
        finally:
            if error is not None and not runtime.closed:
                runtime.scheduler.call_off([lane], f"queue {self.name!r}")
            runtime.scheduler.close_lane(lane)
            if lane.has_backlog and runtime.loop.is_current() and type(error) is not GeneratorExit:
                await runtime.loop.shielded(self._see_backlog_rejected)

    async def _see_backlog_rejected(self) -> None:
        while self._lane.rejection and self._lane.has_backlog:
            await self._runtime.loop.pause()
