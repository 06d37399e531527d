"""Arithmetic on 32-bit and 64-bit floats."""

from __future__ import annotations

from ..table import Family

FAMILY = Family("floating.h", [])
