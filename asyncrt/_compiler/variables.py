"""Chooses, among the objects that an image defines, the variables of the module.

A recovery gives every object its initial value again. So whatever a kernel can change must be
listed, whoever declared it and however, or it would be reset without a word.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from .image import VariableInfo
from .names import demangle

# These match demangled symbols. The first are set up by the loader, or hold nothing of the user's.
_BOOKKEEPING = re.compile(
    r"asyncrt(_|::)|__hip_cuid_|std::__ioinit$|guard variable for |DW\.ref\."
    r"|precalc_xorwow_(offset_)?matrix$|mrg32k3aM[12](Seq|SubSeq)?$"  # cuRAND only reads its tables
)
# Literals, initialisers, tables and tags, which compilers and their libraries make.
_LIBRARY = re.compile(
    r"__|_Z|(cuda|std|cub|thrust|nv|cooperative_groups)::|(constinit|warpSize)$|.*[.$]"
    r"|.*::__(func|FUNCTION|PRETTY_FUNCTION)__$|(construction )?vtable for |VTT for |typeinfo "
    r"|reference temporary |(assert(Message|File|Func)|printf(Format|Prefix))_\d+$"  # Triton's
)


class RawVariable(NamedTuple):
    symbol: str
    size: int
    constant: bool


def is_from_a_library(symbol: str) -> bool:
    name = demangle(symbol).name
    return bool(_BOOKKEEPING.match(name) or _LIBRARY.match(name))


def is_local(symbol: str) -> bool:
    """Whether it is declared inside a function, so that no expression outside can name it."""
    return symbol.startswith(("_ZZ", "_ZGRZ"))  # the second is a temporary that a static refers to


def module_variables(objects: Iterable[RawVariable]) -> tuple[VariableInfo, ...]:
    variables, seen = [], Counter[str]()
    for symbol, size, constant in objects:
        # An optimiser may split a static array into objects named SYMBOL.0, SYMBOL.1 and so on.
        stem, dot, part = symbol.partition(".")
        name = demangle(stem).name + dot + part
        if not (_BOOKKEEPING.match(name) or (constant and _LIBRARY.match(name))):
            seen[name] += 1  # two blocks of one function can each have a `static int n`
            unique = name if seen[name] == 1 else f"{name} ({seen[name]})"
            variables.append(VariableInfo(unique, symbol, size, constant))
    return tuple(variables)
