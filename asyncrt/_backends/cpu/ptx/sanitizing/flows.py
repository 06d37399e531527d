"""Where a function's values may flow, in whatever order its instructions run.

Most registers can hold neither a pointer nor anything loaded, and so need no shades.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..operands import Address, Group, Name, Operand, WithPredicate
from ..statements import Match, match_instruction
from ..symbols import Symbols, reach
from ..syntax import Function, Instruction, PtxError, Scope, Variable
from ..values import Values
from .updates import Updates

CARRY_TAGS = ("mov", "cvt", "cvta", "add", "sub", "neg", "not", "mad", "selp", "and", "or", "xor")
_LOADS = ("ld", "ldu", "atom", "ldmatrix", "wmma")


class Flows:
    def __init__(self, function: Function) -> None:
        self._arguments = set(function.parameters if function.is_kernel else ())
        self._results = defaultdict[Variable, list[Variable]](list)
        self._sums = defaultdict[Variable, list[Variable]](list)
        self._sources = defaultdict[Variable, list[Variable]](list)
        self._copied = defaultdict[Variable, list[Variable]](list)
        self._loaded, self._pointers = set[Variable](), set[Variable]()
        self._guards, self._expected = set[Variable](), set[Variable]()
        self._stored, self._followed = set[Variable](), set[Variable]()
        # The compiler puts a function's local arrays in one variable, and finds each by an
        # `add.u64` to its address, whereas its other sums are `add.s64`.
        self.depots: dict[Variable, Variable] = {}  # by the register with that address
        self.local_starts = defaultdict[Variable, set[int]](set)

        self._is_kernel, self._accesses = function.is_kernel, 0

        self._updates, values = Updates(), Values(function, Symbols())
        for position, each in enumerate(function.body or ()):
            if not isinstance(each, Instruction):
                self._updates.interrupt()
                continue
            values.scope = each.scope
            self._guards.update(variables_of(each.scope, *map(Name, each.guard)))
            try:
                self._add(position, match_instruction(each, values), each.scope)
            except PtxError:  # a branch or a call, or else translating it will tell
                self._updates.use(variables_of(each.scope, *map(Name, each.operands)))
                self._updates.interrupt()
        self._updates.use(self._guards)
        self.updating = self._updates.find(self._sources)  # positions in the body
        self.tainted = reach(self._loaded, self._results)
        self.tagged = reach(self._pointers, self._sums)
        self.deciding = reach(self._guards, self._sources)
        self.expected = reach(self._expected, self._copied)  # by a compare-and-swap
        self.passed_on = reach(self._stored, self._copied)  # to the block, or to another function
        self.acted_on = reach(self._guards | self._stored | self._followed, self._sources)

    def _add(self, position: int, match: Match, scope: Scope) -> None:
        opcode, modifiers = match.entry.form.opcode, match.entry.modifiers
        results, sources, addresses = list[Variable](), list[Variable](), list[Variable]()
        for role, operand in match.pairs:
            found = [*variables_of(scope, operand)]
            (results if role.written else addresses if role.is_address else sources).extend(found)
            if modifiers.get("op") == "cas" and role.name == "b":
                self._expected.update(found)
        for source in sources:
            self._results[source] += results
            self._sums[source] += results if opcode in CARRY_TAGS else ()
            self._pointers.update(results if source.space != "reg" else ())
        for result in results:
            self._sources[result] += sources
            self._copied[result] += sources if opcode in ("mov", "cvt", "selp", "setp") else ()
        if opcode in _LOADS and any(role.is_address for role, _ in match.pairs):
            self._add_load(match, results, addresses)
        if opcode == "st" and modifiers["space"] != "global":
            self._stored.update(sources)
        self._accesses += opcode in ("ld", "st") and modifiers["space"] == "global"
        self._note_depot(match, results, sources)
        self._updates.add(position, match, results, sources, addresses)

    def _add_load(self, match: Match, results: list[Variable], addresses: list[Variable]) -> None:
        space, type = (match.entry.modifiers.get(each, "") for each in ("space", "t"))
        is_argument = not self._arguments.isdisjoint(addresses)
        self._followed.update(addresses if match.entry.form.opcode != "atom" else ())
        if not is_argument and space != "const":
            self._loaded.update(results)
        widths = ("64",) if is_argument else ("32", "64")
        if may_be_local(space) and type[1:] in widths and type[0] != "f":
            self._pointers.update(results)

    def _note_depot(self, match: Match, results: list[Variable], sources: list[Variable]) -> None:
        if not (results and sources):
            return
        if results[0].name in ("%SP", "%SPL"):
            depot = self.depots.get(sources[0], sources[0])
            self.depots |= {results[0]: depot} if depot.space == "local" else {}
        elif (start := self.local_start(match, sources[0])) is not None:
            self.local_starts[self.depots[sources[0]]].add(start)

    def is_a_short_kernel(self, most_accesses: int) -> bool:
        return self._is_kernel and self._accesses <= most_accesses

    def local_start(self, match: Match, base: Variable | None) -> int | None:
        """Of the local array whose address the instruction finds, if that is what it does."""
        is_sum = match.entry.form.opcode == "add" and match.entry.modifiers["t"] == "u64"
        offset = match.pairs[-1][1]
        return offset if is_sum and base in self.depots and isinstance(offset, int) else None


def may_be_local(space: str) -> bool:
    return space == "" or space.startswith(("local", "param"))


def variables_of(scope: Scope, *operands: Operand | None) -> Iterator[Variable]:
    for operand in operands:
        if isinstance(operand, Name):
            symbol = scope.find(operand.name)
            yield from [symbol] if isinstance(symbol, Variable) else ()
        elif isinstance(operand, Address):
            yield from variables_of(scope, operand.base)
        elif isinstance(operand, Group):
            yield from variables_of(scope, *operand.members)
        elif isinstance(operand, WithPredicate):
            yield from variables_of(scope, *operand)
