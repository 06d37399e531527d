"""Helpers for tests of kernels, and of programs that launch them. They do not need pytest."""

from __future__ import annotations

import contextlib
import numbers
import sys
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._base_device import BaseDevice
from ._benchmark import BenchmarkResult, check_queue, measure
from ._buffer import Buffer
from ._dtypes import is_floating, poison
from ._errors import ArgumentError, KernelError
from ._harness import quote_output
from ._host_arrays import host_array
from ._kernel import Kernel
from ._queue import Queue

__all__ = ["BenchmarkResult", "assert_allclose", "benchmark", "inject_fault"]

# (rtol, atol): one or two roundings of the narrow types, and a short sum's worth of the wide ones.
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1e-5, 1e-6),
    "complex64": (1e-5, 1e-6),
    "float64": (1e-10, 1e-12),
    "complex128": (1e-10, 1e-12),
}


async def benchmark(
    queue: Queue,
    submit: Callable[[], object],
    *,
    flush_cache: bool = True,
    seconds: float = 0.1,
) -> BenchmarkResult:
    """How long the device takes over the work that `submit()` puts on the queue.

    After a warm-up it calls `submit` for about `seconds`, and at least five times. With
    `flush_cache`, each call's work finds nothing of its own in a GPU's L2 cache.
    """
    check_queue(queue, blocking=False)
    return await measure(queue, submit, flush_cache, seconds)


