"""Puts Ctrl-C off while state is being changed: see bindings/scheduler/interrupts.c."""

from __future__ import annotations

import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar, cast

from trio.lowlevel import disable_ki_protection, enable_ki_protection

from ._binding import extension

_T = TypeVar("_T")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_Deferrer = extension("scheduler").Deferrer
extension("scheduler").note_main_thread(threading.main_thread().ident)


def uninterruptible(function: _Function) -> _Function:
    """Ctrl-C during this plain function is raised once the outermost such function has returned."""
    deferrer = _Deferrer(enable_ki_protection(function), True, None)
    return cast(_Function, functools.update_wrapper(deferrer, function))


def interruptible(function: _Function) -> _Function:
    """For what may block, within an `uninterruptible` function. That must catch the interrupt."""
    return cast(_Function, _Deferrer(disable_ki_protection(function), False, None))


class _Steps:
    """Drives a coroutine. Its methods are slots, so that no Python runs outside the deferral."""

    __slots__ = ("__next__", "close", "send", "throw")

    def __init__(
        self,
        coroutine: Coroutine[Any, Any, Any],
        defers: bool,
        instead_of_none: Callable[[], object] | None = None,
    ) -> None:
        self.send = _Deferrer(coroutine.send, defers, instead_of_none)
        self.throw = _Deferrer(coroutine.throw, defers, instead_of_none)
        self.__next__, self.close = functools.partial(self.send, None), coroutine.close

    def __await__(self) -> Any:
        return self


def uninterrupted(
    coroutine: Coroutine[Any, Any, _T], instead_of_none: Callable[[], object] | None = None
) -> Coroutine[Any, Any, _T]:
    """Ctrl-C is put off until the coroutine next sleeps. If it then yields `None`, the loop gets
    the result of `instead_of_none`."""
    return cast(Coroutine[Any, Any, _T], _Steps(coroutine, True, instead_of_none))


@enable_ki_protection
async def run_uninterrupted(function: Callable[[], Awaitable[_T]]) -> _T:
    """The same for an async function."""

    async def run() -> _T:
        return await function()

    return await uninterrupted(run())


@disable_ki_protection
async def run_interruptibly(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """For a user's code within `run_uninterrupted`."""
    return cast(_T, await _Steps(coroutine, defers=False))
