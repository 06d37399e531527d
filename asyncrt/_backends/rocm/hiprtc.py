"""Runs hiprtc, in a process of its own because it crashes on some input, such as an unknown GPU.

As a script, this reads one job from stdin and writes the result to stdout. It then has no
package around it, which is why the imports from the package come late.
"""

from __future__ import annotations

import ctypes
import functools
import marshal
import os
import runpy
import subprocess
import sys
from typing import NamedTuple

_NAMES = ["libhiprtc.so.6", "libhiprtc.so.7", "libhiprtc.so"]

_Job = tuple[bytes, list[bytes]] | None  # a source and options; None asks for the library's path
_EMPTY_JOB = b"", [b"--offload-arch=gfx942"]


class Result(NamedTuple):
    binary: bytes  # empty if the source did not compile
    log: str


def _run(job: _Job) -> subprocess.CompletedProcess[bytes]:
    command = [sys.executable, "-I", "-S", __file__]
    return subprocess.run(command, input=marshal.dumps(job), capture_output=True, check=False)


def _ask(job: _Job) -> tuple[bytes, str]:
    from ..._compiler.shortages import check_disk, check_log
    from ..._errors import DriverError

    done = _run(job)
    noise = done.stderr.decode(errors="replace")
    data, log = b"", f"{noise}error: hiprtc crashed, with status {done.returncode}"
    if done.returncode == 0:
        data, text = marshal.loads(done.stdout)
        log = text + noise
    if not data:
        check_log(log, done.returncode)
    if job and not data:
        check_disk()  # hiprtc works through temporary files, and is silent when they fail
        if done.returncode and _run(_EMPTY_JOB).returncode:
            raise DriverError(
                "hiprtc crashes even on an empty source, as it does when it has too little memory "
                "to load comgr; free some memory, or check that comgr is installed, and try again"
            )
    return data, log


def locate() -> str:
    """The library's file, or `DeviceUnavailableError`."""
    return _locate(os.environ.get("ROCM_PATH"))


@functools.cache
def _locate(root: str | None) -> str:
    from ..._errors import DeviceUnavailableError

    path, problem = _ask(None)
    if not path:
        raise DeviceUnavailableError(
            f"hiprtc, ROCm's compiler, cannot be loaded: {problem}; install ROCm 6.3 or later "
            "(hip-runtime-amd and comgr), or set ROCM_PATH to its folder"
        )
    return os.fsdecode(path)


def compile_source(source: str, options: list[str]) -> Result:
    from ..._compiler.long_texts import encode

    return Result(*_ask((encode(source), [os.fsencode(each) for each in options])))


def _path_of(library: ctypes.CDLL) -> bytes:
    info = (ctypes.c_char_p * 4)()  # a Dl_info, which starts with the file's name
    ctypes.CDLL(None).dladdr(library.hiprtcCompileProgram, info)
    return os.path.realpath(info[0] or b"")


def _compile(library: ctypes.CDLL, source: bytes, options: list[bytes]) -> tuple[bytes, str]:
    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        library[f"hiprtcGet{what}Size"](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        library[f"hiprtcGet{what}"](program, buffer)
        return buffer.raw[:-1]

    program = ctypes.c_void_p()
    status = library.hiprtcCreateProgram(ctypes.byref(program), source, b"source", 0, None, None)
    if status:
        return b"", f"error: hiprtcCreateProgram returned {status}"
    array = (ctypes.c_char_p * len(options))(*options)
    status = library.hiprtcCompileProgram(program, len(options), array)
    log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
    return (b"", log or f"error: hiprtc returned {status}") if status else (fetch("Code"), log)


def _serve() -> None:
    job = marshal.load(sys.stdin.buffer)
    with open(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # some options make the compiler print
        finder = runpy.run_path(os.path.join(os.path.dirname(__file__), "installation.py"))
        try:
            library = finder["open_library"](_NAMES)
        except OSError as error:
            marshal.dump((b"", str(error)), reply)
        else:
            marshal.dump(_compile(library, *job) if job else (_path_of(library), ""), reply)


if __name__ == "__main__":
    _serve()
