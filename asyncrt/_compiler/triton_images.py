"""Describes a kernel that Triton has compiled, from its signature and its metadata.

Behind the parameters Triton puts a pointer to scratch memory, and from 3.5 on one for its profiler.
That was checked against the launchers of 3.4 to 3.9. A later version is taken if its image agrees.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

from .._errors import CompileError
from .image import Image, KernelInfo, ParameterInfo, Preset
from .triton_reads import only_loaded
from .types import POINTER_BYTES

_NUMBERS = {  # NumPy's name, and the size
    **{f"i{bits}": (f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": (f"float{bits}", bits // 8) for bits in (16, 32, 64)},
    **dict.fromkeys(["i1", "u1"], ("bool", 1)),
    "bf16": ("bfloat16", 2),
}
_ELEMENTS = {"fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2"}  # that only pointers have


def is_compiled_kernel(value: object) -> bool:
    """Without importing Triton: whoever has one has done that."""
    return isinstance(value, getattr(sys.modules.get("triton.compiler"), "CompiledKernel", ()))


def _refusal(compiled: Any, problem: str) -> CompileError:
    version = getattr(compiled.metadata, "triton_version", "before 3.4")
    message = f"cannot load {compiled.name}() from Triton {version}: {problem}"
    return CompileError(message, log=message)


def image_of(compiled: Any, inspect: Callable[[bytes], Image], *, as_ptx: bool) -> Image:
    if "cubin" not in compiled.asm:
        raise _refusal(compiled, f"it is for {compiled.metadata.target.backend}, and not for CUDA")
    if not as_ptx:
        return _with_signature(compiled, inspect(bytes(compiled.asm["cubin"])))
    try:
        image = inspect(compiled.asm["ptx"].encode())
    except CompileError as error:
        if compiled.metadata.target.arch < 90:
            raise
        remedy = 'for the CPU device, compile it with target=GPUTarget("cuda", 80, 32)'
        raise _refusal(compiled, f"{error}\n{remedy}") from None
    return _with_signature(compiled, image)


def _with_signature(compiled: Any, image: Image) -> Image:
    """`image` is that of its binary, so it has the offset and size of each parameter."""
    try:
        (raw,) = image.kernels
        return dataclasses.replace(image, kernels=(_describe(compiled, raw),))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise _refusal(compiled, f"it is described in an unknown way ({error!r})") from error


def _describe(compiled: Any, raw: KernelInfo) -> KernelInfo:
    source, metadata = compiled.src, compiled.metadata
    if not hasattr(source, "fn"):
        raise _refusal(compiled, "it was compiled from IR; load its cubin, with signatures=")
    parameters, divisors, constants = list[ParameterInfo](), dict[int, int](), dict[int, object]()
    slots, sizes = iter(raw.parameters), []
    for index, declared in enumerate(source.fn.params):
        position, name = len(parameters), declared.name
        if (index,) in source.constants:
            if not declared.is_constexpr:
                constants[position] = value = source.constants[index,]
                parameters.append(ParameterInfo(name, f"constexpr {value!r}", "constant", 0, 0))
            continue
        slot = next(slots, None)
        parameter = _parameter(compiled, name, source.signature[name], slot.offset if slot else 0)
        parameters.append(parameter)
        sizes.append(parameter.size)
        for attribute, value in source.attrs.get((index,), ()):
            if attribute != "tt.divisibility":
                raise _refusal(compiled, f"{name} has the unknown attribute {attribute}")
            divisors[position] = value
    _check_hidden(compiled, sizes, [each.size for each in raw.parameters])
    passed = (place for place, each in enumerate(parameters) if each.kind != "constant")
    loaded = only_loaded(compiled.asm.get("ttir", ""))
    preset = Preset(
        metadata.shared,
        tuple(getattr(metadata, "cluster_dims", (metadata.num_ctas, 1, 1))),  # until 3.5
        metadata.launch_cooperative_grid,
        raw.parameters[len(sizes)].offset,
        metadata.global_scratch_size,
        metadata.global_scratch_align,
        divisors,
        constants,
        frozenset(place for slot, place in enumerate(passed) if slot in loaded),
    )
    return dataclasses.replace(raw, parameters=tuple(parameters), preset=preset)


def _parameter(compiled: Any, name: str, type: Any, offset: int) -> ParameterInfo:
    if isinstance(type, str) and type.startswith("*"):
        element = type.removeprefix("*").removeprefix("k")
        dtype, size = _NUMBERS.get(element, (_ELEMENTS.get(element), 1))
        const = type.startswith("*k")
        return ParameterInfo(name, type, "pointer", offset, POINTER_BYTES, dtype, size, const)
    if not (isinstance(type, str) and type in _NUMBERS):
        remedy = "pass pointers and numbers, and call tl.make_tensor_descriptor in the kernel"
        raise _refusal(compiled, f"{name} is {type}; {remedy}")
    dtype, size = _NUMBERS[type]
    return ParameterInfo(name, type, "scalar", offset, size, dtype)


def _check_hidden(compiled: Any, declared: list[int], found: list[int]) -> None:
    metadata = compiled.metadata
    version = tuple(map(int, getattr(metadata, "triton_version", "0.0").split(".")[:2]))
    if version < (3, 4):
        raise _refusal(compiled, "its hidden parameters are known from 3.4 on; upgrade Triton")
    expected = declared + [POINTER_BYTES] * (1 if version == (3, 4) else 2)
    if found != expected:
        problem = f"its parameters have an unknown layout: {found} bytes, in place of {expected}"
        raise _refusal(compiled, problem)
    if getattr(metadata, "profile_scratch_size", 0):
        raise _refusal(compiled, "it needs a profiler's memory; compile it with no instrumentation")
