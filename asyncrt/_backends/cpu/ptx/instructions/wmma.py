"""The instructions behind `nvcuda::wmma`, whose fragments are laid out as on an H100."""

from __future__ import annotations

from ..table import Family, Form, Modifiers
from .mma import ROUNDING, arithmetic, cpp_type, dimensions, registers

_SHAPES = "m16n16k16|m8n32k16|m32n8k16"


def _registers(matrix: str, element: str, modifiers: Modifiers) -> str:
    m, n, k = dimensions(modifiers)
    if matrix in "cd":
        return registers(element, m * n)
    # Halves take eight registers in every shape, as Volta needed.
    return "b32*8" if element == "f16" else registers(element, (m if matrix == "a" else n) * k)


def _is_transposed(modifiers: Modifiers) -> bool:
    """The hardware runs m8n32k16 as the transpose of m32n8k16."""
    return modifiers["shape"] == "m8n32k16"


def _fragment(matrix: str, element: str, modifiers: Modifiers) -> str:
    m, n, k = dimensions(modifiers)
    if matrix in "cd":
        return f"accumulator<element::{element}, {max(m, n)}, {min(m, n)}>"
    if matrix == "b" and n == 16:  # as two of mma's, side by side
        return f"factor<element::{element}, {n}, {k}, 1>"
    return f"factor<element::{element}, {m if matrix == 'a' else n}, {k}>"


def _transfer_operands(modifiers: Modifiers) -> str:
    fragment = _registers(modifiers["matrix"], modifiers["type"], modifiers)
    if modifiers["matrix"] == "d":
        return f"p:[space] r:{fragment} stride:u32?"
    return f"=r:{fragment} p:[space] stride:u32?"


def stored_shape(modifiers: Modifiers) -> tuple[int, int, int]:
    """The rows or columns that lie in memory, the elements of each, and an element's bits."""
    m, n, k = dimensions(modifiers)
    rows, columns = {"a": (m, k), "b": (k, n)}.get(modifiers["matrix"], (m, n))
    count, length = (columns, rows) if modifiers["layout"] == "col" else (rows, columns)
    return count, length, int(modifiers["type"].lstrip("bfstu"))


def _transfer_code(modifiers: Modifiers) -> str:
    matrix, element, by_columns = (
        modifiers["matrix"],
        modifiers["type"],
        modifiers["layout"] == "col",
    )
    stride = f"$has_stride ? $stride : {stored_shape(modifiers)[1]}"
    by_columns ^= matrix == "b" or (matrix in "cd" and _is_transposed(modifiers))
    how = f"{_fragment(matrix, element, modifiers)}, {str(by_columns).lower()}"
    if matrix == "d":
        return f"wmma_store<{how}>($p, $r, {stride});"
    return f"wmma_load<{cpp_type(_registers(matrix, element, modifiers))}, {how}>($p, {stride})"


def _transfer(matrix: str, shapes: str, types: str, layouts: str = "row|col") -> Form:
    pattern = (
        f"wmma {'store' if matrix == 'd' else 'load'} matrix={matrix} sync aligned "
        f"layout={layouts} shape={shapes} [space=global|shared|shared::cta] type={types}"
    )
    return Form(pattern, _transfer_operands, _transfer_code, interacts=True)


def _elements(modifiers: Modifiers) -> dict[str, str]:
    return {matrix: modifiers.get(f"{matrix}type", "f16") for matrix in "dabc"}


def _product_operands(modifiers: Modifiers) -> str:
    elements = _elements(modifiers).items()
    return "=" + " ".join(f"{name}:{_registers(name, each, modifiers)}" for name, each in elements)


def _product_code(modifiers: Modifiers) -> str:
    elements = _elements(modifiers)
    a, b = ("b", "a") if _is_transposed(modifiers) else ("a", "b")
    result = cpp_type(_registers("d", elements["d"], modifiers))
    fragments = ", ".join(_fragment(name, elements[name], modifiers) for name in ("d", a, b, "c"))
    return f"mma<{result}, {arithmetic(modifiers)}, {fragments}>(${a}, ${b}, $c)"


def _product(shapes: str, types: str, layouts: str = "alayout=row|col blayout=row|col") -> Form:
    """The layouts make no difference, since loading has already put the elements in order."""
    pattern = f"wmma mma sync aligned {layouts} shape={shapes} {types}"
    return Form(pattern, _product_operands, _product_code, interacts=True)


def _types(sums: str, factors: str) -> str:
    return f"dtype={sums} atype={factors} btype={factors} ctype={sums}"


FAMILY = Family(
    "wmma.h",
    [
        *(
            form
            for matrix, only_layout in (("a", "row"), ("b", "col"))
            for form in (
                _transfer(matrix, _SHAPES, "f16|bf16|s8|u8"),
                _transfer(matrix, "m16n16k8", "tf32"),
                _transfer(matrix, "m8n8k4", "f64"),
                _transfer(matrix, "m8n8k32", "s4|u4", only_layout),
                _transfer(matrix, "m8n8k128", "b1", only_layout),
            )
        ),
        *(
            form
            for matrix in "cd"
            for form in (
                _transfer(matrix, _SHAPES, "f16|f32|s32"),
                _transfer(matrix, "m16n16k8", "f32"),
                _transfer(matrix, "m8n8k4", "f64"),
                _transfer(matrix, "m8n8k32|m8n8k128", "s32"),
            )
        ),
        _product(_SHAPES, "dtype=f16|f32 ctype=f16|f32"),
        _product(_SHAPES, _types("f32", "bf16")),
        _product("m16n16k8", _types("f32", "tf32")),
        _product("m8n8k4", f"{ROUNDING} {_types('f64', 'f64')}"),
        *(_product(_SHAPES, f"{_types('s32', each)} [satfinite]") for each in ("s8", "u8")),
        *(
            _product("m8n8k32", f"{_types('s32', each)} [satfinite]", "row col")
            for each in ("s4", "u4")
        ),
        Form(
            "wmma mma operation=xor|and popc sync aligned row col shape=m8n8k128 "
            + _types("s32", "b1"),
            _product_operands,
            _product_code,
            interacts=True,
        ),
    ],
)
