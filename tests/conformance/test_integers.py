"""Intrinsics for bits, integers and packed integers."""

import operator
import struct

import numpy as np
import pytest

from .harness import Table, check_tables, source_of

pytestmark = [pytest.mark.loops("trio"), pytest.mark.both_paths]

random = np.random.default_rng(3)


def columns(bits):
    edges = [0, 1, 32, 0x80807F7F, 2 ** (bits - 1) - 1, 2 ** (bits - 1), 2**bits - 1]
    cases = [(x, y, y % 61) for x in edges for y in edges]
    cases += random.integers(0, 2**bits, (40, 3), dtype=np.uint64).tolist()
    return tuple(zip(*cases, strict=True))


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def reverse(value, bits):
    return int(f"{value:0{bits}b}"[::-1], 2)


def permute(x, y, z):
    source = struct.pack("<II", x, y)
    return int.from_bytes(bytes(source[z >> 4 * i & 7] for i in range(4)), "little")


def parts(word, code):
    return memoryview(struct.pack("<I", word)).cast(code).tolist()


def dot(x, y):
    return sum(map(operator.mul, x, y))


WORDS = {
    "__popc(x)": lambda x: x.bit_count(),
    "__clz(x)": lambda x: 32 - x.bit_length(),
    "__ffs(x)": lambda x: (x & -x).bit_length(),
    "__brev(x)": lambda x: reverse(x, 32),
    "__fns(x, 0, 2)": lambda x: [*(i for i in range(32) if x >> i & 1), -1, -1][1],
    "__byte_perm(x, y, z & 0x7777)": permute,
    "__funnelshift_l(x, y, z)": lambda x, y, z: (y << 32 | x) << z % 32 >> 32,
    "__funnelshift_r(x, y, z)": lambda x, y, z: (y << 32 | x) >> z % 32,
    "__funnelshift_lc(x, y, z)": lambda x, y, z: (y << 32 | x) << min(z, 32) >> 32,
    "__funnelshift_rc(x, y, z)": lambda x, y, z: (y << 32 | x) >> min(z, 32),
    "__mul24(x, y)": lambda x, y: signed(x, 24) * signed(y, 24),
    "__umul24(x, y)": lambda x, y: (x % 2**24) * (y % 2**24),
    "__mulhi(x, y)": lambda x, y: signed(x) * signed(y) >> 32,
    "__umulhi(x, y)": lambda x, y: x * y >> 32,
    "__hadd(int(x), int(y))": lambda x, y: (signed(x) + signed(y)) // 2,
    "__rhadd(x, y)": lambda x, y: (signed(x) + signed(y) + 1) // 2,
    "__uhadd(x, y)": lambda x, y: (x + y) // 2,
    "__urhadd(x, y)": lambda x, y: (x + y + 1) // 2,
    "__sad(x, y, z)": lambda x, y, z: abs(signed(x) - signed(y)) + z,
    "__usad(x, y, z)": lambda x, y, z: abs(x - y) + z,
    "min(int(x), int(y))": lambda x, y: min(signed(x), signed(y)),
    "min(int(x), y)": lambda x, y: min(x, y),
    "max(x, int(y))": lambda x, y: max(x, y),
    "abs(int(x | 1))": lambda x: abs(signed(x | 1)),
    "__float_as_uint(float(x >> 8))": lambda x: np.float32(x >> 8).view("u4"),
    "unsigned(__int_as_float(0x4b000000 | x >> 9))": lambda x: 2**23 + (x >> 9),
    "__double2hiint(__hiloint2double(x >> 2, y))": lambda x: x >> 2,
    "__double2loint(__hiloint2double(x >> 2, y))": lambda x, y: y,
    "__dp4a(x, y, z)": lambda x, y, z: dot(parts(x, "B"), parts(y, "B")) + z,
    "__dp4a(int(x), int(y), 5)": lambda x, y: dot(parts(x, "b"), parts(y, "b")) + 5,
    "__dp2a_lo(x, y, z)": lambda x, y, z: dot(parts(x, "H"), parts(y, "B")[:2]) + z,
    "__dp2a_hi(int(x), int(y), 5)": lambda x, y: dot(parts(x, "h"), parts(y, "b")[2:]) + 5,
    "__vsadu4(x, y)": lambda x, y: np.abs(np.subtract(parts(x, "B"), parts(y, "B"))).sum(),
    "__vsads2(x, y)": lambda x, y: np.abs(np.subtract(parts(x, "h"), parts(y, "h"))).sum(),
}

LONG_WORDS = {
    "__popcll(x)": lambda x: x.bit_count(),
    "__clzll(x)": lambda x: 64 - x.bit_length(),
    "__ffsll(x)": lambda x: (x & -x).bit_length(),
    "__brevll(x)": lambda x: reverse(x, 64),
    "__mul64hi(x, y)": lambda x, y: signed(x, 64) * signed(y, 64) >> 64,
    "__umul64hi(x, y)": lambda x, y: x * y >> 64,
    "llmin(x, y)": lambda x, y: min(signed(x, 64), signed(y, 64)),
    "max(x, (long long)y)": lambda x, y: max(x, y),
    "min(uint64_t(x), size_t(y))": lambda x, y: min(x, y),
    "min(int64_t(x), 5LL)": lambda x: min(signed(x, 64), 5),
    "__double_as_longlong(double(x >> 11))": lambda x: np.float64(x >> 11).view("u8"),
}


def packed(operation, code, saturate):
    info = np.iinfo(code)

    def reference(x, y):
        results = map(operation, parts(x, code), parts(y, code))
        results = [min(max(r, info.min), info.max) if saturate else r for r in results]
        return sum(r % 2**info.bits << info.bits * i for i, r in enumerate(results))

    return reference


# A name that ends in "u" or "us" is unsigned, and one that ends in "ss" or "us" saturates.
PACKED = {
    "add addss addus": operator.add,
    "sub subss subus": operator.sub,
    "absdiffs absdiffu": lambda a, b: abs(a - b),
    "mins minu": min,
    "maxs maxu": max,
    "avgs avgu": lambda a, b: (a + b + 1) // 2 if a + b >= 0 else (a + b) // 2,
    "haddu": lambda a, b: (a + b) // 2,
    "cmpeq": lambda a, b: -(a == b),
    "setne": operator.ne,
    "cmplts cmpltu": lambda a, b: -(a < b),
    "setges setgeu": operator.ge,
}
PARTS = {
    f"__v{name}{count}(x, y)": packed(
        operation, codes[name.endswith(("u", "us"))], name.endswith(("ss", "us"))
    )
    for names, operation in PACKED.items()
    for name in names.split()
    for count, codes in ((2, "hH"), (4, "bB"))
} | {
    "__vabs4(x)": packed(lambda a, b: abs(a), "b", saturate=False),
    "__vnegss2(x)": packed(lambda a, b: -a, "h", saturate=True),
}

TABLES = [
    Table("words", "unsigned", "unsigned", columns(32), WORDS),
    Table("long_words", "unsigned long long", "unsigned long long", columns(64), LONG_WORDS),
    Table("parts", "unsigned", "unsigned", columns(32), PARTS),
]
SOURCE = source_of(TABLES)


async def test_integer_intrinsics(device):
    await check_tables(device, SOURCE, TABLES)
