"""The errors that asyncrt raises."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

_Class = TypeVar("_Class", bound=type)
_Error = TypeVar("_Error", bound="AsyncRTError")


def public(cls: _Class) -> _Class:
    """Makes reprs, tracebacks and pickles say `asyncrt.X`."""
    cls.__module__ = "asyncrt"
    return cls


def refuse_pickling(handle: object) -> NoReturn:
    """The `__reduce__` of whatever stands for part of an open device."""
    raise ArgumentError(
        f"{handle!r} cannot be pickled or copied; another process must make its own"
    )


def text_of(value: object, convert: Callable[[object], str] = repr) -> str:
    """For users' exceptions, whose `__str__` or `__repr__` may itself raise."""
    try:
        return convert(value)
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def _survives_pickling(value: object) -> bool:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return False
    return True


@public
class AsyncRTError(Exception):
    """The base of every error here. Fields are given by keyword, and default to `None`."""

    def __init__(self, message: str = "", /, **fields: Any) -> None:
        super().__init__(message)
        vars(self).update(fields)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {k: v if _survives_pickling(v) else text_of(v) for k, v in vars(self).items()}
        if (cause := self.__cause__) is not None:  # which plain pickling would drop
            survives = _survives_pickling(cause)
            state["__cause__"] = cause if survives else RuntimeError(text_of(cause))
        return type(self), self.args, state


def duplicate(error: _Error) -> _Error:
    """An equal error with no traceback, so that each waiter raises one of its own."""
    twin = type(error)(*error.args, **vars(error))
    twin.__cause__ = error.__cause__
    if hasattr(error, "__notes__"):
        twin.__notes__ = list(error.__notes__)
    return twin


@public
class DeviceUnavailableError(AsyncRTError):
    """A device, or the compiler that it needs, cannot be used on this machine."""


@public
class DeviceLostError(AsyncRTError):
    """The device can run nothing more."""


@public
class ClosedError(AsyncRTError):
    """The device, queue or buffer has been closed."""


@public
class DriverError(AsyncRTError):
    """The vendor's driver refused a request."""

    code: int | None = None


@public
class CompileError(AsyncRTError):
    """The source does not compile, or the image does not load."""

    log: str | None = None


@public
class ArgumentError(AsyncRTError, TypeError):
    """An argument does not fit."""

    parameter: str | None = None


@public
class LaunchConfigError(AsyncRTError, ValueError):
    """The launch's geometry or resources break a limit."""

    value: Any = None
    limit: Any = None


@public
class OutOfMemoryError(AsyncRTError, MemoryError):
    """The device has too little memory left."""


@public
class BufferInUseError(AsyncRTError):
    """The buffer cannot be freed while an operation or an export uses it."""


@public
class QueueFullError(AsyncRTError):
    """The device has as many unfinished operations, queues or signals as it allows."""


@public
class OperationCancelledError(AsyncRTError):
    """The operation ended because its `cancel()` was called."""


@public
class DependencyError(AsyncRTError):
    """The operation needs the result of one that failed, which is its `__cause__`."""


@public
class KernelError(AsyncRTError):
    """A kernel failed as it ran."""

    kernel: str | None = None
    queue: str | None = None
    launched_at: str | None = None
    output: str | None = None
    block: tuple[int, int, int] | None = None
    thread: tuple[int, int, int] | None = None
    suspects: list[str] | None = None
    steps: list[int] | None = None
    file: str | None = None
    line: int | None = None
    function: str | None = None


@public
class KernelAssertionError(KernelError):
    """An `assert` in the kernel failed."""

    expression: str | None = None
    count: int | None = None


@public
class KernelRaisedError(KernelError):
    """The kernel called `asyncrt::raise`."""

    code: int | None = None
    message: str | None = None
    count: int | None = None


@public
class HostcallError(KernelError):
    """A hostcall's handler raised the exception that is this one's `__cause__`."""


@public
class KernelTimeoutError(KernelError):
    """The kernel ran past its timeout."""


@public
class KernelAbortedError(KernelError):
    """The kernel was running when something else, its `__cause__`, ended the engine."""


@public
class UninitializedReadError(KernelError):
    """The kernel used memory that nothing had written. The sanitizer finds these."""

    buffer: str | None = None
    offset: int | None = None


@public
class Access(NamedTuple):
    """The other side of a race. Between queues, its line and thread are not known."""

    kernel: str | None  # None for a copy or a fill
    queue: str
    launched_at: str | None
    writes: bool
    file: str | None = None
    line: int | None = None
    block: tuple[int, int, int] | None = None
    thread: tuple[int, int, int] | None = None


@public
class DataRaceError(KernelError):
    """Two threads or two queues used the same bytes, one writing, with nothing to order them."""

    buffer: str | None = None
    offset: int | None = None
    other: Access | None = None


@public
class HardwareFaultError(KernelError):
    """The processor stopped the kernel."""

    code: int | None = None
    core_dump: str | None = None


@public
class MemoryFaultError(HardwareFaultError):
    """The kernel touched memory that is not its own."""

    address: int | None = None
    buffer: str | None = None
    offset: int | None = None


@public
class MisalignedAddressError(MemoryFaultError):
    """The kernel used an address that is not a multiple of its type's alignment."""


@public
class IllegalInstructionError(HardwareFaultError):
    """The kernel ran an instruction that the processor does not allow."""


@public
class TrapError(HardwareFaultError):
    """The kernel trapped, or failed the `assert` of another compiler's."""

    expression: str | None = None
