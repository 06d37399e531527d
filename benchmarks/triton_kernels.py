"""Five common operations in Triton. Every array is contiguous."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + at, inside, -float("inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + at, weights / tl.sum(weights), inside)


@triton.jit
def layer_norm(x, gain, bias, out, width, epsilon, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + at, inside, 0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row) / width, 0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / width + epsilon)
    tl.store(
        out + at, normal * tl.load(gain + column, inside) + tl.load(bias + column, inside), inside
    )


@triton.jit
def _tile(matrix, rows, columns, height, width):
    """Its addresses, and which of them are inside the matrix."""
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    return matrix + rows[:, None] * width + columns[None, :], inside


@triton.jit
def product(a, b, out, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    sums = tl.zeros((TILE, TILE), out.dtype.element_ty)
    for first in range(0, k, DEPTH):
        inner = first + tl.arange(0, DEPTH)
        left, in_left = _tile(a, rows, inner, m, k)
        right, in_right = _tile(b, inner, columns, k, n)
        sums = tl.dot(
            tl.load(left, in_left, 0.0), tl.load(right, in_right, 0.0), sums, out_dtype=sums.dtype
        )
    to, inside = _tile(out, rows, columns, m, n)
    tl.store(to, sums, inside)


@triton.jit
def attention(q, k, v, out, length, scale, WIDTH: tl.constexpr, TILE: tl.constexpr):
    """Causal, for each head of `length` x WIDTH, where TILE divides `length`."""
    span, first = tl.arange(0, TILE), tl.program_id(0) * TILE
    head = (tl.program_id(1) * length + span[:, None]) * WIDTH + tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q + head + first * WIDTH)
    peak = tl.full((TILE,), -float("inf"), tl.float32)
    total, mixed = tl.zeros((TILE,), tl.float32), tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, first + TILE, TILE):
        scores = tl.dot(queries, tl.load(k + head + start * WIDTH).T) * scale
        scores = tl.where(first + span[:, None] >= start + span[None, :], scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fading = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        values = tl.load(v + head + start * WIDTH)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * fading[:, None])
        peak, total = higher, total * fading + tl.sum(weights, 1)
    tl.store(out + head + first * WIDTH, mixed / total[:, None])
