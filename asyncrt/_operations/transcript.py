"""All that one launch tells the host as it runs: output, failures and hostcalls."""

from __future__ import annotations

import codecs
import logging
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from .._engine.control import Control, Message, lib
from .._loop.handlers import ends_the_task, run_handler, shed_frames
from .._messages import payloads
from .._resources.programs import Program
from .._scheduler.work import Work

MAX_OUTPUT_BYTES = 16 << 20  # of one launch
# Handlers that start in one turn of the loop. Thousands of tasks at once would set off Python's
# full collections, at 20 to 50 ms each.
_HANDLERS_PER_TURN = 32
_Where = dict[str, Any]

logger = logging.getLogger("asyncrt")


def turn_away(control: Control, message: Message) -> None:
    """For a message of no launch: releases a thread of a kernel that was abandoned."""
    if message.kind == lib.ASYNCRT_MESSAGE_HOSTCALL:
        try:
            call = payloads.decode_hostcall(message.payload)
        except ValueError:
            logger.debug("ignored a garbled message")
        else:
            control.answer(call.mailbox, call.token, None)


def _where(place: list[int]) -> _Where:
    return {"block": tuple(place[:3]), "thread": tuple(place[3:])}


class Transcript:
    def __init__(self, program: Program) -> None:
        self._program, self._runtime = program, program.runtime
        self.assertion: tuple[tuple[str, str, int], _Where] | None = None
        self.raised: tuple[tuple[int, str], _Where] | None = None
        self.hostcall_failure: tuple[tuple[str, BaseException], _Where] | None = None
        self.failed_calls = 0
        self.stranded = self.garbled = False
        self._handlers: dict[int, Callable[[], object]] = {}  # how to cancel each, by mailbox
        self._calls: deque[tuple[Any, ...]] = deque()  # with no task yet: a payload, then a place
        self._starting = 0  # tasks that have not had their first turn
        self._doomed = 0  # the first so many of `_calls` have been cancelled
        self._echo = program.runtime.options.echo
        self._output = bytearray()
        self._lost = self._echoed = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def hear(self, launch: Work, message: Message) -> None:
        try:
            if message.kind == lib.ASYNCRT_MESSAGE_PRINT:
                self._add(*payloads.decode_print(message.payload))
            elif message.kind == lib.ASYNCRT_MESSAGE_HOSTCALL:
                self._calls.append((message.payload, *message.place))
                self._start_handlers(launch)
            elif message.kind == lib.ASYNCRT_MESSAGE_ASSERT:
                self.assertion = payloads.decode_assert(message.payload), _where(message.place)
            elif message.kind == lib.ASYNCRT_MESSAGE_RAISE:
                self.raised = payloads.decode_raise(message.payload), _where(message.place)
            elif message.kind == lib.ASYNCRT_MESSAGE_STRANDED:
                self.stranded = True
            else:
                self.garbled = True
        except ValueError:
            self.garbled = True

    def _add(self, text: bytes, lost: int) -> None:
        room = MAX_OUTPUT_BYTES - len(self._output)
        self._output += text[:room]
        self._lost += lost + len(text[room:])

    def _loss(self) -> str:
        if not self._lost:
            return ""
        new_line = "" if self._output.endswith(b"\n") else "\n"
        return f"{new_line}[asyncrt: {self._lost} more bytes of output were dropped]\n"

    def text(self) -> str:
        return self._output.decode(errors="replace") + self._loss()

    def echo(self, final: bool = False) -> None:
        if self._echo and (final or self._echoed < len(self._output)):
            text = self._decoder.decode(self._output[self._echoed :], final)
            self._echoed = len(self._output)
            try:
                print(text + (self._loss() if final else ""), end="", file=sys.stdout)
            except Exception as error:  # a broken stdout must not fail an unrelated awaiter
                self._echo = False
                logger.warning("a kernel's output could not be echoed: %r", error)

    def close(self) -> None:
        if self._output or self._lost:
            self.echo(final=True)
        self.cancel_handlers()

    def cancel_handlers(self) -> None:
        self._doomed = len(self._calls)
        for cancel in list(self._handlers.values()):
            cancel()

    def _start_handlers(self, launch: Work) -> None:
        while self._calls and self._starting < _HANDLERS_PER_TURN:
            payload, *place = self._calls.popleft()
            doomed, self._doomed = self._doomed, max(self._doomed - 1, 0)
            try:
                call = payloads.decode_hostcall(payload)
            except ValueError:
                self.garbled = True
                continue
            self._start_handler(launch, call, _where(place))
            self._starting += 1
            if doomed:
                self._handlers[call.mailbox]()

    def _start_handler(self, launch: Work, call: payloads.Hostcall, where: _Where) -> None:
        runtime = self._runtime

        async def handle() -> None:
            value, problem = None, None
            try:
                self._starting -= 1
                self._start_handlers(launch)
                if runtime.closed or launch.done:
                    return
                handler = self._program.handler(call.name)
                value = call.encode(await run_handler(runtime.loop, handler, call.arguments))
            except BaseException as error:
                if ends_the_task(runtime.loop, error):
                    raise
                problem = shed_frames(error)
            finally:
                self._handlers.pop(call.mailbox, None)
                if value is None and launch.sequence and launch.lane:
                    runtime.control.status(launch.lane.index, launch.sequence).hostcall_failed = 1
                    self.failed_calls += 1
                    problem = runtime.scheduler.closed_error() if problem is None else problem
                    self.hostcall_failure = self.hostcall_failure or ((call.name, problem), where)
                # After a recovery the mailbox may be another thread's.
                if launch.sequence or runtime.scheduler.loss:
                    runtime.control.answer(call.mailbox, call.token, value)

        self._handlers[call.mailbox] = runtime.loop.spawn(handle, "asyncrt-hostcall")
