"""Reads the definitions of kernels out of source text, without a preprocessor.

Nothing here is trusted. It supplies the names of parameters, and a guess at the kernels that saves
a compilation when it is right.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from .long_texts import blank_out, find_all
from .names import split_list
from .types import INTEGER_WORDS, NOISE, QUALIFIERS

# Each branch here starts with a plain character, which lets the search skip ahead, and none looks
# at the same text more than a few times.
_COMMENT = r"/\*(?:[^*]++|\*(?!/))*+(?:\*/|\Z)"
_NOT_CODE = re.compile(
    rf"//(?:[^\\\n]++|\\\n?)*+ | {_COMMENT} | \#(?:[^\\/\n]++|\\\n|{_COMMENT}|.)*+"
    r"""
    | R"(\w{0,16})\([\s\S]*?(?:\)\1"|\Z) | "(?:\\.|[^"\\\n])*"? | '(?<!\w')(?:\\.|[^'\\\n])*'?""",
    re.VERBOSE,
)
_LANDMARK = re.compile(
    r"n(?<!\wn)amespace\b([\w\s:]{0,256})\{|t(?<!\wt)emplate\b|_(?<!\w_)_global__\b|\{|\}|;"
)
_ARGUMENTS = r"\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_ATTRIBUTE = re.compile(
    rf"__(?:attribute|launch_bounds|maxnreg|cluster_dims|block_size|align)__{_ARGUMENTS}"
    rf"|alignas{_ARGUMENTS}|\[\[[^\[\]]*\]\]"
)
_HEAD = re.compile(r"[^{;]*")
_FUNCTION = re.compile(r"[^(<]*?(?<![\w:])([\w:]++)\s*+(<[^(]*+)?\((.*)\)[\w\s]*", re.DOTALL)


class Declaration(NamedTuple):
    name: str  # with its namespaces
    parameters: tuple[str, ...]  # as written
    is_template: bool


def find_declarations(text: str) -> Iterator[Declaration]:
    code = blank_out(_NOT_CODE, text)
    scopes: list[str] = []
    is_template, head_end = False, 0
    for mark in find_all(_LANDMARK, code):
        if mark[0] == "template":
            is_template = True
        elif mark[0] != "__global__":
            is_template = False
            if mark[0] == "}":
                del scopes[-1:]
            elif mark[0] != ";":
                scopes.append("".join((mark[1] or "").split()))
        elif mark.end() > head_end and (head := _HEAD.match(code, mark.end())):
            head_end = head.end()
            function = _FUNCTION.fullmatch(_ATTRIBUTE.sub(" ", head[0]))
            if function and code.startswith("{", head_end):
                name = "::".join([*filter(None, scopes), function[1].removeprefix("::")])
                yield Declaration(name, tuple(split_list(function[3])), is_template)


def split_parameter(text: str) -> tuple[str, str | None]:
    """The type and the name of `const float* x`."""
    text = " ".join(NOISE.sub(" ", _ATTRIBUTE.sub(" ", text)).partition("=")[0].split())
    if inner := re.fullmatch(r"([^(]*\( ?[*&] ?)(\w+)( ?\).*)", text):
        return inner[1].rstrip() + inner[3].lstrip(), inner[2]
    extents = ""
    if array := re.fullmatch(r"([^\[]*?) ?\[[^\]]*\]((?:\[[^\]]*\])*)", text):
        text, extents = array[1], f"(*){array[2]}" if array[2] else "*"
    last = re.fullmatch(r"(.*[ *&>])([^\W\d]\w*)", text)
    if not last or last[2] in INTEGER_WORDS | QUALIFIERS | {"double"}:
        return text + extents, None
    if QUALIFIERS.issuperset(last[1].split()):  # `const Point`
        return text + extents, None
    return last[1].rstrip() + extents, last[2]
