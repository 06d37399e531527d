"""`Device`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import Any, Self, TypeVar

from numpy.typing import ArrayLike

from ._base_device import BaseDevice, Loadable, Memory
from ._buffer import Buffer, ShapeLike
from ._dtypes import DType
from ._errors import public
from ._module import Module
from ._placed import Placed
from ._queue import Queue
from ._services.feeds import FaultFeed

_T = TypeVar("_T")


@public
class Device(BaseDevice["Queue[Device]"]):
    """An open device. Get one from `open_device`."""

    _queue_type = Queue

    async def compile(
        self,
        source: str | os.PathLike[str],
        *,
        name: str | None = None,
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        options: Iterable[str] = (),
        instantiate: Iterable[str] = (),
        hostcalls: Mapping[str, Callable[..., Any]] | None = None,
    ) -> Module[Self]:
        """Compiles CUDA C++, given as text or as a `Path`, and loads it."""
        compiling = self._compile(
            source,
            hostcalls,
            name=name,
            defines=defines,
            include_dirs=include_dirs,
            options=options,
            instantiate=instantiate,
        )
        return Module(self, await compiling)

    async def load(
        self, image: Loadable, *, signatures: Mapping[str, str] | None = None
    ) -> Module[Self]:
        """Loads Triton's compiled kernel, or the bytes or path of PTX or a GPU's binary."""
        return Module(self, await self._load(image, signatures))

    async def empty(
        self, shape: ShapeLike, dtype: DType, *, memory: Memory = "device"
    ) -> Buffer[Self]:
        """Uninitialised, or full of poison on a `checked=True` device."""
        return await self._empty(shape, dtype, memory)

    async def zeros(
        self, shape: ShapeLike, dtype: DType, *, memory: Memory = "device"
    ) -> Buffer[Self]:
        return await self._zeros(shape, dtype, memory)

    async def array(
        self,
        data: ArrayLike,
        dtype: DType | None = None,
        *,
        memory: Memory = "device",
        readonly: bool = False,
    ) -> Buffer[Self]:
        """A copy of host data, or of another library's array. `readonly` keeps out writes."""
        return await self._array(data, dtype, memory, readonly)

    async def place(self, function: Callable[..., _T], *args: object) -> Placed[_T]:
        """Runs a function in the engine, and keeps its result there for `run`.

        Each new engine calls it again, so it must not write to its arguments.
        """
        return await self._place(function, args, sys._getframe(1))

    async def synchronize(self) -> None:
        """Waits for all work so far, then raises the first unreceived failure."""
        await self._synchronize()

    def faults(self) -> FaultFeed:
        """Every `KernelError` and `DeviceLostError` from now until the device closes."""
        return self._faults()

    async def aclose(self) -> None:
        """Synchronizes, then closes. Closing again does nothing."""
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
