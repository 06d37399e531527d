"""Lays out a module's variables, and gives them their initial values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from .declarations import MAX_VARIABLE_BYTES
from .numbers import bits_as
from .symbols import Shared, Symbols, reach
from .syntax import Function, PtxError, Relocation, Scope, Variable, quoted
from .table import TYPE_BITS

_RESERVED_SHARED_BYTES = 1024  # as on a GPU, where cooperative groups keep their state there
_MAX_SHARED_BYTES = 1536 << 10  # of all kernels' and functions' static shared memory
_PLAIN = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 _.,:=")
_SPELLINGS = [chr(each) if each in _PLAIN else f"\\{each:03o}" for each in range(256)]


def string_literal(data: bytes | bytearray) -> str:
    return f'"{"".join(map(_SPELLINGS.__getitem__, data))}"'


class InitialValues:
    """Globals start as zeros, and a constructor fills them in: see include/ptx/module.h."""

    def __init__(self, scope: Scope, symbols: Symbols) -> None:
        self._scope, self._symbols = scope, symbols
        self._runs: list[str] = []
        self._relocations: list[str] = []

    def add(self, variable: Variable) -> None:
        start, width = self._symbols.pointer(variable), TYPE_BITS[variable.type] // 8
        data = bytearray()
        for value in variable.initial:
            if isinstance(value, Relocation):
                target = f"{self._target(value, variable)}, {value.addend % 2**64}ull"
                entry = f"{start} + {len(data)}, {width}, {target}, {value.shift}"
                self._relocations.append(f"{{{entry}}},\n")
                data += bytes(width)
            else:
                data += bits_as(variable.type, value).to_bytes(width, "little")
        if data:
            self._runs.append(f"{{{start}, {len(data)}, {string_literal(data)}}},\n")

    def _target(self, relocation: Relocation, holder: Variable) -> str:
        symbol = self._scope.find(relocation.symbol)
        if isinstance(symbol, Function) and not symbol.is_kernel:
            return self._symbols.pointer(symbol, holder)
        if not isinstance(symbol, Variable) or symbol.space == "shared":
            raise PtxError(f"a variable cannot hold the address of {quoted(relocation.symbol)}")
        if relocation.is_generic:
            return self._symbols.pointer(symbol, holder)
        return f"(byte*){self._symbols.name(symbol, holder)}"

    def text(self) -> str:
        return (
            f"static const run runs[] = {{\n{''.join(self._runs)}{{}}}};\n"
            f"static const relocation relocations[] = {{\n{''.join(self._relocations)}{{}}}};\n"
            "__attribute__((constructor)) static void begin() { initialise(runs, relocations); }\n"
        )


def storage(symbols: Symbols, elsewhere: Mapping[Variable, str]) -> str:
    """Defines the name of every variable that was reached. Some globals may be `elsewhere`."""
    spaces: dict[str, list[Variable]] = {"global": [], "const": [], "shared": []}
    for each in symbols.names:
        if isinstance(each, Variable):
            spaces[each.space].append(each)
    if sum(x.size + x.alignment for x in spaces["global"] + spaces["const"]) > MAX_VARIABLE_BYTES:
        raise PtxError(f"the variables are larger than the limit of {MAX_VARIABLE_BYTES >> 20} MiB")
    offsets: dict[Variable, int] = {}
    constant_bytes = _place(spaces["const"], 0, offsets)
    alignment = max((each.alignment for each in spaces["const"]), default=1)
    dynamic = _place_shared(spaces["shared"], symbols, offsets)
    lines = [
        f"constexpr u32 reserved_shared = {_RESERVED_SHARED_BYTES}, dynamic_shared = {dynamic};",
        f"alignas({max(alignment, 256)}) static byte constants[{constant_bytes + 1}];",
        *(f"constexpr u64 {symbols.names[each]} = {at};" for each, at in offsets.items()),
    ]
    for each in spaces["global"]:
        name = symbols.names[each]
        lines.append(
            f"#define {name} {elsewhere[each]}"
            if each in elsewhere
            else f"alignas({max(each.alignment, 16)}) static byte {name}[{each.size or 1}];"
        )
    return "\n".join(lines) + "\n"


def _place(variables: Iterable[Variable], end: int, offsets: dict[Variable, int]) -> int:
    for each in variables:
        offsets[each] = end + -end % each.alignment
        end = offsets[each] + each.size
    return end


def owner_of(variable: Variable, symbols: Symbols) -> Function | None:
    """The kernel that alone names a shared variable, if one does."""
    user, *others = symbols.users[variable] if variable.space == "shared" else [None]
    return user if not others and isinstance(user, Function) and user.is_kernel else None


def _place_shared(
    variables: Sequence[Variable], symbols: Symbols, offsets: dict[Variable, int]
) -> int:
    """What only one kernel names overlays what only another does. Returns where the dynamic is."""
    groups: dict[Shared | None, list[Variable]] = {}
    for each in variables:
        if not each.is_extern:
            groups.setdefault(owner_of(each, symbols), []).append(each)
    start = _place(groups.pop(None, ()), _RESERVED_SHARED_BYTES, offsets)
    end = max((_place(group, start, offsets) for group in groups.values()), default=start)
    if end > _MAX_SHARED_BYTES:
        raise PtxError(f"the module has over {_MAX_SHARED_BYTES >> 10} KiB of static shared memory")
    end += -end % 1024
    offsets.update((each, end) for each in variables if each.is_extern)
    return end


def static_shared_bytes(symbols: Symbols, kernels: Iterable[Function]) -> Iterator[int]:
    """Of each kernel, with all that it can reach."""
    sizes = {
        each: each.size
        for each in symbols.names
        if isinstance(each, Variable) and each.space == "shared" and not each.is_extern
    }
    used: dict[Shared, list[Shared]] = {each: [] for each in symbols.names}
    for each in reach(sizes, symbols.users):  # nothing else leads to shared memory
        for user in symbols.users[each]:
            used[user].append(each)
    for kernel in kernels:
        yield sum(sizes[each] for each in sizes.keys() & reach([kernel], used))
