"""Where an engine runs: in this process, or in a child."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._backends.evidence import DumpStage
from . import wire
from .dumps import Dump
from .server import Server, remove_scratch

logger = logging.getLogger("asyncrt.engine")

# Without `site` the child starts sooner; it is handed the program's own search path instead.
_BOOTSTRAP = """
import sys
sys.path[:] = sys.argv[3:]
from asyncrt._engine.child import main
main(sys.argv[2], *map(int, sys.argv[1].split()))
"""
_LONGEST_LINE, _KEPT_LINES = 65536, 1000


class EngineDiedError(Exception):
    """The engine ended before it answered."""


class LocalEngine:
    ending: str | None = None
    dump: Dump | None = None
    scratch = ""

    def __init__(self) -> None:
        self.server = Server()
        self._closing, self._requests = False, 0
        self._changed = threading.Condition()

    def request(self, name: str, *args: object) -> Any:
        """Calls a method of `Server`. Blocks."""
        with self._changed:
            if self._closing:
                raise EngineDiedError
            self._requests += 1
        try:
            return getattr(self.server, name)(*args)
        finally:
            with self._changed:
                self._requests -= 1
                self._changed.notify_all()

    def close(self, kept: list[tuple[int, int]]) -> None:
        """Blocks. Requests that are under way end first, so what they acquire is given back too."""
        self.server.stop()
        with self._changed:
            self._closing = True
            self._changed.wait_for(lambda: not self._requests)
        self.server.close(kept)


class ChildEngine:
    def __init__(
        self,
        descriptors: tuple[int, ...],
        cores: frozenset[int],
        on_trouble: Callable[[], None],
        dump: Dump | None = None,
        scratch: str = "",
    ) -> None:
        """`on_trouble` is called, on another thread, as it begins to dump core and once it ends.

        `scratch` is a folder that it may create.
        """
        self.ending: str | None = None  # how the process ended, once it has
        self.dump, self.scratch, self._on_trouble = dump, scratch, on_trouble
        self._lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._lock = threading.Lock()  # between sending on the lifeline and closing it
        self._lifeline, theirs = _socket_pair()
        paths = [*map(os.path.abspath, sys.path), str(Path(__file__).parents[2])]
        numbers = " ".join(map(str, [theirs.fileno(), *cores]))
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._lifeline.close)
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-P", "-u", "-c", _BOOTSTRAP, numbers, scratch, *paths],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=(theirs.fileno(), *descriptors, *(dump.inherited if dump else ())),
                process_group=0,  # so that Ctrl-C reaches only the program
            )
            on_failure.pop_all()
        logger.debug("engine %d started", self._process.pid)
        self._reaper = threading.Thread(target=self._reap, name="asyncrt-reaper", daemon=True)
        try:
            self._reaper.start()
        except RuntimeError as error:
            self.kill()
            self._reap()
            raise OSError(errno.EAGAIN, str(error)) from error

    def _reap(self) -> None:
        """Logs what the engine prints, a line at a time, until it ends."""
        assert self._process.stdout
        levels = logging.getLevelNamesMapping()
        with self._process.stdout as output:
            while raw := output.readline(_LONGEST_LINE):
                line = raw.decode(errors="replace").rstrip()
                self._lines.append(line)
                level = levels.get(line.partition(" ")[0], logging.INFO)
                if stage := self.dump and self.dump.hear(line):
                    level = logging.DEBUG if stage is DumpStage.UNDER_WAY else level
                    if stage is DumpStage.BEGUN:
                        self._on_trouble()
                logger.log(level, "engine %d: %s", self._process.pid, line)
        code = self._process.wait()
        with self._lock:
            self._lifeline.close()
        remove_scratch(self.scratch)
        self.ending = (
            f"exited with status {code}"
            if code >= 0
            else f"was ended by signal {-code} ({signal.strsignal(-code)})"
        )
        logger.debug("engine %d %s", self._process.pid, self.ending)
        if self.dump:
            self.dump.note_death()
        self._on_trouble()

    @property
    def last_words(self) -> list[str]:
        return list(self._lines)

    def request(self, name: str, *args: object, timeout: float | None = None) -> Any:
        """Calls a method of the child's `Server`. Blocks. A child that is too slow is killed."""
        ours, theirs = _socket_pair()
        ours.settimeout(timeout)
        try:
            with ours:
                with theirs, self._lock:
                    socket.send_fds(self._lifeline, [b"\0"], [theirs.fileno()])
                wire.send(ours, (name, args))
                result, refusal = wire.receive(ours)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            self.kill()  # one that cannot be talked to is as good as dead
            raise EngineDiedError from error
        if refusal:
            raise refusal
        return result

    def is_alive(self) -> bool:
        return self._reaper.is_alive()

    def kill(self) -> None:
        self._process.kill()

    def wait(self) -> None:
        """Blocks until the process, and with it every kernel that it ran, has ended."""
        self._reaper.join()

    def disown(self) -> None:
        """In a forked child: the engine must still notice when the real program has gone."""
        self._lifeline.close()
        self._process.returncode = 0


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)  # whatever default timeout the program has set
    return pair
