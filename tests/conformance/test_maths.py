"""The maths library, in both precisions."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from .harness import Table, check_tables, source_of

pytestmark = [pytest.mark.loops("trio"), pytest.mark.both_paths]

NORMAL = NormalDist()
ANGLES = (np.arange(64) + 0.5) * math.pi / 64  # the midpoint rule is exact for Bessel's integrals
random = np.random.default_rng(1)
# x lies in (0, 1), y in (-4, 4) and z in (1, 9).
COLUMNS = (random.uniform(0.02, 0.98, 67), random.uniform(-4, 4, 67), random.uniform(1.1, 9, 67))


def of_y(function):
    return lambda x, y: function(y)


def of_z(function):
    return lambda x, y, z: function(z)


def bessel_j(order, y):
    return np.cos(order * ANGLES - y * np.sin(ANGLES)).mean()


def bessel_i(order, y):
    return (np.exp(y * np.cos(ANGLES)) * np.cos(order * ANGLES)).mean()


OF_ANY = "sin cos tan atan sinh cosh tanh asinh exp exp2 expm1 cbrt erf erfc ceil floor trunc fabs"
# "#" stands where the name of a float function has its "f".
FUNCTIONS = {
    **{f"{name}#(y)": of_y(getattr(math, name)) for name in OF_ANY.split()},
    **{
        f"{name}#(z)": of_z(getattr(math, name))
        for name in ("log", "log2", "log10", "log1p", "sqrt", "acosh", "lgamma")
    },
    "asin#(x)": lambda x: math.asin(x),
    "acos#(x)": lambda x: math.acos(x),
    "atanh#(x)": lambda x: math.atanh(x),
    "tgamma#(z)": of_z(math.gamma),
    "exp10#(y)": lambda x, y: 10**y,
    "rsqrt#(z)": lambda x, y, z: z**-0.5,
    "rcbrt#(y)": lambda x, y: 1 / math.cbrt(y),
    "sinpi#(y)": lambda x, y: math.sin(math.pi * y),
    "cospi#(y)": lambda x, y: math.cos(math.pi * y),
    "erfinv#(x)": lambda x: NORMAL.inv_cdf((1 + x) / 2) / math.sqrt(2),
    "erfinv#(-x)": lambda x: NORMAL.inv_cdf((1 - x) / 2) / math.sqrt(2),
    "erfcinv#(2 * x)": lambda x: -NORMAL.inv_cdf(x) / math.sqrt(2),
    "erfcx#(y)": lambda x, y: math.exp(y * y) * math.erfc(y),
    "erfcx#(2 * z)": lambda x, y, z: math.exp(4 * z * z) * math.erfc(2 * z),
    "normcdf#(y)": lambda x, y: math.erfc(-y / math.sqrt(2)) / 2,
    "normcdfinv#(x)": lambda x: NORMAL.inv_cdf(x),
    "normcdfinv#(x * T(0x1p-100))": lambda x: NORMAL.inv_cdf(x * 2**-100),
    "j0#(y)": lambda x, y: bessel_j(0, y),
    "j1#(y)": lambda x, y: bessel_j(1, y),
    "cyl_bessel_i0#(y)": lambda x, y: bessel_i(0, y),
    "cyl_bessel_i1#(y)": lambda x, y: bessel_i(1, y),
    "rint#(y)": of_y(round),
    "nearbyint#(y)": of_y(round),
    "round#(floor#(y) + T(0.5))": lambda x, y: math.floor(y) + (y > 0),
    "lrint#(y)": of_y(round),
    "llround#(y)": of_y(round),
    "ilogb#(y)": lambda x, y: math.frexp(y)[1] - 1,
    "ldexp#(y, 3)": lambda x, y: 8 * y,
    "pow#(z, y)": lambda x, y, z: z**y,
    "atan2#(y, x)": lambda x, y: math.atan2(y, x),
    "hypot#(x, y)": lambda x, y: math.hypot(x, y),
    "rhypot#(x, y)": lambda x, y: 1 / math.hypot(x, y),
    "norm3d#(x, y, z)": lambda x, y, z: math.hypot(x, y, z),
    "rnorm4d#(x, y, z, x)": lambda x, y, z: 1 / math.hypot(x, y, z, x),
    "fmod#(y, x)": lambda x, y: math.fmod(y, x),
    "remainder#(y, x)": lambda x, y: math.remainder(y, x),
    "copysign#(x, y)": lambda x, y: math.copysign(x, y),
    "fdim#(y, x)": lambda x, y: max(y - x, 0),
    "fma#(x, y, z)": lambda x, y, z: x * y + z,
    "[=] { T s, c; sincos#(y, &s, &c); return s + 4 * c; }()": lambda x, y: (
        math.sin(y) + 4 * math.cos(y)
    ),
    "[=] { int e; T m = frexp#(y, &e); return m + 4 * e; }()": lambda x, y: (
        math.frexp(y)[0] + 4 * math.frexp(y)[1]
    ),
    "[=] { T whole; return modf#(y, &whole); }()": lambda x, y: math.modf(y)[0],
}

FAST = {
    "__sinf(x)": lambda x: math.sin(x),
    "__cosf(x)": lambda x: math.cos(x),
    "__tanf(x)": lambda x: math.tan(x),
    "__expf(y)": of_y(math.exp),
    "__exp10f(x)": lambda x: 10**x,
    "__logf(z)": of_z(math.log),
    "__log2f(z)": of_z(math.log2),
    "__log10f(z)": of_z(math.log10),
    "__powf(z, x)": lambda x, y, z: z**x,
    "__fdividef(y, z)": lambda x, y, z: y / z,
    "__frsqrt_rn(z)": lambda x, y, z: z**-0.5,
    "__saturatef(y)": lambda x, y: min(max(y, 0), 1),
}

OVERLOADS = {
    "sizeof(sqrt(z))": lambda: 4,
    "sizeof(pow(z, x))": lambda: 4,
    "sizeof(fma(x, y, z))": lambda: 4,
    "sizeof(max(x, y))": lambda: 4,
    "sizeof(pow(z, 2.0))": lambda: 8,
    "sizeof(max(x, 0.0))": lambda: 8,
    "sizeof(sqrt(2))": lambda: 8,
    "abs(y)": of_y(abs),
    "exp(y)": of_y(math.exp),
    "rsqrt(z)": lambda x, y, z: z**-0.5,
    "sqrt(int(z))": lambda x, y, z: math.sqrt(int(z)),
    "pow(y, 2)": lambda x, y: y * y,
    "pow(z, 0.5)": of_z(math.sqrt),
    "pow(2, int(z))": lambda x, y, z: 2 ** int(z),
    "fmax(y, 0.0)": lambda x, y: max(y, 0),
    "fma(x, 2.0, y)": lambda x, y: 2 * x + y,
}

UNUSUAL = [0.0, -0.0, 1.0, -1.0, 2.5, math.inf, -math.inf, math.nan]
EDGES = {
    "fmin(x, y)": lambda x, y: np.fmin(x, y),
    "fmax(x, y)": lambda x, y: np.fmax(x, y),
    "min(x, y)": lambda x, y: np.fmin(x, y),
    "max(x, y)": lambda x, y: np.fmax(x, y),
    "bool(isnan(x))": lambda x: math.isnan(x),
    "bool(isinf(x))": lambda x: math.isinf(x),
    "bool(isfinite(x))": lambda x: math.isfinite(x),
    "x == x && signbit(x)": lambda x: x == x and math.copysign(1, x) < 0,
    "erfinv(x)": lambda x: {0: 0, 1: math.inf, -1: -math.inf}.get(x, math.nan),
    "sinpi(x)": lambda x: (x == 2.5) if math.isfinite(x) else math.nan,
}


def spelled(suffix):
    return {expression.replace("#", suffix): check for expression, check in FUNCTIONS.items()}


PAIRS = (np.repeat(UNUSUAL, len(UNUSUAL)), np.tile(UNUSUAL, len(UNUSUAL)))
TABLES = [
    Table("floats", "float", "float", COLUMNS, spelled("f"), rtol=3e-6, atol=3e-6),
    Table("doubles", "double", "double", COLUMNS, spelled(""), rtol=1e-12, atol=1e-13),
    Table("fast", "float", "float", COLUMNS, FAST, rtol=1e-5, atol=1e-5),
    Table("overloads", "float", "double", COLUMNS, OVERLOADS, rtol=1e-6),
    Table("float_edges", "float", "float", PAIRS, EDGES),
    Table("double_edges", "double", "double", PAIRS, EDGES),
]
SOURCE = source_of(TABLES)


async def test_maths_functions(device):
    await check_tables(device, SOURCE, TABLES)
