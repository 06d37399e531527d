"""Finds NVRTC and CUDA's headers, and runs one compilation."""

from __future__ import annotations

import contextlib
import errno
import functools
import locale
import os
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._binding import native
from ..._compiler.long_texts import encode, find_all
from ..._compiler.shortages import check_descriptors, check_log, raise_if_shortage, shortage
from ..._errors import DeviceUnavailableError

_REMEDY = "install the `cuda` extra: pip install 'asyncrt[cuda]'"
# NVRTC looks for headers beside the program. That must not be the working directory, which the
# cache does not watch, so it is a place that holds nothing.
_PROGRAM = b"/dev/null/source"
_UNOPENED = re.compile(r'catastrophic error: cannot open source file "(.*)"')


class Outcome(NamedTuple):
    failure: str | None  # NVRTC's name for what went wrong
    log: str
    cubin: bytes = b""
    ptx: bytes = b""
    lowered: Sequence[str] = ()  # the symbol of each name expression


class _LocaleKeeper:
    """NVRTC may leave the process in another locale.

    A compilation that starts beside another could see that locale and take it for the program's,
    so only the first of an overlapping group looks.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = 0
        self._saved = ""

    @contextlib.contextmanager
    def keep(self) -> Iterator[None]:
        with self._lock:
            if not self._running:
                self._saved = locale.setlocale(locale.LC_ALL)
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1
                if not self._running and locale.setlocale(locale.LC_ALL) != self._saved:
                    locale.setlocale(locale.LC_ALL, self._saved)


class Nvrtc:
    def __init__(self) -> None:
        check_descriptors()  # or the search could pass over the right library
        try:
            from cuda import pathfinder

            self.path: str = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
        except (ImportError, OSError, RuntimeError) as error:
            raise_if_shortage(error)
            _check_failure(str(error))
            reason = str(error).partition("\n")[0][:200]
            raise DeviceUnavailableError(f"NVRTC was not found ({reason}); {_REMEDY}") from None
        self._ffi, self._lib = native("nvrtc")
        self._api = self._ffi.new("struct asyncrt_nvrtc *")
        if failure := self._lib.asyncrt_nvrtc_open(self._api, os.fsencode(self.path)):
            reason = os.fsdecode(self._ffi.string(failure))
            _check_failure(reason)
            raise DeviceUnavailableError(f"NVRTC cannot be used ({reason}); {_REMEDY}")
        self._locale = _LocaleKeeper()
        numbers = self._ffi.new("int[2]")
        self._api.nvrtcVersion(numbers, numbers + 1)
        self.version = f"{numbers[0]}.{numbers[1]}"
        # Since 12.9 NVRTC has a cache, for which it would start the CUDA driver in this process.
        self._fixed_options = ["--no-cache"] if tuple(numbers) >= (12, 9) else []
        self._api.nvrtcGetNumSupportedArchs(numbers)
        architectures = self._ffi.new("int[]", numbers[0])
        self._api.nvrtcGetSupportedArchs(architectures)
        self.architectures = [f"sm_{each}" for each in architectures]
        folders = map(pathfinder.find_nvidia_header_directory, ("cudart", "cccl"))
        self.include_dirs: tuple[str, ...] = tuple(dict.fromkeys(filter(None, folders)))

    def compile(
        self, text: str, options: Sequence[str], expressions: Sequence[str] = ()
    ) -> Outcome:
        outcome = self._compile(text, options, expressions)
        # NVRTC takes a header that it cannot open for one that is not there. That misleads
        # `__has_include` too, so even a success is suspect.
        check_descriptors()
        if outcome.failure:
            if outcome.failure == "NVRTC_ERROR_OUT_OF_MEMORY":
                raise shortage(errno.ENOMEM)
            check_log(outcome.log)
            if _missed_a_header(outcome.log, options):
                raise shortage(errno.EMFILE)
        return outcome

    def _compile(self, text: str, options: Sequence[str], expressions: Sequence[str]) -> Outcome:
        ffi, api = self._ffi, self._api
        holder = ffi.new("struct _nvrtcProgram **")
        if code := api.nvrtcCreateProgram(holder, encode(text), _PROGRAM, 0, ffi.NULL, ffi.NULL):
            return Outcome(self._name(code), "")
        try:
            program = holder[0]
            for expression in dict.fromkeys(expressions):
                api.nvrtcAddNameExpression(program, expression.encode())
            options = [*self._fixed_options, *options]
            flags = [ffi.new("char[]", os.fsencode(option)) for option in options]
            with self._locale.keep():
                code = api.nvrtcCompileProgram(program, len(flags), flags)
            raw_log = self._fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog)
            log = raw_log.rstrip(b"\0").decode(errors="replace").strip()
            if code == self._lib.ASYNCRT_NVRTC_ERROR_BUILTIN_OPERATION_FAILURE:
                _check_failure(log)
                raise DeviceUnavailableError(f"NVRTC is incomplete ({log}); {_REMEDY}")
            if code != self._lib.ASYNCRT_NVRTC_SUCCESS:
                return Outcome(self._name(code), log)
            lowered, symbol = [], ffi.new("char **")
            for expression in expressions:
                if code := api.nvrtcGetLoweredName(program, expression.encode(), symbol):
                    return Outcome(self._name(code), log)
                lowered.append(ffi.string(symbol[0]).decode())
            cubin = self._fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
            ptx = self._fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)
            return Outcome(None, log, cubin, ptx, lowered)
        finally:
            api.nvrtcDestroyProgram(holder)

    def _name(self, code: int) -> str:
        return str(self._ffi.string(self._api.nvrtcGetErrorString(code)).decode())

    def _fetch(self, program: Any, get_size: Any, get_content: Any) -> bytes:
        size = self._ffi.new("size_t *")
        get_size(program, size)
        content = self._ffi.new("char[]", size[0])
        if size[0]:
            get_content(program, content)
        return bytes(self._ffi.buffer(content))


def _check_failure(reason: str) -> None:
    """Raises if a library did not load only because of a shortage."""
    check_log(reason)
    check_descriptors()


def _missed_a_header(log: str, options: Sequence[str]) -> bool:
    """Whether NVRTC could not open a header that is there, in a shortage that has since passed."""
    if not (found := next(find_all(_UNOPENED, log), None)):
        return False
    folders = [option[2:] for option in options if option.startswith("-I")]
    paths = (os.path.join(folder, found[1]) for folder in folders)
    return any(os.path.isfile(path) and os.access(path, os.R_OK) for path in paths)


_opening = threading.Lock()
_open = functools.cache(Nvrtc)


def open_nvrtc() -> Nvrtc:
    """The process's one instance. Raises `DeviceUnavailableError`, saying what to install."""
    with _opening:
        return _open()
