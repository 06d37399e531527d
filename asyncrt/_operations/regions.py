"""The memory that a launch was given, which the CPU's sanitizer holds its accesses to."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._compiler.image import ParameterInfo
from .._engine.commands import Elements
from .._resources.allocation import Span

MAX_REGIONS = 1024  # so that a launch fits in its lane's ring


class Region(NamedTuple):
    """For a report, so it keeps no memory alive."""

    parameter: str | None  # its name or number; None if only `reads=` or `writes=` named it
    label: str | None  # of the allocation; None for a null pointer
    lead: int  # from the start of that
    itemsize: int
    is_const: bool
    is_ours: bool = True  # or else it is another library's array


class Given(NamedTuple):
    span: Span | None
    dtype: np.dtype[Any] | None = None  # where it is known
    parameter: ParameterInfo | None = None
    position: int = 0

    @property
    def elements(self) -> Elements:
        """Plain `char` and `void` may be the bytes of any struct."""
        pointer = self.parameter
        if not (self.span and pointer) or pointer.layout or pointer.dtype in (None, "char"):
            return Elements.STRUCTS
        size = self.span.allocation.itemsize if self.dtype is None else self.dtype.itemsize
        return Elements.VECTORS if pointer.alignment > size else Elements.NUMBERS

    def region(self) -> Region:
        span, parameter, name = self.span, self.parameter, None
        if parameter:
            name = repr(parameter.name) if parameter.name else str(self.position + 1)
        if span is None:
            return Region(name, None, 0, 1, False)
        allocation = span.allocation
        lead = 0 if allocation.is_foreign else span.start
        itemsize = allocation.itemsize if self.dtype is None else self.dtype.itemsize
        is_const = bool(parameter and parameter.const)
        return Region(name, allocation.label, lead, itemsize, is_const, not allocation.is_foreign)
