"""`Graph` and `Step`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any, NamedTuple

from ._arguments import (
    as_buffer,
    check_alike,
    check_apart,
    check_writable,
    fill_pattern,
    is_foreign,
    one_or_several,
)
from ._buffer import Array, Buffer
from ._errors import ArgumentError, LaunchConfigError, public, refuse_pickling
from ._geometry import Extent, Shape, copy_extent
from ._interrupts import uninterruptible
from ._kernel import Kernel, pack_launch
from ._loop.threads import exclusive
from ._operations.injection import InjectedReplay
from ._operations.replay import CopiedReplay, GraphName, Recording, Replay
from ._operations.steps import CopyStep, FillStep, LaunchStep, RecordedStep
from ._part import DeviceLike
from ._resources.allocation import Reservation, Span
from ._resources.borrowed import Borrowed
from ._resources.scripts import GraphIndex
from ._services import arrays, dlpack

MAX_STEPS = 10_000
_NONE: Any = ()
_LAUNCH_OPTIONS = {*Shape._fields, "reads", "writes"}


class _LaunchOptions(NamedTuple):
    shape: Shape
    reads: tuple[Array, ...]
    writes: tuple[Array, ...]

    def updated(self, given: dict[str, Any]) -> _LaunchOptions:
        reads = one_or_several(given.pop("reads")) if "reads" in given else self.reads
        writes = one_or_several(given.pop("writes")) if "writes" in given else self.writes
        for name in given.keys() & {"grid", "block", "threads", "cluster"}:
            given[name] = copy_extent(given[name])
        if "grid" in given or "threads" in given:
            given = {"grid": None, "threads": None, **given}
        return _LaunchOptions(self.shape._replace(**given), reads, writes)


class _Uses:
    """The spans that steps read, or write, each once. Their buffers cannot be freed."""

    def __init__(self, user: str) -> None:
        self._user = user
        self.counts: dict[Span, int] = {}
        self._reservations: dict[Span, Reservation] = {}

    def replace(self, old: Sequence[Span], new: Sequence[Span]) -> None:
        if old == new:
            return
        counts = self.counts
        for span in new:
            counts[span] = counts.get(span, 0) + 1
            if counts[span] == 1 and span.allocation.block:
                self._reservations[span] = Reservation(span.allocation, self._user)
        for span in old:
            counts[span] -= 1
            if not counts[span]:
                del counts[span]
                self._reservations.pop(span, None)


@public
class Graph:
    """Steps that are recorded once, for `Queue.replay`. Get one from `Device.create_graph`."""

    def __init__(self, device: DeviceLike, name: str) -> None:
        self._device, self._runtime = device, device._runtime
        self._name = GraphName(name, self._runtime)
        self._steps: list[RecordedStep] = []
        self._commands: list[bytes] = []
        self._varying: dict[int, RecordedStep] = {}
        self._reads, self._writes = _Uses(f"graph {name!r}"), _Uses(f"graph {name!r}")
        self._index: GraphIndex | None = None
        self._recording: Recording | None = None
        # bindings/scheduler/replay.c reads these two, and calls `_prepare`.
        self._scheduler = self._runtime.scheduler
        self._template: Replay | None = None

    @property
    def name(self) -> str:
        return self._name.name

    def __len__(self) -> int:
        return len(self._steps)

    def __bool__(self) -> bool:
        return True

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        steps = f"{len(self):,} step{'s' * (len(self) != 1)}"
        return f"<asyncrt.Graph {self.name!r} on {self._runtime.name}, {steps}>"

    @exclusive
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
    ) -> Step:
        """Adds a step that does what `Queue.launch` would."""
        grid, block, threads, cluster = map(copy_extent, (grid, block, threads, cluster))
        shape = Shape(grid, block, threads, shared_bytes, cluster, cooperative)
        options = _LaunchOptions(shape, one_or_several(reads), one_or_several(writes))
        (step := self._next_step("launch", kernel))._record(args, options, sys._getframe(1))
        return step

    @exclusive
    def copy(self, dst: Array, src: Array) -> Step:
        """Adds a step that copies between buffers of this device."""
        (step := self._next_step("copy"))._record((dst, src), None, sys._getframe(1))
        return step

    @exclusive
    def fill(self, buffer: Array, value: object) -> Step:
        """Adds a step that does what `Queue.fill` would."""
        (step := self._next_step("fill"))._record((buffer, value), None, sys._getframe(1))
        return step

    def _next_step(self, method: str, kernel: Any = None) -> Step:
        if len(self._steps) == MAX_STEPS:
            message = f"{self!r} is full: a graph has at most {MAX_STEPS:,} steps; start another"
            raise LaunchConfigError(message, value=MAX_STEPS + 1, limit=MAX_STEPS)
        return Step(self, len(self._steps), method, kernel)

    @uninterruptible
    def _put(self, index: int, step: RecordedStep) -> None:
        self._recording = self._template = None
        if index == len(self._steps):
            self._steps.append(RecordedStep())
            self._commands.append(b"")
        old, self._steps[index], self._commands[index] = self._steps[index], step, step.commands
        self._reads.replace(old.reads, step.reads)
        self._writes.replace(old.writes, step.writes)
        self._varying.pop(index, None)
        if step.varies:
            self._varying[index] = step

    def _fill_in(self, work: Replay) -> Replay:
        if (recording := self._recording) is None:
            scripts, varying = self._runtime.scripts, tuple(self._varying.values())
            index = self._index = self._index or scripts.take_index()
            script = None if varying else scripts.write(index, b"".join(self._commands))
            recording = self._recording = Recording(index, tuple(self._steps), varying, script)
        work.function = self._name
        work.commands = recording.script.command if recording.script else b""
        work.declare(tuple(self._reads.counts), tuple(self._writes.counts), (), (recording,))
        return work

    def _prepare(self) -> Replay | None:
        """What an ordinary replay is a copy of."""
        self._template = None if self._varying else self._fill_in(Replay())
        return self._template

    def _make_work(self) -> Replay:
        varying, work = self._varying.values(), Replay()
        if any(x.allocation.host_only for step in varying for x in (*step.reads, *step.writes)):
            work = CopiedReplay()
        for index, step in enumerate(self._steps if self._scheduler.injections else ()):
            if isinstance(step, LaunchStep) and step.function.injected:
                work = InjectedReplay(step.function.injected, index + 1)
                break
        self._fill_in(work).signals = [*dict.fromkeys(x for step in varying for x in step.signals)]
        # One array of each library brings a wait for what is now on its current stream.
        for array in {type(x): x for step in varying for x in step.arrays}.values():
            try:
                work.declare((dlpack.borrow(self._runtime, array, strided=True).span.part(0, 0),))
            except ValueError as error:
                raise ArgumentError(f"{self!r} cannot be replayed: {error}") from None
        return work


@public
class Step:
    """A launch, copy or fill in a graph, which it keeps alive."""

    __slots__ = ("_dtype", "_graph", "_index", "_kernel", "_method", "_options", "_runtime")

    def __init__(self, graph: Graph, index: int, method: str, kernel: Kernel) -> None:
        self._graph, self._runtime, self._index = graph, graph._runtime, index
        self._method, self._kernel = method, kernel
        self._options: _LaunchOptions | None = None
        self._dtype: Any = None  # of a copy or a fill

    @property
    def index(self) -> int:
        """Its place in the graph, as in an error's `steps`."""
        return self._index

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        name = self._graph._steps[self._index].name
        return f"<asyncrt.Step {self._index} of graph {self._graph.name!r}: {name}>"

    @exclusive
    def update(self, *args: object, **options: Any) -> None:
        """Gives later replays other arguments. An option that is left out stays as it was."""
        kept = self._options
        if options and (unknown := options.keys() - (_LAUNCH_OPTIONS if kept else ())):
            name = min(unknown)
            raise ArgumentError(f"update() of a {self._method} takes no {name}=", parameter=name)
        self._record(args, kept.updated(options) if kept and options else kept, sys._getframe(1))

    def _record(
        self, args: tuple[object, ...], options: _LaunchOptions | None, caller: FrameType
    ) -> None:
        """Changes nothing until all has been checked."""
        self._runtime.check_usable()
        step: RecordedStep
        if options:
            work = pack_launch(self._graph._device, self._kernel, args, *options)
            step = LaunchStep(self._index, work)
        else:
            step = self._transfer(args)
        if step.varies:
            _note_arrays(step, args + options.reads + options.writes if options else args)
        step.code, step.instruction = caller.f_code, caller.f_lasti
        self._graph._put(self._index, step)
        self._options = options

    def _transfer(self, args: tuple[object, ...]) -> RecordedStep:
        device, method = self._graph._device, self._method
        names = ("dst", "src") if method == "copy" else ("buffer", "value")
        if len(args) != 2:
            raise ArgumentError(f"update() of a {method} takes {' and '.join(names)}")
        to = check_writable(method, names[0], as_buffer(device, args[0], names[0]))
        if self._dtype is not None and to.dtype != self._dtype:
            message = f"update(): {names[0]} holds {to.dtype}, and the step is a {method} of"
            raise ArgumentError(f"{message} {self._dtype}", parameter=names[0])
        self._dtype = to.dtype
        if method == "fill":
            return FillStep(to._span, fill_pattern(to, args[1]))
        source = as_buffer(device, args[1], "src")
        check_alike("copy", "src", to, source)
        check_apart("copy", to._span, source._span)
        return CopyStep(to._span, source._span)


def _note_arrays(step: RecordedStep, args: Iterable[object]) -> None:
    """A replay follows their streams as they are then, so what is on them now does not matter."""
    given = [each for each, _ in map(arrays.unwrap, args)]
    step.arrays = [each for each in given if is_foreign(each)]
    viewed = {each._span.allocation for each in given if isinstance(each, Buffer)}
    for allocation, _, _ in (*step.reads, *step.writes) if step.arrays else ():
        if isinstance(allocation, Borrowed) and allocation not in viewed:
            allocation.ready = None