async def assert_allclose(
    buffer: Buffer | ArrayLike,
    expected: ArrayLike | Buffer,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Waits for the device, then checks `abs(buffer - expected) <= atol + rtol * abs(expected)`.

    `expected` has the buffer's shape, or is one value. The default tolerances go by the buffer's
    dtype, and are 0 for integers. NaN matches NaN, unless it is the poison of unwritten memory.

    Either may be a PyTorch tensor or a CuPy array, which its own library copies to the host.
    """
    __tracebackhide__ = True
    _check_arguments(buffer, expected, rtol, atol, blocking=False)
    actual = await _read(buffer) if isinstance(buffer, Buffer) else buffer
    wanted = await _read(expected) if isinstance(expected, Buffer) else expected
    _assert_close(buffer, actual, wanted, rtol, atol)


def _check_arguments(
    buffer: object, expected: object, rtol: float | None, atol: float | None, *, blocking: bool
) -> None:
    if not (isinstance(buffer, Buffer) or _is_tensor(buffer) or _is_cupy_array(buffer)):
        message = (
            "buffer must be an asyncrt.Buffer, a PyTorch tensor or a CuPy array, "
            f"not {type(buffer).__name__}"
        )
        raise ArgumentError(message, parameter="buffer")
    for name, given in ("buffer", buffer), ("expected", expected):
        if isinstance(given, Buffer) and given._runtime.loop.blocking != blocking:
            problem = (
                "an event loop; await asyncrt.testing.assert_allclose() instead"
                if blocking
                else "a blocking device; use asyncrt.blocking.assert_allclose()"
            )
            raise ArgumentError(f"{name} is {given!r}, which belongs to {problem}", parameter=name)
    _tolerance("rtol", rtol, 0)
    _tolerance("atol", atol, 0)


def _is_tensor(value: object) -> bool:
    """Without importing the library: whoever has one of its arrays has done that."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_cupy_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def _on_host(array: Any, name: str, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """On the caller's thread, so that a library's copy follows the work on its current stream."""
    if _is_cupy_array(array):
        array = array.get()
    elif _is_tensor(array) and not array.is_meta:
        array = array.detach().cpu()
    return host_array(array, name, dtype)


def _assert_close(
    buffer: object, actual: Any, wanted: Any, rtol: float | None, atol: float | None
) -> None:
    """`actual` is the contents of `buffer`, or `buffer` itself if that is another library's."""
    __tracebackhide__ = True
    actual = _on_host(actual, "buffer")
    wanted = _on_host(wanted, "expected", None if _is_number(actual.dtype) else actual.dtype)
    default_rtol, default_atol = _default_tolerances(actual.dtype)
    rtol, atol = _tolerance("rtol", rtol, default_rtol), _tolerance("atol", atol, default_atol)
    shape, label = actual.shape, _describe(buffer, actual)
    if _is_number(actual.dtype) and not _is_number(wanted.dtype):
        raise ArgumentError(f"expected holds {wanted.dtype}, not numbers", parameter="expected")
    if wanted.ndim and wanted.shape != shape:
        raise AssertionError(f"{label} has the shape {shape}, expected {wanted.shape}")

    actual, wanted = actual.reshape(-1), np.broadcast_to(wanted, shape).reshape(-1)
    distance, excess = _compare(actual, wanted, rtol, atol)
    unwritten = np.zeros(actual.size, bool)
    if isinstance(buffer, Buffer) and buffer._runtime.options.checked:
        unwritten = actual.view(f"V{actual.itemsize}") == np.void(poison(actual.dtype))
        excess[unwritten & (actual != actual)] = np.inf
    wrong = excess > 0
    if not wrong.any():
        return

    worst, count = int(excess.argmax()), int(wrong.sum())
    lines = [
        f"{count:,} of {actual.size:,} elements of {label} differ ({rtol=:g}, {atol=:g})",
        f"the worst is at {_place(worst, shape)}: "
        f"got {actual[worst]!s}, expected {wanted[worst]!s}"
        + (f", off by {distance[worst]:.3g}" if np.isfinite(distance[worst]) else ""),
    ]
    if (places := np.flatnonzero(unwritten & wrong)).size:
        lines.append(
            f"{places.size:,} of them are still poison, from {_place(places[0], shape)} to "
            f"{_place(places[-1], shape)}: nothing wrote them, or they come from unwritten input"
        )
    if isinstance(buffer, Buffer) and (last_launch := buffer._span.allocation.last_launch):
        launch, output = last_launch
        lines.append(f"the buffer was last an output of {launch}")
        lines += quote_output("that kernel", output).splitlines() if output else ()
    raise AssertionError("\n  ".join(lines))


async def _read(buffer: Buffer) -> NDArray[Any]:
    __tracebackhide__ = True
    device: BaseDevice[Any] = buffer.device
    await device._synchronize()
    contents: NDArray[Any] = await device.queue.read(buffer)
    return contents


def _describe(buffer: Any, contents: NDArray[Any]) -> str:
    """The repr of another library's array would list its elements."""
    if isinstance(buffer, Buffer):
        return repr(buffer)
    kind = f"tensor on {buffer.device}" if _is_tensor(buffer) else "CuPy array"
    return f"the {contents.dtype}{list(contents.shape)} {kind}"


def _place(index: Any, shape: tuple[int, ...]) -> list[int]:
    return [int(each) for each in np.unravel_index(index, shape)]


def _is_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuc" or is_floating(dtype)


def _default_tolerances(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.name in _TOLERANCES:
        return _TOLERANCES[dtype.name]
    if is_floating(dtype):
        limits = ml_dtypes.finfo(dtype)
        return float(limits.eps), float(limits.smallest_subnormal)
    return 0.0, 0.0


def _tolerance(name: str, given: float | None, default: float) -> float:
    if given is None:
        return default
    with contextlib.suppress(TypeError, OverflowError):
        if isinstance(given, numbers.Real) and 0 <= float(given) < np.inf:
            return float(given)
    raise ArgumentError(f"{name} must be a number from 0 up, not {given!r}", parameter=name)


def _compare(
    actual: NDArray[Any], wanted: NDArray[Any], rtol: float, atol: float
) -> tuple[NDArray[Any], NDArray[Any]]:
    """How far each element is from the one wanted, and by how much that is too far."""
    if not _is_number(actual.dtype):
        return np.full(actual.size, np.inf), np.where(actual == wanted, 0.0, np.inf)
    kinds = {actual.dtype.kind, wanted.dtype.kind}
    wide = "c16" if "c" in kinds else "f8"
    with np.errstate(all="ignore"):
        got, want = actual.astype(wide), wanted.astype(wide)
        distance = np.abs(got - want)
        if kinds <= {*"biu"}:  # beyond 2**53 a float64 cannot tell neighbours apart
            large = (np.abs(want) >= 2**53) & (actual != wanted)
            distance[large] = np.abs(actual[large].astype(object) - wanted[large].astype(object))
        excess = distance - (atol + rtol * np.abs(want))
        special = ~(np.isfinite(got) & np.isfinite(want))
        alike = (got == want) | (np.isnan(got) & np.isnan(want))
    return distance, np.where(special, np.where(alike, 0.0, np.inf), excess)


@contextlib.contextmanager
def inject_fault(kernel: Kernel, error_type: type[KernelError]) -> Iterator[None]:
    """Launches of the kernel that are submitted in this block fail with that error, and never run.

    All else is real: the outputs are spoiled, and a hardware fault or a timeout ends the engine,
    so that an isolated device recovers and any other is lost.
    """
    if not isinstance(kernel, Kernel):
        message = f'inject_fault() takes a kernel, such as module["name"], not {kernel!r}'
        raise ArgumentError(message, parameter="kernel")
    if not (isinstance(error_type, type) and issubclass(error_type, KernelError)):
        message = f"error_type must be asyncrt.KernelError or a subclass, not {error_type!r}"
        raise ArgumentError(message, parameter="error_type")
    # With no plan, a launch takes the slow path, which is the one that looks for an injection.
    function, scheduler = kernel._function, kernel._device._runtime.scheduler
    before = function.injected, kernel._plan
    function.injected, kernel._plan = error_type, None
    scheduler.injections += 1
    try:
        yield
    finally:
        function.injected, kernel._plan = before
        scheduler.injections -= 1
