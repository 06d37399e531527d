"""Logic, shifts and bit fields."""

from __future__ import annotations

from ..table import Family

FAMILY = Family("logic.h", [])
