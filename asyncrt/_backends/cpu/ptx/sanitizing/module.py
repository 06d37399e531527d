"""What a sanitized module's functions share: above all its variables, whose bounds are checked."""

from __future__ import annotations

from collections.abc import Sequence

from ....._compiler.image import CHANNEL_SYMBOL, HEAP_SYMBOL, Request
from ..symbols import Symbols
from ..syntax import Function, Module, Variable
from ..variables import owner_of, string_literal

_MAX_VARIABLES = 60_000  # a tag has 16 bits for these and a launch's buffers


class SanitizedModule:
    def __init__(self, module: Module, symbols: Symbols, request: Request) -> None:
        self.places, self._files, self._symbols = module.places, module.files, symbols
        self._name, self._lines = request.name, request.text.split("\n")
        has_macros = "#define" in request.text and "return" in request.text
        self._may_hide_returns = has_macros or '#include "' in request.text
        self.has_acquires = False
        self._entries: dict[tuple[Variable, int, int], int] = {}

    def tag(self, variable: Variable, start: int = 0, end: int | None = None) -> str:
        """Local arrays are parts of one variable."""
        if variable.name in (CHANNEL_SYMBOL, HEAP_SYMBOL) or len(self._entries) == _MAX_VARIABLES:
            return "0"
        key = variable, start, variable.size if end is None else end
        return f"ASYNCRT_CPU_TAG({self._entries.setdefault(key, len(self._entries) + 1)}ull)"

    def may_return(self, start: int, end: int) -> bool:
        """Whether a kernel may have a `return` between two places. It errs towards yes."""
        first, last = self.places[start], self.places[end]
        is_in_source = self._files.get(last.file, ("",))[0].endswith(self._name)
        if last.caller or not is_in_source or self._may_hide_returns:
            return True
        return any("return" in each for each in self._lines[max(first.line - 1, 0) : last.line])

    def table(self, kernels: Sequence[Function]) -> str:
        owners: dict[object, int] = {each: at for at, each in enumerate(kernels)}
        entries = "".join(
            f"{{{self._entry(x, end - start)}, {owners.get(owner_of(x, self._symbols), -1)}}},\n"
            for x, start, end in self._entries
        )
        counts = f"{len(self._entries)}, {len(self.places)}"
        acquires = int(self.has_acquires)
        return (
            "using namespace sanitizer;\n"
            f"static const asyncrt_cpu_variable variables[] = {{\n{entries}{{}}}};\n"
            "template <int Kernel> static const asyncrt_cpu_module sanitized_module = "
            f"{{variables, {counts}, reserved_shared, dynamic_shared, {acquires}, Kernel}};\n"
        )

    def _entry(self, variable: Variable, size: int) -> str:
        if variable.space == "local":
            return f"nullptr, nullptr, {size}, ASYNCRT_CPU_LOCAL"
        address = self._symbols.pointer(variable)
        space = "CONSTANT" if variable.space == "const" else "GLOBAL"
        if variable.space == "shared":
            address = f"(byte*){self._symbols.name(variable)}"
            space = "DYNAMIC_SHARED" if variable.is_extern else "SHARED"
        name = string_literal(variable.name.encode())
        return f"{name}, {address}, {size}, ASYNCRT_CPU_{space}"
