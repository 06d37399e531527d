"""half and bfloat16, singly and in pairs."""

import math
from fractions import Fraction

import numpy as np
import pytest

from .harness import TO_WHOLE, TYPES, Table, check_tables, rounded, run, saturated, source_of

pytestmark = [pytest.mark.loops("trio"), pytest.mark.both_paths]

FORMATS = {"half": "half", "nv_bfloat16": "bfloat16"}  # a type, and its name within functions
random = np.random.default_rng(4)
COLUMNS = (random.normal(0, 2, 61), random.normal(0, 2, 61), random.uniform(0.5, 9, 61))
UNUSUAL = [0.0, 1.0, -2.0, math.inf, -math.inf, math.nan]
PAIRS = (np.repeat(UNUSUAL, len(UNUSUAL)), np.tile(UNUSUAL, len(UNUSUAL)))
# Ties, overflow and subnormals of both formats. In the last two, rounding twice goes wrong.
AWKWARD = [0, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 65504, 65519, 65520, 3.4e38]
AWKWARD += [2**-24, 2**-25, 3 * 2**-25, 1e-6, 1e-30, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40]
REALS = [*AWKWARD, *(-x for x in AWKWARD), math.inf, math.nan, *random.normal(0, 100, 20)]
WHOLE = [0, -1, 257, 2049, 2051, -2049, 65519, 65520, 2**30 + 2**22 + 1, 2**31 - 1, -(2**31)]

# "#" stands for the format's name, and `P` for the type of its pairs.
EXACT = {
    "x + y": lambda x, y, z: x + y,
    "x - y": lambda x, y, z: x - y,
    "x * y": lambda x, y, z: x * y,
    "-x": lambda x, y, z: -x,
    "[=]() mutable { return x *= z; }()": lambda x, y, z: x * z,
    "[=]() mutable { return ++x; }()": lambda x, y, z: x + 1,
    "__hadd(x, z)": lambda x, y, z: x + z,
    "__hsub_rn(x, z)": lambda x, y, z: x - z,
    "__hmul_sat(x, y)": lambda x, y, z: min(max(x * y, 0), 1),
    "__hfma(x, y, z)": lambda x, y, z: x * y + z,
    "__hfma_relu(x, z, y)": lambda x, y, z: max(x * z + y, 0),
    "__habs(x)": lambda x, y, z: abs(x),
    "hceil(x)": lambda x, y, z: math.ceil(x),
    "hfloor(x)": lambda x, y, z: math.floor(x),
    "htrunc(x)": lambda x, y, z: math.trunc(x),
    "hrint(x)": lambda x, y, z: round(x),
    "__short_as_#(__#_as_short(x) ^ 0x8000)": lambda x, y, z: -x,
    "(P(x, y) + P(z, x)).y": lambda x, y, z: y + x,
    "__low2#(__hsub2(__halves2#2(x, y), __#2#2(z)))": lambda x, y, z: x - z,
    "__high2#(__hfma2(make_#2(x, y), P(y, z), P(z, x)))": lambda x, y, z: y * z + x,
    "__hmax2(P(x, y), P(z, x)).y": lambda x, y, z: max(x, y),
    "__lowhigh2highlow(P(x, y)).x": lambda x, y, z: y,
    "__highs2#2(P(x, y), P(x, z)).y": lambda x, y, z: z,
    "__float22#2_rn(__#22float2(P(x, y))).y": lambda x, y, z: y,
    "__floats2#2_rn(__low2float(P(x, y)), 2).x": lambda x, y, z: x,
}

CLOSE = {
    "x / z": lambda x, y, z: x / z,
    "__h2div(P(x, y), P(z, z)).y": lambda x, y, z: y / z,
    "hsqrt(z)": lambda x, y, z: math.sqrt(z),
    "hrsqrt(z)": lambda x, y, z: z**-0.5,
    "hrcp(z)": lambda x, y, z: 1 / z,
    "hexp(x)": lambda x: math.exp(x),
    "hexp2(x)": lambda x: 2**x,
    "hlog(z)": lambda x, y, z: math.log(z),
    "hlog2(z)": lambda x, y, z: math.log2(z),
    "hsin(x)": lambda x: math.sin(x),
    "h2cos(P(x, y)).y": lambda x, y: math.cos(y),
}

COMPARISONS = {
    "x == y": lambda x, y: x == y,
    "x != y": lambda x, y: x != y,
    "x < y": lambda x, y: x < y,
    "x >= y": lambda x, y: x >= y,
    "__hne(x, y)": lambda x, y: x < y or x > y,
    "__hequ(x, y)": lambda x, y: not (x < y or x > y),
    "__hgtu(x, y)": lambda x, y: not x <= y,
    "__hble2(P(x, y), P(y, y))": lambda x, y: x <= y,
    "__high2float(__hgt2(P(x, y), P(y, x)))": lambda x, y: y > x,
    "__hlt2_mask(P(x, y), P(y, x)) >> 8": lambda x, y: 0xFF * (x < y) + 0xFFFF00 * (y < x),
    "__hisnan(x)": lambda x: math.isnan(x),
    "__hisinf(x)": lambda x: (x == math.inf) - (x == -math.inf),
    "__#2float(__hmin(x, y))": lambda x, y: np.fmin(x, y),
    "__#2float(__hmax_nan(x, y))": lambda x, y: np.maximum(x, y),
}


