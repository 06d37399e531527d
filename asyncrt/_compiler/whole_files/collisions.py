"""Keeps the user's names apart from those of the prelude and of other people's headers.

Macros are undefined while such a header is read. A type, constant or function that is declared
twice gets a prefix, which no message shows.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence

from .. import headers
from ..image import Request
from .outline import Declaration
from .tokens import words

PREFIX = "asyncrt_own_"

_DEFINING_OPTION = re.compile(r"(?:-D|--define-macro=)\s*(\w+)(?:=(.*))?")
_REDECLARED = re.compile(
    r"redefinition|redeclar|already been (defined|declared)|is incompatible with|cannot overload"
    r"|ambiguating|conflict"
)


def may_collide(macro: str) -> bool:
    """Whether a header could have this name for a thing of its own, rather than as a setting."""
    return not macro.startswith("_") and (len(macro) <= 2 or not macro.isupper())


def every_macro(request: Request) -> list[tuple[str, str]]:
    return [*filter(None, map(_defined_by, request.options)), *request.defines]


def with_macros_after_the_prelude(request: Request) -> Request:
    moved = {
        x: found for x in request.options if (found := _defined_by(x)) and may_collide(found[0])
    }
    options = tuple(each for each in request.options if each not in moved)
    return dataclasses.replace(
        request, options=options, defines=(*moved.values(), *request.defines)
    )


def _defined_by(option: str) -> tuple[str, str] | None:
    found = _DEFINING_OPTION.fullmatch(option)
    return (found[1], "1" if found[2] is None else found[2]) if found else None


def hiding(macros: Mapping[str, str], text: str) -> str:
    """`text`, out of the reach of these `#define` lines. NVRTC has no `#pragma push_macro`."""
    undefined = "".join(f"#undef {name}\n" for name in macros)
    restored = "".join(f"{line}\n" for line in macros.values())
    return text and undefined + text + undefined + restored


def ending(macros: Mapping[str, str], instances: Sequence[str], renamed: set[str]) -> str:
    """Clears the way for what compilers append, in which only `instances` are the user's words."""
    needed, pending = set(), [word for each in instances for word in words(each)]
    while pending:
        if (word := pending.pop()) not in needed:
            needed.add(word)
            pending += words(macros.get(word, ""))
    lines = [f"#undef {name}\n" for name in macros if name not in needed]
    lines += [
        f"#undef {name}\n#define {name} {PREFIX}{name}\n" for name in sorted(renamed & needed)
    ]
    return "\n" + "".join(lines)


def clashing_names(declaration: Declaration, error: str) -> set[str]:
    """Kernels and variables keep theirs, since Python looks them up."""
    is_function = declaration.kind == "function"
    if declaration.parent or declaration.is_kernel or (declaration.is_marked and not is_function):
        return set()
    if declaration.scope or declaration.is_implicit:
        return set()
    names = set() if is_function else declaration.names & _prelude_names()
    if _REDECLARED.search(error):
        names |= declaration.names.intersection(re.findall(r"\w+", error))
    return names


def other_overloads(name: str) -> str:
    """Declares a function that takes the calls which the user's renamed one does not fit."""
    call = f"{name}(asyncrt_a...)"
    return (
        f"template <class... asyncrt_A> __device__ auto {PREFIX}{name}(asyncrt_A... asyncrt_a) "
        f"-> decltype({call}) {{ return {call}; }}"
    )


@functools.cache
def _prelude_names() -> set[str]:
    """Many are macros, which turn a declaration into an error of any kind."""
    return set(words((headers.PACKAGE / "include/asyncrt/portable.h").read_text()))
