"""Opening a device, its two tasks, and every way in which it closes."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator

import trio

from .._engine.control import Control, Doorbell, lib
from .._engine.hosting import ChildEngine, EngineDiedError, LocalEngine
from .._errors import DeviceUnavailableError
from .._loop import Event, Loop
from .launch import KernelWork
from .runtime import Options, Runtime

logger = logging.getLogger("asyncrt")

GRACE_SECONDS = 1.0
# While tasks keep going to sleep on operations that keep finishing, the signal task polls between
# their turns, which spares each batch a trip through the watcher. It stops after this long without.
# It also polls when the watcher has woken it early, until this long after the wait's forecast end.
_LINGER_NS = 100_000
# Likewise while one queue's completions keep starting another's work, for the device idles until
# the host has passed each on. With 0.7 ms stages, sleeping cost a pipeline a tenth of its speed.
_RELAY_NS = 1_000_000

_open: set[Lifecycle] = set()
_abandoned: list[object] = []  # devices whose kernels could not be stopped, with all their memory


class Lifecycle:
    def __init__(self, options: Options, loop: Loop, control: Control | None = None) -> None:
        self.runtime = Runtime(options, loop, control)
        self._cancel_tasks: list[Callable[[], object]] = []
        self._closed = Event(loop)
        _open.add(self)

    async def open(self) -> None:
        runtime = self.runtime
        try:
            engine = runtime.supervisor.spawn()
            if isinstance(engine, ChildEngine):
                await runtime.supervisor.bring_up(engine)
            else:  # to the end even if cancelled: a driver that is still opening cannot be closed
                await runtime.loop.shielded(lambda: runtime.supervisor.bring_up(engine))
            self._cancel_tasks = [
                runtime.loop.spawn(self._serve_signals, "asyncrt-signals"),
                runtime.loop.spawn(self._serve_exceptions, "asyncrt-exceptions"),
            ]
            await runtime.host_pool.allocate(1)  # so that the first transfer finds staging
            if runtime.profiler:
                await runtime.profiler.calibrate()
        except BaseException as error:
            await self.close()
            if not isinstance(error, EngineDiedError | OSError):
                raise
            child = runtime.supervisor.engine
            reason = str(error)
            if isinstance(child, ChildEngine):
                reason = "\n  ".join([f"it {child.ending}", *child.last_words[-5:]])
            message = f"the engine of {runtime.name} cannot start: {reason}"
            raise DeviceUnavailableError(message) from error

    async def _await_bell(self, bell: Doorbell, arm: Callable[[object], None]) -> bool:
        """False once the device is closing."""
        if not self.runtime.closed:
            arm(self.runtime.control.client)
            with contextlib.suppress(trio.ClosedResourceError):
                await self.runtime.loop.wait_readable(bell.number)
        if not self.runtime.closed:
            bell.clear()
        return not self.runtime.closed

    async def _serve_signals(self) -> None:
        runtime, control = self.runtime, self.runtime.control
        with self._losing_the_device_on_a_crash():
            while await self._await_bell(control.signal_bell, lib.asyncrt_client_arm_signals):
                forecast = lib.asyncrt_client_forecast(control.client) * runtime.may_linger
                linger_until = forecast + _LINGER_NS
                while not runtime.closed:
                    if lib.asyncrt_client_take_signals(control.client):
                        runtime.signals.resolve_lent()
                        runtime.proceed()
                    progress = False
                    for index in control.finished_lanes():
                        if lane := runtime.lanes.get(index):
                            retired = lane.collect()
                            progress |= retired > 0
                            if retired > 64:
                                await runtime.loop.checkpoint()
                                if runtime.closed:
                                    return
                    now = time.monotonic_ns()
                    if progress and runtime.may_linger:
                        if runtime.relayed:
                            linger_until = now + _RELAY_NS
                        elif runtime.sleepers_came:
                            linger_until = max(linger_until, now + _LINGER_NS)
                        runtime.sleepers_came = runtime.relayed = False
                    if now >= linger_until or not runtime.pending:
                        break
                    await runtime.loop.checkpoint()

    async def _serve_exceptions(self) -> None:
        runtime, control = self.runtime, self.runtime.control
        try:
            with self._losing_the_device_on_a_crash():
                arm = lib.asyncrt_client_arm_exceptions
                while await self._await_bell(control.exception_bell, arm):
                    runtime.mail.deliver()
                    await runtime.recovery.check()
        finally:
            if not runtime.closed and not runtime.lost:  # the loop is ending, with the device open
                await self.close()

    @contextlib.contextmanager
    def _losing_the_device_on_a_crash(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.runtime.closed:  # nothing would ever complete again
                self.runtime.recovery.lose(f"of an internal error: {error!r}", error)
            raise

    async def close(self, reason: BaseException | None = None) -> None:
        """Stops all work. It needs neither of the two tasks, which the loop may have cancelled."""
        loop = self.runtime.loop
        if self.runtime.closed:
            if not self._closed.is_set:
                await loop.shielded(self._closed.wait)
            return
        with self.runtime.signals.lock:
            self.runtime.closed, self.runtime.express = True, None
        await loop.shielded(lambda: self._shut_down(reason))

    @trio.lowlevel.enable_ki_protection
    async def _shut_down(self, reason: BaseException | None) -> None:
        runtime, control = self.runtime, self.runtime.control
        deadline = time.monotonic() + GRACE_SECONDS
        # The callbacks run last to first, and every one runs even if another fails.
        async with contextlib.AsyncExitStack() as steps:
            steps.callback(self._closed.set)
            steps.callback(_open.discard, self)
            steps.callback(runtime.ledger.log_unreceived)
            steps.callback(runtime.ledger.end_feeds)
            steps.callback(self._let_go)
            steps.push_async_callback(lambda: self._stop_engine(deadline))
            for cancel in self._cancel_tasks:
                cancel()
            runtime.loop.forget(control.signal_bell.number)
            runtime.loop.forget(control.exception_bell.number)
            runtime.supervisor.announce()
            self._call_off_work()
            deadline = time.monotonic() + GRACE_SECONDS  # anew, since a long backlog takes a while
            while self._is_running() and time.monotonic() < deadline:
                await runtime.loop.in_thread(time.sleep, 0.001)
                runtime.mail.deliver()
                runtime.collect()
            self._name_stragglers(reason)

    def _call_off_work(self) -> None:
        runtime = self.runtime
        runtime.collect()
        for lane in list(runtime.lanes.values()):
            lane.call_off(runtime.name)
        runtime.signals.fail_waits(lambda work: runtime.closed_error())
        runtime.proceed()

    def _is_running(self) -> bool:
        runtime, engine = self.runtime, self.runtime.supervisor.engine
        if any(lane.step for lane in runtime.lanes.values()):
            return True
        alive = engine and not (runtime.paused or engine.ending or runtime.control.fault())
        return bool(alive) and any(lane.flight for lane in runtime.lanes.values())

    def _name_stragglers(self, reason: BaseException | None) -> None:
        runtime = self.runtime
        for lane in runtime.lanes.values():
            if not runtime.control.fault() and isinstance(work := lane.running(), KernelWork):
                fate = "stopped" if runtime.options.isolated else "abandoned"
                message = f"{work.describe()} was still running when {runtime.name} closed: {fate}"
                logger.warning("%s", message)
                if isinstance(reason, Exception | KeyboardInterrupt):
                    reason.add_note(message)

    async def _stop_engine(self, deadline: float) -> None:
        runtime, supervisor = self.runtime, self.runtime.supervisor
        engine = supervisor.engine
        runtime.paused = True
        runtime.control.halt()
        try:
            for child in supervisor.children():
                child.kill()
                await runtime.loop.in_thread(child.wait)
            if runtime.control.fault() and not runtime.lost:
                runtime.recovery.blame([], supervisor.core_dump)
        finally:
            runtime.recovery.fail_everything(lambda work: runtime.closed_error())
        if isinstance(engine, LocalEngine) and supervisor.opened:
            await self._close_driver(engine, deadline)

    async def _close_driver(self, engine: LocalEngine, deadline: float) -> None:
        runtime = self.runtime
        slabs = [slab for pool in runtime.pools for slab in pool.slabs]
        if runtime.abandoned or runtime.lost:
            # Freeing would wait for the kernel, or pull memory from under it.
            _abandoned.append((runtime, runtime.abandoned, slabs))
            runtime.abandoned = []
            threading.Thread(target=engine.server.stop, daemon=True).start()
            return
        lent = {each.block.slab for each in runtime.device_pool.exports() if each.block}
        for slab in lent:
            weakref.finalize(slab, _release_later, engine, slab.address, slab.size).atexit = False

        def close(*must_stay_mapped: object) -> None:
            engine.close(kept=[(slab.address, slab.size) for slab in lent])

        # Freeing also waits for other libraries' kernels. If they are slow it finishes by itself.
        closer = threading.Thread(target=close, args=(slabs, runtime.control.mapping), daemon=True)
        closer.start()
        await runtime.loop.in_thread(
            closer.join, max(deadline - time.monotonic(), GRACE_SECONDS / 2)
        )

    def _let_go(self) -> None:
        runtime = self.runtime
        runtime.abandoned = []
        runtime.control.stop_watching()
        runtime.control.close_descriptors()
        runtime.modules.abandon()
        for pool in runtime.pools:
            pool.abandon()

    def at_exit(self) -> None:
        self.runtime.control.halt()
        for child in self.runtime.supervisor.children():
            child.kill()
            child.wait()
        self.runtime.ledger.log_unreceived()

    def in_forked_child(self) -> None:
        runtime = self.runtime
        runtime.closed = runtime.forked = True
        runtime.express = None
        runtime.signals.lock = threading.RLock()
        for child in runtime.supervisor.children():
            child.disown()


def _release_later(engine: LocalEngine, address: int, size: int) -> None:
    trio.lowlevel.start_thread_soon(lambda: engine.server.release(address, size), lambda _: None)


@atexit.register
def _at_exit() -> None:
    while _open:
        _open.pop().at_exit()


def _after_fork() -> None:
    while _open:
        _abandoned.append(lifecycle := _open.pop())
        lifecycle.in_forked_child()


os.register_at_fork(after_in_child=_after_fork)