def tables(real, name):
    def table(purpose, argument, result, columns, rows, **tolerance):
        rows = {
            expression.replace("#", name).replace("P(", f"{real}2("): reference
            for expression, reference in rows.items()
        }
        return Table(f"{name}_{purpose}", argument, result, columns, rows, **tolerance)

    def exactly(operation):
        return lambda x, y, z: rounded(operation(*map(Fraction, (x, y, z))), real)

    def in_each_mode(expression, convert, result):
        def row(mode):
            return lambda x: convert(x, result, mode)

        return {expression.format(mode): row(mode) for mode in TO_WHOLE}

    nearest = {"x": lambda x: rounded(x, real)}
    from_float = in_each_mode("__float2#_{}(x)", rounded, real)
    from_int = in_each_mode("__int2#_{}(x)", rounded, real)
    to_int = in_each_mode("__#2int_{}(x)", saturated, "int")
    close = 2**-9 if real == "half" else 2**-6
    yield table("exact", real, real, COLUMNS, {key: exactly(f) for key, f in EXACT.items()})
    yield table("close", real, real, COLUMNS, CLOSE, rtol=close, atol=close / 8)
    yield table("comparisons", real, "float", PAIRS, COMPARISONS)
    yield table("from_float", "float", real, (REALS,), from_float | nearest)
    yield table("from_double", "double", real, (REALS,), {"__double2#(x)": nearest["x"]})
    yield table("from_int", "int", real, (WHOLE,), from_int | nearest)
    yield table("to_int", real, "int", ([*COLUMNS[0], 0.5, 2.5, math.inf, -math.inf],), to_int)


TABLES = [table for real, name in FORMATS.items() for table in tables(real, name)]
TEMPLATES = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <class T> __global__ void there_and_back(T* values, float* wide) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    wide[i] = values[i];
    values[i] = wide[i];
}

template <class T, class Pair>
__global__ void together(T* total, Pair* totals, T* swapped, T step) {
    atomicAdd(total, step);
    atomicAdd(totals, Pair(step, step + step));
    swapped[threadIdx.x] = __shfl_xor_sync(~0u, T(float(threadIdx.x)), 1);
}

template <class T, class Raw> __global__ void through_raw(T* values) {
    volatile T* slots = values;
    Raw raw = values[0];
    raw.x ^= 0x8000;
    values[1] = raw;
    slots[2] = values[1] + values[1];
    Raw loaded = slots[2];
    slots[3] = loaded;
    slots[4] = slots[0];
}

template __global__ void through_raw<half, __half_raw>(half*);
template __global__ void through_raw<nv_bfloat16, __nv_bfloat16_raw>(nv_bfloat16*);
template __global__ void there_and_back(half*, float*);
template __global__ void there_and_back(nv_bfloat16*, float*);
template __global__ void together(half*, half2*, half*, half);
template __global__ void together(nv_bfloat16*, nv_bfloat162*, nv_bfloat16*, nv_bfloat16);
"""
SOURCE = source_of(TABLES, TEMPLATES)
TRUE_NAMES = {"half": "__half", "nv_bfloat16": "__nv_bfloat16"}


async def test_arithmetic_and_conversions(device):
    await check_tables(device, SOURCE, TABLES)


@pytest.mark.parametrize("real", FORMATS)
async def test_every_value_survives_a_trip_through_float(device, real):
    kernel = (await device.compile(SOURCE))[f"there_and_back<{TRUE_NAMES[real]}>"]
    values = np.arange(2**16, dtype="u2").view(TYPES[real])
    back, wide = await run(device, kernel, values, np.zeros(2**16, "f4"), threads=2**16)
    with np.errstate(invalid="ignore"):  # some of the NaNs signal
        np.testing.assert_array_equal(wide, values.astype("f4"))
        np.testing.assert_array_equal(back.astype("f4"), wide)


@pytest.mark.parametrize("real", FORMATS)
async def test_atomics_and_shuffles(device, real):
    name = TRUE_NAMES[real]
    kernel = (await device.compile(SOURCE))[f"together<{name}, {name}2>"]
    blanks = [np.zeros(size, TYPES[real]) for size in (1, 2, 64)]
    total, totals, swapped = await run(device, kernel, *blanks, 0.5, grid=2, block=64)
    assert [*total.tolist(), *totals.tolist()] == [64, 64, 128]
    assert swapped.tolist() == [i ^ 1 for i in range(64)]


@pytest.mark.parametrize("real", FORMATS)
async def test_raw_and_volatile_values(device, real):
    name = TRUE_NAMES[real]
    kernel = (await device.compile(SOURCE))[f"through_raw<{name}, {name}_raw>"]
    (values,) = await run(device, kernel, np.array([3, 0, 0, 0, 0], TYPES[real]), grid=1, block=1)
    assert values.tolist() == [3, -3, -6, -6, 3]
