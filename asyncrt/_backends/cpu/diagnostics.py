"""Turns the host compiler's complaints into a `CompileError`.

What the direct path cannot do is simply left undeclared, so a source that only mentions it, in a
comment or behind an `#if`, still compiles. Here the resulting errors get the feature's name.
"""

from __future__ import annotations

import os
import re

from ..._compiler.image import Request
from ..._errors import CompileError
from .ptx.unsupported import refusal_of

_MAX_SHOWN = 4000

_UNSUPPORTED = {
    "textures and surfaces": (
        r"'(cuda(Texture|Surface)Object_t|CU(tex|surf)Object|texture|surface"
        r"|(tex|surf)(1D|2D|3D|Cubemap)\w*)'|\b(texture|surface)_\w+\.h\b"
    ),
    "clusters of blocks": r"'(__cluster_dims__|this_cluster|cluster_group)'",
    "tensor maps": r"'CUtensorMap'",
    "launches from a kernel": (
        r"before '<' token|expected expression|'cuda(LaunchDevice|DeviceSynchronize)\w*'"
    ),
    "CUDA graphs": r"'cuda(GetCurrent)?Graph\w*'",
}
_ONLY_THROUGH_PTX = {
    "tensor cores": r"\bmma\.h\b|'(nvcuda|wmma)'",
    "asynchronous barriers and pipelines": r"\bcuda_(awbarrier|pipeline)\w*\.h\b",
    "floats of 8 bits or fewer": r"\bcuda_fp[468]\.h\b",
    "inline PTX": (
        r"'asm'|'__cvta_\w+'|error: .*((in|out)put constraint|constraint.* in asm)"
        r"|(invalid|unrecognized) instruction mnemonic|: Error: (?!symbol)"
        r"|invalid register name|inline asm string"
    ),
    "libcu++, CUB and Thrust": (
        r"[ '](cuda|cub|thrust)/[\w/.]+(: No such file|' file not found)|'(cuda|cub|thrust)'"
    ),
    "cuRAND": r"\bcurand\w*\.h\b|'curand\w*'",
}
_NEEDS_NVRTC = "error: the CPU device needs NVRTC for"
_ERROR = re.compile(r"^(?:(.+?:\d+)(?::\d+)?: )?.*\b[Ee]rror: .*", re.MULTILINE)
_LAUNCH = re.compile(r"<<<.*?>>>", re.DOTALL)
# The linker puts a function's name where the compiler would say "error".
_UNDEFINED = re.compile(
    r"^(?:\S*ld\S*: )?(.+?)(?::\(\.\S+\))?:? undefined reference to `(.+)'$", re.MULTILINE
)
_LINKER_NOISE = re.compile(
    r"^(collect2: .*|clang: error: linker .*|\S*ld\S*: .*: in function `.*':)\n", re.MULTILINE
)


def compile_error(request: Request, log: str) -> CompileError:
    log = _UNDEFINED.sub(r"\1: error: '\2' is used but never defined", log)
    log = log.replace(os.path.join(os.getcwd(), request.name), request.name)  # the linker's habit
    log = _LINKER_NOISE.sub("", log).strip()
    shown = log if len(log) < _MAX_SHOWN else log[:_MAX_SHOWN] + "\n... (the rest is in .log)"
    if refusals := _refusals(request, log):
        log, shown = f"{refusals}\n{log}", f"{refusals}\n{shown}"
    return CompileError(f"{request.name} does not compile:\n{shown}", log=log)


def needs_ptx(error: CompileError) -> bool:
    return _NEEDS_NVRTC in str(error)


def _refusals(request: Request, log: str) -> str:
    places: dict[str, str] = {}
    for error in _ERROR.finditer(log):
        for feature, pattern in (_UNSUPPORTED | _ONLY_THROUGH_PTX).items():
            if re.search(pattern, error[0]):
                places.setdefault(feature, error[1] or request.name)
    if not _LAUNCH.search(request.text + log):
        places.pop("launches from a kernel", None)  # an ordinary syntax error
    return "\n".join(
        f"{place}: error: {refusal_of(feature)}"
        if feature in _UNSUPPORTED
        else f"{place}: {_NEEDS_NVRTC} {feature}; run `pip install 'asyncrt[cuda]'`"
        for feature, place in places.items()
    )
