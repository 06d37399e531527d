"""`Module`, `Kernel` and `Parameter`."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Iterable, Iterator, Mapping

from numpy.typing import DTypeLike

from ._arguments import make_plan
from ._buffer import Buffer
from ._dtypes import plain_dtype
from ._errors import ArgumentError, KernelError, public, refuse_pickling
from ._part import AnyDevice, Part
from ._resources.programs import Function, Program, Variable


@public
@dataclasses.dataclass(frozen=True)
class Parameter:
    """One of a kernel's parameters. `name` is `None` where the image does not say."""

    name: str | None
    type: str
    size: int

    def __str__(self) -> str:
        return f"{self.type} {self.name}" if self.name else self.type


@public
class Kernel:
    """A function that `Queue.launch` can run. It keeps its module loaded."""

    __slots__ = ("__weakref__", "_function", "_injected", "_plan")

    def __init__(self, function: Function) -> None:
        self._function = function
        self._plan = make_plan(function)
        self._injected: type[KernelError] | None = None

    @property
    def name(self) -> str:
        return self._function.name

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(Parameter(p.name, p.type, p.size) for p in self._function.parameters)

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        return f"<asyncrt.Kernel {self.name}({', '.join(map(str, self.parameters))})>"


def _missing(what: str, name: object, names: Iterable[str]) -> KeyError:
    names = list(names)
    stem = str(name).partition("<")[0]
    close = [each for each in names if stem in each] or difflib.get_close_matches(str(name), names)
    hint = f"did you mean {' or '.join(close[:4])}?" if close else f"it has {names[:20]}"
    if "<" in str(name) or (what == "kernel" and not names):
        hint += " (a template must be named in instantiate=)"
    return KeyError(f"the module has no {what} {name!r}; {hint}")


@public
class Module(Part[AnyDevice]):
    """Compiled code, loaded on one device. The device lets it go when nothing refers to it."""

    def __init__(self, device: AnyDevice, program: Program) -> None:
        self._device, self._runtime, self._program = device, program.runtime, program
        limits = dict(zip(program.loading.kernels, program.limits, strict=True))
        self._kernels = {
            info.name: Kernel(Function(program, info, limits[info.symbol]))
            for info in program.image.kernels
        }

    @property
    def kernels(self) -> Mapping[str, Kernel]:
        return dict(self._kernels)

    def __getitem__(self, name: str) -> Kernel:
        if not isinstance(name, str) or name not in self._kernels:
            raise _missing("kernel", name, self._kernels)
        return self._kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def variable(self, name: str, dtype: DTypeLike) -> Buffer[AnyDevice]:
        """A buffer over a `__device__` or `__constant__` variable."""
        self._runtime.check_usable()
        names = [variable.name for variable in self._program.image.variables]
        if not isinstance(name, str) or name not in names:
            raise _missing("variable", name, names)
        variable, dtype = Variable(self._program, names.index(name)), plain_dtype(dtype)
        count, rest = divmod(variable.nbytes, dtype.itemsize)
        if rest:
            message = f"{name} has {variable.nbytes} bytes, which is no whole number of {dtype}"
            raise ArgumentError(message, parameter="dtype")
        return Buffer(self._device, variable.whole, (count,), dtype)

    async def reset(self) -> None:
        """Gives the `__device__` variables their initial values, as is needed after a recovery."""
        runtime = self._runtime
        runtime.pump.check_loop()
        runtime.check_usable()
        await runtime.loop.to_completion(
            lambda: self._device._lifecycle.modules.reset(self._program), "asyncrt-reset"
        )

    __reduce__ = refuse_pickling

    def __repr__(self) -> str:
        return f"<asyncrt.Module on {self._runtime.name}: {', '.join(self._kernels)}>"
