"""Keeps images in memory and on disk, under a digest of everything that shaped them.

An entry is written whole under another name and then renamed, so processes need no lock. It starts
with a checksum of its key and body: whatever else is found there counts as a miss.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import logging
import os
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgpack
import platformdirs

from . import headers
from .image import Image, KernelInfo, Layout, Member, ParameterInfo, Request, VariableInfo

MAX_DISK_BYTES = 1 << 30
MAX_MEMORY_BYTES = 64 << 20

_logger = logging.getLogger("asyncrt")


def cache_folder() -> Path:
    return Path(os.environ.get("ASYNCRT_CACHE_DIR") or platformdirs.user_cache_path("asyncrt"))


class Cache:
    """The images of one compiler.

    `identity` is whatever tells that compiler from others: version, architecture, flags.
    `system_dirs` are its own header folders, whose content `identity` stands for.
    """

    def __init__(self, backend: str, identity: str, system_dirs: tuple[str, ...] = ()) -> None:
        self._backend = backend
        self._identity = identity
        self._system_dirs = system_dirs
        self._forget()
        _caches.add(self)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._recent: OrderedDict[Path, Image] = OrderedDict()
        self._recent_bytes = 0
        self._turns: weakref.WeakValueDictionary[Path, threading.Semaphore]
        self._turns = weakref.WeakValueDictionary()

    def get(self, request: Request, build: Callable[[Request], Image]) -> Image:
        """The stored image, or else what `build` makes. Equal requests take turns."""
        key = self._key(request)
        if key is None:
            return build(request)
        path = cache_folder() / f"{key}.image"
        with self._lock:
            if path in self._recent:
                self._recent.move_to_end(path)
                return self._recent[path]
            turn = self._turns.setdefault(path, threading.Semaphore())
        with turn:
            image = self._recent.get(path) or _load(path)
            if image is None:
                image = build(request)
                if self._key(request) != key:  # a header changed while the compiler ran
                    return image
                _store(path, image)
            self._remember(path, image)
            return image

    def _key(self, request: Request) -> str | None:
        files = headers.user_headers(
            request, headers.shadowable_names(self._backend, self._system_dirs)
        )
        if any(header.computed for header in files.values()):
            return None
        parts = (
            self._identity,
            headers.own_digest(self._backend),
            dataclasses.replace(request, text=""),  # whose digest is among `files`
            sorted((path, header.digest) for path, header in files.items()),
        )
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def _remember(self, path: Path, image: Image) -> None:
        with self._lock:
            if path not in self._recent:
                self._recent[path] = image
                self._recent_bytes += len(image.binary)
            while self._recent_bytes > MAX_MEMORY_BYTES:
                self._recent_bytes -= len(self._recent.popitem(last=False)[1].binary)


_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


def _after_fork() -> None:
    for cache in _caches:  # their locks may be held by threads that the child lacks
        cache._forget()


os.register_at_fork(after_in_child=_after_fork)


def _checksum(path: Path, body: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + body).digest()


def _load(path: Path) -> Image | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if content[:32] != _checksum(path, content[32:]):
        _logger.info("ignoring the damaged cache entry %s", path)
        return None
    with contextlib.suppress(OSError):
        path.touch()  # `_trim` drops what was used longest ago
    # The key covers this package's code, so a sound entry has today's layout.
    binary, kernels, variables, *others = msgpack.unpackb(content[32:], use_list=False)
    return Image(
        binary,
        tuple(
            KernelInfo(name, symbol, tuple(map(_parameter, parameters)), *rest)
            for name, symbol, parameters, *rest in kernels
        ),
        tuple(VariableInfo(*each) for each in variables),
        *others,
    )


def _parameter(fields: tuple[Any, ...]) -> ParameterInfo:
    *others, layout = fields
    return dataclasses.replace(ParameterInfo(*others), layout=layout and _layout(*layout))


def _layout(size: int, dtype: str | None, members: tuple[Any, ...]) -> Layout:
    return Layout(size, dtype, tuple(Member(at, count, _layout(*x)) for at, count, x in members))


def _store(path: Path, image: Image) -> None:
    body = msgpack.packb(dataclasses.astuple(image))
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial.image", dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(path, body) + body)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        _logger.info("cannot keep compiled kernels (%s); set ASYNCRT_CACHE_DIR", error)
        return
    if path.name[0] == "0":  # one store in sixteen pays for listing the folder
        _trim(path.parent)


def _trim(folder: Path) -> None:
    entries = []
    with contextlib.suppress(OSError):  # the next trim will do it
        for path in folder.glob("*.image"):
            with contextlib.suppress(OSError):  # another process may be trimming too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_DISK_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()
