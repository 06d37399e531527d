"""Makes the CPU device translate a source that it could have compiled directly."""

import dataclasses

import pytest

import asyncrt
from asyncrt._backends.cpu import compiler, translated
from asyncrt._backends.cpu.toolchain import find_toolchain


def compile_through_ptx(self, request):
    def build(_):
        described, ptx = self._ptx(request)
        return translated.build(find_toolchain(), request, ptx, described)

    told_apart = dataclasses.replace(request, options=(*request.options, "-DTHROUGH_PTX"))
    return compiler._cache(find_toolchain()).get(told_apart, build)


@pytest.fixture
def with_nvrtc():
    try:
        compiler.Compiler(None)._cuda.describe()
    except asyncrt.DeviceUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def through_ptx(with_nvrtc, monkeypatch):
    monkeypatch.setattr(compiler.Compiler, "compile", compile_through_ptx)
