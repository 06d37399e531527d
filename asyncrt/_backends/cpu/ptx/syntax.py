"""What a PTX module is made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

MAX_NESTING = 64  # of braces, and of parentheses


class PtxError(Exception):
    """PTX that is damaged, or that cannot be translated. `line` is PTX's own."""

    def __init__(self, problem: str, line: int = 0, place: int = 0) -> None:
        super().__init__(problem)
        self.problem, self.line, self.place = problem, line, place


def quoted(text: str) -> str:
    return f"`{text[:80]}`" if text else "the end"


class Place(NamedTuple):
    """A line of source, from `.loc`. Places are known by their number, and 0 is nowhere."""

    file: int
    line: int
    function: str  # its symbol or, if it was inlined, the label of that in `.debug_str`
    caller: int  # the place at which it was inlined


class Float(NamedTuple):
    """A literal, as its bits."""

    bits: int
    width: int


Number = int | Float


class Relocation(NamedTuple):
    """An address among a variable's initial values."""

    symbol: str
    is_generic: bool
    addend: int
    shift: int  # in bits, where an element has one byte of the address


@dataclass(eq=False, slots=True)
class Variable:
    """Also a register, or a parameter."""

    name: str
    space: str
    type: str
    lanes: int = 1  # of a vector
    size: int = 0
    alignment: int = 1
    line: int = 0
    is_extern: bool = False
    initial: list[Number | Relocation] = field(default_factory=list)  # zeros follow


@dataclass(eq=False, slots=True)
class Label:
    name: str
    targets: list[str] = field(default_factory=list)  # if it names `.branchtargets`


class Instruction(NamedTuple):
    mnemonic: str
    guard: tuple[str, ...]  # tokens, like the operands, which are read when their form is known
    operands: tuple[str, ...]
    scope: Scope
    line: int
    place: int


@dataclass(eq=False)
class Function:
    name: str
    is_kernel: bool
    line: int
    results: list[Variable] = field(default_factory=list)
    parameters: list[Variable] = field(default_factory=list)
    directives: list[str] = field(default_factory=list)
    body: list[Instruction | Label] | None = None

    def layout(self) -> tuple[list[int], int]:
        """Of a kernel's arguments: the offset of each, and the size of all."""
        offsets, end = [], 0
        for each in self.parameters:
            offsets.append(end + -end % each.alignment)
            end = offsets[-1] + each.size
        return offsets, end


Symbol = Variable | Label | Function


class Scope:
    """The module, a function, or a pair of braces."""

    def __init__(self, parent: Scope | None = None) -> None:
        self.parent = parent
        self.symbols: dict[str, Symbol] = {}
        self.series: dict[str, tuple[int, Variable]] = {}  # as in `.reg .b32 %r<9>`

    def find(self, name: str) -> Symbol | None:
        scope: Scope | None = self
        while scope:
            if found := scope.symbols.get(name) or scope._find_in_series(name):
                return found
            scope = scope.parent
        return None

    def _find_in_series(self, name: str) -> Variable | None:
        for digits in range(1, min(len(name), 10) if self.series else 0):
            if not name[-digits].isdigit():
                break
            count, like = self.series.get(name[:-digits], (0, None))
            if like and int(name[-digits:]) < count:
                member = Variable(
                    name, like.space, like.type, like.lanes, like.size, like.alignment
                )
                self.symbols[name] = member
                return member
        return None


@dataclass
class Module:
    scope: Scope = field(default_factory=Scope)
    places: list[Place] = field(default_factory=lambda: [Place(0, 0, "", 0)])
    files: dict[int, tuple[str, int, int]] = field(default_factory=dict)  # path, time and size
    strings: dict[str, bytearray] = field(default_factory=dict)  # of `.debug_str`, by label
