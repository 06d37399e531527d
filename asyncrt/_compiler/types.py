"""What the spelling of a C++ type says about a kernel's parameter."""

from __future__ import annotations

import re
from typing import NamedTuple

from .image import Layout, Member, ParameterInfo
from .names import without_hidden_scopes

SIGNAL = "asyncrt::signal"
POINTER_BYTES = 8


class Known(NamedTuple):
    dtype: str | None
    size: int
    alignment: int
    scalar: bool


_SCALARS = {
    "bool": ("bool", 1),
    "char": ("char", 1),
    "signed char": ("int8", 1),
    "unsigned char": ("uint8", 1),
    "short": ("int16", 2),
    "unsigned short": ("uint16", 2),
    "int": ("int32", 4),
    "unsigned int": ("uint32", 4),
    "long": ("int64", 8),
    "unsigned long": ("uint64", 8),
    "long long": ("int64", 8),
    "unsigned long long": ("uint64", 8),
    "char16_t": ("uint16", 2),
    "char32_t": ("uint32", 4),
    "wchar_t": ("int32", 4),
    "half": ("float16", 2),
    "nv_bfloat16": ("bfloat16", 2),
    "float": ("float32", 4),
    "double": ("float64", 8),
}
_SIZES = dict(_SCALARS.values())  # by dtype
_VECTOR_ELEMENTS = {
    **{name: name for name in ("short", "int", "long", "float", "double")},
    **{f"u{name}": f"unsigned {name}" for name in ("char", "short", "int", "long")},
    "char": "char",
    "longlong": "long long",
    "ulonglong": "unsigned long long",
}
_ALIASES = {
    **dict.fromkeys(["__half", "_Float16", "__fp16"], "half"),
    **dict.fromkeys(["__nv_bfloat16", "__hip_bfloat16", "__bf16", "bfloat16"], "nv_bfloat16"),
    **dict.fromkeys(["__nv_bfloat162", "__hip_bfloat162"], "nv_bfloat162"),
    **dict.fromkeys(["size_t", "uintptr_t", "uint64_t", "ulong"], "unsigned long"),
    **dict.fromkeys(["ssize_t", "ptrdiff_t", "intptr_t", "int64_t"], "long"),
    **dict.fromkeys(["uint32_t", "uint"], "unsigned int"),
    **dict.fromkeys(["uint16_t", "ushort"], "unsigned short"),
    **dict.fromkeys(["uint8_t", "uchar"], "unsigned char"),
    **dict.fromkeys(["cuComplex", "cuFloatComplex"], "float2"),
    "__half2": "half2",
    "__int128 unsigned": "unsigned __int128",
    "cuDoubleComplex": "double2",
    "int32_t": "int",
    "int16_t": "short",
    "int8_t": "signed char",
}
_NVRTC_SPELLINGS = {
    "__nv_bool": "bool",
    "**128-BIT SIGNED INTEGER**": "__int128",
    "**128-BIT UNSIGNED INTEGER**": "unsigned __int128",
}


def _known_types() -> dict[str, Known]:
    known = {name: Known(dtype, size, size, True) for name, (dtype, size) in _SCALARS.items()}
    for stem, element in _VECTOR_ELEMENTS.items():
        dtype, size = _SCALARS[element]
        for count in (1, 2, 3, 4):
            alignment = size if count == 3 else min(count * size, 16)
            known[f"{stem}{count}"] = Known(dtype, count * size, alignment, False)
        if size == 8:
            known |= {f"{stem}4_{each}a": Known(dtype, 32, each, False) for each in (16, 32)}
    known["half2"] = Known("float16", 4, 4, False)
    known["nv_bfloat162"] = Known("bfloat16", 4, 4, False)
    known["dim3"] = Known("uint32", 12, 4, False)
    known[SIGNAL] = Known(None, POINTER_BYTES, POINTER_BYTES, False)
    return known


KNOWN = _known_types()
INTEGER_WORDS = frozenset(["signed", "unsigned", "short", "long", "int", "char"])
QUALIFIERS = frozenset(["const", "volatile"])
NOISE = re.compile(r"\b(__restrict__|__restrict|restrict|__grid_constant__|struct|class|enum)\b")

