"""Tells a thread that has returned early, as CUDA allows, from one that has gone around a barrier.

The second makes a store that lies after the barrier, and from which there is no way back to it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..syntax import Function, Instruction, Label

_MAX_BARRIERS = 64  # that are watched: each has a bit


class Bypasses:
    """Its tables go by an instruction's position in the body."""

    def __init__(self, function: Function) -> None:
        body = function.body or () if function.is_kernel else ()
        barriers = [at for at, each in enumerate(body) if _is_whole_barrier(each)]
        self.bits = {at: 1 << number for number, at in enumerate(barriers[:_MAX_BARRIERS])}
        onwards = _successors(body) if barriers else []
        backwards: list[list[int]] = [[] for _ in onwards]
        for at, successors in enumerate(onwards):
            for each in successors:
                backwards[each].append(at)
        after, before = self._reached(onwards), self._reached(backwards)
        self.behind = {at: x & ~y for at, (x, y) in enumerate(zip(after, before, strict=True))}

    def _reached(self, edges: Sequence[Sequence[int]]) -> list[int]:
        reached, pending = [self.bits.get(at, 0) for at in range(len(edges))], [*self.bits]
        while pending:
            at = pending.pop()
            for each in edges[at]:
                if reached[at] & ~reached[each]:
                    reached[each] |= reached[at]
                    pending.append(each)
        return reached


def _is_whole_barrier(item: Instruction | Label) -> bool:
    if isinstance(item, Label):
        return False
    opcode, *words = item.mnemonic.split(".")
    return opcode in ("bar", "barrier") and "warp" not in words


def _successors(body: Sequence[Instruction | Label]) -> list[list[int]]:
    positions = {each: at for at, each in enumerate(body) if isinstance(each, Label)}
    edges = []
    for at, item in enumerate(body):
        targets, goes_on = [], at + 1 < len(body)
        if isinstance(item, Instruction):
            opcode = item.mnemonic.partition(".")[0]
            goes_on &= bool(item.guard) or opcode not in ("bra", "brx", "ret", "exit", "trap")
            if opcode in ("bra", "brx") and item.operands:
                label = item.scope.find(item.operands[-1])
                names = label.targets if isinstance(label, Label) else ()
                targets = [*map(item.scope.find, names)] or [label]
        found = [positions[x] for x in targets if isinstance(x, Label) and x in positions]
        edges.append(found + [at + 1] * goes_on)
    return edges
