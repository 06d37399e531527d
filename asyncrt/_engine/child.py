"""The main function of an isolated engine's process."""

from __future__ import annotations

import contextlib
import logging
import os
import resource
import signal
import socket
import threading
from typing import NoReturn

from .._errors import AsyncRTError, DriverError
from . import wire
from .server import Server, remove_scratch


def _answer(server: Server, connection: socket.socket) -> None:
    with connection, contextlib.suppress(EOFError, OSError):
        name, args = wire.receive(connection)
        reply: tuple[object, AsyncRTError | None]
        try:
            reply = getattr(server, name)(*args), None
        except AsyncRTError as error:
            reply = None, error
        except Exception as error:
            logging.exception("the request %r failed", name)
            reply = None, DriverError(f"the engine could not {name}: {error!r}")
        wire.send(connection, reply)


def main(scratch: str, lifeline: int, *cores: int) -> NoReturn:
    os.sched_setaffinity(0, cores)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # dumps are for `core_dump=` to ask for
    os.umask(0o077)  # only the user may read a dump
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for harmless in (signal.SIGINT, signal.SIGPROF, signal.SIGVTALRM):
        signal.signal(harmless, signal.SIG_IGN)
    logging.basicConfig(level=logging.DEBUG, format="%(levelname)s %(message)s")
    server, requests = Server(), socket.socket(fileno=lifeline)
    requests.setblocking(True)
    try:
        while True:
            for number in wire.receive_descriptors(requests):
                connection = socket.socket(fileno=number)
                threading.Thread(target=_answer, args=(server, connection), daemon=True).start()
    finally:
        # The program has gone, however it ended. A normal exit could wait for running kernels.
        remove_scratch(scratch)
        os._exit(0)
