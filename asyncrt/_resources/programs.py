"""Loaded code: one instance of an image, its kernels and its variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .._backends import protocol
from .._backends.evidence import LoadedKernel
from .._compiler.image import Image, KernelInfo
from .._compiler.sources import Sources
from .._engine.server import Instance, Loading
from .._errors import KernelError
from .._loop import Event
from .._scheduler.native import Contents
from .allocation import Allocation, Span
from .runtime import Runtime


class Program:
    def __init__(
        self,
        runtime: Runtime,
        image: Image,
        sources: Sources,
        loading: Loading,
        hostcalls: Mapping[str, Any],
    ) -> None:
        self.runtime, self.image, self.loading = runtime, image, loading
        self.sources = sources
        self.limits: list[protocol.Function] = []
        self.instance = Instance(0, [], {})  # on the present engine
        self.contents = [Contents() for _ in image.variables]
        self.mirrors: dict[str, Allocation] = {}
        self.written: set[str] = set()  # the constants whose mirrors are filled
        # Every launch reads this, so it is spoiled while the `__device__` variables are gone.
        self.state = Allocation(runtime.scheduler, 0, 1).whole
        self.resetting: Event | None = None  # set when the reset that is under way ends
        self.half_reset = False  # lost, and not yet loaded again
        self._hostcalls = hostcalls

    @property
    def lost(self) -> bool:
        return self.state.allocation.contents.spoils is not None

    @property
    def has_handlers(self) -> bool:
        return bool(self._hostcalls)

    def has_handler(self, name: str) -> bool:
        return name in self._hostcalls

    def handler(self, name: str) -> Callable[..., Any]:
        if name not in self._hostcalls:
            raise KeyError(f"compile() was given no hostcall {name!r}, only {[*self._hostcalls]}")
        handler: Callable[..., Any] = self._hostcalls[name]
        return handler

    def changing_spans(self) -> list[Span]:
        variables = enumerate(self.image.variables)
        return [Variable(self, place).whole for place, each in variables if not each.constant]


class Variable(Allocation):
    """Its address is whatever the current engine gave it."""

    relocatable = True

    def __init__(self, program: Program, place: int) -> None:
        info = program.image.variables[place]
        super().__init__(program.runtime.scheduler, 0, info.size, program.contents[place])
        self._program, self._name, self._place = program, info.name, place
        self.label, self.mirror = f"variable {info.name}", program.mirrors.get(info.name)

    @property
    def address(self) -> int:  # type: ignore[override]
        return self._program.instance.addresses[self._place]

    def note_mirrored(self) -> None:
        self._program.written.add(self._name)


class Function:
    injected: type[KernelError] | None = None  # by `inject_fault`

    def __init__(self, module: Program, info: KernelInfo, limits: protocol.Function) -> None:
        self.module, self.info, self.limits = module, info, limits
        self.name, self.parameters = info.name, info.parameters
        self.index = module.loading.kernels[info.symbol]

    @property
    def loaded(self) -> LoadedKernel:
        instance, symbol = self.module.instance, self.info.symbol
        entry = instance.entries.get(symbol, 0)
        return LoadedKernel(instance.handle, symbol, entry, self.module.image.binary)
