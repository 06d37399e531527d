"""Tells a machine that is short of descriptors, memory or disk from a mistake in the source.

A shortage passes. So it is raised as soon as it is met, before anything can take a file that could
not be opened for one that is not there, and remember that.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import signal
import tempfile
from collections.abc import Iterator

from .._errors import AsyncRTError, DriverError, OutOfMemoryError
from .long_texts import find_all

_REMEDIES = {
    errno.EMFILE: "close some files or raise `ulimit -n`",
    errno.ENFILE: "close some files",
    errno.ENOMEM: "free some memory",
    errno.EAGAIN: "end some processes or raise `ulimit -u`",
    errno.ENOSPC: "free some disk space or set TMPDIR",
    errno.EDQUOT: "free some disk space or set TMPDIR",
    errno.EFBIG: "raise `ulimit -f`",
}
# How the C library and the compilers put them.
_COMPLAINTS = {
    "Too many open files in system": errno.ENFILE,
    "Too many open files": errno.EMFILE,
    ": Error 24": errno.EMFILE,  # the dynamic loader's
    "No space left on device": errno.ENOSPC,
    "Disk quota exceeded": errno.EDQUOT,
    "File too large": errno.EFBIG,
    "File size limit exceeded": errno.EFBIG,
    "Resource temporarily unavailable": errno.EAGAIN,
    "Cannot allocate memory": errno.ENOMEM,
    "failed to map segment": errno.ENOMEM,
    "memory exhausted": errno.ENOMEM,
    "out of memory": errno.ENOMEM,
    "instance of 'std::bad_alloc'": errno.ENOMEM,
    "\nMemoryError": errno.ENOMEM,  # in hiprtc's process
}
_COMPLAINT = re.compile("|".join(_COMPLAINTS))
# A source can have those words too, and a compiler quotes them in these lines.
_ABOUT_THE_SOURCE = re.compile(r"[ \t]|\d+ \||.*(:\d+|\(\d+\)): (error|warning|note|remark)\b")
_KILLED = re.compile(
    r"^[^\s:]+: .*(?:(?:Killed|Terminated) signal terminated program"
    r"|unable to execute command: (?:Killed|Terminated)|terminated with signal (?:9|15)\b)",
    re.MULTILINE,
)
# These come from outside, unlike those of a crash.
_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGXCPU)
_SPARE_DISK_BYTES = 64 << 10


def raise_if_shortage(error: BaseException) -> None:
    if isinstance(error, OSError) and error.errno in _REMEDIES:
        raise shortage(error.errno) from error


def shortage(code: int) -> AsyncRTError:
    kind = OutOfMemoryError if code == errno.ENOMEM else DriverError
    return kind(
        f"the host ran short while compiling or reading kernels: {os.strerror(code)} "
        f"({errno.errorcode[code]}); {_REMEDIES[code]}, and try again"
    )


@contextlib.contextmanager
def typed_shortages() -> Iterator[None]:
    """Also serves as a decorator."""
    try:
        yield
    except AsyncRTError:
        raise
    except MemoryError as error:
        raise shortage(errno.ENOMEM) from error
    except (OSError, ImportError) as error:
        raise_if_shortage(error)
        check_log(str(error))  # the dynamic loader gives only words
        check_descriptors()  # `tempfile` gives only "no usable temporary directory"
        if "temporary directory" in str(error):
            raise shortage(errno.ENOSPC) from error
        raise


def check_log(log: str, status: int = 0) -> None:
    """Raises if a compiler failed for a shortage, or was killed. `status` is its process's."""
    if -status in _ENDING_SIGNALS or any(find_all(_KILLED, log)):
        raise DriverError(
            "the compiler was killed, as Linux does when memory runs out; "
            "free some memory, and try again"
        )
    if -status == signal.SIGXFSZ:
        raise shortage(errno.EFBIG)
    for found in find_all(_COMPLAINT, log):
        before = log[log.rfind("\n", 0, found.start() + 1) + 1 : found.start()]
        if not (_ABOUT_THE_SOURCE.match(before) or "#error" in before or before.count('"') % 2):
            raise shortage(_COMPLAINTS[found[0]])


def check_descriptors() -> None:
    """Raises if files cannot be opened now, for a library that would not say so."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        raise_if_shortage(error)


def check_disk() -> None:
    """Raises if temporary files cannot be written now, for a compiler that would not say so."""
    with typed_shortages(), tempfile.TemporaryFile() as file:
        file.write(bytes(_SPARE_DISK_BYTES))
