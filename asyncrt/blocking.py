"""Devices for code that is not async. Any thread may use one, and several at once.

Each coroutine method of `asyncrt.Device` is a plain method here, and `operation.result()` takes the
place of `await`. Buffers, kernels, operations, signals and errors are the classes of `asyncrt`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping
from types import TracebackType
from typing import Any, Self, TypeVar, cast

from numpy.typing import ArrayLike

from . import _benchmark, _opening, testing
from ._base_device import BaseDevice, Loadable, Memory
from ._buffer import Buffer, ShapeLike
from ._dtypes import DType
from ._errors import AsyncRTError
from ._interrupts import interruptible, uninterruptible
from ._loop.threads import ThreadLoop
from ._module import BaseModule
from ._part import AnyDevice, Part
from ._placed import Placed
from ._queue import BaseQueue
from ._scheduler.native import locked
from ._services.feeds import FaultFeed

__all__ = ["Device", "Module", "Queue", "assert_allclose", "benchmark", "open_device"]

_T = TypeVar("_T")


@interruptible
def _run_interruptibly(loop: ThreadLoop, steps: Coroutine[Any, Any, _T]) -> _T:
    __tracebackhide__ = True
    return cast(_T, locked(loop.run, steps))


@uninterruptible  # so that it always gets as far as closing the coroutine
def _wait(owner: BaseDevice[Any] | Part[Any], steps: Coroutine[Any, Any, _T]) -> _T:
    __tracebackhide__ = True
    try:
        return _run_interruptibly(cast(ThreadLoop, owner._runtime.loop), steps)
    finally:
        steps.close()  # Ctrl-C may have come before its first step


class Queue(BaseQueue[AnyDevice]):
    """Operations that run in order. Get one from `Device.queue` or `Device.create_queue`."""

    def synchronize(self) -> None:
        """Waits for all work so far, then raises the first failure that nobody has received."""
        _wait(self, self._synchronize())

    def close(self) -> None:
        """Synchronizes, then closes."""
        _wait(self, self._close(None))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        _wait(self, self._close(error))


class Module(BaseModule[AnyDevice]):
    """Compiled code, loaded on one device. The device lets it go when nothing refers to it."""

    def reset(self) -> None:
        """Gives the `__device__` variables their initial values, as is needed after a recovery."""
        _wait(self, self._reset())


class _Faults:
    """What `Device.faults()` returns."""

    def __init__(self, device: Device, feed: FaultFeed) -> None:
        self._device, self._feed = device, feed

    @property
    def dropped(self) -> int:
        """How many faults it had no room for."""
        return self._feed.dropped

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> AsyncRTError:
        try:
            return _wait(self._device, self._feed.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None


class Device(BaseDevice["Queue[Device]"]):
    """An open device. Get one from `blocking.open_device`."""

    _queue_type = Queue

    def compile(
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
        return Module(self, _wait(self, compiling))

    def load(self, image: Loadable, *, signatures: Mapping[str, str] | None = None) -> Module[Self]:
        """Loads Triton's compiled kernel, or the bytes or path of PTX or a GPU's binary."""
        return Module(self, _wait(self, self._load(image, signatures)))

    def empty(self, shape: ShapeLike, dtype: DType, *, memory: Memory = "device") -> Buffer[Self]:
        """Uninitialised, or full of poison on a `checked=True` device."""
        return _wait(self, self._empty(shape, dtype, memory))

    def zeros(self, shape: ShapeLike, dtype: DType, *, memory: Memory = "device") -> Buffer[Self]:
        return _wait(self, self._zeros(shape, dtype, memory))

    def array(
        self,
        data: ArrayLike,
        dtype: DType | None = None,
        *,
        memory: Memory = "device",
        readonly: bool = False,
    ) -> Buffer[Self]:
        """A copy of host data, or of another library's array. `readonly` keeps out writes."""
        return _wait(self, self._array(data, dtype, memory, readonly))

    def place(self, function: Callable[..., _T], *args: object) -> Placed[_T]:
        """Runs a function in the engine, and keeps its result there for `run`.

        Each new engine calls it again, so it must not write to its arguments.
        """
        return _wait(self, self._place(function, args, sys._getframe(1)))

    def synchronize(self) -> None:
        """Waits for all work so far, then raises the first unreceived failure."""
        _wait(self, self._synchronize())

    def faults(self) -> _Faults:
        """Every `KernelError` and `DeviceLostError` from now until the device closes."""
        return _Faults(self, self._faults())

    def close(self) -> None:
        """Synchronizes, then closes. Closing again does nothing."""
        _wait(self, self._close(None))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        _wait(self, self._close(error))


def open_device(
    name: str | None = None,
    *,
    isolated: bool | None = None,
    standby: bool = False,
    locate_faults: bool | None = None,
    checked: bool = False,
    sanitize: bool = False,
    profile: bool = False,
    timeout: float | None = None,
    echo: bool = True,
    core_dump: str | os.PathLike[str] | None = None,
    cpu_affinity: Iterable[int] | None = None,
    max_pending: int = 1_000_000,
) -> Device:
    """Opens a device. Use it in a `with`, or `close()` it.

    With no name it is `$ASYNCRT_DEVICE`, else the first GPU, else the CPU.
    """
    opener = _opening.open_device(
        name,
        isolated=isolated,
        standby=standby,
        locate_faults=locate_faults,
        checked=checked,
        sanitize=sanitize,
        profile=profile,
        timeout=timeout,
        echo=echo,
        core_dump=core_dump,
        cpu_affinity=cpu_affinity,
        max_pending=max_pending,
    )
    return locked(_open, opener)


@uninterruptible
def _open(opener: _opening.Opener) -> Device:
    loop = ThreadLoop.for_opening()
    opening = opener._open_on(loop)
    try:
        return Device(_run_interruptibly(loop, opening))
    finally:
        opening.close()
        loop.release()


def assert_allclose(
    buffer: Buffer | ArrayLike,
    expected: ArrayLike | Buffer,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """As `asyncrt.testing.assert_allclose`."""
    __tracebackhide__ = True
    testing._check_arguments(buffer, expected, rtol, atol, blocking=True)
    actual = _wait(buffer, testing._read(buffer)) if isinstance(buffer, Buffer) else buffer
    wanted = _wait(expected, testing._read(expected)) if isinstance(expected, Buffer) else expected
    testing._assert_close(buffer, actual, wanted, rtol, atol)


def benchmark(
    queue: Queue,
    submit: Callable[[], object],
    *,
    flush_cache: bool = True,
    seconds: float = 0.1,
) -> testing.BenchmarkResult:
    """As `asyncrt.testing.benchmark`. `submit` runs on this thread, and may use the device."""
    _benchmark.check_queue(queue, blocking=True)
    return _wait(queue, _benchmark.measure(queue, submit, flush_cache, seconds))
