"""Finds out from PTX what kernels can do to each variable.

A variable's address is followed through the registers of each function, in any order of its
instructions. Whatever is not understood counts as letting the address escape.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..._compiler.long_texts import blank_out, find_all

NOT_PTX_CODE = re.compile(r'//.*|/\*(?:[^*]++|\*(?!/))*+(?:\*/|\Z)|"[^"\n]*"')
_LINE_NUMBER = re.compile(r"\.loc\s.*")  # the one directive in a function that has no semicolon
_WORD = re.compile(r"[A-Za-z_$%][\w$]*")
_FUNCTION = re.compile(r"\.(?:entry|func)\b")
_INSTRUCTION = re.compile(
    r"[\s{}]*+(?:[\w$]+:[\s{}]++)*+(?:@!?[\w%$]+\s+)?([a-z]\w*)[\w.:]*(.*)", re.S
)
_ARITHMETIC = frozenset(["mov", "cvta", "cvt", "add", "sub", "mad", "selp", "and", "or"])
_READS = frozenset(["ld", "ldu", "prefetch", "setp"])
_WRITES = frozenset(["st", "atom", "red"])


class Accesses(NamedTuple):
    written: set[str]
    escaped: set[str]  # their addresses are stored or passed on, so they may be written too


def find_accesses(ptx: str, symbols: Collection[str]) -> Accesses:
    accesses = Accesses(set(), set())
    # Each of these holds registers and symbols. The registers are those of one function.
    flows: defaultdict[str, list[str]] = defaultdict(list)  # from a result to its operands
    written: list[str] = []
    escaped: list[str] = []

    def end_function() -> None:
        for found, names in zip(accesses, (written, escaped), strict=True):
            found.update(each for each in _origins(names, flows) if each in symbols)
            names.clear()
        flows.clear()

    for statement in _statements(blank_out(_LINE_NUMBER, blank_out(NOT_PTX_CODE, ptx))):
        if (start := statement.find("=")) >= 0:  # an initial value can hold addresses
            escaped += (each[0] for each in find_all(_WORD, statement[start:]))
        elif instruction := _INSTRUCTION.match(statement):
            operation, operands = instruction.groups()
            if operation in _ARITHMETIC:
                results, _, sources = operands.partition("}," if "}," in operands else ",")
                for result in _WORD.findall(results):
                    flows[result] += _WORD.findall(sources)
            elif operation in _WRITES:
                address, _, values = operands.partition("[")[2].partition("]")
                written += _WORD.findall(address)
                escaped += _WORD.findall(values)
            elif operation not in _READS:
                escaped += _WORD.findall(operands)
        elif head := _FUNCTION.search(statement):
            end_function()
            escaped += _WORD.findall(statement, head.end())  # the first statement of its body
    end_function()
    return accesses


def _statements(code: str) -> Iterator[str]:
    start = 0
    while (end := code.find(";", start)) >= 0:
        yield code[start:end]
        start = end + 1


def _origins(names: list[str], flows: dict[str, list[str]]) -> set[str]:
    """These names, and all that they are computed from."""
    seen = set(names)
    pending = list(seen)
    while pending:
        found = set(flows.get(pending.pop(), ())) - seen
        seen |= found
        pending += found
    return seen
