"""Conversions and arithmetic with a named rounding mode, which must be right to the last bit."""

import math
from fractions import Fraction

import numpy as np
import pytest

from .harness import TO_WHOLE, Table, check_tables, rounded, saturated, source_of

pytestmark = [pytest.mark.loops("trio"), pytest.mark.both_paths]

INTEGERS = {"int": "int", "uint": "unsigned", "ll": "long long", "ull": "unsigned long long"}
random = np.random.default_rng(2)
TIES_AND_LIMITS = [0, 0.5, 1.5, 2.5, 2**31, 2**32, 2**63, 2**64, 1e30, math.inf]
REALS = [*TIES_AND_LIMITS, *(-x for x in TIES_AND_LIMITS), *random.normal(0, 1000, 20)]


def root(x):
    """Close enough to round as the exact root does."""
    return Fraction(math.isqrt(int(Fraction(x) * 4**200)), 2**200)


def arithmetic(real, letter, fused):
    def row(operation, mode):
        return lambda x, y, z: rounded(operation(*map(Fraction, (x, y, z))), real, mode)

    operations = {
        f"__{letter}add_#(x, y)": lambda x, y, z: x + y,
        f"__{letter}sub_#(x, y)": lambda x, y, z: x - y,
        f"__{letter}mul_#(x, y)": lambda x, y, z: x * y,
        f"__{letter}div_#(x, y)": lambda x, y, z: x / y,
        f"__{letter}rcp_#(x)": lambda x, y, z: 1 / x,
        f"__{letter}sqrt_#(fabs(x))": lambda x, y, z: root(abs(x)),
        f"{fused}_#(x, y, z)": lambda x, y, z: x * y + z,
    }
    rows = {
        expression.replace("#", mode): row(operation, mode)
        for expression, operation in operations.items()
        for mode in TO_WHOLE
    }
    for expression in (f"__{letter}mul_rn(x, y) + z", f"__{letter}add_rn(x * y, z)"):
        rows[expression] = lambda x, y, z: rounded(
            rounded(Fraction(x) * Fraction(y), real) + z, real
        )
    columns = random.normal(size=(3, 40)) * 2.0 ** random.integers(-4, 4, (3, 40))
    return Table(f"{real}_arithmetic", real, real, tuple(columns), rows)


def conversion(function, argument, result, inputs, convert):
    def row(mode):
        return lambda x: convert(x, result, mode)

    rows = {f"__{function}_{mode}(x)": row(mode) for mode in TO_WHOLE}
    return Table(f"convert_{function}", argument, result, (inputs,), rows)


def conversions():
    wide = [*REALS, 1e300, -1e300, 1e-42, 1e-60, -1e-60]
    yield conversion("double2float", "double", "float", wide, rounded)
    for short, integer in INTEGERS.items():
        bits, signed = 64 if "long" in integer else 32, "unsigned" not in integer
        lowest = -(2 ** (bits - 1)) * signed
        whole = [lowest, lowest + 2**bits - 1, 0, 2**24 + 1, 2**24 + 3]
        whole += [lowest + int.from_bytes(random.bytes(bits // 8)) for _ in range(20)]
        for real in ("float", "double"):
            yield conversion(f"{real}2{short}", real, integer, REALS, saturated)
            if (real, bits) != ("double", 32):
                yield conversion(f"{short}2{real}", integer, real, whole, rounded)


ARITHMETIC = [arithmetic("float", "f", "__fmaf"), arithmetic("double", "d", "__fma")]
CONVERSIONS = list(conversions())
SOURCE = source_of(CONVERSIONS, f"#ifndef ASYNCRT_ROCM\n{source_of(ARITHMETIC)}#endif\n")


async def test_conversions(device):
    await check_tables(device, SOURCE, CONVERSIONS)


@pytest.mark.devices("cpu", "cuda")  # on ROCm, arithmetic rounds only to nearest
async def test_arithmetic(device):
    await check_tables(device, SOURCE, ARITHMETIC)
