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
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import wire
from .server import Server

logger = logging.getLogger("asyncrt.engine")

# Without `site` the child starts sooner; it is handed the program's own search path instead.
_BOOTSTRAP = """
import sys
sys.path[:] = sys.argv[2:]
from asyncrt._engine.child import main
main(*map(int, sys.argv[1].split()))
"""
_LONGEST_LINE = 65536


class EngineDiedError(Exception):
    """The engine ended before it answered."""


class LocalEngine:
    ending: str | None = None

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
        self, descriptors: tuple[int, ...], cores: frozenset[int], on_death: Callable[[], None]
    ) -> None:
        self.ending: str | None = None  # how the process ended, once it has
        self.last_words: list[str] = []
        self._on_death = on_death
        self._lock = threading.Lock()  # between sending on the lifeline and closing it
        self._lifeline, theirs = _socket_pair()
        paths = [*map(os.path.abspath, sys.path), str(Path(__file__).parents[2])]
        numbers = " ".join(map(str, [theirs.fileno(), *cores]))
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._lifeline.close)
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-P", "-u", "-c", _BOOTSTRAP, numbers, *paths],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=(theirs.fileno(), *descriptors),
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
                self.last_words = [*self.last_words[-999:], line]
                level = levels.get(line.partition(" ")[0], logging.INFO)
                logger.log(level, "engine %d: %s", self._process.pid, line)
        code = self._process.wait()
        with self._lock:
            self._lifeline.close()
        self.ending = (
            f"exited with status {code}"
            if code >= 0
            else f"was ended by signal {-code} ({signal.strsignal(-code)})"
        )
        logger.debug("engine %d %s", self._process.pid, self.ending)
        self._on_death()

    def request(self, name: str, *args: object) -> Any:
        """Calls a method of the child's `Server`. Blocks."""
        ours, theirs = _socket_pair()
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
