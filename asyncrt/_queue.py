"""`Queue`."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable
from types import TracebackType
from typing import Any, Self, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arguments import as_buffer, check_alike, check_apart, check_writable, fill_pattern
from ._binding import extension
from ._buffer import Array, Buffer, span_of_view
from ._errors import ArgumentError, ClosedError, public, refuse_pickling
from ._geometry import Extent, Shape
from ._graph import Graph
from ._host_arrays import compact, host_array, is_on_a_gpu
from ._kernel import Kernel, Launch, pack_launch
from ._loop.threads import exclusive
from ._operation import After, Operation, read_after
from ._operations import large_transfers, transfers
from ._operations.call import Call
from ._operations.launch import KernelWork
from ._operations.replay import Replay
from ._part import AnyDevice, Part
from ._placed import Placed, find_accesses, make_run, pack_call
from ._ranges import layout_if_gapped
from ._resources.allocation import Span
from ._resources.runtime import Runtime
from ._scheduler.native import holds_lock
from ._scheduler.scheduler import State
from ._scheduler.work import NO_TIMEOUT, Lane, Work
from ._services import arrays
from ._values import read_flag, read_timeout

_T = TypeVar("_T")
_Method = TypeVar("_Method", bound=Callable[..., Any])
_NONE: Any = ()


def _copy(to: Span, source: Span, name: str, result: object = None) -> Work:
    check_apart(name, to, source)
    return transfers.Copy(to, source, name, result)


def _is_reachable(span: Span | None) -> bool:
    """Whether a `numpy()` view is of a device whose work this thread orders."""
    owner = span.allocation.scheduler if span and span.size else None
    if not owner or owner.state >= State.CLOSED or owner.blocking != holds_lock():
        return False
    return bool(owner.thread == threading.get_ident())


def make_upload(
    runtime: Runtime, to: Buffer, array: NDArray[Any], pending_reads: transfers.PendingReads
) -> Work:
    """Only a large array may differ from the buffer in its dtype."""
    if to.nbytes > transfers.LARGEST_STAGED or to._span.allocation.host_only:
        return large_transfers.LargeUpload(runtime, to._span, array, to.dtype)
    return transfers.Upload(runtime, to._span, array, pending_reads)


def _close_soon(runtime: Runtime, lane: Lane) -> None:
    """From a finalizer. A callback would keep a closed device's memory until it had run."""
    if not runtime.closed:
        runtime.loop.call_soon(lambda: runtime.scheduler.close_lane(lane))


def _with_fast_path(wrapper: str, *classes: type) -> Callable[[_Method], _Method]:
    """bindings/scheduler takes an ordinary launch or replay, and calls the method for any other."""

    def wrap(method: _Method) -> _Method:
        stand_in = getattr(extension("scheduler"), wrapper)(method, *classes)
        return cast(_Method, functools.update_wrapper(stand_in, method))

    return wrap


