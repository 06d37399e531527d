"""The devices of one pytest session, and the end of each test that uses one."""

from __future__ import annotations

import contextlib
import functools
import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import trio

from .. import blocking
from .._backends.protocol import DeviceInfo
from .._base_device import BaseDevice
from .._device import Device
from .._errors import AsyncRTError, ClosedError, DeviceUnavailableError, KernelError, text_of
from .._loop import pump, threads
from .._resources.runtime import Runtime
from .._scheduler.scheduler import State
from . import quote_output
from .engines import WarmEngines

_TIMEOUT = 10.0
_DEFAULTS = {"isolated": True, "checked": True, "timeout": _TIMEOUT}
_RECOVERY_SECONDS = 30.0

# pytest would print the source of the functions that every failed wait passes through.
vars(pump)["__tracebackhide__"] = lambda raised: raised.errisinstance(AsyncRTError)
vars(threads)["__tracebackhide__"] = True

Test = Callable[..., Any]


class Session:
    def __init__(self, sanitize: bool) -> None:
        self.engines = WarmEngines()
        self.defaults = {**_DEFAULTS, "sanitize": sanitize}
        self._probed: dict[str | None, DeviceInfo | str] = {}

    def probe(self, name: str | None) -> DeviceInfo | str:
        """What the device is, or why it cannot open. The first call leaves its engine warm."""

        async def try_it() -> DeviceInfo | str:
            try:
                async with await self.engines.open_device(name, **self.defaults) as device:
                    return device.info
            except DeviceUnavailableError as error:
                return str(error)

        if name not in self._probed:
            with ThreadPoolExecutor(1) as thread:  # this one may have a suspended event loop
                self._probed[name] = thread.submit(trio.run, try_it).result()
        return self._probed[name]


class Trial:
    """One test's use of one device."""

    def __init__(self, session: Session, name: str, options: Mapping[str, Any]) -> None:
        self._engines, self._name = session.engines, name
        self._options = {**session.defaults, **options}
        self._device: BaseDevice[Any] | None = None
        self._failed = False

    @contextlib.asynccontextmanager
    async def device(self) -> AsyncIterator[Device]:
        __tracebackhide__ = True
        self._failed = False
        device = self._device = await self._engines.open_device(self._name, **self._options)
        try:
            yield device
            if not self._failed:  # other fixtures may have queued work since the test ended
                await _finish(device)
        finally:
            self._device = None
            await device._lifecycle.close()

    @contextlib.contextmanager
    def blocking_device(self) -> Iterator[blocking.Device]:
        __tracebackhide__ = True
        device = self._device = self._engines.open_blocking_device(self._name, **self._options)
        try:
            yield device
            if not self._failed:
                blocking._wait(device, _finish(device))
        finally:
            self._device = None
            blocking._wait(device, device._lifecycle.close())

    def judged(self, test: Test) -> Test:
        """The test, made to fail itself for what it left behind, rather than its teardown."""

        @functools.wraps(test)
        async def run(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            try:
                result = await test(*args, **kwargs)
                if self._device:
                    await _finish(self._device)
            except BaseException as error:
                self._failed = True
                if self._device and isinstance(error, Exception):
                    await _explain(error, self._device._runtime)
                raise
            return result

        @functools.wraps(test)
        def run_blocking(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            try:
                result = test(*args, **kwargs)
                if self._device:
                    blocking._wait(self._device, _finish(self._device))
            except BaseException as error:
                self._failed = True
                if self._device and isinstance(error, Exception):
                    blocking._wait(self._device, _explain(error, self._device._runtime))
                raise
            return result

        return run if inspect.iscoroutinefunction(test) else run_blocking


async def _pause(runtime: Runtime) -> None:
    await runtime.loop.sleep(0.001)


async def _finish(device: BaseDevice[Any]) -> None:
    """Synchronizes, but gives up on work that is held back for good."""
    __tracebackhide__ = True
    runtime, scheduler = device._runtime, device._runtime.scheduler
    patience = runtime.options.timeout or _TIMEOUT
    pending, deadline = 0, 0.0
    while not runtime.closed and scheduler.pending:
        # What is on the device has a timeout of its own.
        lanes = scheduler.lanes.values()
        busy = scheduler.state is not State.RUNNING or any(lane.in_flight for lane in lanes)
        if busy or pending != scheduler.pending:
            pending, deadline = scheduler.pending, time.monotonic() + patience
        elif time.monotonic() > deadline:
            held = next(lane.first for lane in lanes if lane.first)
            raise ClosedError(
                f"the test ended, and {patience} s later {held.describe()} "
                "had not; set the signal that it waits for, or cancel() it"
            )
        await _pause(runtime)
        scheduler.poll()
    if not runtime.closed:
        await device._synchronize()
        await _await_recovery(runtime)


async def _await_recovery(runtime: Runtime) -> None:
    """The test that broke an engine pays for the next one."""
    deadline = time.monotonic() + _RECOVERY_SECONDS
    while runtime.scheduler.state is State.SUSPENDED and time.monotonic() < deadline:
        await _pause(runtime)


async def _explain(error: Exception, runtime: Runtime) -> None:
    """Adds what a reader of the report needs, and a traceback would not show."""
    await _await_recovery(runtime)
    runtime.scheduler.poll()
    errors = [*_family(error)]
    if (unreceived := runtime.scheduler.ledger.take_unreceived()) is not None:
        lines = [
            f"{type(unreceived).__name__}: {text_of(unreceived, str)}",
            *getattr(unreceived, "__notes__", ()),
        ]
        error.add_note("\n".join(["an operation also failed, and was never awaited:", *lines]))
        errors.append(unreceived)
    outputs = ((each.kernel, each.output) for each in errors if isinstance(each, KernelError))
    for kernel, output in dict.fromkeys(outputs):
        if output:
            error.add_note(quote_output(f"kernel {kernel}", output))


def _family(error: BaseException) -> Iterator[BaseException]:
    waiting, seen = [error], set()
    while waiting:
        if id(each := waiting.pop()) not in seen:
            seen.add(id(each))
            yield each
            waiting += filter(None, [each.__cause__, *getattr(each, "exceptions", ())])
