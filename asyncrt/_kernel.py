"""`Kernel`, `Parameter` and `Launch`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

from ._arguments import Borrow, as_buffer, make_plan, one_or_several, pack_arguments
from ._binding import extension
from ._buffer import Array, Buffer
from ._engine import commands
from ._errors import ArgumentError, AsyncRTError, public, refuse_pickling
from ._geometry import (
    Extent,
    Shape,
    check_cooperative,
    check_geometry,
    max_threads,
    resident_blocks,
    with_preset,
)
from ._operation import Operation
from ._operations.copied_launch import CopiedLaunch
from ._operations.direct import DirectCall
from ._operations.injection import InjectedFault
from ._operations.launch import KernelWork
from ._operations.regions import Given
from ._operations.stream_wait import mark_stream
from ._part import DeviceLike
from ._resources.allocation import Span
from ._resources.programs import Function
from ._resources.scratch import Scratch
from ._scheduler import native
from ._scheduler.work import NO_TIMEOUT, Lane, Work
from ._services import arrays, dlpack
from ._services.direct_calls import DirectCalls
from ._services.lifecycle import GRACE_SECONDS
from ._signal import Signal
from ._tensor_map import TensorMap
from ._values import read_flag


@public
@dataclasses.dataclass(frozen=True)
class Parameter:
    """One of a kernel's parameters. `name` is `None` where the image does not say."""

    name: str | None
    type: str
    size: int

    def __str__(self) -> str:
        return f"{self.type} {self.name}" if self.name else self.type


@public
class Launch(Operation[None]):
    """A kernel's launch."""

    __slots__ = ()
    _work: KernelWork
    _kernel: Kernel

    @property
    def kernel(self) -> Kernel:
        return self._kernel

    @property
    def output(self) -> str:
        """What the kernel has printed."""
        return self._work.output


