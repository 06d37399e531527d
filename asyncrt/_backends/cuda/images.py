"""Reads the kernels and variables out of cubins, PTX and fatbins.

The driver is given an image without its length, so whatever it will follow is checked here first.
"""

from __future__ import annotations

import math
import re
import struct
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ..._compiler import elf
from ..._compiler.foreign import RawKernel
from ..._compiler.long_texts import blank_out, find_all
from ..._compiler.request import MAX_IMAGE_BYTES
from ..._compiler.shortages import check_log
from ..._compiler.variables import RawVariable, is_from_a_library
from ..._errors import CompileError
from .accesses import NOT_PTX_CODE


class Contents(NamedTuple):
    binary: bytes  # what the driver is given
    kernels: list[RawKernel]
    variables: list[RawVariable]


def read_contents(binary: bytes, architecture: int) -> Contents:
    """`architecture`, 90 for sm_90, chooses among the members of a fatbin."""
    try:
        if binary.startswith(elf.MAGIC):
            return read_cubin(binary, elf.Elf(binary))
        if binary.startswith(FATBIN_MAGIC):
            return _read_fatbin(binary, architecture)
        return _read_ptx(binary)
    except struct.error:
        raise _refusal("the image is damaged or truncated") from None


def _refusal(message: str) -> CompileError:
    return CompileError(message, log=message)


# A kernel's section `.nv.info.SYMBOL` is a run of attributes: a format, a code and 16 bits, which
# are the value itself, or for this format the length of the value that follows.
_SIZED_FORMAT = 4
_MAX_THREADS, _REQUIRED_THREADS, _PARAMETER, _LARGE_PARAMETER = 0x05, 0x10, 0x17, 0x45


def read_cubin(binary: bytes, file: elf.Elf) -> Contents:
    if file.machine != "EM_CUDA":
        raise _refusal(f"the image is an ELF file for {file.machine}, not a cubin")
    kernels, variables = [], []
    for name, symbol in file.symbols.items():
        if symbol.kind == "STT_FUNC" and f".nv.constant0.{name}" in file.sections:  # parameters
            section = file.sections.get(f".nv.info.{name}")
            kernels.append(_cubin_kernel(name, section.data if section else memoryview(b"")))
        elif symbol.kind != "STT_SECTION" and symbol.size:
            if symbol.section.name == ".nv.constant3":
                variables.append(RawVariable(name, symbol.size, True))
            elif symbol.section.name in (".nv.global", ".nv.global.init"):
                variables.append(_global(name, symbol.size, symbol.section.name != ".nv.global"))
    return Contents(binary, kernels, variables)


def _global(symbol: str, size: int, initialised: bool) -> RawVariable:
    """An image does not say what is `const`, but libraries' tables and tags are.

    Users borrow the prefix `__` too. What compilers give that prefix has an initial value.
    """
    is_borrowed = symbol.startswith("__") and not symbol.startswith("__nv_") and not initialised
    return RawVariable(symbol, size, is_from_a_library(symbol) and not is_borrowed)


def _cubin_kernel(symbol: str, attributes: memoryview) -> RawKernel:
    layout, max_threads, required, at = {}, None, None, 0
    while at < len(attributes):
        form, code, length = struct.unpack_from("<BBH", attributes, at)
        at += 4
        if form != _SIZED_FORMAT:
            continue
        if code in (_PARAMETER, _LARGE_PARAMETER):
            position, offset, bits = struct.unpack_from("<4xHHI", attributes, at)
            layout[position] = offset, bits >> 18 if code == _PARAMETER else bits & 0xFFFF
        elif code == _MAX_THREADS:
            max_threads = math.prod(struct.unpack_from("<3I", attributes, at))
        elif code == _REQUIRED_THREADS:
            required = struct.unpack_from("<3I", attributes, at)
        at += length
    return RawKernel(symbol, [layout[each] for each in sorted(layout)], max_threads, required)


