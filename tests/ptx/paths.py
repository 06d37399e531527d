"""Makes the CPU device translate a source that it could have compiled directly."""

import pytest

import asyncrt
from asyncrt._backends.cpu.compiler import Compiler


@pytest.fixture
def with_nvrtc():
    try:
        Compiler(None)._cuda.describe()
    except asyncrt.DeviceUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def through_ptx(with_nvrtc, monkeypatch):
    monkeypatch.setattr(Compiler, "compile", Compiler.through_ptx)
