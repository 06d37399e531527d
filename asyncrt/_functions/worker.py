"""A thread of an engine that runs users' functions, one at a time, on a stream of its own."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
import socket
import sys
import threading
import time
import traceback
from types import CoroutineType
from typing import Any

from .._backends.protocol import Stream
from .._binding import native
from .._errors import ArgumentError, AsyncRTError, text_of
from . import forwarding, pickling
from .arrays import Memory, Place
from .imports import report_imports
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

_ffi, _ = native("core")
# After a job it spins for a quarter as long, within these bounds. That lets a loop which has itself
# just been woken come with the next, which a thread that has slept runs 5% more slowly.
_SHORTEST_SPIN_NS, _LONGEST_SPIN_NS = 400_000, 2_000_000
_ATOMS = {type(None), bool, int, float, str, bytes}
_NO_SIGNAL = int(socket.MSG_NOSIGNAL)
_ALIGNMENT = 64  # which a result's copy keeps


class _Outcome:
    """A result or an exception, pickled, and the memory that the program must have a copy of."""

    def __init__(self, place: Place, value: object, text: str | None = None) -> None:
        self.text = text
        self.blocks: list[list[int]] = []  # the start and end of each; views that overlap share one
        self.sizes: list[int] = []
        self.parts: list[tuple[int, int, int]] = []
        if type(value) in _ATOMS:
            self.body = pickle.dumps(value)
        else:
            pickler = pickling.Pickler(place)
            self.body, self._arrays = pickler.dumps(value), pickler.memory
            self._lay_out()

    def _lay_out(self) -> None:
        self.parts = [(0, 0, 0)] * len(self._arrays)
        for index, each in sorted(enumerate(self._arrays), key=lambda pair: pair[1].address):
            if not self.blocks or each.address >= self.blocks[-1][1]:
                self.blocks.append([each.address, each.address])
            block = self.blocks[-1]
            block[1] = max(block[1], each.address + each.size)
            offset = each.address - block[0] + block[0] % _ALIGNMENT
            self.parts[index] = len(self.blocks) - 1, offset, each.size
        self.sizes = [end - start + start % _ALIGNMENT for start, end in self.blocks]


class Worker:
    def __init__(
        self,
        connection: socket.socket,
        place: Place,
        stream: Stream | None,
        placed: dict[int, object],
        stacks: int | None,
    ) -> None:
        """`stacks` is the file for `faulthandler`, which only an isolated engine has."""
        self._connection, self._place, self._stream = connection, place, stream
        self._placed, self._stacks = placed, stacks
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

    def _do_a_job(self) -> None:
        head, body = self._receive()
        job, stream = Job._make(head[1:]), self._stream
        if self._stacks is not None:
            forwarding.send_through(self._tell)
        try:
            outcome = self._pickled(job, self._result(job, body))
        except BaseException as error:
            outcome = self._failure(job, error)
        fields, refusal = (outcome.text, outcome.sizes, outcome.parts), None
        needs_room = outcome.sizes and outcome.sizes != [size for _, size in job.spares]
        # The exception may be the library's word of a fault, after which nothing more is sent.
        if is_sent_ahead := needs_room or outcome.text is not None:
            self._tell((Kind.OUTCOME, *fields), outcome.body)
        try:
            if outcome.sizes:
                room = self._receive()[0][1] if needs_room else [x for x, _ in job.spares]
                for (start, end), address in zip(outcome.blocks, room, strict=False):
                    self._copy(address + start % _ALIGNMENT, start, end - start)
            if stream:
                stream.finish()
        except AsyncRTError as error:
            refusal = error
        if job.limit:
            faulthandler.cancel_dump_traceback_later()
        if job.key and (refusal or outcome.text is not None):
            self._placed.pop(job.key, None)
        self._report_imports()
        if is_sent_ahead:
            self._tell((Kind.DONE, refusal))
        else:
            self._tell((Kind.DONE, refusal, *fields), outcome.body)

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

    def _result(self, job: Job, body: Body) -> object:
        if job.limit:
            self._limit(LOADING_SECONDS)
        if job.paths:
            folder, sys.path[:] = job.paths
            with contextlib.suppress(OSError):
                os.chdir(folder)
        if self._stream and self._current:
            self._stream.begin(job.events)
            self._current.set()
        try:
            memory = [Memory(address, size, None) for address, size in job.memory]
            function, args = pickling.loads(body, memory, self._placed)
        except Exception as error:
            raise ArgumentError(
                f"the engine cannot unpickle {job.name}() and its arguments: {text_of(error)}"
            ) from error
        self._report_imports()
        if job.limit:
            self._limit(job.limit)
        if job.is_timed:
            self._tell((Kind.STARTED, time.monotonic_ns()))
        result = function(*args)
        if isinstance(result, CoroutineType):
            result.close()
            message = f"{job.name}() returned a coroutine, but the engine runs plain functions"
            raise ArgumentError(message, parameter="function")
        if job.key is None:
            return result
        self._placed[job.key] = result
        return None

    def _pickled(self, job: Job, result: object) -> _Outcome:
        try:
            return _Outcome(self._place, result)
        except Exception as error:
            message = f"the result of {job.name}() cannot be pickled: {text_of(error, str)}"
            raise ArgumentError(message, parameter="function") from error

    def _failure(self, job: Job, error: BaseException) -> _Outcome:
        calls = error.__traceback__
        while calls and calls.tb_frame.f_globals is globals():
            calls = calls.tb_next
        error.with_traceback(calls)
        # The first would end an await as if it were a result, and the others would end the program.
        if isinstance(error, StopIteration) or not isinstance(error, Exception):
            cause, error = error, RuntimeError(f"{job.name}() raised {text_of(error)}")
            error.__cause__ = cause
        text = "".join(traceback.format_exception(error)).rstrip()
        with contextlib.suppress(Exception):
            return _Outcome(self._place, error, text)
        try:  # without its chain, in which the obstacle may be
            error.__cause__ = error.__context__ = None
            error.add_note(f"in the engine:\n{text}")
            return _Outcome(self._place, error, text)
        except Exception as obstacle:
            message = f"{job.name}() raised {text_of(error)}, which cannot be pickled: {obstacle}"
        (stand_in := ArgumentError(message, parameter="function")).add_note(text)
        return _Outcome(self._place, stand_in, text)
