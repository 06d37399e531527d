"""From symbols to the names that users wrote."""

from __future__ import annotations

import ctypes
import functools
import re
from typing import Any, NamedTuple

_ANONYMOUS = re.compile(r"(\(anonymous namespace\)|\{anonymous\}|<unnamed>|_GLOBAL__N_\w*)::")
# NVIDIA's compilers put what has internal linkage in a namespace of their own making.
_INTERNAL = re.compile(r"\b_INTERNAL_\w+::|\[abi:\w+\]")
_DECLARATION = re.compile(r"(.*?\))(?: const| volatile| &&?)*(?: \[(?:clone|with) .*\])*")
_LAMBDA = re.compile(r"\}::operator\(\)[^{}]*$")
_NO_MEMORY = -1  # a status of the demangler's


class Demangled(NamedTuple):
    name: str  # "image::scale<float>"
    parameters: tuple[str, ...] | None  # None for a variable, or a symbol that is not mangled


@functools.cache
def _cxx_functions() -> tuple[Any, Any]:
    demangler = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]  # NumPy needs that library too
    demangler.restype = ctypes.c_void_p
    # The process's own `free`, not the C library's: jemalloc or the like may be preloaded.
    return demangler, ctypes.CDLL(None).free


def _demangled_text(symbol: str) -> str | None:
    demangler, free = _cxx_functions()
    status = ctypes.c_int()
    text = demangler(symbol.encode(errors="replace"), None, None, ctypes.byref(status))
    if status.value == _NO_MEMORY:
        raise MemoryError
    if not text:
        return None
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        free(ctypes.c_void_p(text))


def demangle(symbol: str) -> Demangled:
    text = _demangled_text(symbol) if symbol.startswith("_Z") else None
    if text is None:
        return Demangled(symbol, None)
    text = without_hidden_scopes(text)
    if not text.endswith(")"):
        return Demangled(text, None)
    name, parameters = _without_parameters(text)
    return Demangled(name.removeprefix("void "), tuple(split_list(parameters)))


def function_name(symbol: str) -> str:
    """`image::at<float>`, of that function's symbol or of `T image::at<float>(int) const`."""
    text = _demangled_text(symbol) if symbol.startswith("_Z") else None
    text = without_hidden_scopes(text or symbol)
    if text == "operator()" or _LAMBDA.search(text):  # GCC gives most lambdas no more of a name
        return "<lambda>"
    if whole := _DECLARATION.fullmatch(text):
        text = _without_parameters(whole[1])[0]
    depth = start = 0
    for at, letter in enumerate(text.partition("operator")[0]):  # the return type ends at a space
        depth += (letter in "<({[") - (letter in ">)}]")
        start = at + 1 if letter == " " and depth == 0 else start
    return text[start:].lstrip("*&")


def variable_name(symbol: str) -> str:
    """`tile`, of the symbol of `transpose(float*)::tile`."""
    return ((symbol.startswith("_Z") and _demangled_text(symbol)) or symbol).rpartition("::")[2]


def _without_parameters(text: str) -> tuple[str, str]:
    """Also returns those, of a text that ends with their closing bracket."""
    depth = 0
    for at in reversed(range(len(text))):
        depth += (text[at] == ")") - (text[at] == "(")
        if depth == 0:
            break
    return text[:at], text[at + 1 : -1]


def without_hidden_scopes(text: str) -> str:
    return _INTERNAL.sub("", _ANONYMOUS.sub("", text))


def template_name(name: str) -> str:
    """`image::scale`, of `image::scale<float>` and of `image::scale(float*)`."""
    return re.split("[<(]", name)[0].strip().removeprefix("::")


def split_list(text: str) -> list[str]:
    """Splits at the commas that no bracket encloses."""
    parts, start, depth = [], 0, 0
    for mark in re.finditer(r"->|<<|[<>=!]=|[,<>()\[\]{}]", text):
        if mark[0] == "," and depth == 0:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
        elif len(mark[0]) == 1:
            depth = max(0, depth + (mark[0] in "<([{") - (mark[0] in ">)]}"))
    parts.append(text[start:].strip())
    return [] if parts in ([""], ["void"]) else parts
