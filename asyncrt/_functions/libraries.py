"""Makes a worker's stream the current one of PyTorch and CuPy, which keep one for each thread."""

from __future__ import annotations

import functools
import importlib.machinery
import sys
import threading
from collections.abc import Callable
from typing import Any


class _Handle:
    def __init__(self, stream: int) -> None:
        self._stream = stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._stream


def _for_torch(torch: Any, stream: int, ordinal: int) -> Callable[[], object]:
    if not (torch.version.cuda and torch.cuda.is_available()):
        return lambda: None
    return functools.partial(torch.cuda.set_stream, torch.cuda.ExternalStream(stream, ordinal))


def _for_cupy(cupy: Any, stream: int, ordinal: int) -> Callable[[], object]:
    (device := cupy.cuda.Device(ordinal)).use()
    if hasattr(cupy.cuda.Stream, "from_external"):  # since CuPy 14, which deprecates the other
        wrapped = cupy.cuda.Stream.from_external(_Handle(stream))
    else:
        wrapped = cupy.cuda.ExternalStream(stream, ordinal)
    return lambda: (device.use(), wrapped.use())


_LIBRARIES = {"torch": _for_torch, "cupy": _for_cupy}
_thread = threading.local()


class CurrentStream:
    """Make it on the worker's thread."""

    def __init__(self, stream: int, ordinal: int) -> None:
        self._stream, self._ordinal = stream, ordinal
        self._setters: dict[str, Callable[[], object]] = {}
        _thread.current = self
        if _ImportHook not in sys.meta_path:
            sys.meta_path.insert(0, _ImportHook)

    def set(self) -> None:
        """For each function, since the last may have changed it."""
        for name in _LIBRARIES:
            if name in self._setters:
                self._setters[name]()
            elif sys.modules.get(name):
                self.adopt(name, importlib.import_module(name))  # which waits for another thread's

    def adopt(self, name: str, module: Any) -> None:
        self._setters[name] = _LIBRARIES[name](module, self._stream, self._ordinal)
        self._setters[name]()


class _ImportHook:
    """For a function that imports the library itself."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _LIBRARIES or not hasattr(_thread, "current"):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        loader: Any = spec and spec.loader
        if not loader:
            return None

        def exec_module(module: Any) -> None:
            del loader.exec_module
            loader.exec_module(module)
            if current := getattr(_thread, "current", None):
                current.adopt(name, module)

        loader.exec_module = exec_module
        return spec
