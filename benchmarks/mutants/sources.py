"""Turns mutants into what is compiled, which is the same for the CPU and for the GPU."""

import importlib.util
import re
from typing import NamedTuple

from .subject import Array

_TRITON_IMPORTS = "import triton\nimport triton.language as tl\n"
_TRITON_TYPES = {"f2": "*fp16", "f4": "*fp32", "i4": "*i32"}


class Placed(NamedTuple):
    """Where a mutant's kernel is."""

    symbol: str
    file: str
    lines: range

    def own_line(self, file, line):
        """As the subject numbers its lines, or `None` if the line is not the mutant's."""
        is_own = file is not None and file.endswith(self.file) and line in self.lines
        return line - self.lines.start + 1 if is_own else None


def write_cuda(family, folder):
    """One file for them all, with a namespace for each. Gives it, and each mutant's place."""
    name, source = family[0].subject[:2]
    path, places = folder / f"{name}.cu", []
    lines = re.findall(r"#include .*", source)
    for mutant in family:
        own = _renamed(mutant).replace("__global__", 'extern "C" __global__')
        own = re.sub(r"#include .*", "", own).splitlines()
        start = len(lines) + 2
        places.append(Placed(_symbol(mutant), path.name, range(start, start + len(own))))
        lines += [f"namespace {namespace(mutant)} {{", *own, "}"]
    path.write_text("\n".join(lines) + "\n")
    return path, places


def compile_triton(mutant, folder):
    """Gives the compiled kernel and its place."""
    import triton
    from triton.backends.compiler import GPUTarget

    path, source = folder / f"{_symbol(mutant)}.py", _renamed(mutant)
    path.write_text(_TRITON_IMPORTS + source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    signature = {
        name: _TRITON_TYPES[value.dtype] if isinstance(value, Array) else "i32"
        for name, value in mutant.subject.arguments.items()
    }
    kernel = triton.compiler.ASTSource(getattr(module, path.stem), signature)
    start = _TRITON_IMPORTS.count("\n") + 1
    place = Placed(path.stem, path.name, range(start, start + source.count("\n")))
    return triton.compile(kernel, GPUTarget("cuda", 80, 32)), place


def namespace(mutant):
    return f"in_{mutant.key}"


def _symbol(mutant):
    return f"{mutant.subject.name}_{mutant.key}"


def _renamed(mutant):
    return mutant.subject.source.replace(f" {mutant.subject.name}(", f" {_symbol(mutant)}(", 1)
