"""Builds one extension, `asyncrt._native.NAME`, from each folder of C beside this file.

A folder with a `declarations.h` becomes a cffi module in API mode. One without is a plain CPython
extension. None of them needs a vendor's headers or libraries.

`python bindings/build.py [NAME ...]` rebuilds in place. `CFLAGS` and `LDFLAGS` are honoured.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from cffi import FFI
from setuptools import Distribution, Extension

BINDINGS = Path("bindings")
HEADERS = Path("asyncrt/include")
FLAGS = ["-std=gnu11", "-O2", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wno-unused-parameter"]


def _declarations(header: Path) -> str:
    """The header as cffi can read it: quoted includes expanded, other directives dropped."""

    def expand(match: re.Match[str]) -> str:
        places = (folder / match[1] for folder in (header.parent, HEADERS, BINDINGS))
        return _declarations(next(place for place in places if place.exists()))

    text = re.sub(r'^#include "(.+)"$', expand, header.read_text(), flags=re.MULTILINE)
    return re.sub(r"^#.*$", "", text, flags=re.MULTILINE)


def _extension(folder: Path, generated: Path) -> Extension:
    name = f"asyncrt._native.{folder.name}"
    sources = sorted(map(str, folder.rglob("*.c")))
    if (folder / "declarations.h").exists():
        ffi = FFI()
        ffi.cdef(_declarations(folder / "declarations.h"))
        ffi.set_source(name, f'#include "{folder.name}/declarations.h"', compiler_verbose=False)
        generated.mkdir(parents=True, exist_ok=True)
        sources.append(str(generated / f"{folder.name}.c"))
        ffi.emit_c_code(sources[-1])
    return Extension(
        name,
        sources,
        include_dirs=[str(BINDINGS)],
        depends=[str(path) for top in (BINDINGS, HEADERS) for path in top.rglob("*.h")],
        libraries=["dl", "pthread"],
        extra_compile_args=[*FLAGS, f"-iquote{HEADERS}"],  # -I would hide the real <assert.h>
    )


def extensions(names: list[str] | None = None, generated: Path = Path("build")) -> list[Extension]:
    folders = sorted({source.parent for source in BINDINGS.glob("*/*.c")})
    return [_extension(each, generated) for each in folders if not names or each.name in names]


def _build_in_place(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        distribution = Distribution({"ext_modules": extensions(names, Path(scratch))})
        command = distribution.get_command_obj("build_ext")
        command.build_lib = command.build_temp = scratch
        distribution.run_command("build_ext")
        for built in map(Path, command.get_outputs()):
            # Renamed into place, so that a process which has the old file mapped keeps running.
            target = Path("asyncrt/_native", built.name)
            os.replace(shutil.copy(built, target.with_suffix(".new.so")), target)


if __name__ == "__main__":
    os.chdir(Path(__file__).resolve().parent.parent)
    _build_in_place(sys.argv[1:])
