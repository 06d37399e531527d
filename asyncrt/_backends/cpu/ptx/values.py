"""The C++ that reads and writes one function's operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .numbers import bits_as
from .operands import SINK, Address, Group, Name, Operand
from .special_registers import SPECIAL_REGISTERS
from .symbols import Symbols
from .syntax import Float, Function, Label, PtxError, Scope, Symbol, Variable, quoted
from .table import TYPE_BITS
from .unsupported import unsupported

MEMORY = "memory"  # in place of a lane, for the bytes of a variable

_FLOATS = ("f32", "f64")
_LANES = {letter: at for letters in ("xyzw", "rgba") for at, letter in enumerate(letters)}
_POINTERS = {
    "": "(byte*)({})",
    "global": "(byte*)({})",
    "shared": "(shared + shared_offset({}))",
    "const": "(constants + u32({}))",
    "local": "(local + u32({}))",
    "param": "(local + u32({}))",
}


@dataclass(slots=True)
class Cell:
    """A variable of the C++ function."""

    name: str
    declaration: str
    run: int  # the one stretch between labels in which its value lives, or else 0


class Values:
    def __init__(self, function: Function, symbols: Symbols) -> None:
        self._function, self._symbols = function, symbols
        self.cells: dict[tuple[Variable, object], Cell] = {}  # by lane
        self.uses_shared = False
        # Of the instruction in hand.
        self.scope = Scope()
        self.run = 1
        self.is_guarded = False

    def find(self, name: str) -> Symbol:
        if not (symbol := self.scope.find(name)):
            raise PtxError(f"{quoted(name)} is not declared")
        return symbol

    def members(self, operand: Operand) -> Sequence[Operand]:
        """Of a vector. Anything else is its own only member."""
        if isinstance(operand, Group):
            return operand.members
        if isinstance(operand, Name) and not operand.suffix:
            symbol = self.scope.find(operand.name)
            if isinstance(symbol, Variable) and symbol.space == "reg" and symbol.lanes > 1:
                return [operand._replace(suffix=each) for each in "xyzw"[: symbol.lanes]]
        return [operand]

    def suits(self, operand: Operand, type: str) -> bool:
        """A predicate's register can stand for nothing else, and no other for it."""
        symbol = self.scope.find(operand.name) if isinstance(operand, Name) else None
        return not isinstance(symbol, Variable) or (symbol.type == "pred") == (type == "pred")

    def read(self, operand: Operand, type: str) -> str:
        if isinstance(operand, int | Float):
            return _literal(bits_as(type, operand), type)
        if not isinstance(operand, Name) or operand.sign == "-":
            raise PtxError("an operand should be a register or a number")
        if operand.sign:
            return f"{type}(!{self.read(operand._replace(sign=''), 'pred')})"
        if operand.offset:
            start = self.read(operand._replace(offset=0), _bits(type))
            return _converted(f"u64({start} + {operand.offset % 2**64}ull)", "u64", type)
        spelling = ".".join(filter(None, (operand.name, operand.suffix)))
        if spelling in SPECIAL_REGISTERS and not self.scope.find(operand.name):
            return _converted(f"u64({SPECIAL_REGISTERS[spelling]})", "u64", type)
        symbol = self.find(operand.name)
        if isinstance(symbol, Variable) and symbol.space == "reg":
            return _converted(*self._register(symbol, operand.suffix, type, False), type)
        return _converted(f"u64({self._address_of(symbol)})", "u64", type)

    def write(self, operand: Operand, type: str, value: str) -> str:
        if operand == SINK:
            return ""
        symbol = self.find(operand.name) if isinstance(operand, Name) else None
        if not (isinstance(operand, Name) and isinstance(symbol, Variable)) or (
            symbol.space != "reg" or operand.sign or operand.offset
        ):
            raise PtxError("a result should go to a register")
        name, held = self._register(symbol, operand.suffix, type, not self.is_guarded)
        return f"{name} = {_converted(value, type, held)}; "

    def pointer(self, address: Address, space: str) -> str:
        space, offset = space.partition("::")[0], f"{address.offset % 2**64}ull"
        self.uses_shared |= space == "shared"
        if not address.base:
            return _POINTERS[space].format(offset)
        symbol = self.scope.find(address.base.name)
        if isinstance(symbol, Variable) and symbol.space != "reg":
            if space not in ("", symbol.space):
                raise PtxError(f"{quoted(symbol.name)} is not in .{space}")
            return f"({self.bytes_of(symbol)} + s64({offset}))"
        is_narrow = isinstance(symbol, Variable) and symbol.size < 8
        base = self.read(address.base, "u32" if is_narrow else "u64")
        return _POINTERS[space].format(f"{base} + {offset}")

    def bytes_of(self, variable: Variable) -> str:
        if variable.space not in ("local", "param"):
            self.uses_shared |= variable.space == "shared"
            return self._symbols.pointer(variable, self._function)
        if cell := self.cells.get((variable, MEMORY)):
            return cell.name
        declaration = f"alignas({variable.alignment}) byte {{}}[{variable.size or 1}]"
        return self.add((variable, MEMORY), declaration).name

    def add(self, key: tuple[Variable, object], declaration: str, run: int = 0) -> Cell:
        name = f"v_{len(self.cells)}"
        cell = self.cells[key] = Cell(name, declaration.replace("{}", name, 1), run)
        return cell

    def _register(
        self, register: Variable, suffix: str, type: str, is_replaced: bool
    ) -> tuple[str, str]:
        """Its name and its type in C++."""
        lane = lane_of(register, suffix)
        if lane >= register.lanes:
            raise PtxError(f"{quoted(register.name)} has no part {quoted(suffix or 'so wide')}")
        held = register.type if register.type in (*_FLOATS, "pred") else _bits(register.type)
        if TYPE_BITS[held] < TYPE_BITS[type] or (held == "pred") != (type == "pred"):
            raise PtxError(f"{quoted(register.name)} is .{register.type}, but should be .{type}")
        return self.cell((register, lane), held, is_replaced), held

    def cell(self, key: tuple[Variable, object], type: str, is_replaced: bool) -> str:
        if not (cell := self.cells.get(key)):
            cell = self.add(key, f"{type} {{}}{{}}", self.run if is_replaced else 0)
        elif cell.run != self.run:
            cell.run = 0
        return cell.name

    def _address_of(self, symbol: Symbol) -> str:
        """In its own state space."""
        if isinstance(symbol, Label):
            raise PtxError(f"{quoted(symbol.name)} is a label")
        if isinstance(symbol, Variable) and symbol.space in ("local", "param"):
            return f"escaping({self.bytes_of(symbol)}) - u64(local)"
        if isinstance(symbol, Function) and symbol.is_kernel:
            raise unsupported("launches from a kernel")
        return self._symbols.name(symbol, self._function)


def lane_of(register: Variable, suffix: str) -> int:
    return _LANES.get(suffix, register.lanes) if register.lanes > 1 or suffix else 0


def _bits(type: str) -> str:
    return f"b{max(TYPE_BITS[type], 8)}"


def _converted(value: str, source: str, target: str) -> str:
    """Bits are kept, or cut off. A signed integer fills a wider register with its sign."""
    if source == target:
        return value
    if source in _FLOATS:
        value = f"as<{_bits(source)}>({value})"
    return f"as<{target}>({_bits(target)}({value}))" if target in _FLOATS else f"{target}({value})"


def _literal(bits: int, type: str) -> str:
    text = (
        f"{bits:#x}ull" if bits < 2**64 else f"b128({bits >> 64:#x}ull) << 64 | {bits % 2**64}ull"
    )
    return _converted(text, "", type)
