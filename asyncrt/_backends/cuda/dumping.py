"""Has the driver dump core when a kernel faults, or when it is asked to. For an isolated engine."""

from __future__ import annotations

import contextlib
import os
import time

from ..._errors import DriverError
from ..protocol import Settings

# Never `skip_abort`: the counter would move past the faulting kernel, a false success.
# Constant banks would show a launch's arguments. But driver 580 gives up on a dump that has those
# and no other memory, if a running kernel uses a variable of its module.
_WITHOUT_MEMORY = (
    "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,skip_local_memory,"
    "skip_constbank_memory"
)
_CONNECT_SECONDS = 0.5


class Dumper:
    """Make it before the driver starts, which reads these variables once."""

    def __init__(self, settings: Settings) -> None:
        self._pipe: str | None = None
        self._trigger: int | None = None
        self._problem = "the driver was not asked to dump core"
        if not settings.core_dump:
            return
        os.environ.update(
            CUDA_ENABLE_COREDUMP_ON_EXCEPTION="1",
            CUDA_COREDUMP_SHOW_PROGRESS="1",  # the program follows it: see faults.py
            CUDA_COREDUMP_FILE=settings.core_dump.replace("%", "%%"),
            CUDA_COREDUMP_GENERATION_FLAGS=_WITHOUT_MEMORY,
            CUDA_ENABLE_USER_TRIGGERED_COREDUMP="0",
        )
        if settings.dumps_memory:
            del os.environ["CUDA_COREDUMP_GENERATION_FLAGS"]
        if settings.scratch:
            self._make_pipe(settings.scratch)

    def _make_pipe(self, folder: str) -> None:
        """The driver makes no context if it cannot make the pipe, so that is tried first."""
        try:
            os.mkdir(folder, 0o700)
            os.mkfifo(pipe := os.path.join(folder, "trigger"), 0o600)
        except OSError as error:
            where = os.path.dirname(folder)
            self._problem = f"no pipe can be made in {where}: {error.strerror}; set TMPDIR"
            return
        self._pipe = pipe
        os.environ["CUDA_ENABLE_USER_TRIGGERED_COREDUMP"] = "1"
        os.environ["CUDA_COREDUMP_PIPE"] = pipe.replace("%", "%%")

    def connect(self) -> None:
        """Once there is a context. The pipe needs no name after this."""
        if not self._pipe:
            return
        deadline = time.monotonic() + _CONNECT_SECONDS
        while self._trigger is None and time.monotonic() < deadline:
            try:
                self._trigger = os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK)
            except OSError as error:
                self._problem = f"the driver takes no request for a core dump: {error.strerror}"
                time.sleep(0.002)
        with contextlib.suppress(OSError):
            os.unlink(self._pipe)
            os.rmdir(os.path.dirname(self._pipe))

    def trigger(self) -> None:
        """The driver stops every kernel, dumps, and aborts the process."""
        if self._trigger is None:
            raise DriverError(self._problem)
        os.write(self._trigger, b"1")
