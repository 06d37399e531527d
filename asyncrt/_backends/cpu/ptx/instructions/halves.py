"""Arithmetic on 16-bit floats."""

from __future__ import annotations

from ..table import Family

FAMILY = Family("halves.h", [])
