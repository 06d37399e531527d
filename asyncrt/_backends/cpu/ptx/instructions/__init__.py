"""The instructions that can be translated, a file for each family. ../table.py has the notation."""

from __future__ import annotations

from ..table import Table
from . import comparison, conversion, floating, halves, integer, logic, matrix, video

FAMILIES = [
    each.FAMILY
    for each in (
        integer,
        logic,
        comparison,
        floating,
        halves,
        conversion,
        video,
        matrix,
    )
]
TABLE = Table(FAMILIES)
