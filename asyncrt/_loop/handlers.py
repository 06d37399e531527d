"""Runs a user's function in one of our tasks, and decides whose problem its exception is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._interrupts import run_interruptibly
from .._tracebacks import lines_of, traceback_of
from .base import Loop

_Error = TypeVar("_Error", bound=BaseException)


async def run_handler(
    loop: Loop, function: Callable[..., Any], args: tuple[Any, ...], series: object | None = None
) -> Any:
    coroutine = loop.call_user(function, args, series)
    try:
        return await run_interruptibly(coroutine)
    except BaseException as error:
        coroutine.close()  # Ctrl-C may have come before its first step
        if _has(error, KeyboardInterrupt):
            bare = error if isinstance(error, KeyboardInterrupt) else KeyboardInterrupt()
            loop.pass_on_interrupt(bare)
            raise RuntimeError("the function was interrupted") from error
        if _has(error, SystemExit):
            raise RuntimeError("the function tried to exit the program") from error
        if loop.is_stray_cancellation(error):
            raise RuntimeError("the function awaited something that was cancelled") from error
        raise


def ends_the_task(loop: Loop, error: BaseException) -> bool:
    """Any other exception of a user's function is only that function's failure."""
    return _has(error, (loop.cancelled, KeyboardInterrupt, GeneratorExit))


def _has(
    error: BaseException, kinds: type[BaseException] | tuple[type[BaseException], ...]
) -> bool:
    """By itself or in a group, as it comes out of a nursery."""
    return BaseExceptionGroup("", [error]).subgroup(kinds) is not None


def shed_frames(error: _Error) -> _Error:
    """Keeps the lines of a traceback, but not its variables, which may be buffers.

    Clearing the real frames would leave their closures, and close any that is suspended.
    """
    waiting: list[BaseException | None] = [error]
    seen = set()
    while waiting:
        if (each := waiting.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            lines = traceback_of(lines_of(each.__traceback__))
            each.with_traceback(lines)  # a frozen dataclass allows this
            waiting += each.__cause__, each.__context__
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return error
