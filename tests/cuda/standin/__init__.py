"""Builds the stand-in libcuda.so.1, which standin.h describes."""

import ctypes
import hashlib
import os
import subprocess
from pathlib import Path

from asyncrt._compiler.headers import PACKAGE
from asyncrt._compiler.image import CHANNEL_SYMBOL

SOURCES = Path(__file__).parent
KERNELS, HOPPER = SOURCES / "kernels.cu", SOURCES / "hopper.cu"


def variable(name):
    """One of the integers that the stand-in keeps for tests, in a process that has loaded it."""
    return ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), f"standin_{name}")


def reading(name):
    return variable(name).value


def build(parent, cuda_headers):
    """The folder for LD_LIBRARY_PATH. An earlier build of the same sources is reused."""
    sources = sorted(SOURCES.glob("*.cpp"))
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread"]
    flags += ["-isystem", cuda_headers, "-iquote", str(PACKAGE / "include")]
    flags += [f'-DCHANNEL_SYMBOL="{CHANNEL_SYMBOL}"']
    flags += [f"-DASSERT_LINE={KERNELS.read_text().splitlines().index('    assert(ok);') + 1}"]
    inputs = [*sources, *sorted(SOURCES.glob("*.h")), PACKAGE / "include/asyncrt/channel.h"]
    digest = hashlib.sha256(repr((flags, [each.read_bytes() for each in inputs])).encode())
    library = parent / digest.hexdigest()[:16] / "libcuda.so.1"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        partial = library.with_name(f"partial-{os.getpid()}")
        # As one unit, they parse the C++ library's headers once, which takes a third of the time.
        unit = "".join(f'#include "{each}"\n' for each in sources)
        subprocess.run(
            ["c++", *flags, "-xc++", "-", "-o", partial], input=unit.encode(), check=True
        )
        partial.replace(library)
    return library.parent
