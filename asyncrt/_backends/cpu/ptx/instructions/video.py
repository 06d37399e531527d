"""The video instructions."""

from __future__ import annotations

from ..table import Family

FAMILY = Family("video.h", [])
