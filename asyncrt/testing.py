"""Helpers for tests of kernels, and of programs that launch them. They do not need pytest."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._buffer import Buffer
from ._device import Device
from ._dtypes import is_floating, poison
from ._errors import ArgumentError, KernelError
from ._harness import quote_output
from ._module import Kernel
from ._queue import host_array

__all__ = ["assert_allclose", "inject_fault"]

# (rtol, atol): one or two roundings of the narrow types, and a short sum's worth of the wide ones.
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1e-5, 1e-6),
    "complex64": (1e-5, 1e-6),
    "float64": (1e-10, 1e-12),
    "complex128": (1e-10, 1e-12),
}


async def assert_allclose(
    buffer: Buffer,
    expected: ArrayLike | Buffer,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Waits for the device, then checks `abs(buffer - expected) <= atol + rtol * abs(expected)`.

    `expected` has the buffer's shape, or is one value. The default tolerances go by the buffer's
    dtype, and are 0 for integers. NaN matches NaN, unless it is the poison of unwritten memory.
    """
    __tracebackhide__ = True
    if not isinstance(buffer, Buffer):
        message = f"buffer must be an asyncrt.Buffer, not {type(buffer).__name__}"
        raise ArgumentError(message, parameter="buffer")
    default_rtol, default_atol = _default_tolerances(buffer.dtype)
    rtol, atol = _tolerance("rtol", rtol, default_rtol), _tolerance("atol", atol, default_atol)
    actual = await _read(buffer)
    wanted = await _read(expected) if isinstance(expected, Buffer) else expected
    wanted = host_array(wanted, "expected", None if _is_number(actual.dtype) else actual.dtype)
    if _is_number(actual.dtype) and not _is_number(wanted.dtype):
        raise ArgumentError(f"expected holds {wanted.dtype}, not numbers", parameter="expected")
    if wanted.ndim and wanted.shape != actual.shape:
        raise AssertionError(f"{buffer!r} has the shape {actual.shape}, expected {wanted.shape}")

    actual, wanted = actual.reshape(-1), np.broadcast_to(wanted, actual.shape).reshape(-1)
    distance, excess = _compare(actual, wanted, rtol, atol)
    unwritten = np.zeros(actual.size, bool)
    if buffer.device._runtime.options.checked:
        unwritten = actual.view(f"V{actual.itemsize}") == np.void(poison(actual.dtype))
        excess[unwritten & (actual != actual)] = np.inf
    wrong = excess > 0
    if not wrong.any():
        return

    worst, count = int(excess.argmax()), int(wrong.sum())
    lines = [
        f"{count:,} of {actual.size:,} elements of {buffer!r} differ ({rtol=:g}, {atol=:g})",
        f"the worst is at {_place(worst, buffer)}: "
        f"got {actual[worst]!s}, expected {wanted[worst]!s}"
        + (f", off by {distance[worst]:.3g}" if np.isfinite(distance[worst]) else ""),
    ]
    if (places := np.flatnonzero(unwritten & wrong)).size:
        lines.append(
            f"{places.size:,} of them are still poison, from {_place(places[0], buffer)} to "
            f"{_place(places[-1], buffer)}: nothing wrote them, or they come from unwritten input"
        )
    if last_launch := buffer._span.allocation.last_launch:
        launch, output = last_launch
        lines.append(f"the buffer was last an output of {launch}")
        lines += quote_output("that kernel", output).splitlines() if output else ()
    raise AssertionError("\n  ".join(lines))


async def _read(buffer: Buffer) -> NDArray[Any]:
    __tracebackhide__ = True
    device: Device = buffer.device
    await device.synchronize()
    return await device.queue.read(buffer)


def _place(index: Any, buffer: Buffer) -> list[int]:
    return [int(each) for each in np.unravel_index(index, buffer.shape)]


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
    before = kernel._injected, kernel._plan
    kernel._injected, kernel._plan = error_type, None
    try:
        yield
    finally:
        kernel._injected, kernel._plan = before