_BRACE = re.compile("[{}]")
_ENTRY_START = re.compile(r"\.entry\s")
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^()]*)\))?([^{}();]*)\{")
_VARIABLE = re.compile(
    r"^[ \t]*(?:\.(?:visible|weak|common)\s+)?\.(global|const)\s([^;=\n]*)([;=])", re.MULTILINE
)
_DECLARED = re.compile(
    r"\s*(?:\.param\s+)?(?:\.attribute\([^()]*\)\s*)?(?:\.align\s+(\d{1,9})\s+)?(?:\.v([248])\s*)?"
    r"\.(?:[bsuf](8|16|32|64|128)|texref|surfref|samplerref)\s+"
    r"(?:\.ptr\s*(?:\.(?!align)\w+\s*)?(?:\.align\s+\d+\s+)?)?([\w$%]+)\s*((?:\[\d{1,18}\]){0,8})\s*"
)


def _read_ptx(binary: bytes) -> Contents:
    text = binary.rstrip(b"\0").decode("utf-8-sig", errors="replace")
    # ptxas refuses whatever is not ASCII, even in a comment or a file's name.
    text = text.replace("\r\n", "\n").replace("\r", "\n").encode("ascii", "replace").decode()
    code = blank_out(NOT_PTX_CODE, text)
    if "\0" in text or not code.lstrip().startswith(".version"):
        hint = "; CUDA C++ goes to compile()" if "__global__" in text else ""
        raise _refusal(
            f"the image is not PTX, a cubin or a fatbin: it starts {binary[:16]!r}{hint}"
        )
    entries = [_ENTRY.match(code, start.start()) for start in find_all(_ENTRY_START, code)]
    kernels = [_ptx_kernel(*entry.groups("")) for entry in entries if entry]
    braces = Counter(each[0] for each in find_all(_BRACE, code))
    if len(kernels) != len(entries) or braces["{"] != braces["}"]:
        raise _refusal("the PTX is damaged or truncated")
    variables = []
    for found in find_all(_VARIABLE, code):
        space, declaration, end = found.groups()
        if declared := _ptx_declaration(declaration):
            symbol, size, _ = declared
            if space == "const":
                variables.append(RawVariable(symbol, size, True))
            else:
                variables.append(_global(symbol, size, initialised=end == "="))
    return Contents(text.encode() + b"\0", kernels, variables)


def _ptx_declaration(text: str) -> tuple[str, int, int] | None:
    """The name, size and alignment."""
    if not (match := _DECLARED.fullmatch(text)):
        return None
    alignment, lanes, bits, name, extents = match.groups()
    element = int(bits or 64) // 8 * int(lanes or 1)
    count = math.prod(map(int, re.findall(r"\d+", extents)))
    return name, element * count, max(element, int(alignment or 1))


def _ptx_kernel(symbol: str, parameters: str, directives: str) -> RawKernel:
    layout, offset = [], 0
    for text in parameters.split(",") if parameters.strip() else []:
        if not (declared := _ptx_declaration(text)):
            raise _refusal(
                f"cannot read the parameter {text.strip()[:80]!r} of {symbol} in the PTX"
            )
        _, size, alignment = declared
        offset += -offset % alignment
        layout.append((offset, size))
        offset += size
    most, required = (_ptx_block(name, directives) for name in ("maxntid", "reqntid"))
    return RawKernel(symbol, layout, math.prod(most) if most else None, required)


def _ptx_block(name: str, directives: str) -> tuple[int, int, int] | None:
    found = re.search(rf"\.{name}\s+(\d{{1,9}})" + r"(?:\s*,\s*(\d{1,9}))?" * 2, directives)
    if not found:
        return None
    x, y, z = map(int, found.groups("1"))
    return x, y, z


FATBIN_MAGIC = b"\x50\xed\x55\xba"
_FATBIN_HEADER = struct.Struct("<6xHQ")  # its own size, and that of the members
_MEMBER_HEADER = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTANDARD = 0x2000, 0x8000


class _Member(NamedTuple):
    kind: int
    header_size: int
    padded_size: int
    compressed_size: int
    architecture: int
    flags: int
    plain_size: int


def _members(binary: bytes) -> Iterator[tuple[_Member, memoryview]]:
    at, size = _FATBIN_HEADER.unpack_from(binary)
    end = at + size
    while at < end:
        member = _Member(*_MEMBER_HEADER.unpack_from(binary, at))
        start = at + member.header_size
        at = start + member.padded_size
        if member.header_size < _MEMBER_HEADER.size or at > len(binary):
            raise _refusal("the fatbin is damaged or truncated")
        yield member, memoryview(binary)[start:at]


def _read_fatbin(binary: bytes, architecture: int) -> Contents:
    def preference(member: _Member) -> tuple[bool, bool, int]:  # the driver's own
        same_family = member.kind == _PTX or member.architecture // 10 == architecture // 10
        runs = same_family and member.architecture <= architecture
        return runs, member.kind == _CUBIN, member.architecture

    usable = [each for each in _members(binary) if each[0].kind in (_PTX, _CUBIN)]
    if not usable:
        raise _refusal("the fatbin holds neither PTX nor a cubin")
    member, payload = max(usable, key=lambda each: preference(each[0]))
    content = _decompress(member, payload) if member.flags & (_LZ4 | _ZSTANDARD) else bytes(payload)
    inner = _read_ptx(content) if member.kind == _PTX else read_cubin(content, elf.Elf(content))
    return inner._replace(binary=binary)


def _decompress(member: _Member, payload: memoryview) -> bytes:
    try:
        import cramjam
    except ImportError as error:
        check_log(str(error))
        raise _refusal(
            "the fatbin is compressed; install the `cuda` extra (pip install 'asyncrt[cuda]'), "
            "or build it with nvcc --no-compress"
        ) from None
    if member.plain_size > MAX_IMAGE_BYTES:
        raise _refusal(f"the fatbin unpacks to more than {MAX_IMAGE_BYTES >> 20} MiB")
    packed, plain = bytes(payload[: member.compressed_size]), bytearray(member.plain_size)
    try:
        if member.flags & _ZSTANDARD:
            cramjam.zstd.decompress_into(packed, plain)
        else:
            cramjam.lz4.decompress_block_into(packed, plain, output_len=len(plain))
    except cramjam.DecompressionError as error:
        raise _refusal(f"the fatbin is damaged ({error})") from None
    return bytes(plain)
