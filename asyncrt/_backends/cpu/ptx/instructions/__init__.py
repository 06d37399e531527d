"""The instructions that can be translated, a file for each family. ../table.py has the notation."""

from __future__ import annotations

from ..table import Table
from . import (
    atomics,
    barriers,
    comparison,
    control,
    conversion,
    copies,
    floating,
    halves,
    integer,
    logic,
    matrix,
    memory,
    mma,
    movement,
    video,
    warp,
    wmma,
)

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
        mma,
        wmma,
        movement,
        memory,
        atomics,
        copies,
        barriers,
        warp,
        control,
    )
]
TABLE = Table(FAMILIES)
