"""Comparison and selection."""

from __future__ import annotations

from ..table import Family

FAMILY = Family("comparison.h", [])
