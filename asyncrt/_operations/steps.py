"""The steps of a graph, as they were recorded. None ever changes: an update makes another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import CodeType

from .._engine import commands
from .._resources.allocation import Span
from .._resources.signals import Cell
from .launch import KernelWork, relocate
from .transfers import doubling, fill_by_unit

# Gives the span where the engine finds it.
Locate = Callable[[Span], Span]


class RecordedStep:
    name: str
    reads: Sequence[Span] = ()
    writes: Sequence[Span] = ()
    signals: Sequence[Cell] = ()
    arrays: Sequence[object] = ()  # other libraries', whose streams each replay follows
    commands = b""  # unless it `varies`
    varies = False  # each replay needs a closer look at it
    code: CodeType  # with `instruction`, where it was recorded
    instruction: int

    def render(self, locate: Locate) -> bytes:
        """Its commands, with the addresses that the present engine has."""
        raise NotImplementedError

    def _has_unsteady_memory(self) -> bool:
        for span in *self.reads, *self.writes:
            if span.allocation.is_foreign or span.allocation.relocatable:
                return True
        return False


class LaunchStep(RecordedStep):
    def __init__(self, index: int, launch: KernelWork) -> None:
        """From work that is never submitted."""
        self.function, self.name = launch.function, launch.function.name
        self.reads, self.writes, self.signals = launch.reads, launch.writes, launch.signals
        self.commands, self.regions = commands.as_step(launch.commands, index), launch.regions
        self._pointers = [*launch.relocations, *launch.copied]
        self.varies = bool(self.signals) or self._has_unsteady_memory()

    @property
    def shape(self) -> tuple[int, ...]:
        return commands.shape_of(self.commands) if self.commands else ()

    def render(self, locate: Locate) -> bytes:
        return relocate(self.commands, [(at, locate(span)) for at, span in self._pointers])


class _TransferStep(RecordedStep):
    def _move(self, locate: Locate) -> bytes:
        raise NotImplementedError

    def _settle(self) -> None:
        self.varies = self._has_unsteady_memory()
        if not self.varies:
            self.commands = self.render(lambda span: span)

    def render(self, locate: Locate) -> bytes:
        built, allocation = self._move(locate), self.writes[0].allocation
        if mirror := allocation.mirror:
            built += commands.copy(mirror.address, allocation.address, allocation.nbytes)
        return built


class CopyStep(_TransferStep):
    name = "copy"

    def __init__(self, to: Span, source: Span) -> None:
        self.reads, self.writes = [source], [to]
        self._settle()

    def _move(self, locate: Locate) -> bytes:
        to, source = locate(self.writes[0]), locate(self.reads[0])
        return commands.copy(to.address, source.address, source.size)


class FillStep(_TransferStep):
    name = "fill"

    def __init__(self, to: Span, pattern: bytes) -> None:
        self.writes, self._pattern = [to], pattern
        self._settle()

    def _move(self, locate: Locate) -> bytes:
        to, pattern = locate(self.writes[0]), self._pattern
        if (built := fill_by_unit(to, pattern)) is not None or not to.size:
            return built or b""
        # With no staging memory, the first element is written a few bytes at a time.
        width = next(n for n in (4, 2, 1) if to.address % n == len(pattern) % n == 0)
        places = range(0, len(pattern), width)
        first = (commands.fill(to.address + at, pattern[at : at + width], 1) for at in places)
        return b"".join(first) + doubling(to, len(pattern))
