"""Sound kernels in Triton. They are text, since that is what is mutated."""

from .subject import Array, Subject, empty, zeros

ADD = """\
@triton.jit
def triton_add(x, y, out, n):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    left = tl.load(x + at, mask=at < n)
    right = tl.load(y + at, mask=at < n)
    tl.store(out + at, left + right, mask=at < n)
"""
SOFTMAX = """\
@triton.jit
def triton_softmax(x, out, width):
    columns = tl.arange(0, 128)
    at = tl.program_id(0) * width + columns
    row = tl.load(x + at, mask=columns < width, other=-1e30)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers), mask=columns < width)
"""
PRODUCT = """\
@triton.jit
def triton_product(a, b, c, n):
    rows = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None]
    columns = tl.program_id(1) * 16 + tl.arange(0, 16)[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for base in range(0, n, 16):
        across, down = base + tl.arange(0, 16)[None, :], base + tl.arange(0, 16)[:, None]
        left = tl.load(a + rows * n + across, mask=(rows < n) & (across < n), other=0.0)
        right = tl.load(b + down * n + columns, mask=(down < n) & (columns < n), other=0.0)
        total += tl.dot(left, right)
    tl.store(c + rows * n + columns, total, mask=(rows < n) & (columns < n))
"""
HISTOGRAM = """\
@triton.jit
def triton_histogram(keys, counts, n):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    key = tl.load(keys + at, mask=at < n, other=0)
    tl.atomic_add(counts + key, 1, mask=at < n)
"""

SUBJECTS = [
    Subject(
        "triton_add",
        ADD,
        {"x": Array("f4", 200), "y": Array("f4", 200), "out": empty("f4", 200), "n": 200},
        (2,),
    ),
    Subject(
        "triton_softmax",
        SOFTMAX,
        {"x": Array("f4", 300), "out": empty("f4", 300), "width": 100},
        (3,),
    ),
    Subject(
        "triton_product",
        PRODUCT,
        {"a": Array("f2", 400, 8), "b": Array("f2", 400, 8), "c": empty("f4", 400), "n": 20},
        (2, 2),
    ),
    Subject(
        "triton_histogram",
        HISTOGRAM,
        {"keys": Array("i4", 200, 16), "counts": zeros("i4", 16), "n": 200},
        (2,),
    ),
]
