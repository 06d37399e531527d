"""The CPU device's compiler."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from ..._compiler.cache import Cache
from ..._compiler.image import Image, Request
from ..._compiler.shortages import typed_shortages
from ..._errors import CompileError
from . import direct
from .toolchain import Toolchain, find_toolchain


class Compiler:
    """The toolchain is looked for only when it is first needed."""

    def __init__(self, architecture: str | None) -> None:
        pass  # only ever this machine's

    @typed_shortages()
    def describe(self) -> str:
        toolchain = find_toolchain()
        return f"{toolchain.version} ({toolchain.path})"

    @typed_shortages()
    def compile(self, request: Request) -> Image:
        toolchain = find_toolchain()
        return _cache(toolchain).get(request, functools.partial(direct.build, toolchain))

    def inspect(self, binary: bytes, signatures: Mapping[str, str]) -> Image:
        message = (
            "the CPU device cannot load PTX, cubins, fatbins or code objects, which are compiled "
            "for GPUs; give the kernel's CUDA C++ source to compile() instead"
        )
        raise CompileError(message, log=message)


@functools.cache
def _cache(toolchain: Toolchain) -> Cache:
    return Cache("cpu", toolchain.identity())