class BaseQueue(Part[AnyDevice]):
    """All of a queue that is the same on an event loop and on a blocking device."""

    def __init__(self, device: AnyDevice, name: str, priority: int = 0) -> None:
        self._device, self._runtime, self._priority = device, device._runtime, priority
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
        return f"<{type(self).__module__}.Queue {lane.name!r} on {self._runtime.name}, {state}>"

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

    @_with_fast_path("Launcher", Kernel, KernelWork, Launch)
    def launch(
        self,
        kernel: Kernel,
        *args: object,
        grid: Extent = None,
        block: Extent = None,
        threads: Extent = None,
        shared_bytes: int = 0,
        cluster: Extent = None,
        cooperative: bool = False,
        reads: Array | Iterable[Array] = _NONE,
        writes: Array | Iterable[Array] = _NONE,
        timeout: float | None = None,
        after: After = _NONE,
        idempotent: bool = False,
    ) -> Launch:
        """Runs a kernel. Give `grid` and `block`, or `threads`.

        `reads` and `writes` name buffers that the kernel reaches through stored pointers.
        `idempotent` promises that running it again from its start is harmless, as a recovery may.
        """
        self._check()
        runtime, shape = (
            self._runtime,
            Shape(grid, block, threads, shared_bytes, cluster, cooperative),
        )
        work = pack_launch(self._device, kernel, args, shape, reads, writes)
        work.idempotent = read_flag(idempotent, "idempotent")
        seconds = read_timeout(runtime.options.timeout if timeout is None else timeout)
        earlier = read_after(after, runtime.scheduler)
        return kernel._submit(self._lane, work, seconds, earlier, sys._getframe(1))

    @_with_fast_path("Replayer", Graph, Replay, Operation)
    def replay(
        self,
        graph: Graph,
        *,
        timeout: float | None = None,
        after: After = _NONE,
        idempotent: bool = False,
    ) -> Operation[None]:
        """Runs a graph's steps, as they are now. It succeeds or fails as one launch does."""
        self._check()
        runtime, caller = self._runtime, sys._getframe(1)
        if not isinstance(graph, Graph):
            message = f"replay() takes a graph, from device.create_graph(), not {graph!r}"
            raise ArgumentError(message, parameter="graph")
        if graph._runtime is not runtime:
            graph._runtime.check_usable()
            raise ArgumentError(f"{graph!r} belongs to another open device", parameter="graph")
        work = graph._make_work()
        work.idempotent = read_flag(idempotent, "idempotent")
        seconds = read_timeout(runtime.options.timeout if timeout is None else timeout)
        work.declare(after=read_after(after, runtime.scheduler))
        work.timeout = seconds or NO_TIMEOUT
        work.code, work.instruction = caller.f_code, caller.f_lasti
        work.prepare()
        return self._submit(work, _NONE)

    def _is_device_array(self, array: Any) -> bool:
        """On the CPU device a plain tensor is one too, so that failures follow it as on a GPU."""
        if self._runtime.capabilities.is_host and arrays.is_tensor(array):
            return (
                not array.is_meta and str(array.layout) == "torch.strided" and array.is_contiguous()
            )
        return is_on_a_gpu(array)

    def _copy_between(self, dst: Buffer, src: Buffer, name: str, result: object = None) -> Work:
        local = _copy(dst._span, src._span, name, result)  # which refuses an overlap on any device
        on_host = dst._span.allocation.host_only or src._span.allocation.host_only
        if dst._device is src._device is self._device and not on_host:
            return local
        for each in (dst, src):
            each._runtime.check_usable()
        ends = ((each._runtime, each._span) for each in (dst, src))
        work = large_transfers.CrossCopy(self._runtime, *ends)
        work.name, work.result = name, result
        return work

    def _pinned(self, array: NDArray[Any], other: Buffer) -> Span | None:
        """The array as memory that the device can reach with no staging, if it is that."""
        direct = array.flags.c_contiguous and not other._span.allocation.host_only
        span = span_of_view(array) if direct else None
        return span if span and span.allocation.scheduler is self._runtime.scheduler else None

    @exclusive
    def write(
        self, buffer: Array, array: ArrayLike | Array, *, after: After = _NONE
    ) -> Operation[None]:
        """Copies an array in. Leave the array alone until the operation ends."""
        self._check()
        if self._is_device_array(array):
            source = as_buffer(self._device, compact(array), "array")
            buffer = check_writable("write", "buffer", as_buffer(self._device, buffer, "buffer"))
            check_alike("write", "array", buffer, source)
            return self._submit(self._copy_between(buffer, source, "write"), after)
        buffer, array = as_buffer(self._device, buffer, "buffer"), host_array(array, "array")
        check_alike("write", "array", check_writable("write", "buffer", buffer), array)
        if pinned := self._pinned(array, buffer):
            return self._submit(_copy(buffer._span, pinned, "write"), after)
        work = make_upload(self._runtime, buffer, array, self._pending_reads)
        if (viewed := span_of_view(array)) and _is_reachable(viewed):
            work.declare(reads=(viewed,))  # which earlier work may still write, or spoil
            work.needs_head = True
            self._note_views(work, [array])
        return self._submit(work, after)

    @overload
    def read(
        self, buffer: Array, out: None = None, *, after: After = ...
    ) -> Operation[NDArray[Any]]: ...
    @overload
    def read(self, buffer: Array, out: _T, *, after: After = ...) -> Operation[_T]: ...
    @exclusive
    def read(self, buffer: Array, out: Any = None, *, after: After = _NONE) -> Operation[Any]:
        """Resolves to the contents: `out`, or a new array."""
        self._check()
        buffer = as_buffer(self._device, buffer, "buffer")
        if self._is_device_array(out):
            target = check_writable("read", "out", as_buffer(self._device, out, "out"))
            check_alike("read", "out", buffer, target)
            return self._submit(self._copy_between(target, buffer, "read", out), after)
        array = host_array(out, "out") if arrays.is_tensor(out) else out
        runtime, pending_reads = self._runtime, None
        if out is None:
            out = array = np.empty(buffer.shape, buffer.dtype)
        elif isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.writeable:
            check_alike("read", "out", buffer, array)
            if runtime.host_pool.is_readonly(array.ctypes.data):  # whatever a library has marked it
                raise ArgumentError("read(): out views a read-only buffer", parameter="out")
            if to := self._pinned(array, buffer):
                return self._submit(_copy(to, buffer._span, "read", out), after)
            pending_reads = self._pending_reads
        else:
            message = "read(): out must be a contiguous, writable NumPy array or tensor"
            raise ArgumentError(message, parameter="out")
        work: Work
        if buffer.nbytes > transfers.LARGEST_STAGED or buffer._span.allocation.host_only:
            work = large_transfers.LargeDownload(runtime, buffer._span, array)
        else:
            work = transfers.Download(runtime, buffer._span, array, pending_reads)
        work.result = out
        return self._submit(work, after)

    @exclusive
    def copy(self, dst: Array, src: Array, *, after: After = _NONE) -> Operation[None]:
        """Copies between buffers, which may belong to other devices."""
        self._check()
        for name, end in ("dst", dst), ("src", src):
            if isinstance(end, Buffer) and end._runtime.loop.blocking != holds_lock():
                message = "a blocking device and an event loop's do not mix; use read() and write()"
                raise ArgumentError(f"copy(): {name} is {end!r}, but {message}", parameter=name)
        dst = as_buffer(self._device, dst, "dst", any_device=True)
        src = as_buffer(self._device, src, "src", any_device=True)
        check_alike("copy", "src", check_writable("copy", "dst", dst), src)
        return self._submit(self._copy_between(dst, src, "copy"), after)

    @exclusive
    def fill(self, buffer: Array, value: object, *, after: After = _NONE) -> Operation[None]:
        """Sets every element to a value, which must fit the dtype."""
        self._check()
        buffer = check_writable("fill", "buffer", as_buffer(self._device, buffer, "buffer"))
        pattern = fill_pattern(buffer, value)
        if buffer._span.allocation.host_only:
            values = np.broadcast_to(np.frombuffer(pattern, buffer.dtype), buffer.size)
            return self._submit(make_upload(self._runtime, buffer, values, {}), after)
        return self._submit(transfers.Fill(self._runtime, buffer._span, pattern), after)

    @exclusive
    def call(
        self, function: Callable[..., _T | Awaitable[_T]], *args: object, after: After = _NONE
    ) -> Operation[_T]:
        """Runs a function, and the queue waits for it. On an event loop it may be async."""
        self._check()
        if not callable(function):
            message = f"call() takes a function and its arguments, not {function!r}"
            raise ArgumentError(message, parameter="function")
        spans = (each._span if isinstance(each, Buffer) else span_of_view(each) for each in args)
        used = tuple(span for span in spans if span and _is_reachable(span))
        self._note_views(work := Call(self._runtime, function, args, used), args)
        return self._submit(work, after)

    def _note_views(self, work: Work, given: Iterable[Any]) -> None:
        if self._runtime.options.sanitize:
            work.views = {
                span: (layout_if_gapped(x.shape, x.strides, x.itemsize), x.flags.writeable)
                for x in given
                if (span := span_of_view(x))
            }

    @exclusive
    def run(
        self,
        function: Callable[..., _T] | Placed[Callable[..., _T]],
        *args: object,
        reads: object = _NONE,
        timeout: float | None = None,
        after: After = _NONE,
        idempotent: bool = False,
    ) -> Operation[_T]:
        """Runs a plain function where the engine is, with the queue's stream as the current one.

        Buffers and device arrays in its arguments are shared, and the rest is pickled. `reads`
        names those that it only reads. A fault in its kernels fails it as it would a launch.
        """
        self._check()
        device, caller = self._device, sys._getframe(1)
        seconds = read_timeout(self._runtime.options.timeout if timeout is None else timeout)
        call = pack_call(device, "run", function, args)
        accesses = find_accesses(device, call, None if reads is _NONE else reads)
        work = make_run(device, call, accesses, seconds, self._priority, caller)
        work.idempotent = read_flag(idempotent, "idempotent")
        return self._submit(work, after)

    @exclusive
    def barrier(self, after: After = _NONE) -> Operation[None]:
        """Resolves when the queue's earlier work has ended and `after` has succeeded."""
        self._check()
        return self._submit(Work(), after)

    async def _synchronize(self) -> None:
        await self._runtime.pump.drain([self._lane])
        if (error := self._runtime.scheduler.ledger.take_unreceived(self._lane.serial)) is not None:
            raise error

    async def _close(self, error: BaseException | None) -> None:
        runtime, lane = self._runtime, self._lane
        runtime.pump.check_thread()
        try:
            if error is None:
                await self._synchronize()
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


@public
class Queue(BaseQueue[AnyDevice]):
    """Operations that run in order. Get one from `Device.queue` or `Device.create_queue`."""

    async def synchronize(self) -> None:
        """Waits for all work so far, then raises the first failure that nobody has received."""
        await self._synchronize()

    async def aclose(self) -> None:
        """Synchronizes, then closes."""
        await self._close(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await self._close(error)
