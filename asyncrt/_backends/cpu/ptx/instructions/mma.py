"""The tensor cores' products, dense and sparse, of fragments whose layout PTX defines."""

from __future__ import annotations

import re

from ..table import Family, Form, Modifiers

ELEMENT_BITS = {
    "b1": 1,
    **dict.fromkeys(["s4", "u4"], 4),
    **dict.fromkeys(["s8", "u8", "e4m3", "e5m2"], 8),
    **dict.fromkeys(["f16", "bf16"], 16),
    **dict.fromkeys(["tf32", "f32", "s32"], 32),
    "f64": 64,
}
ROUNDING = "[round=rn|rz|rm|rp]"


def dimensions(modifiers: Modifiers) -> tuple[int, int, int]:
    m, n, k = map(int, re.findall(r"\d+", modifiers["shape"]))
    return m, n, k


def registers(element: str, elements: int) -> str:
    """The type of the operand in which each lane has its share of so many elements."""
    type, bits = {"f32": ("f32", 32), "f64": ("f64", 64)}.get(element, ("b32", 32))
    return f"{type}*{elements * ELEMENT_BITS[element] // bits // 32}"


def cpp_type(operand: str) -> str:
    return "vec<{}, {}>".format(*operand.split("*"))


def arithmetic(modifiers: Modifiers) -> str:
    """The type in include/ptx/matrix_sums.h that adds up the products."""
    if modifiers["dtype"] == "s32":
        if "operation" in modifiers:
            return f"bit_sums<{str(modifiers['operation'] == 'xor').lower()}>"
        return "integer_sums<$satfinite>"
    if modifiers["dtype"] == "f64":
        return f"double_sums<rounding::{modifiers['round'] or 'rn'}>"
    return "float_sums"


def _registers(modifiers: Modifiers) -> dict[str, str]:
    m, n, k = dimensions(modifiers)
    if "alayout" in modifiers:  # four products at once
        m, n, k = 2 * m, 2 * n, 2 * k
    sizes = {"d": m * n, "a": m * k // (2 if "sparse" in modifiers else 1), "b": n * k, "c": m * n}
    return {name: registers(modifiers[f"{name}type"], size) for name, size in sizes.items()}


def _operands(modifiers: Modifiers) -> str:
    fragments = " ".join(f"{name}:{each}" for name, each in _registers(modifiers).items())
    return f"={fragments}{' e:b32 f:u32' * ('sparse' in modifiers)}"


def _code(modifiers: Modifiers) -> str:
    m, n, k = dimensions(modifiers)
    is_sparse = "sparse" in modifiers
    return (
        f"mma<{cpp_type(_registers(modifiers)['d'])}, {arithmetic(modifiers)}, "
        f"accumulator<element::$dtype, {m}, {n}>, "
        f"factor<element::$atype, {m}, {k // 2 if is_sparse else k}>, "
        f"factor<element::$btype, {n}, {k}>, accumulator<element::$ctype, {m}, {n}>>"
        f"($a, $b, $c{', $e, $f' * is_sparse})"
    )


def _quarters(modifiers: Modifiers) -> str:
    layouts = f"{modifiers['alayout'] == 'col'}, {modifiers['blayout'] == 'row'}".lower()
    return f"mma_in_quarters<{cpp_type(_registers(modifiers)['d'])}, {layouts}>($a, $b, $c)"


def _form(shapes: str, sums: str, factors: str, more: str = "") -> Form:
    types = f"dtype={sums} atype={factors} btype={factors} ctype={sums}"
    pattern = f"mma sync aligned shape={shapes} row col {types} {more}"
    return Form(pattern, _operands, _code, interacts=True)


_SPARSE = "sparse=sp|sp::ordered_metadata"

FAMILY = Family(
    "mma.h",
    [
        *(_form("m16n8k8|m16n8k16", sums, "f16") for sums in ("f32", "f16")),
        _form("m16n8k8|m16n8k16", "f32", "bf16"),
        _form("m16n8k4|m16n8k8", "f32", "tf32"),
        *(_form("m16n8k16|m16n8k32", sums, "e4m3|e5m2") for sums in ("f32", "f16")),
        _form("m8n8k4|m16n8k4|m16n8k8|m16n8k16", "f64", "f64", ROUNDING),
        _form("m8n8k16|m16n8k16|m16n8k32", "s32", "s8|u8", "[satfinite]"),
        _form("m8n8k32|m16n8k32|m16n8k64", "s32", "s4|u4", "[satfinite]"),
        _form("m8n8k128|m16n8k128|m16n8k256", "s32", "b1", "operation=xor|and popc"),
        *(
            Form(
                "mma sync aligned shape=m8n8k4 alayout=row|col blayout=row|col "
                f"dtype={d} atype=f16 btype=f16 ctype={c}",
                _operands,
                _quarters,
                interacts=True,
            )
            for d, c in (("f32", "f32|f16"), ("f16", "f16"))
        ),
        *(_form("m16n8k16|m16n8k32", sums, "f16", _SPARSE) for sums in ("f32", "f16")),
        _form("m16n8k16|m16n8k32", "f32", "bf16", _SPARSE),
        _form("m16n8k8|m16n8k16", "f32", "tf32", _SPARSE),
        _form("m16n8k64", "f32", "e4m3|e5m2", _SPARSE),
        _form("m16n8k32|m16n8k64", "s32", "s8|u8", f"[satfinite] {_SPARSE}"),
        _form("m16n8k64|m16n8k128", "s32", "s4|u4", f"[satfinite] {_SPARSE}"),
    ],
)
