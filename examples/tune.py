"""Sweeps the tile sizes of a matrix product, and plots how fast each configuration is.

python examples/tune.py [--size N] [--tile 32 64] [--work 4 8] [--depth 8 16] [--plot tune.png]

Like most kernels that are being tuned, this one is right for only some of its configurations. The
others do not compile, do not fit the device, give a wrong result or fault, and the sweep goes on.

It needs the packages tqdm and matplotlib.
"""

import argparse
import itertools
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trio
from matplotlib.figure import Figure
from tqdm import tqdm

import asyncrt
from asyncrt.testing import benchmark

SOURCE = """
// c = a * b, for n x n matrices. A block makes TILE x TILE of c, and a thread WORK x WORK of that.
// It takes DEPTH columns of a at a time, and trusts that TILE and DEPTH divide n.
static_assert(TILE % WORK == 0, "WORK must divide TILE");
constexpr int SIDE = TILE / WORK;

__global__ void product(const float* a, const float* b, float* c, int n) {
    extern __shared__ float tiles[];
    float *left = tiles, *right = tiles + TILE * DEPTH, sum[WORK][WORK] = {};
    int row = blockIdx.y * TILE, column = blockIdx.x * TILE, x = threadIdx.x, y = threadIdx.y;
    for (int k = 0; k + DEPTH <= n; k += DEPTH) {
        for (int i = y * SIDE + x; i < TILE * DEPTH; i += SIDE * SIDE) {
            left[i] = a[(row + i / DEPTH) * n + k + i % DEPTH];
            right[i] = b[(k + i / TILE) * n + column + i % TILE];
        }
        __syncthreads();
        for (int d = 0; d < DEPTH; d++)
            for (int i = 0; i < WORK; i++)
                for (int j = 0; j < WORK; j++)
                    sum[i][j] += left[(y + i * SIDE) * DEPTH + d] * right[d * TILE + x + j * SIDE];
        __syncthreads();
    }
    for (int i = 0; i < WORK; i++)
        for (int j = 0; j < WORK; j++)
            c[(row + y + i * SIDE) * n + column + x + j * SIDE] = sum[i][j];
}
"""
VERDICTS = [
    (asyncrt.CompileError, "does not compile"),
    (asyncrt.LaunchConfigError, "does not fit"),
    (asyncrt.KernelError, "faults"),
]


class Configuration(NamedTuple):
    tile: int
    work: int
    depth: int


class Row(NamedTuple):
    verdict: str
    detail: str
    gigaflops: float | None = None


def row_of(error):
    verdict = next(word for kind, word in VERDICTS if isinstance(error, kind))
    complaints = [x for x in (getattr(error, "log", "") or "").splitlines() if "error" in x]
    return Row(verdict, [*complaints, str(error)][0].partition("\n")[0])


async def compile_all(device, configurations):
    """Gives a kernel for each, or the row that says why there is none."""
    results, cores = {}, trio.CapacityLimiter(os.cpu_count() or 1)

    async def compile_one(configuration, bar):
        defines = {name.upper(): value for name, value in configuration._asdict().items()}
        try:
            async with cores:
                module = await device.compile(SOURCE, name="product.cu", defines=defines)
            results[configuration] = module["product"]
        except asyncrt.CompileError as error:
            results[configuration] = row_of(error)
        bar.update()

    with tqdm(desc="compiling", total=len(configurations)) as bar:
        async with trio.open_nursery() as nursery:
            for configuration in configurations:
                nursery.start_soon(compile_one, configuration, bar)
    return results


async def try_out(kernel, configuration, a, b, expected):
    (tile, work, depth), queue, n = configuration, a.device.queue, len(a)
    blocks, side = -(-n // tile), tile // work
    shape = {"grid": (blocks, blocks), "block": (side, side), "shared_bytes": 8 * tile * depth}
    c = await a.device.empty((n, n), "f4")

    def launch():
        return queue.launch(kernel, a, b, c, n, **shape)

    try:
        await launch()
        if wrong := np.count_nonzero(await queue.read(c) != expected):
            return Row("wrong", f"{wrong:,} of {c.size:,} elements")
        time_ns = (await benchmark(queue, launch)).median_ns
    except (asyncrt.LaunchConfigError, asyncrt.KernelError) as error:
        return row_of(error)
    gigaflops = 2 * n**3 / time_ns
    registers = f", {kernel.registers} registers" if kernel.registers else ""
    return Row("right", f"{time_ns / 1e3:,.1f} µs, {gigaflops:,.1f} GFLOP/s{registers}", gigaflops)


async def sweep(configurations, size):
    """A fault ends only the device's engine, and guards catch the writes that do not fault."""
    async with asyncrt.open_device(isolated=True, checked=True, timeout=30) as device:
        n = size or (128 if device.info.backend == "cpu" else 2048)
        # Small integers have exact sums in any order, and no kernel can harm a read-only buffer.
        left, right = np.random.default_rng(0).integers(-3, 4, (2, n, n)).astype("f4")
        a, b = [await device.array(each, readonly=True) for each in (left, right)]
        expected, rows = left @ right, await compile_all(device, configurations)
        for each in tqdm([x for x in configurations if not isinstance(rows[x], Row)], "timing"):
            rows[each] = await try_out(rows[each], each, a, b, expected)
        return rows, f"{n} x {n} floats on {device.info.model}"


def plot(rows, title, path):
    speeds = {"tile {}, work {}, depth {}".format(*x): row.gigaflops for x, row in rows.items()}
    figure = Figure(figsize=(7, 1.2 + 0.25 * len(speeds)), layout="constrained")
    axes = figure.subplots()
    axes.barh([*speeds], [*speeds.values()])
    axes.invert_yaxis()
    axes.set(title=title, xlabel="GFLOP/s")
    figure.savefig(path, format="png")


def positive(text):
    if not 1 <= int(text) <= 32768:
        raise argparse.ArgumentTypeError(f"must be 1 to 32768, not {text}")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--size", type=positive, help="of the matrices (default: 2048, or 128 on the CPU)")
    add("--tile", type=positive, nargs="+", default=[32, 64, 96, 128], help="a block's side of c")
    add("--work", type=positive, nargs="+", default=[2, 4, 6, 8], help="a thread's side of c")
    add("--depth", type=positive, nargs="+", default=[8, 16, 24], help="columns of a at a time")
    add("--plot", type=Path, default=Path("tune.png"), help="a PNG file (default: tune.png)")
    options = parser.parse_args()
    choices = itertools.product(options.tile, options.work, options.depth)
    rows, title = trio.run(sweep, sorted({Configuration(*x) for x in choices}), options.size)

    rows = dict(sorted(rows.items(), key=lambda item: (-(item[1].gigaflops or 0), item[0])))
    print("tile  work  depth")
    for (tile, work, depth), row in rows.items():
        print(f"{tile:>4}  {work:>4}  {depth:>5}  {row.verdict:<16}  {row.detail}")
    if not (right := {each: row for each, row in rows.items() if row.gigaflops}):
        parser.exit(1, "no configuration is right, so there is nothing to plot\n")
    try:
        plot(right, title, options.plot)
    except OSError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
