"""The operands that instructions are tried on, as bits: every pair of edge values, then noise.

Nothing here depends on a library's random generator, since a GPU's results for these are recorded.
"""

import functools
import hashlib
import math

import numpy as np

from asyncrt._backends.cpu.ptx.table import TYPE_BITS

ROWS = 4096
EDGES = 48  # of each type, at most; their pairs fill the first rows
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}  # exponent, fraction


def noise(*seed):
    return np.frombuffer(hashlib.shake_128(repr(seed).encode()).digest(8 * ROWS), "<u8")


def integer_edges(width):
    powers = [1 << bits for bits in (7, 8, 15, 16, 23, 24, 31, 32, 63) if bits < width]
    values = [0, 1, 2, 3, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, -1, -2, -3, -128, -129, -32768]
    values += [-32769, 1 - (1 << width - 1), 0x807F80FF, 0x7F017F80, -(1 << 31), -(1 << 31) - 1]
    return [x % (1 << width) for x in values + powers + [x - 1 for x in powers]]


def float_edges(exponent, fraction):
    normal = 1 << fraction
    one, infinity = (normal << exponent - 1) - normal, (normal << exponent) - normal
    half_step = one - (fraction + 1) * normal  # of the numbers above 1
    sizes = [0, 1, normal // 2, normal - 1, normal, normal + 1, half_step, half_step + 1]
    sizes += [one - normal, one - 2, one - 1, one, one + 1, one + normal // 2, one + normal]
    sizes += [one + normal + normal // 4, infinity - 2 * normal, infinity - 1, infinity]
    sizes += [infinity + 1, infinity + normal // 2, infinity + normal - 9, infinity + normal - 1]
    return sizes + [size + (normal << exponent) for size in sizes]


def boundaries(name):
    """The numbers at which a conversion from f32 or f64 overflows, underflows or meets a tie."""
    numbers = [2.0**bits + by for bits in (7, 8, 15, 16, 31, 32, 63, 64) for by in (-1, -0.5, 0, 1)]
    numbers += [448, 464, 480]  # e4m3's largest number, and above it
    for exponent, fraction in [(4, 3), (5, 2), (5, 10), (8, 7), (8, 10), (8, 23)]:
        top, step = 2 ** (exponent - 1) - 1, 2.0**-fraction
        numbers += [math.ldexp(2 - step * x, top) for x in (1, 0.5)] + [
            1 + step / 2,
            1 + step * 1.5,
        ]
        numbers += [math.ldexp(x, 1 - top) for x in (step / 2, step, step * 1.5, 1)]
        numbers += [math.ldexp(1 - step / x, 1 - top) for x in (2, 4)]
    size = TYPE_BITS[name] // 8
    with np.errstate(over="ignore"):
        bits = np.array(numbers).astype(f"f{size}").view(f"u{size}").tolist()
    return [
        x + by + sign for x in bits for by in (-1, 0, 1) for sign in (0, 1 << 8 * size - 1) if x
    ]


def random_integers(width, seed):
    """Of every length and either sign, and some with runs of zeros, which make rounding ties."""
    bits, shape = noise(seed) >> np.uint64(64 - width), noise(seed, "shape")
    count = (shape >> 8) % width
    bits = np.select(
        [shape % 4 == 0, shape % 4 == 1], [bits >> count, bits >> count << count], bits
    )
    return np.where(shape & 16, ~bits, bits) & np.uint64((1 << width) - 1)


def random_floats(exponent, fraction, seed):
    """Mostly near 1, so that sums round. Some have few digits, and some are nearly subnormal."""
    shape, bias = noise(seed, "shape"), (1 << exponent - 1) - 1
    spread, kind = shape >> 32, shape % 8
    choices = [spread % (2 * bias + 1), spread % 3, bias - 14 + spread % min(80, bias + 14)]
    power = np.select([kind == 0, kind == 1, kind == 2], choices, bias - 4 + spread % 9)
    return (
        (shape >> 8 & 1) << exponent + fraction
        | power << fraction
        | random_integers(fraction, seed)
    )


@functools.cache
def column(name, position, salt=0):
    """The values of the operand at `position`, in 64 bits each."""
    row, seed = np.arange(ROWS, dtype=np.uint64), (name, position, salt)
    if name == "pred":
        return noise(seed) & 1
    if name in ("e4m3x2", "e5m2x2"):
        return row % 256 | noise(seed) & 0xFF00
    if name.endswith("x2"):
        return column(name[:-2], position) | column(name[:-2], position, 1)[::-1] << 16
    if name in FLOATS:
        edges, values = float_edges(*FLOATS[name]), random_floats(*FLOATS[name], seed)
    else:
        edges, values = integer_edges(TYPE_BITS[name]), random_integers(TYPE_BITS[name], seed)
    assert len(edges) <= EDGES
    index = [row % EDGES, row // EDGES][position] if position < 2 else noise(seed, "edge")
    values[: EDGES**2] = np.array(edges, np.uint64)[index % len(edges)][: EDGES**2]
    if name in ("f32", "f64") and position == 0:
        values[-len(boundaries(name)) :] = boundaries(name)
    return values


def as_floats(bits, name):
    """The numbers that these bits stand for. Pairs give their low halves, then their high ones."""
    if name.endswith("x2"):
        return as_floats(np.stack([bits, bits >> 16]), name[:-2])
    if name == "bf16":
        return as_floats(bits << 16, "f32")
    size = TYPE_BITS[name] // 8
    with np.errstate(invalid="ignore"):
        return bits.astype(f"u{size}").view(f"f{size}").astype(float)