@public
class Kernel(native.Callable):
    """A function to launch on a queue, or to call. It keeps its module loaded."""

    __slots__ = ("__weakref__", "_device", "_function")

    def __init__(self, device: DeviceLike, function: Function) -> None:
        self._device, self._function = device, function
        self._plan = make_plan(function)
        self._streams: DirectCalls | None = device._runtime.scheduler.streams

    @property
    def name(self) -> str:
        return self._function.name

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(Parameter(p.name, p.type, p.size) for p in self._function.parameters)

    @property
    def registers(self) -> int | None:
        """Of each thread."""
        return self._function.limits.registers

    @property
    def static_shared_bytes(self) -> int:
        return self._function.limits.static_shared_bytes

    @property
    def local_bytes(self) -> int | None:
        """Of each thread: its stack, and registers that were spilled."""
        return self._function.limits.local_bytes

    @property
    def max_threads_per_block(self) -> int:
        return max_threads(self._function)

    def max_resident_blocks(self, block: Extent, shared_bytes: int = 0) -> int | None:
        """How many such blocks the whole device holds at once."""
        return resident_blocks(self._function, block, shared_bytes)

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        return f"<asyncrt.Kernel {self.name}({', '.join(map(str, self.parameters))})>"

    def __call__(
        self,
        *args: object,
        grid: Extent = None,
        block: Extent = None,
        threads: Extent = None,
        shared_bytes: int = 0,
        cluster: Extent = None,
        cooperative: bool = False,
        stream: object = None,
    ) -> Launch:
        """Runs it on another library's stream: by default the current one of its arrays' library.

        On an isolated device, which must be a blocking one, it waits for the kernel.
        """
        runtime, streams, caller = self._device._runtime, self._streams, sys._getframe(1)
        cooperative = read_flag(cooperative, "cooperative")
        shape = Shape(grid, block, threads, shared_bytes, cluster, cooperative)
        if streams and not self._function.injected:
            return self._call_on_stream(streams, args, shape, stream, caller)
        if streams:
            streams.admit()
        elif not runtime.scheduler.blocking:
            raise ArgumentError(
                f"on {runtime.name}, which shares no stream, {self.name}(...) would wait for the "
                "kernel and block the event loop; await queue.launch(), or open the device with "
                "asyncrt.blocking.open_device"
            )
        elif runtime.capabilities.shares_streams and runtime.takes_work:
            handle = self._choose_stream(args, stream)
            if handle is not None and (event := mark_stream(runtime, handle)):
                runtime.sharing.wait(event)
        queue = functools.partial(self._call_in_queue, args, shape, caller)
        return native.locked(queue) if runtime.scheduler.blocking else queue()

    def _choose_stream(self, args: Iterable[object], given: object) -> int | None:
        """Arrays that do not fit are refused later."""
        if given is not None:
            return arrays.read_stream(given)
        runtime, found = self._device._runtime, set[int | None]()
        for array, _ in map(arrays.unwrap, args):
            with contextlib.suppress(ValueError):
                dlpack.check_place(runtime, array)
                found.add(arrays.current_stream(array, dlpack.place_of(runtime)))
        handles = {0 if each == 1 else each for each in found if each is not None}
        if len(handles) > 1:
            message = f"{self.name}() got arrays of libraries whose current streams differ"
            raise ArgumentError(f"{message}; choose one with stream=", parameter="stream")
        return handles.pop() if handles else arrays.ambient_stream(runtime.options.ordinal)

    def _call_on_stream(
        self,
        streams: DirectCalls,
        args: tuple[object, ...],
        shape: Shape,
        stream: object,
        caller: FrameType,
    ) -> Launch:
        runtime = self._device._runtime
        streams.admit()
        handle = self._choose_stream(args, stream) or 0
        borrow = functools.partial(dlpack.borrow_on, handle, runtime)
        work = self._pack(args, shape, borrow, kind=DirectCall)
        streams.approach(work, handle)
        launch = self._finish(work, None, caller)
        try:
            streams.issue_with_care(work, args, stream, handle)
        finally:
            if work.signals and (work.done or not work.scheduler):  # so it never ran
                runtime.loop.call_soon(work.ended)
        return launch

    def _call_in_queue(self, args: tuple[object, ...], shape: Shape, caller: FrameType) -> Launch:
        runtime = self._device._runtime
        runtime.check_usable()
        runtime.check_room()
        work = self._pack(args, shape, functools.partial(dlpack.borrow, runtime))
        lane = self._device._lifecycle.lane_for_a_call()
        try:
            launch = self._submit(lane, work, runtime.options.timeout, (), caller)
            if self._streams:  # an injected fault, which the next call raises
                self._streams.has_failures = True
            else:
                launch.result()
        except BaseException:
            if work.scheduler and not work.done:
                _stop(Launch(work))
            raise
        return launch

    def _pack(
        self,
        args: tuple[object, ...],
        shape: Shape,
        borrow: Borrow,
        reads: tuple[Span, ...] = (),
        writes: tuple[Span, ...] = (),
        kind: type[KernelWork] = KernelWork,
    ) -> KernelWork:
        """Checks and packs a launch that the plan has not accepted."""
        function = self._function
        packed, spans = pack_arguments(self._device, function, args, borrow)
        geometry = check_geometry(function, shape := with_preset(function, shape))
        for named in (*reads, *writes):
            if named.allocation.is_moved and not any(x and x.overlaps(named) for x in spans):
                raise ArgumentError(
                    f"reads= or writes= names {named.allocation.label} that is no argument, but on "
                    f"{self._device._runtime.name} a stored pointer cannot reach one; use a buffer"
                )
        if any(span and span.allocation.host_only for span in spans):
            kind = CopiedLaunch
        work = InjectedFault(function.injected) if function.injected else kind()
        work.function, work.commands = function, b""
        if math.prod(geometry.grid):
            if shape.cooperative:
                check_cooperative(function, geometry)
            given = zip(function.parameters, args, strict=False)
            maps = [each.offset for each, value in given if isinstance(value, TensorMap)]
            settings = *geometry, shape.cooperative
            work.commands = commands.launch(function.index, *settings, packed, maps)
        work.declare_arguments(spans, reads, writes)
        if self._device._runtime.options.sanitizes_kernels and work.commands:
            work.declare_regions([*_given(function, args, spans), *map(Given, (*writes, *reads))])
        if (preset := function.info.preset) and preset.scratch_bytes and work.commands:
            if kind is DirectCall:
                message = f"{self.name}() needs scratch memory, which only queue.launch() gives it"
                raise ArgumentError(message)
            size = preset.scratch_bytes * math.prod(geometry.grid)
            scratch = Scratch(self._device._runtime, size, preset.scratch_alignment).whole
            work.declare(reads=(scratch,))
            work.relocations = [*work.relocations, (preset.scratch_offset, scratch)]
        work.signals = [each._cell for each in args if isinstance(each, Signal)]
        return work

    def _finish(self, work: KernelWork, timeout: float | None, caller: FrameType) -> Launch:
        work.timeout = timeout or NO_TIMEOUT
        work.code, work.instruction = caller.f_code, caller.f_lasti
        work.prepare()
        launch = Launch(work)
        launch._kernel = self
        return launch

    def _submit(
        self,
        lane: Lane,
        work: KernelWork,
        timeout: float | None,
        after: tuple[Work, ...],
        caller: FrameType,
    ) -> Launch:
        work.declare(after=after)
        launch = self._finish(work, timeout, caller)
        lane.scheduler.submit(lane, work)
        return launch


