"""Chooses the kernels that wait nowhere but at barriers in their own bodies."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..objects import Definition, ObjectFile, Reach

_BARRIER = re.compile(
    r"_Z13__syncthreadsv|_ZN18cooperative_groups(12thread_block4syncEv|4syncINS_12thread_blockE.*)"
)
_WAITS = "running_fiber"
_MIN_OR_MAX = re.compile(r"(min|max)$|_Z(St|L|N\w*?)?3(min|max)")
_INDEX = re.compile(r"_ZL\d+(threadIdx|blockIdx|blockDim|gridDim)")


class Candidate(NamedTuple):
    may_spin: bool  # a thread may wait, in a loop, for an earlier one
    changing: frozenset[str]  # the symbols of the variables that a kernel can write

    def may_change(self, name: str) -> bool:
        """Whether this may be one of those. The preprocessor escapes what is not ASCII."""
        mangled = f"{len(name)}{name}"
        return "\\" in name or any(name == each or mangled in each for each in self.changing)


def find_candidates(
    file: ObjectFile, kernels: Mapping[str, Sequence[Definition]]
) -> dict[str, Candidate]:
    """The kernels of one name, which may be instances of one template, are taken together."""
    barriers = [each for each in file.definitions if _BARRIER.fullmatch(each.symbol)]
    if not barriers:
        return {}
    # A pointer to a function can come from another kernel.
    indirect = [file.reach(each) for each in file.pointed_at if not each.retained]
    # syntax.py takes a call of either for mere arithmetic, but a source can have its own.
    extremes = (each for each in file.definitions if _MIN_OR_MAX.match(each.symbol))
    impure = {each for each in extremes if any(x.writable for x in file.reach(each).definitions)}
    found = {}
    for name, namesakes in kernels.items():
        if any(file.refers(each, barrier) for each in namesakes for barrier in barriers):
            reaches = [*indirect, *(file.reach(x, but_not_directly=barriers) for x in namesakes)]
            reached = (x for each in reaches for x in each.definitions)
            if not any(_WAITS in each.symbol or each in impure for each in reached):
                found[name] = _candidate(reaches)
    return found


def _candidate(reaches: Sequence[Reach]) -> Candidate:
    reached = {each for reach in reaches for each in reach.definitions}
    changing = {
        each.symbol
        for each in reached
        if each.writable and not each.retained and not _INDEX.fullmatch(each.symbol)
    }
    return Candidate(
        may_spin=any("atomic" in each.symbol for each in reached),
        changing=frozenset(changing.union(*(reach.undefined for reach in reaches))),
    )
