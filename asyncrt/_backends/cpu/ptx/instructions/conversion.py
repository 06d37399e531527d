"""Conversions between types."""

from __future__ import annotations

from ..table import Family

FAMILY = Family("conversion.h", [])
