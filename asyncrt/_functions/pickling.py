"""cloudpickle, with what a function's arguments, results and exceptions need beyond it."""

from __future__ import annotations

import functools
import io
import itertools
import pickle
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import cloudpickle

from .._tracebacks import Line, lines_of, traceback_of
from . import triton_kernels
from .arrays import Place, Reduction, loading, reduce_array
from .closures import has_no_module, reduce_companion, reduce_function
from .leases import Memory
from .messages import Body

# The program's classes that have no module to be imported from, as each process knows them. Sent
# back by value, one would have its methods replaced by copies with globals of their own.
_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_numbers: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
_counter = itertools.count()


def _is_imported(definition: Any) -> bool:
    """The plainest case of it, which cloudpickle is slow to tell."""
    module = definition.__module__
    found = getattr(sys.modules.get(module), definition.__qualname__, None)
    is_by_value = module == "__main__" or cloudpickle.list_registry_pickle_by_value()
    return found is definition and not is_by_value


class Pickler(pickle.Pickler):
    """For what goes to the program. It serves once."""

    dispatch_table = cloudpickle.Pickler.dispatch_table
    compacts = True

    def __init__(self, place: Place) -> None:
        self._file, self.place = io.BytesIO(), place
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self.memory: list[Memory] = []
        self._namespaces: dict[int, dict[str, Any]] = {}

    @functools.cached_property
    def _reduce_definition(self) -> Any:
        """Of a class or a function. Most pickles have none that needs it."""
        return cloudpickle.Pickler(self._file).reducer_override

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._file.getvalue()

    def listed(self, memory: Memory) -> int:
        self.memory.append(memory)
        return len(self.memory) - 1

    def reducer_override(self, value: Any) -> Any:
        if type(value) is FunctionType:
            if has_no_module(value):
                return reduce_function(value, self._namespaces)
            return NotImplemented if _is_imported(value) else self._reduce_definition(value)
        if isinstance(value, type):
            return NotImplemented if _is_imported(value) else self._reduce_class(value)
        return self._reduce_instance(value)

    def _reduce_instance(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return _reduce_exception(value)
        reduction = reduce_array(value, self.place, self.listed, self.compacts)
        return reduction or reduce_companion(value) or NotImplemented

    def _reduce_class(self, kind: type) -> Any:
        if (number := _numbers.get(kind)) is not None:
            return _known_class, (number,)
        return self._reduce_definition(kind)


class RequestPickler(Pickler):
    """For what goes to an engine."""

    compacts = False
    _root: object = None

    def __init__(self, place: Place, is_isolated: bool) -> None:
        super().__init__(place)
        self._is_isolated = is_isolated
        self.kept: list[object] = []  # for as long as the engine may refer to them

    def _reduce_instance(self, value: Any) -> Any:
        if not triton_kernels.is_kernel(value):
            return super()._reduce_instance(value)
        if value is self._root:
            return triton_kernels.reduce_contents(value)
        return triton_kernels.reduce_kernel(value, self._pickle_alone)

    def _pickle_alone(self, root: object) -> object:
        inner = RequestPickler(self.place, self._is_isolated)
        inner.memory, inner.kept, inner._root = self.memory, self.kept, root
        return functools.partial(pickle.loads, inner.dumps(root))

    def _reduce_class(self, kind: type) -> Any:
        if (reduction := self._reduce_definition(kind)) is NotImplemented:
            return reduction
        number = _numbers.setdefault(kind, next(_counter))
        _classes[number] = kind
        self.kept.append(kind)
        if not self._is_isolated:
            return _known_class, (number,)
        make, args, *state = reduction
        return _new_class, (number, make, args), *state


class NeedsImportError(Exception):
    """Which may take seconds."""


class _UnpicklerOfImported(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module not in sys.modules:
            raise NeedsImportError
        return super().find_class(module, name)


def loads(
    data: Body,
    memory: Sequence[Memory] = (),
    placed: Mapping[int, object] = {},
    may_import: bool = True,
) -> Any:
    if not isinstance(data, memoryview) and pickle.STACK_GLOBAL not in data:  # only plain data
        return pickle.loads(data)
    outer = loading.memory, loading.placed
    loading.memory, loading.placed = memory, placed
    try:
        return pickle.loads(data) if may_import else _UnpicklerOfImported(io.BytesIO(data)).load()
    finally:
        loading.memory, loading.placed = outer


def placed_object(key: int) -> object:
    return loading.placed[key]


def _known_class(number: int) -> type:
    return _classes[number]


def _new_class(number: int, make: Callable[..., type], args: tuple[Any, ...]) -> type:
    kind = _classes[number] = make(*args)
    _numbers[kind] = number
    return kind


def _reduce_exception(error: Any) -> Reduction:
    """Plain pickling drops the traceback and the chain."""
    make, args, *rest = error.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    links = error.__cause__, error.__context__, error.__suppress_context__
    state = error.args, rest[0] if rest else None, lines_of(error.__traceback__), links
    return _exception, (make, args), state, None, None, _restore_exception


def _exception(make: Any, args: tuple[Any, ...]) -> Any:
    try:
        return make(*args)
    except Exception:  # its `__init__` takes other arguments than it passes on, as many do
        return make.__new__(make)


def _restore_exception(error: BaseException, state: tuple[Any, Any, list[Line], Any]) -> None:
    args, attributes, lines, links = state
    names = "args", "__cause__", "__context__", "__suppress_context__"
    if type(error).__setstate__ is BaseException.__setstate__:
        settings = [*(attributes or {}).items()]
    else:
        settings = []
        error.__setstate__(attributes)
    for name, value in *zip(names, (args, *links), strict=True), *settings:
        object.__setattr__(error, name, value)  # which a frozen dataclass allows
    error.with_traceback(traceback_of(lines))
