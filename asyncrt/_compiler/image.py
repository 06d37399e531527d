"""What goes into a compiler, and what comes out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# Module variables that the device library defines, each only in a module that uses it.
# The loader points the 8 bytes of the first at the channel, and sets the heap up for the second.
CHANNEL_SYMBOL = "_ZZN7asyncrt6detail7channelEvE7address"
HEAP_SYMBOL = "_ZZN7asyncrt6detail12heap_addressEvE6marker"

MAX_ARGUMENT_BYTES = 32764  # as in CUDA


@dataclass(frozen=True)
class Request:
    """One compilation, checked and normalised."""

    text: str
    name: str  # what diagnostics and `__FILE__` call the text
    defines: tuple[tuple[str, str], ...] = ()
    include_dirs: tuple[str, ...] = ()  # absolute; a source file's own folder comes first
    options: tuple[str, ...] = ()
    instantiate: tuple[str, ...] = ()
    checked: bool = False  # the device is `checked=True`, so slower, stricter code is welcome
    sanitize: bool = False  # likewise, `sanitize=True`


@dataclass(frozen=True)
class Layout:
    """How the compiler lays out a type. With no dtype and no members, only its size is known."""

    size: int
    dtype: str | None = None  # of a number, named as for a parameter, or "pointer" or "enum"
    members: tuple[Member, ...] = ()

    def __hash__(self) -> int:
        return hash((self.size, self.dtype, len(self.members)))  # quick, since launches need it


@dataclass(frozen=True)
class Member:
    offset: int
    count: int  # of elements, if it is an array
    layout: Layout


@dataclass(frozen=True)
class ParameterInfo:
    name: str | None
    type: str  # as C++ spells it: "const float*"
    # "struct" is anything passed as plain bytes, vectors too. "unknown" has only a size.
    # A "constant" was compiled in, and takes no bytes.
    kind: Literal["scalar", "pointer", "struct", "signal", "unknown", "constant"]
    offset: int
    size: int
    # The NumPy name ("float32", "bfloat16", "bool") of a scalar, or of the elements that a pointer
    # takes: "float32" for float4* too, "uint64" for T**, "char" for plain char, which takes either
    # sign. None where a pointer takes any buffer.
    dtype: str | None = None
    alignment: int = 1  # that a pointer's value must have
    const: bool = False  # the kernel cannot write through this pointer
    layout: Layout | None = (
        None  # of a struct or vector by value, or of a struct that is pointed at
    )


@dataclass(frozen=True)
class Preset:
    """What Triton has decided of a kernel's launches, and has assumed of their arguments."""

    shared_bytes: int
    cluster: tuple[int, ...]  # the blocks of one program, which is what a grid counts
    cooperative: bool
    scratch_offset: int  # of a hidden pointer, behind the parameters
    scratch_bytes: int  # for each block
    scratch_alignment: int
    divisors: Mapping[int, int]  # of integers and addresses, by the parameter's position
    constants: Mapping[int, object]  # likewise
    only_loaded: frozenset[int] = frozenset()  # the positions of pointers that it never writes to


@dataclass(frozen=True)
class KernelInfo:
    name: str  # what users look up: "saxpy", "image::blur", "scale<float>"
    symbol: str  # what the driver looks up
    parameters: tuple[ParameterInfo, ...]
    max_threads: int | None = None  # from `__launch_bounds__`, where the driver cannot tell
    required_block: tuple[int, int, int] | None = None
    preset: Preset | None = None


@dataclass(frozen=True)
class VariableInfo:
    name: str
    symbol: str
    size: int
    constant: bool  # `__constant__`, or `const`: no kernel can change it


@dataclass(frozen=True)
class Image:
    binary: bytes
    kernels: tuple[KernelInfo, ...]
    variables: tuple[VariableInfo, ...] = ()  # the user's, not the device library's
    uses_channel: bool = False
    uses_heap: bool = False
    log: str = ""  # the compiler's warnings
