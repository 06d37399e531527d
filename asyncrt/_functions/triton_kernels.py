"""Triton's kernels in a pickle.

One that a module defines is imported. One of a script or a notebook is sent with its source, and
the engine makes it once, so that what it has compiled and tuned is there for the next run.
"""

from __future__ import annotations

import itertools
import linecache
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .arrays import Reduction

_MAX_KEPT = 256
_OPTIONS = (
    "do_not_specialize",
    "do_not_specialize_on_alignment",
    "debug",
    "noinline",
    "launch_metadata",
)

_numbers: dict[int, int] = {}  # by `id`, since hashing a kernel parses it
_counter = itertools.count()
_made: OrderedDict[int, Any] = OrderedDict()


def is_kernel(value: object) -> bool:
    """With or without `autotune` and `heuristics` around it."""
    return isinstance(value, getattr(sys.modules.get("triton.runtime.jit"), "KernelInterface", ()))


def reduce_kernel(kernel: Any, pickle_alone: Callable[[Any], object]) -> Reduction:
    """`pickle_alone` gives what unpickles as a function that returns the kernel."""
    function = kernel
    while is_kernel(function):
        function = function.fn
    module, name = function.__module__, function.__name__
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is kernel:
        return _imported, (module, name)
    if id(kernel) not in _numbers:
        _numbers[id(kernel)] = next(_counter)
        weakref.finalize(kernel, _numbers.pop, id(kernel)).atexit = False
    return _once, (_numbers[id(kernel)], pickle_alone(kernel))


def reduce_contents(kernel: Any) -> Reduction:
    if is_kernel(kernel.fn):  # a wrapper, which pickles as it is
        return NotImplemented  # type: ignore[no-any-return]
    options = {name: getattr(kernel, name) for name in _OPTIONS}
    return _jit, (
        type(kernel),
        kernel.fn,
        options,
        linecache.getlines(kernel.fn.__code__.co_filename),
    )


def _imported(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def _once(number: int, load: Callable[[], Any]) -> Any:
    kernel = _made.pop(number, None)
    kernel = _made[number] = load() if kernel is None else kernel
    if len(_made) > _MAX_KEPT:
        _made.popitem(last=False)
    return kernel


def _jit(kind: type, function: Any, options: dict[str, Any], lines: list[str]) -> Any:
    file = function.__code__.co_filename
    linecache.cache[file] = 0, None, lines, file  # with no time, so that it is never read again
    return kind(function, **options)
