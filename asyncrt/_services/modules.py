"""Loading code, giving it to a new engine after a recovery, and what that loses."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from .._compiler.image import CHANNEL_SYMBOL, Image
from .._compiler.sources import Sources
from .._engine import commands
from .._engine.control import FUNCTIONS
from .._engine.server import Instance, Loading
from .._errors import BufferInUseError, CompileError, DependencyError
from .._loop import Event
from .._operations.transfers import Commands, Transfer
from .._resources.allocation import Allocation
from .._resources.programs import Program, Variable
from .._resources.runtime import Runtime
from .._scheduler import spoilage
from .._scheduler.failures import Failure
from .._scheduler.native import next_number

HEAP_BYTES = 64 << 20
_Patch = tuple[int, bytes, int]


class _Restoration(Transfer):
    """Gives a constant of a module that was loaded again the value last written to it."""

    name = "copy"

    def __init__(self, constant: Variable) -> None:
        self._constant = constant

    def _move(self) -> bytes:
        constant = self._constant
        assert constant.mirror
        return commands.copy(constant.address, constant.mirror.address, constant.nbytes)


class Modules:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.on_unused: Callable[[], None] = lambda: None  # from any thread or finalizer
        self._programs: weakref.WeakSet[Program] = weakref.WeakSet()
        self._unused: deque[tuple[int, list[int]]] = deque()
        self._vacant: list[int] = []
        self._indices = 0
        self._heap: Allocation | None = None

    def _take_index(self) -> int:
        if self._vacant:
            return self._vacant.pop()
        if self._indices == FUNCTIONS:
            raise CompileError(f"a device can have at most {self._indices:,} kernels loaded")
        self._indices += 1
        return self._indices - 1

    async def load(self, image: Image, sources: Sources, hostcalls: Mapping[str, Any]) -> Program:
        runtime = self._runtime
        await self.unload_unused()  # loading waits for running kernels anyway
        if image.uses_heap and self._heap is None:
            await self._create_heap()
        kernels = {kernel.symbol: self._take_index() for kernel in image.kernels}
        symbols = [variable.symbol for variable in image.variables]
        channel = CHANNEL_SYMBOL if image.uses_channel else None
        loading = Loading(next_number(), image.binary, kernels, symbols, channel)
        program = Program(runtime, image, sources, loading, hostcalls)
        weakref.finalize(program, self._discard, loading.key, [*kernels.values()]).atexit = False
        for variable in image.variables:
            if variable.constant:
                program.mirrors[variable.name] = await runtime.host_pool.allocate(variable.size)
        program.limits, program.instance = await runtime.supervisor.request("load", loading)
        self._programs.add(program)
        return program

    async def _create_heap(self) -> None:
        heap = await self._runtime.device_pool.allocate(HEAP_BYTES)
        clearing = commands.fill(heap.address, bytes(4), HEAP_BYTES // 4)
        await self._runtime.serve(Commands(clearing, heap, "fill"))
        if self._heap is None:
            self._heap = heap
            self._announce_heap(heap)

    def _announce_heap(self, heap: Allocation) -> None:
        channel = self._runtime.control.channel
        channel.heap_address, channel.heap_bytes = heap.address, HEAP_BYTES

    def _discard(self, key: int, indices: list[int]) -> None:
        """A finalizer, so it only takes note."""
        self._unused.append((key, indices))
        self.on_unused()

    @property
    def has_unused(self) -> bool:
        return bool(self._unused) or self._runtime.scripts.has_unused

    async def unload_unused(self) -> None:
        await self._runtime.scripts.forget_unused()  # first, since graphs refer to modules
        while self._unused:
            key, indices = self._unused.popleft()
            await self._runtime.supervisor.tell("unload", key)
            self._vacant += indices

    def note_loss(self, cause: BaseException) -> None:
        for program in self._programs:
            if program.changing_spans() and not program.lost:
                _mark_lost(program, "were lost in a recovery").error.__cause__ = cause

    def loadings(self) -> dict[int, Loading]:
        return {program.loading.key: program.loading for program in self._programs}

    def move_to(self, instances: Mapping[int, Instance]) -> list[_Patch]:
        """A new engine has loaded them all. Returns what must be written to its memory."""
        patches = []
        for program in list(self._programs):
            program.instance = instances[program.loading.key]
            for constant in _written_constants(program):
                assert constant.mirror
                patches.append((constant.address, bytes(constant.mirror.view()), 1))
        if self._heap:
            self._announce_heap(self._heap)
            patches.append((self._heap.address, b"\0", HEAP_BYTES))
        return patches

    async def reset(self, program: Program) -> None:
        """One at a time, or a launch after one could run in the instance that another replaces."""
        while program.resetting:
            await program.resetting.wait()
            if not program.lost:
                return  # that one served both
        program.resetting = ended = Event(self._runtime.loop)
        try:
            await self._reset(program)
        finally:
            program.resetting = None
            ended.set()

    async def _reset(self, program: Program) -> None:
        runtime, state = self._runtime, program.state.allocation.contents
        if not program.lost or program.half_reset:
            if loans := program.state.allocation.loans():
                raise BufferInUseError(f"the module cannot be reset while {loans[0].user} uses it")
            # Only loading again brings the initial values back, and nothing may use it meanwhile.
            everything = state, *program.contents
            while user := next(filter(None, (each.newest_user for each in everything)), None):
                await user.scheduler.pump.outlast(user)
            _mark_lost(program, "are being reset")
            program.half_reset = True
            _, program.instance = await runtime.supervisor.request("load", program.loading)
            await runtime.serve(*map(_Restoration, _written_constants(program)))
        state.spoils, program.half_reset = None, False
        for span in program.changing_spans():
            spoilage.accept(span)

    def abandon(self) -> None:
        self._heap = None
        for program in self._programs:
            program.mirrors.clear()


def _written_constants(program: Program) -> list[Variable]:
    variables = enumerate(program.image.variables)
    return [Variable(program, place) for place, each in variables if each.name in program.written]


def _mark_lost(program: Program, how: str) -> Failure:
    message = f"the module's __device__ variables {how}; await module.reset() to use it again"
    failure = Failure(DependencyError(message))
    failure.is_condition = True
    for span in program.state, *program.changing_spans():
        spoilage.lose(span, failure)
    return failure
