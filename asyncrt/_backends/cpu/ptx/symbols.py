"""Gives C++ names to what a module's functions share, and keeps track of what has been reached.

No name of PTX's own appears in the C++, so none can collide or mean something there.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import TypeVar

from .syntax import Function, Variable

_PREFIXES = {"global": "g", "const": "c", "shared": "s"}

Shared = Function | Variable
_Node = TypeVar("_Node")


class Symbols:
    def __init__(self) -> None:
        self.names: dict[Shared, str] = {}
        self.users: dict[Shared, dict[Shared, None]] = {}
        self.pending: list[Shared] = []  # reached, but yet to be translated
        self.calls = itertools.count(1)  # a number for each `call`

    def name(self, symbol: Shared, user: Shared | None = None) -> str:
        """That of a function, or of a global's bytes, or else of an offset in its state space."""
        if symbol not in self.names:
            prefix = "f" if isinstance(symbol, Function) else _PREFIXES[symbol.space]
            self.names[symbol] = f"{prefix}_{len(self.names)}"
            self.users[symbol] = {}
            self.pending.append(symbol)
        if user:
            self.users[symbol][user] = None
        return self.names[symbol]

    def pointer(self, symbol: Shared, user: Shared | None = None) -> str:
        """Its generic address."""
        name = self.name(symbol, user)
        if isinstance(symbol, Function):
            return f"(byte*){name}"
        return {"global": name, "const": f"(constants + {name})", "shared": f"(shared + {name})"}[
            symbol.space
        ]


def reach(start: Iterable[_Node], edges: Mapping[_Node, Iterable[_Node]]) -> set[_Node]:
    pending = list(start)
    reached = set(pending)
    while pending:
        pending += (fresh := set(edges[pending.pop()]) - reached)
        reached |= fresh
    return reached