def pack_launch(
    device: DeviceLike,
    kernel: Kernel,
    args: tuple[object, ...],
    shape: Shape,
    reads: Array | Iterable[Array],
    writes: Array | Iterable[Array],
) -> KernelWork:
    """Checks what was given to a queue's `launch` or a graph's."""
    runtime = device._runtime
    if not isinstance(kernel, Kernel):
        message = f'launch() takes a kernel, such as module["name"], not {kernel!r}'
        raise ArgumentError(message, parameter="kernel")
    if (owner := kernel._function.module.runtime) is not runtime:
        owner.check_usable()
        message = f"{kernel!r} was compiled for another open device; compile it for this one"
        raise ArgumentError(message, parameter="kernel")
    is_special = shape.cooperative is not False and read_flag(shape.cooperative, "cooperative")
    work, plan = KernelWork(), None if is_special or shape.cluster is not None else kernel._plan
    if plan and plan.prepare(runtime.scheduler, work, args, reads, writes, *shape[:4]):
        return work
    named = _spans(device, reads, "reads"), _spans(device, writes, "writes")
    borrow = functools.partial(dlpack.borrow, runtime)
    return kernel._pack(args, shape._replace(cooperative=is_special), borrow, *named)


def _spans(device: DeviceLike, buffers: Array | Iterable[Array], name: str) -> tuple[Span, ...]:
    return tuple(
        as_buffer(device, each, name, strided=strided)._span
        for each, strided in map(arrays.unwrap, one_or_several(buffers))
        if each is not None
    )


def _given(
    function: Function, args: tuple[object, ...], spans: Iterable[Span | None]
) -> Iterator[Given]:
    for at, (parameter, value, span) in enumerate(
        zip(function.parameters, args, spans, strict=True)
    ):
        if span or (value is None and parameter.kind != "constant"):
            yield Given(span, value.dtype if isinstance(value, Buffer) else None, parameter, at)


def _stop(launch: Launch) -> None:
    """After Ctrl-C. Nobody has this launch, so it must not go on writing to its arguments."""
    for force in False, True:
        launch.cancel(force=force)
        with contextlib.suppress(AsyncRTError, TimeoutError):
            launch.result(None if force else GRACE_SECONDS)


# bindings/scheduler/call.c takes an ordinary call, and comes here for any other.
extension("scheduler").speed_up_calls(Kernel.__call__, Kernel, DirectCall, Launch)
