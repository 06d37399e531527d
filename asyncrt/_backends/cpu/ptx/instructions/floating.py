"""Arithmetic on f32 and f64."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ..table import Family, Form, Modifiers

ROUND = "round=rn|rz|rm|rp"
ONE, TWO, THREE = "=d:t a:t", "=d:t a:t b:t", "=d:t a:t b:t c:t"

_CLASSES = {
    "finite": "__builtin_isfinite($a) != 0",
    "infinite": "__builtin_isinf($a) != 0",
    "number": "$a == $a",
    "notanumber": "$a != $a",
    "normal": "__builtin_isnormal($a) || $a == 0",
    "subnormal": "flush($a) == 0 && $a != 0",
}


def _flushing(code: str) -> Callable[[Modifiers], str]:
    """Applies `ftz` to an expression of `{a}` and `{b}`."""

    def apply(modifiers: Modifiers) -> str:
        flush = "flush({})" if modifiers.get("ftz") else "{}"
        return flush.format(code.format(a=flush.format("$a"), b=flush.format("$b")))

    return apply


def _rounded(operation: str, arguments: str) -> Callable[[Modifiers], str]:
    def code(modifiers: Modifiers) -> str:
        name = "compute_flushing" if modifiers.get("ftz") else "compute"
        result = f"{name}<arithmetic::{operation}, rounding::$round>({arguments})"
        return f"saturate({result})" if modifiers.get("sat") else result

    return code


def _exact() -> Iterator[Form]:
    for rest, sat in (("[ftz] t=f32", "[sat]"), ("t=f64", "")):
        for name in ("add", "sub", "mul"):
            yield Form(f"{name} [{ROUND}] {sat} {rest}", TWO, _rounded(name, "$a, $b"))
        for name in ("fma", "mad"):
            yield Form(f"{name} {ROUND} {sat} {rest}", THREE, _rounded("fma", "$a, $b, $c"))
        yield Form(f"div {ROUND} {rest}", TWO, _rounded("div", "$a, $b"))
        yield Form(f"rcp {ROUND} {rest}", ONE, _rounded("div", "$t(1), $a"))
        yield Form(f"sqrt {ROUND} {rest}", ONE, _rounded("sqrt", "$a"))
        yield Form(f"abs {rest}", ONE, _flushing("magnitude({a})"))
        yield Form(f"neg {rest}", ONE, _flushing("-({a})"))
    for name, is_max in (("min", "false"), ("max", "true")):
        yield Form(
            f"{name} [ftz] [NaN] t=f32", TWO, _flushing(f"extreme<{is_max}, $NaN>({{a}}, {{b}})")
        )
        yield Form(
            f"{name} [ftz] [NaN] xorsign abs t=f32",
            TWO,
            _flushing(f"extreme_magnitude<{is_max}, $NaN>({{a}}, {{b}})"),
        )
        yield Form(f"{name} t=f64", TWO, f"extreme<{is_max}, false>($a, $b)")
    yield Form("copysign t=f32|f64", TWO, "with_sign_of($a, $b)")
    yield Form(
        f"testp is={'|'.join(_CLASSES)} t=f32|f64", "=d:pred a:t", lambda m: _CLASSES[m["is"]]
    )


def _approximate() -> Iterator[Form]:
    for name in ("rcp", "sqrt", "rsqrt", "sin", "cos", "lg2"):
        yield Form(f"{name} approx [ftz] t=f32", ONE, _flushing(f"approximate_{name}({{a}})"))
    yield Form("ex2 approx t=f32", ONE, "approximate_ex2($a)")
    yield Form("ex2 approx ftz t=f32", ONE, "approximate_ex2_flushing($a)")
    yield Form("tanh approx t=f32", ONE, "approximate_tanh($a)")
    yield Form("div approx [ftz] t=f32", TWO, _flushing("approximate_div({a}, {b})"))
    yield Form("div full [ftz] t=f32", TWO, _flushing("{a} / {b}"))
    yield Form("rsqrt approx t=f64", ONE, "1 / __builtin_sqrt($a)")
    yield Form("rsqrt approx ftz t=f64", ONE, "upper_word(1 / __builtin_sqrt(upper_word($a)))")
    yield Form("rcp approx ftz t=f64", ONE, "upper_word(1 / upper_word($a))")


FAMILY = Family("floating.h", [*_exact(), *_approximate()])
