"""Reads a PTX module: its directives, its functions and their statements."""

from __future__ import annotations

import os
import re
import sys

from .declarations import SPACES, declare, read_parameters, read_variables
from .numbers import read_count
from .syntax import (
    MAX_NESTING,
    Function,
    Instruction,
    Label,
    Module,
    Place,
    PtxError,
    Scope,
    quoted,
)
from .tokens import Tokens, is_name, scan

_LINKAGES = (".visible", ".extern", ".weak", ".common")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")


def parse(text: str) -> Module:
    return _Parser(text).module()


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = Tokens(scan(text))
        self._module = Module()
        self._numbers: dict[Place, int] = {}
        self._place = 0
        self._latest: dict[tuple[int, ...], int] = {}  # the place that a position last stood for

    def module(self) -> Module:
        tokens = self._tokens
        tokens.expect(".version")
        tokens.take()
        while tokens.next:
            linkage = tokens.take() if tokens.next in _LINKAGES else ""
            if tokens.next in (".entry", ".func"):
                self._function()
            elif tokens.next in (".global", ".const", ".shared"):
                read_variables(tokens, self._module.scope, linkage == ".extern")
            else:
                self._directive()
        return self._module

    def _directive(self) -> None:
        tokens = self._tokens
        if tokens.accept(".target"):
            self._names()
        elif tokens.accept(".address_size"):
            tokens.expect("64")
        elif tokens.accept(".file"):
            self._file()
        elif tokens.accept(".section"):
            self._section()
        elif tokens.accept(".pragma"):
            tokens.until(";")
        elif tokens.accept(".alias"):
            symbols, names = self._module.scope.symbols, self._names()
            if len(names) != 2 or names[1] not in symbols:
                raise PtxError("an .alias must name a function", tokens.line)
            symbols[names[0]] = symbols[names[1]]
            tokens.expect(";")
        else:
            raise tokens.error("a function, a variable or a directive")

    def _names(self) -> list[str]:
        names = [self._tokens.name()]
        while self._tokens.accept(","):
            names.append(self._tokens.name())
        return names

    def _file(self) -> None:
        tokens = self._tokens
        number, parts, version = read_count(tokens) % 2**31, [], [0, 0]
        while tokens.next.startswith('"'):  # a folder may come first
            parts.append(_unescaped(tokens.take()[1:-1]))
        if not parts:
            raise tokens.error("a file's name")
        for at in range(2):
            version[at] = read_count(tokens) % 2**63 if tokens.accept(",") else 0
        self._module.files[number] = os.path.join(*parts), version[0], version[1]

    def _section(self) -> None:
        """Of the debugger's sections, only the names of inlined functions are of use."""
        tokens, string = self._tokens, bytearray()
        is_wanted = tokens.take() == ".debug_str"
        tokens.expect("{")
        while (token := tokens.take()) != "}":
            if is_wanted and tokens.accept(":"):
                string = self._module.strings[token] = bytearray()
            elif is_wanted and token.isdigit() and len(token) <= 3:
                string.append(int(token) % 256)

    def _function(self) -> None:
        tokens, outer = self._tokens, self._module.scope
        function = Function("", line=tokens.line, is_kernel=tokens.take() == ".entry")
        scope = Scope(outer)
        if tokens.accept(".attribute"):
            tokens.until(")")
        if not function.is_kernel:
            function.results = read_parameters(tokens, scope)
        function.name = tokens.name()
        function.parameters = read_parameters(tokens, scope)
        while tokens.next not in ("{", ";"):
            if tokens.accept(".pragma"):
                tokens.until(";")
            elif tokens.next in (".entry", ".func", *_LINKAGES, *SPACES) or is_name(tokens.next):
                raise tokens.error("`{` or `;`")
            else:
                function.directives.append(tokens.take())
        earlier = outer.symbols.get(function.name)
        if isinstance(earlier, Function) and (earlier.body is None or tokens.next == ";"):
            if tokens.next == "{":  # in place, since an alias may stand for it
                vars(earlier).update(vars(function))
                function = earlier
        else:
            declare(outer, function, function.line)
        if not tokens.accept(";"):
            self._place, self._latest = 0, {}
            function.body = []
            self._block(function, function.body, Scope(scope), 0)

    def _block(
        self, function: Function, body: list[Instruction | Label], scope: Scope, depth: int
    ) -> None:
        tokens = self._tokens
        if depth > MAX_NESTING:
            raise PtxError(f"braces nest more than {MAX_NESTING} deep", tokens.line)
        tokens.expect("{")
        while not tokens.accept("}"):
            if tokens.next == "{":
                self._block(function, body, Scope(scope), depth + 1)
            elif tokens.accept(".loc"):
                self._location(function)
            elif tokens.accept(".pragma"):
                tokens.until(";")
            elif tokens.next in SPACES or tokens.next == ".extern":
                is_extern = tokens.accept(".extern")
                if tokens.next not in SPACES:
                    raise tokens.error("a state space")
                read_variables(tokens, scope, is_extern)
            elif not tokens.accept(";"):
                body.append(self._statement(scope))

    def _statement(self, scope: Scope) -> Instruction | Label:
        tokens, line = self._tokens, self._tokens.line
        guard: tuple[str, ...] = ()
        if tokens.accept("@"):
            guard = ("!", tokens.name()) if tokens.accept("!") else (tokens.name(),)
        if not is_name(tokens.next):
            raise PtxError(f"expected an instruction, but found {quoted(tokens.next)}", line)
        words = [tokens.take()]
        if not guard and tokens.accept(":"):
            label = Label(words[0])
            declare(scope, label, line)
            if tokens.accept(".branchtargets"):
                label.targets = self._names()
            elif tokens.next in (".callprototype", ".calltargets"):
                tokens.until(";")
            return label
        while tokens.next.startswith(".") and not tokens.next[1].isdigit():
            words.append(tokens.take())
        operands = tuple(map(sys.intern, tokens.until(";")))
        return Instruction(sys.intern("".join(words)), guard, operands, scope, line, self._place)

    def _location(self, function: Function) -> None:
        tokens = self._tokens
        position, name, caller = self._position(), function.name, 0
        while tokens.accept(","):
            if tokens.accept("function_name"):
                name = tokens.take()
                if tokens.accept("+"):
                    read_count(tokens)
            else:
                tokens.expect("inlined_at")
                outer = self._position()
                known = self._latest.get(outer)
                caller = known or self._number(Place(outer[0], outer[1], function.name, 0))
        self._place = self._number(Place(position[0], position[1], name, caller))
        self._latest[position] = self._place

    def _position(self) -> tuple[int, ...]:
        """A file, a line and a column."""
        return tuple(read_count(self._tokens) % 2**31 for _ in range(3))

    def _number(self, place: Place) -> int:
        if place not in self._numbers:
            self._numbers[place] = len(self._module.places)
            self._module.places.append(place)
        return self._numbers[place]


def _unescaped(text: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if len(escape[1]) == 3 else escape[1]

    return _ESCAPE.sub(byte, text.encode()).decode(errors="replace")
