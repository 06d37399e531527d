"""Which of its arguments' arrays a function has kept, so that the program keeps their memory."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import deque
from typing import Any, NamedTuple

_numbers = itertools.count()


class Memory(NamedTuple):
    """Bytes of a device's."""

    address: int
    size: int
    owner: Any  # what keeps them, if anything in this process does


class _Lease:
    """The owner of one array's memory, in the engine."""


class Leases:
    """One engine's."""

    def __init__(self) -> None:
        self._ended: deque[int] = deque()
        self._lock = threading.Lock()

    @staticmethod
    def lend(memory: list[tuple[int, int]]) -> list[Memory]:
        return [Memory(address, size, _Lease()) for address, size in memory]

    def settle(self, lent: list[Memory]) -> tuple[dict[int, int], list[int]]:
        """Empties `lent`. Returns a new number for each index that is still in use, and the earlier
        numbers that no longer are."""
        if not (lent or self._ended):
            return {}, []
        watched, kept = [weakref.ref(each.owner) for each in lent], {}
        lent.clear()
        for index, reference in enumerate(watched):
            if lease := reference():
                kept[index] = next(_numbers)
                weakref.finalize(lease, self._ended.append, kept[index]).atexit = False
        ended = []
        with self._lock:
            while self._ended:
                ended.append(self._ended.popleft())
        return kept, ended
