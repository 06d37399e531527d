"""Reads an AMD code object: its kernels, with the layout of their arguments, and its variables."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgpack

from ..._compiler import elf
from ..._errors import CompileError

_METADATA_NOTE = (b"AMDGPU\0", 32)
_BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_BUNDLE_MAGIC = b"CCOB"
_HIP_SERVICES = {"hostcall_buffer", "printf_buffer", "heap_v1"}


class Kernel(NamedTuple):
    symbol: str  # its descriptor's has ".kd" appended
    parameters: list[tuple[int, int]]  # the offset and size of each
    hidden: dict[str, int]  # the offset of each hidden argument, by its name after "hidden_"
    argument_bytes: int
    argument_alignment: int
    group_bytes: int
    private_bytes: int
    registers: int  # vector ones, which each thread has to itself
    has_dynamic_stack: bool  # recursion or a function pointer leaves its need unknown
    max_threads: int
    required_block: tuple[int, int, int] | None

    @property
    def needs_hip(self) -> bool:
        # Where the compiler cannot see every call, it lists all hidden arguments, used or not.
        return not self.has_dynamic_stack and not _HIP_SERVICES.isdisjoint(self.hidden)


def refusal(message: str) -> CompileError:
    return CompileError(message, log=message)


class CodeObject:
    def __init__(self, binary: bytes) -> None:
        if not binary.startswith(elf.MAGIC):
            raise refusal(
                "the image is not a code object for an AMD GPU; make one with `hipcc --genco`, "
                "or pass the source to compile()"
            )
        self.binary = binary
        self.file = elf.Elf(binary)
        if self.file.machine != "EM_AMDGPU":
            raise refusal(f"the image is an ELF file for {self.file.machine}, not for an AMD GPU")
        try:
            metadata = msgpack.unpackb(dict(self._notes())[_METADATA_NOTE])
            self.target = str(metadata["amdhsa.target"]).rpartition("--")[2]
            entries = metadata["amdhsa.kernels"]
            self.kernels = {str(each[".name"]): _kernel(each) for each in entries}
        except (LookupError, TypeError, ValueError, AttributeError, struct.error) as error:
            message = f"the image's metadata is damaged, or older than version 4 ({error!r})"
            raise refusal(message) from None

    def _notes(self) -> Iterator[tuple[tuple[bytes, int], bytes]]:
        data, at = bytes(self.file.sections[".note"].data), 0
        while at < len(data):
            name_size, size, kind = struct.unpack_from("<3I", data, at)
            start = at + 12 + name_size + -name_size % 4
            yield (data[at + 12 : at + 12 + name_size], kind), data[start : start + size]
            at = start + size + -size % 4

    def variables(self) -> list[elf.Symbol]:
        descriptors = {f"{symbol}.kd" for symbol in self.kernels}
        objects = (each for each in self.file.symbols.values() if each.kind == "STT_OBJECT")
        return [each for each in objects if each.name not in descriptors]

    def kernel_pointed_at(self, variable: str) -> str:
        """The symbol of the kernel whose address is this variable's initial value."""
        relocations = struct.iter_unpack("<QIIq", self.file.sections[".rela.dyn"].data)
        place = self.file.symbols[variable].value
        address = next((addend for offset, _, _, addend in relocations if offset == place), None)
        for symbol in self.kernels:
            if self.file.symbols[symbol].value == address:
                return symbol
        raise LookupError(variable)


def _kernel(entry: dict[str, Any]) -> Kernel:
    total = _whole(entry[".kernarg_segment_size"])
    parameters, hidden = [], {}
    for argument in entry.get(".args", ()):
        kind, offset, size = argument[".value_kind"], argument[".offset"], argument[".size"]
        if _whole(offset) + _whole(size) > total:
            raise ValueError("an argument lies outside its segment")
        if kind.startswith("hidden_"):
            hidden[kind.removeprefix("hidden_")] = offset
        else:
            parameters.append((offset, size))
    alignment = _whole(entry[".kernarg_segment_align"])
    if alignment.bit_count() != 1:
        raise ValueError("an alignment is not a power of two")
    required = None
    if ".reqd_workgroup_size" in entry:
        x, y, z = map(_whole, entry[".reqd_workgroup_size"])
        required = x, y, z
    return Kernel(
        symbol=entry[".symbol"].removesuffix(".kd"),
        parameters=parameters,
        hidden=hidden,
        argument_bytes=total,
        argument_alignment=alignment,
        group_bytes=_whole(entry[".group_segment_fixed_size"]),
        private_bytes=_whole(entry[".private_segment_fixed_size"]),
        registers=_whole(entry[".vgpr_count"]),
        has_dynamic_stack=bool(entry.get(".uses_dynamic_stack")),
        max_threads=_whole(entry[".max_flat_workgroup_size"]),
        required_block=required,
    )


def _whole(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 1 << 31:
        raise ValueError(f"{value!r} is not a size")
    return value


def unbundle(binary: bytes, architecture: str) -> bytes:
    """This GPU's code object, if the image is a bundle of several, as `hipcc --genco` writes."""
    if binary.startswith(_COMPRESSED_BUNDLE_MAGIC):
        raise refusal("the image is a compressed bundle; build it with --no-offload-compress")
    if not binary.startswith(_BUNDLE_MAGIC):
        return binary
    found = []
    try:
        (count,) = struct.unpack_from("<Q", binary, len(_BUNDLE_MAGIC))
        at = len(_BUNDLE_MAGIC) + 8
        for _ in range(min(count, 1024)):
            offset, size, name_size = struct.unpack_from("<3Q", binary, at)
            name = binary[at + 24 : at + 24 + min(name_size, 256)].decode(errors="replace")
            at += 24 + name_size
            if "amdgcn" in name:
                found.append(name.rpartition("--")[2].partition(":")[0])
                if found[-1] == architecture:
                    return binary[offset : offset + size]
    except (struct.error, OverflowError):
        raise refusal("the image is a damaged or truncated bundle") from None
    present = ", ".join(found) or "no AMD GPU"
    raise refusal(f"the image has code for {present}; add --offload-arch={architecture}")
