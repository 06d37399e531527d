"""The table of a module's variables, whose bounds the engine checks."""

from __future__ import annotations

from ....._compiler.image import CHANNEL_SYMBOL, HEAP_SYMBOL
from ..symbols import Symbols
from ..syntax import Module, Variable
from ..variables import string_literal

_MAX_VARIABLES = 60_000  # a tag has 16 bits for these and a launch's buffers
_MAX_INLINED_CHECKS = 48


class Regions:
    def __init__(self, module: Module, symbols: Symbols) -> None:
        self.module, self._symbols = module, symbols
        self._entries: dict[tuple[Variable, int, int], int] = {}
        self.accesses = 0

    def tag(self, variable: Variable, start: int = 0, end: int | None = None) -> str:
        """Local arrays are parts of one variable."""
        if variable.name in (CHANNEL_SYMBOL, HEAP_SYMBOL) or len(self._entries) == _MAX_VARIABLES:
            return "0"
        key = variable, start, variable.size if end is None else end
        return f"ASYNCRT_CPU_TAG({self._entries.setdefault(key, len(self._entries) + 1)}ull)"

    def settings(self) -> str:
        return (
            "#define ASYNCRT_PTX_SANITIZED\n"
            f"#define ASYNCRT_PTX_HAS_FEW_ACCESSES {int(self.accesses <= _MAX_INLINED_CHECKS)}\n"
            "#include <ptx/sanitizer/meetings.h>\n"
        )

    def table(self) -> str:
        entries = "".join(self._entry(*each) for each in self._entries)
        counts = f"{len(self._entries)}, {len(self.module.places)}"
        return (
            "using namespace sanitizer;\n"
            f"static const asyncrt_cpu_variable variables[] = {{\n{entries}{{}}}};\n"
            "static const asyncrt_cpu_module sanitized_module = "
            f"{{variables, {counts}, reserved_shared, dynamic_shared}};\n"
        )

    def _entry(self, variable: Variable, start: int, end: int) -> str:
        if variable.space == "local":
            return f"{{nullptr, nullptr, {end - start}, ASYNCRT_CPU_LOCAL}},\n"
        address = self._symbols.pointer(variable)
        space = "CONSTANT" if variable.space == "const" else "GLOBAL"
        if variable.space == "shared":
            address = f"(byte*){self._symbols.name(variable)}"
            space = "DYNAMIC_SHARED" if variable.is_extern else "SHARED"
        name = string_literal(variable.name.encode())
        return f"{{{name}, {address}, {end}, ASYNCRT_CPU_{space}}},\n"
