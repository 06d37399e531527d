"""Integer arithmetic."""

from __future__ import annotations

from ..table import Family

FAMILY = Family("integer.h", [])
