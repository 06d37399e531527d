"""Arithmetic on f16 and bf16, alone and in pairs."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ..table import Family, Form, Modifiers
from .floating import ONE, THREE, TWO

F16, BF16 = "t=f16|f16x2", "t=bf16|bf16x2"


def halves_of(operand: str, type_name: str) -> list[str]:
    """The bits of each half that an operand holds, the lowest first."""
    return [f"u16({operand})", f"u16({operand} >> 16)"] if type_name.endswith("x2") else [operand]


def joined(halves: list[str]) -> str:
    return f"pair_of({', '.join(halves)})" if len(halves) == 2 else f"u16({halves[0]})"


def format_of(type_name: str) -> str:
    name = type_name.removesuffix("x2")
    return "f16_register_format" if name == "f16" else f"{name}_format"


def widened(bits: str, type_name: str, *, flush: bool = False) -> str:
    """One half's value as an f32."""
    kind = format_of(type_name)
    return f"{kind}::widen({kind}::flushed({bits}))" if flush else f"{kind}::widen({bits})"


def _in_f32(code: str) -> Callable[[Modifiers], str]:
    """Applies an f32 expression of `{a}`, `{b}` and `{c}` to each half, with the modifiers."""

    def each(modifiers: Modifiers) -> str:
        t, flush = modifiers["t"], bool(modifiers.get("ftz"))
        results = []
        for a, b, c in zip(*(halves_of(f"${x}", t) for x in "abc"), strict=True):
            x, y, z = (widened(bits, t, flush=flush) for bits in (a, b, c))
            result = code.format(a=x, b=y, c=z)
            if modifiers.get("sat"):
                result = f"saturate({result})"
            if modifiers.get("relu"):
                result = f"rectify({result})"
            if flush:
                result = f"{format_of(t)}::unless_tiny({result})"
            result = f"{format_of(t)}::nearest({result})"
            if modifiers.get("oob"):
                result = f"is_out_of_bounds({a}) || is_out_of_bounds({b}) ? 0 : {result}"
            results.append(result)
        return joined(results)

    return each


def _forms() -> Iterator[Form]:
    fused = _in_f32("compute<arithmetic::fma, rounding::odd>({a}, {b}, {c})")
    for t, ftz, sat in ((F16, "[ftz]", "[sat]"), (BF16, "", "")):
        for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*")):
            yield Form(f"{name} [rn] {ftz} {sat} {t}", TWO, _in_f32(f"{{a}} {sign} {{b}}"))
        yield Form(f"fma rn {ftz} {sat} {t}", THREE, fused)
        yield Form(f"fma rn {ftz} relu {t}", THREE, fused)
        yield Form(f"fma rn oob {sat} {t}", THREE, fused)
        yield Form(f"fma rn oob relu {t}", THREE, fused)
        yield Form(f"neg {ftz} {t}", ONE, _in_f32("-{a}"))
        yield Form(f"abs {ftz} {t}", ONE, _in_f32("magnitude({a})"))
        for name, is_max in (("min", "false"), ("max", "true")):
            call = f"<{is_max}, $NaN>({{a}}, {{b}})"
            yield Form(f"{name} {ftz} [NaN] {t}", TWO, _in_f32(f"extreme{call}"))
            yield Form(
                f"{name} {ftz} [NaN] xorsign abs {t}", TWO, _in_f32(f"extreme_magnitude{call}")
            )
        yield Form(f"tanh approx {t}", ONE, _in_f32("approximate_tanh({a})"))
    yield Form(f"ex2 approx {F16}", ONE, _in_f32("approximate_ex2_flushing({a})"))
    yield Form(f"ex2 approx ftz {BF16}", ONE, _in_f32("approximate_ex2_flushing({a})"))


FAMILY = Family("halves.h", list(_forms()))
