"""Prints kernels' output so that a full pipe does not outlast Ctrl-C."""

from __future__ import annotations

import contextlib
import io
import logging
import select
import signal
import sys
import threading

from .._interrupts import interruptible
from .._scheduler.native import holds_lock, holds_up_ctrl_c

_PIECE = select.PIPE_BUF // 4  # characters, which a pipe with any room takes whole
_LOOK_MILLISECONDS = 50

logger = logging.getLogger("asyncrt")


@interruptible
def _print_interruptibly(text: str, to: str) -> None:
    """Ctrl-C reaches only the main thread. So another, while it has the lock of blocking devices,
    writes no more than there is room for, and gives up when the main thread needs the lock."""
    stream, room = getattr(sys, to), None
    if holds_lock() and threading.current_thread() is not threading.main_thread():
        room = _watch(stream)
    if room is None:
        print(text, end="", file=stream)
        return
    for start in range(0, len(text), _PIECE):
        while not room.poll(_LOOK_MILLISECONDS):
            if holds_up_ctrl_c():
                raise InterruptedError(f"Ctrl-C came while {to} was full")
        print(text[start : start + _PIECE], end="", file=stream, flush=True)


def echo(text: str, to: str = "stdout") -> bool:
    """From within the scheduler. Returns whether more can be printed."""
    try:
        _print_interruptibly(text, to)
    except KeyboardInterrupt:  # a full pipe must not outlast Ctrl-C
        signal.raise_signal(signal.SIGINT)  # for when the scheduler is done
    except Exception as error:  # a broken stdout must not fail an unrelated awaiter
        logger.warning("a kernel's output could not be echoed: %r", error)
    else:
        return True
    return False


def _watch(stream: object) -> select.poll | None:
    """Only a plain file. A notebook's stream has a descriptor too, but writes elsewhere."""
    with contextlib.suppress(io.UnsupportedOperation):
        if isinstance(stream, io.TextIOWrapper):
            (room := select.poll()).register(stream, select.POLLOUT)
            return room
    return None
