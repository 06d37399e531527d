"""A machine that runs short for a moment gives an error that says so, and then works again."""

import contextlib
import errno
import os
import resource
import subprocess
import sys

import pytest

import asyncrt
from asyncrt._backends.cpu.compiler import Compiler
from asyncrt._backends.cuda import nvrtc
from asyncrt._compiler import headers
from asyncrt._compiler.request import make_request

from .conftest import ARCHITECTURES, compile_function

KERNEL = "__global__ void k(int* x) { *x = 1; }"
# In a process of its own, so that finding the compiler is among what runs short.
STARVED = """
import resource, sys
import asyncrt._backends
from asyncrt._compiler.request import make_request
from pathlib import Path

compiler = asyncrt._backends.compiler(sys.argv[1], sys.argv[2] or None)
usual = resource.getrlimit(resource.RLIMIT_NOFILE)
for limit in (*range(3, 12), usual[0]):
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, usual[1]))
    try:
        print(compiler.compile(make_request(Path(sys.argv[3]))).kernels[0].name)
    except asyncrt._errors.DriverError as error:
        print("EMFILE" if "EMFILE" in str(error) else error)
"""


@pytest.mark.parametrize("backend", ARCHITECTURES)
def test_without_descriptors(backend, tmp_path, cache_folder):
    compile_function(backend)
    (tmp_path / "k.h").write_text(KERNEL)
    (tmp_path / "k.cu").write_text('#if __has_include("k.h")\n#include "k.h"\n#endif\n')
    arguments = backend, ARCHITECTURES[backend] or "", tmp_path / "k.cu"
    lines = subprocess.check_output([sys.executable, "-c", STARVED, *arguments], text=True).split()
    assert (lines[0], lines[-1], set(lines)) == ("EMFILE", "k", {"EMFILE", "k"})


@pytest.mark.parametrize("backend", ["cpu", "rocm"])
def test_without_room_for_temporary_files(backend, cache_folder):
    compile, usual = compile_function(backend), resource.getrlimit(resource.RLIMIT_FSIZE)
    with contextlib.ExitStack() as stack:
        caught = stack.enter_context(pytest.raises(asyncrt.DriverError))
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, usual)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, usual[1]))
        compile(KERNEL)
    assert "File too large" in str(caught.value)
    assert compile(KERNEL).kernels[0].name == "k"


@pytest.mark.parametrize(
    ("failure", "kind", "cause"),
    [
        ("kill -9 $$", asyncrt.DriverError, "killed"),
        ("echo 'c++: fatal error: Killed signal terminated program cc1plus'", None, "killed"),
        ("echo 'ld: final link failed: No space left on device'", None, "ENOSPC"),
        ("echo 'cc1plus: out of memory allocating 64 bytes'", asyncrt.OutOfMemoryError, "ENOMEM"),
    ],
)
@pytest.mark.parametrize("when", ["--version", "first.o"])
def test_a_compiler_that_fails_once(
    tmp_path, monkeypatch, cache_folder, when, failure, kind, cause
):
    script, mark = tmp_path / "c++", tmp_path / "failed"
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *{when}*) if [ ! -e "{mark}" ]; then\n'
        f'touch "{mark}"; {failure}; exit 1; fi; esac\nexec c++ "$@"\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))
    with pytest.raises(kind or asyncrt.DriverError, match=cause):
        Compiler(None).compile(make_request(KERNEL))
    assert Compiler(None).compile(make_request(KERNEL)).kernels[0].name == "k"


@pytest.mark.parametrize(
    "source", ["#error out of memory", 'static_assert(false, "No space left on device");']
)
def test_a_source_that_speaks_of_a_shortage_is_still_at_fault(compile_anywhere, source):
    with pytest.raises(asyncrt.CompileError):
        compile_anywhere(source)


def test_a_header_that_cannot_be_read_is_not_taken_for_absent(tmp_path, monkeypatch):
    def refuse(path):
        raise OSError(errno.ENFILE, os.strerror(errno.ENFILE))

    (tmp_path / "k.h").write_text(KERNEL)
    request = make_request('#include "k.h"\n', include_dirs=[tmp_path])
    monkeypatch.setattr(headers.Path, "read_bytes", refuse)
    with pytest.raises(asyncrt.DriverError, match="ENFILE"):
        headers.user_headers(request)


def test_a_shortage_that_only_nvrtc_met(compile_cuda, cache_folder, monkeypatch):
    log = 'k.cu(1): catastrophic error: cannot open source file "cuda_fp16.h"'
    outcome = nvrtc.Outcome("NVRTC_ERROR_COMPILATION", log)
    monkeypatch.setattr(nvrtc.Nvrtc, "_compile", lambda *given: outcome)
    with pytest.raises(asyncrt.DriverError, match="EMFILE"):
        compile_cuda("#include <cuda_fp16.h>\n")
