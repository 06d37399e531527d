"""What drives the scheduler, and the few things that this needs of trio and of asyncio."""

from __future__ import annotations

import asyncio

import trio

from .asyncio_loop import AsyncioLoop
from .base import Event, Loop, Parked
from .trio_loop import TrioLoop

__all__ = ["Event", "Loop", "Parked", "current_loop"]


def current_loop() -> Loop:
    if trio.lowlevel.in_trio_task():
        return TrioLoop()
    try:
        return AsyncioLoop(asyncio.get_running_loop())
    except RuntimeError:
        raise RuntimeError("asyncrt needs a running trio or asyncio event loop") from None
