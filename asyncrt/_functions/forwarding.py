"""In an isolated engine: sends the program what functions print, log and warn."""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import os
import site
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from .._dlpack_codes import CPU
from .messages import Kind
from .pickling import Pickler

Send = Callable[[tuple[Any, ...], bytes], None]

_PLAIN = str, int, float, bool, type(None)
_thread = threading.local()
_adopted: set[str] = set()  # the loggers whose levels ever were
_latest: list[Send] = []  # for threads that a function has started


def send_through(send: Send) -> None:
    """From now on, for this thread."""
    _thread.send, _latest[:] = send, [send]


def _send(head: tuple[Any, ...], body: bytes = b"") -> bool:
    if not _latest:
        return False
    with contextlib.suppress(OSError):  # the program has gone
        getattr(_thread, "send", _latest[0])(head, body)
    return True


class _Output(io.RawIOBase):
    """Native code and child processes still write to the descriptor, and so to the engine's log."""

    def __init__(self, name: str, descriptor: int) -> None:
        self.name, self._descriptor = name, descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        data = bytes(data)
        was_sent = _send((Kind.PRINTED, self.name), data)
        return len(data) if was_sent else os.write(self._descriptor, data)


def handlers_of(name: str) -> Iterator[tuple[tuple[str, str], logging.Handler]]:
    """Those that get a logger's records. Each has a key that is the same in any process."""
    logger: logging.Logger | None = logging.getLogger(name)
    while logger:
        yield from (((logger.name, repr(type(each))), each) for each in logger.handlers)
        logger = logger.parent if logger.propagate else None


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = {k: v if type(v) in _PLAIN else repr(v) for k, v in vars(record).items()}
            fields |= {"msg": record.getMessage(), "args": None, "exc_info": None}
            if record.exc_info and record.exc_info[1] is not None:
                fields["exc_text"] = "".join(
                    traceback.format_exception(record.exc_info[1])
                ).rstrip()
        except Exception:
            self.handleError(record)
        else:
            _send((Kind.LOGGED, fields, [key for key, _ in handlers_of(record.name)]))


def _show_warning(
    message: Warning | str, category: type[Warning], filename: str, lineno: int, *rest: object
) -> None:
    """Every warning is sent, and the program's filters decide what becomes of it."""
    frames = (each for each, _ in traceback.walk_stack(sys._getframe()))
    origin = next((each for each in frames if each.f_code.co_filename == filename), None)
    module = origin and origin.f_globals.get("__name__")
    base = next(each for each in category.__mro__ if each.__module__ == "builtins")
    head = Kind.WARNED, str(message), filename, lineno, module, base
    _send(head, Pickler(CPU).dumps(category))


def adopt(folder: str, paths: list[str], levels: dict[str, int]) -> None:
    """The program's own."""
    sys.path[:] = paths
    with contextlib.suppress(OSError):
        os.chdir(folder)
    for name in _adopted | levels.keys():
        if not name.startswith("asyncrt"):
            logging.getLogger(name).setLevel(levels.get(name, logging.NOTSET))
    _adopted.update(levels)


@functools.cache
def install() -> None:
    """Before any library is imported, since they keep hold of `sys.stderr`."""
    paths = sys.path[:]
    site.main()  # which the engine skips to start sooner; editable installs need it
    sys.path[:] = paths
    own = logging.getLogger("asyncrt")
    own.handlers, own.propagate = logging.root.handlers, False
    own.setLevel(logging.DEBUG)
    logging.root.handlers = [_Handler()]
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        raw: Any = _Output(name, descriptor)
        text = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        setattr(sys, name, text)
    warnings.resetwarnings()
    warnings.simplefilter("always")
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    os.register_at_fork(after_in_child=_latest.clear)
