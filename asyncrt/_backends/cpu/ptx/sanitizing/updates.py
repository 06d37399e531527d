"""Finds the loads whose value only goes back to where it came from, as in `x[i] += 1`.

Such a load needs no check for races, since its store has one. That matters most to Triton: where a
tensor is smaller than a block, several threads load each element, and only one stores it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping

from ..operands import Address
from ..statements import Match
from ..syntax import Variable
from ..table import TYPE_BITS

_ELSEWHERE = "elsewhere"


class Updates:
    """It is told of a function's instructions in order, each by its position."""

    def __init__(self) -> None:
        self._stretch = 0  # of code with no label in it, and no synchronization
        self._settings = Counter[Variable]()
        self._destinations: dict[Variable, Hashable] = {}  # the one place that a value goes to
        self._loads = list[tuple[int, Hashable, list[Variable]]]()
        self._stores = defaultdict[Hashable, list[int]](list)

    def interrupt(self) -> None:
        self._stretch += 1

    def use(
        self, registers: Iterable[Variable], destination: Hashable = _ELSEWHERE
    ) -> list[Variable]:
        """Returns those of which that is news."""
        changed = []
        for each in registers:
            if (known := self._destinations.get(each)) not in (destination, _ELSEWHERE):
                self._destinations[each] = destination if known is None else _ELSEWHERE
                changed.append(each)
        return changed

    def add(
        self,
        position: int,
        match: Match,
        results: list[Variable],
        sources: list[Variable],
        addresses: list[Variable],
    ) -> None:
        form = match.entry.form
        self.use(addresses)
        if form.opcode in ("ld", "st") and addresses and not form.interacts:
            address = next(x for _, x in match.pairs if isinstance(x, Address))
            value = next(role for role, _ in match.pairs if not role.is_address)
            extent = address.offset, TYPE_BITS[value.type] * (value.length or 1)
            place = self._stretch, addresses[0], self._settings[addresses[0]], extent
            if form.opcode == "ld":
                self._loads.append((position, place, results))
            else:
                self._stores[place].append(position)
                self.use(sources, place)
        elif form.interacts or addresses or not results:
            self.use(sources)
            self._stretch += form.opcode != "shfl"
        self._settings.update(results)

    def find(self, sources: Mapping[Variable, Iterable[Variable]]) -> set[int]:
        """The positions of those loads, and of their stores."""
        pending = [*self._destinations]
        while pending:
            register = pending.pop()
            pending += self.use(sources[register], self._destinations[register])
        found = set[int]()
        for position, place, results in self._loads:
            if {*map(self._destinations.get, results)} == {place}:
                found.update([position, *self._stores[place]])
        return found
