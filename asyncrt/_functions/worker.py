"""A thread of an engine that runs users' functions, one at a time, on a stream of its own."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import socket
import threading
import time
from types import CoroutineType
from typing import Any

from .._backends.protocol import Stream
from .._binding import native
from .._errors import ArgumentError, AsyncRTError, text_of
from .._ranges import ALIGNMENT
from . import forwarding, pickling
from .arrays import Place
from .imports import report_imports
from .leases import Leases, Memory
from .libraries import CurrentStream
from .messages import (
    LOADING_SECONDS,
    RECEIVED_BYTES,
    Body,
    Job,
    Kind,
    Reader,
    header,
    spin_until_readable,
)
from .replies import Reply, reply_of_exception, reply_of_result

_ffi, _ = native("core")
# After a job it spins for a quarter as long, within these bounds. That lets a loop which has itself
# just been woken come with the next, and find this thread still on its core.
_SHORTEST_SPIN_NS, _LONGEST_SPIN_NS = 400_000, 2_000_000
_NOTICEABLE_NS = 20_000_000
_NO_SIGNAL = int(socket.MSG_NOSIGNAL)


class Worker:
    def __init__(
        self,
        connection: socket.socket,
        place: Place,
        stream: Stream | None,
        placed: dict[int, object],
        leases: Leases,
        stacks: int | None,
    ) -> None:
        """`stacks` is the file for `faulthandler`, which only an isolated engine has."""
        self._connection, self._place, self._stream = connection, place, stream
        self._placed, self._leases, self._stacks = placed, leases, stacks
        self._process = os.getpid()
        self._clock_ns = 0  # from when a timeout counts, while one does
        self._reader, self._sending = Reader(), threading.RLock()
        self._received_ns = time.monotonic_ns()
        self._may_spin = len(os.sched_getaffinity(0)) > 1

    def serve(self) -> None:
        stream = self._stream
        self._current = CurrentStream(stream.handle, self._place[1]) if stream else None
        with self._connection, contextlib.suppress(EOFError, OSError):
            while True:
                self._do_a_job()
        if stream:
            stream.release()

    def _receive(self) -> tuple[tuple[Any, ...], Body]:
        while (message := self._reader.pop()) is None:
            if self._may_spin:
                worked = time.monotonic_ns() - self._received_ns
                patience = min(max(worked // 4, _SHORTEST_SPIN_NS), _LONGEST_SPIN_NS)
                spin_until_readable(self._connection.fileno(), patience, self._stacks is None)
            if not (data := self._connection.recv(RECEIVED_BYTES)):
                raise EOFError
            self._reader.received += data
            self._received_ns = time.monotonic_ns()
        return message

    def _tell(self, head: tuple[Any, ...], body: bytes = b"") -> None:
        data = header(head, len(body)) + body
        with self._sending:
            self._connection.sendall(data, _NO_SIGNAL)

    def _forward(self, head: tuple[Any, ...], body: bytes) -> None:
        """Time spent waiting for the program to read does not count towards a timeout."""
        start = time.monotonic_ns()
        self._tell(head, body)
        with self._sending:
            if self._clock_ns and (waited := time.monotonic_ns() - start) > _NOTICEABLE_NS:
                self._set_clock(self._clock_ns + waited)

    def _set_clock(self, start_ns: int) -> None:
        with self._sending:
            self._clock_ns = start_ns
            self._tell((Kind.CLOCK, start_ns))

    def _do_a_job(self) -> None:
        head, body = self._receive()
        job, refusal = Job._make(head[1:]), None
        lent = self._leases.lend(job.memory)
        reply = self._reply(job, body, lent)
        outcome: tuple[Any, ...] = ()
        needs_room = reply.sizes and reply.sizes != [size for _, size in job.spares]
        is_large = len(reply.body) > RECEIVED_BYTES
        try:
            if job.is_timed and (needs_room or is_large):  # so it will wait for the program
                self._finish()
                self._set_clock(0)
            # An exception may be the library's word of a fault, after which nothing more is sent.
            if needs_room or reply.text is not None:
                self._tell((Kind.OUTCOME, reply.text, reply.sizes, reply.parts), reply.body)
            else:
                outcome = reply.text, reply.sizes, reply.parts
            if reply.sizes:
                room = self._receive()[0][1] if needs_room else [x for x, _ in job.spares]
                for source, address in zip(reply.ranges, room, strict=False):
                    self._copy(address + source.start % ALIGNMENT, source.start, len(source))
            self._finish()
        except AsyncRTError as error:
            refusal = error
        if job.limit:
            faulthandler.cancel_dump_traceback_later()
        if job.key and (refusal or reply.text is not None):
            self._placed.pop(job.key, None)
        self._report_imports()
        reply.arrays = ()
        if job.is_timed:
            with self._sending:
                self._clock_ns = 0
        leases = self._leases.settle([] if job.key else lent)  # a placement keeps its own
        self._tell((Kind.DONE, refusal, *leases, *outcome), reply.body if outcome else b"")

    def _reply(self, job: Job, body: Body, lent: list[Memory]) -> Reply:
        if self._stacks is not None:
            forwarding.send_through(self._forward)
        try:
            result = self._call(job, body, lent)
            _end_if_forked(self._process, 0)
            return reply_of_result(self._place, job.name, result)
        except BaseException as error:
            code = (error.code or 0) if isinstance(error, SystemExit) else 1
            _end_if_forked(self._process, code if isinstance(code, int) else 1)
            return reply_of_exception(self._place, job.name, error)

    def _finish(self) -> None:
        if self._stream:
            self._stream.finish()

    def _copy(self, to: int, source: int, size: int) -> None:
        if self._stream:
            self._stream.copy(to, source, size)
        else:
            _ffi.memmove(_ffi.cast("char *", to), _ffi.cast("char *", source), size)

    def _report_imports(self) -> None:
        if self._stacks is not None and (names := report_imports()):
            self._tell((Kind.IMPORTED, names))

    def _limit(self, seconds: float) -> None:
        assert self._stacks is not None
        faulthandler.dump_traceback_later(seconds, exit=True, file=self._stacks)

    def _call(self, job: Job, body: Body, lent: list[Memory]) -> object:
        if job.limit:
            self._limit(LOADING_SECONDS)
        if job.surroundings:
            forwarding.adopt(*job.surroundings)
        if self._stream and self._current:
            self._stream.begin(job.events)
            self._current.set()
        try:
            function, args = pickling.loads(body, lent, self._placed)
        except Exception as error:
            raise ArgumentError(
                f"the engine cannot unpickle {job.name}() and its arguments: {text_of(error)}"
            ) from error
        self._report_imports()
        if job.limit:
            self._limit(job.limit)
        if job.is_timed:
            self._set_clock(time.monotonic_ns())
        result = function(*args)
        if isinstance(result, CoroutineType):
            result.close()
            message = f"{job.name}() returned a coroutine, but the engine runs plain functions"
            raise ArgumentError(message, parameter="function")
        if job.key is None:
            return result
        self._placed[job.key] = result
        return None


def _end_if_forked(process: int, status: int) -> None:
    """A child that the function has forked must not answer as a second worker."""
    if os.getpid() != process:
        os._exit(status)
