"""Tells which of a CUDA module's variables are constant.

A cubin sets only `__constant__` variables apart, and keeps `const` ones among the rest. The PTX
shows which of those a kernel writes. About any that remain, NVRTC is asked how they were declared.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence

from ..._compiler.names import demangle
from ..._compiler.request import line_directive
from ..._compiler.variables import RawVariable, is_from_a_library, is_local
from .accesses import find_accesses

# Compiles the source followed by this text, and returns the log.
Ask = Callable[[str], str]

_TRAIT = """
template <class asyncrt_T> struct asyncrt_const { enum { asyncrt_is }; };
template <class asyncrt_T> struct asyncrt_const<const asyncrt_T> { enum { asyncrt_is = 1 }; };
"""
_ANSWER = re.compile(r"^<variable (\d+)>\(1\): error\b.*?(asyncrt_changes)?\W*$", re.MULTILINE)


def with_constants_marked(
    variables: Sequence[RawVariable], ptx: bytes, ask: Ask
) -> list[RawVariable]:
    names = {each.symbol: demangle(each.symbol).name for each in variables}
    if all(each.constant or names[each.symbol].startswith("asyncrt::") for each in variables):
        return list(variables)
    written, escaped = find_accesses(ptx.decode(errors="replace"), names)
    counts = Counter(names.values())
    questions = {
        symbol: names[symbol]
        for symbol, _, constant in variables
        if not (constant or symbol in written or is_local(symbol) or is_from_a_library(symbol))
        and counts[names[symbol]] == 1
    }
    declared = _declared_const(questions, ask) if questions else {}

    def is_constant(variable: RawVariable) -> bool:
        if variable.symbol in written:
            return False
        return variable.constant or declared.get(variable.symbol, variable.symbol not in escaped)

    return [each._replace(constant=is_constant(each)) for each in variables]


def _declared_const(names: dict[str, str], ask: Ask) -> dict[str, bool]:
    """By symbol. Leaves out those that cannot be named, such as private members.

    The answers are errors, so NVRTC stops before it generates code, and a name that it refuses does
    no harm to the others. The last assertion always fails, unless NVRTC has given up before it.
    """
    conditions = [f"asyncrt_const<decltype(::{name})>::asyncrt_is" for name in names.values()]
    text = "".join(
        f'{line_directive(f"<variable {index}>")}static_assert({condition}, "asyncrt_changes");\n'
        for index, condition in enumerate([*conditions, "false"])
    )
    errors = {int(found[1]): bool(found[2]) for found in _ANSWER.finditer(ask(f"\n{_TRAIT}{text}"))}
    return {
        symbol: index not in errors
        for index, symbol in enumerate(names)
        if errors.get(index, index < max(errors, default=0))
    }
