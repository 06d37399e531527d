"""Reads the plain values that users pass: integers, flags, and one thing or several."""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping, Set
from typing import Any

from ._errors import ArgumentError, LaunchConfigError


def _is_numpy(value: object, *kinds: str) -> bool:
    """Without importing it, which `open_device` leaves to a thread."""
    return any(isinstance(value, getattr(sys.modules.get("numpy"), kind, ())) for kind in kinds)


def is_integer(value: Any) -> bool:
    """Having `__index__` is not enough: every array has it, and so has the class `int`."""
    try:
        operator.index(value)
    except TypeError:
        return False
    return True


def is_real(value: object) -> bool:
    """NumPy counts a `timedelta64` among its integers."""
    return isinstance(value, float | int) or (
        _is_numpy(value, "floating", "integer") and not _is_numpy(value, "timedelta64")
    )


def items_of(given: Any) -> list[Any]:
    """The items of a collection, else the value alone.

    Having `__iter__` is not enough: so has an array of no dimensions.
    """
    if isinstance(given, str | bytes) or not hasattr(given, "__iter__"):
        return [given]
    try:
        items = iter(given)
    except TypeError:
        return [given]
    return list(items)


def read_sides(given: object) -> tuple[int, ...] | None:
    """One integer or several in order, else `None`."""
    if isinstance(given, Set | Mapping):
        return None
    try:
        return tuple(map(operator.index, items_of(given)))
    except TypeError:
        return None


def read_flag(value: object, name: str) -> bool:
    """Not by truth alone, by which "false" is true and an array is neither."""
    if value is None or is_integer(value) or _is_numpy(value, "bool_"):
        return bool(value)
    raise ArgumentError(f"{name} is True or False, not {value!r}", parameter=name)


def read_timeout(timeout: float | None) -> float | None:
    """Infinity means none, so that one launch can opt out of its device's default."""
    if timeout is not None and not (is_real(timeout) and timeout > 0):
        message = f"timeout must be a number of seconds above 0, not {timeout!r}"
        raise LaunchConfigError(message, value=timeout, limit=0)
    return None if timeout is None or timeout > 1e9 else float(timeout)