# The base type, then pointers and their qualifiers, then `(*)[3]` for a pointer to arrays.
_DECLARATOR = re.compile(r"((?:[*&]|\bconst\b|\bvolatile\b| )*)(\([*&]\) ?(?:\[\d*\])+)?$")
_HIP_VECTOR = re.compile(r"HIP_vector_type<([a-z ]+), ?(\d)[uU]?>")


class Type(NamedTuple):
    """A type in one spelling, whichever compiler, demangler or user spelled it."""

    base: str
    qualifiers: frozenset[str]  # of the base
    levels: tuple[frozenset[str], ...]  # one for each `*`, with the qualifiers after it
    arrays: str = ""  # "[3]", of `float (*)[3]`

    def __str__(self) -> str:
        text = " ".join([*sorted(self.qualifiers), self.base])
        if self.arrays:
            return f"{text}{'*' * (len(self.levels) - 1)}(*){self.arrays}"
        return text + "".join(" ".join(["*", *sorted(level)]) for level in self.levels)


def parse_type(spelling: str) -> Type:
    text = " ".join(NOISE.sub(" ", without_hidden_scopes(spelling)).split())
    for printed, meant in _NVRTC_SPELLINGS.items():
        text = text.replace(printed, meant)
    declarator = _DECLARATOR.search(text)
    assert declarator is not None  # it can be empty
    words = text[: declarator.start()].split(" ")
    first, *levels = (frozenset(part.split()) for part in re.split("[*&]", declarator[1]))
    while len(words) > 1 and words[0] in QUALIFIERS:
        first |= {words.pop(0)}
    if declarator[2]:
        levels.append(frozenset())
    # The parameter's own qualifiers mean nothing to a caller.
    if levels:
        levels[-1] = frozenset()
    else:
        first = frozenset()
    arrays = re.sub(r"^[^\[]*", "", declarator[2] or "")
    return Type(_base_name(words), first, tuple(levels), arrays)


def _base_name(words: list[str]) -> str:
    if INTEGER_WORDS.issuperset(words):
        sign = "unsigned " * ("unsigned" in words)
        if "char" in words:
            return (sign or "signed " * ("signed" in words)) + "char"
        return sign + (" ".join(word for word in words if word in ("short", "long")) or "int")
    name = " ".join(words).removeprefix("::").replace(" >", ">")
    if vector := _HIP_VECTOR.fullmatch(name):
        stems = {element: stem for stem, element in _VECTOR_ELEMENTS.items()}
        if stem := stems.get(_base_name(vector[1].split())):
            return stem + vector[2]
    return _ALIASES.get(name.removeprefix("std::"), name)


def describe(
    type: Type, offset: int, size: int, *, name: str | None = None, underlying: str | None = None
) -> ParameterInfo:
    """`underlying` is the integer type behind the base, if that is an enumeration."""
    known = KNOWN.get(underlying or type.base)
    if type.levels:
        if len(type.levels) > 1:
            known = KNOWN["unsigned long"]
        dtype, alignment = (known.dtype, known.alignment) if known else (None, 1)
        const = "const" in (type.qualifiers, *type.levels)[-2]
        return ParameterInfo(name, str(type), "pointer", offset, size, dtype, alignment, const)
    if "(*)(" in type.base.replace(" ", ""):
        return ParameterInfo(name, type.base, "pointer", offset, size, const=True)
    if type.base == SIGNAL:
        return ParameterInfo(name, SIGNAL, "signal", offset, size)
    if known and known.scalar:
        return ParameterInfo(name, str(type), "scalar", offset, size, known.dtype)
    return ParameterInfo(name, str(type), "struct", offset, size, layout=known_layout(type))


def known_layout(type: Type) -> Layout | None:
    """For a pointer, a number or a vector, whose name says all."""
    if type.levels or "(*)(" in type.base.replace(" ", "") or type.base == SIGNAL:
        return Layout(POINTER_BYTES, "pointer")
    known = KNOWN.get(type.base)
    if known is None or known.scalar:
        return known and Layout(known.size, known.dtype)
    element = Layout(_SIZES[known.dtype or ""], known.dtype)
    return Layout(known.size, None, (Member(0, known.size // element.size, element),))


def size_of(type: Type) -> int | None:
    if type.levels:
        return POINTER_BYTES
    return KNOWN[type.base].size if type.base in KNOWN else None
