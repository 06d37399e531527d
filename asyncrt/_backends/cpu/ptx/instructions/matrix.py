"""The tensor cores' instructions."""

from __future__ import annotations

from ..table import Family

FAMILY = Family("matrix.h", [])
