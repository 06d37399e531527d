"""The CPU device's translated path beside its direct one: `python benchmarks/ptx.py`.

The two sides take turns, and each figure is a median. With `--sizes`, it instead times the
translation of PTX as that grows.
"""

import argparse
import resource
import time

import numpy as np
import trio
from cpu_kernels import CUDA, ELEMENTS, Ours, medians

import asyncrt

TARGET = 3

# No host compiler takes this, so the whole source goes through PTX.
WITH_PTX = CUDA + '__global__ void other() { asm("{ .reg .b32 unused; }"); }'


def growing_ptx(megabytes):
    """One kernel, with a branch, a load and a store in every ten instructions."""
    step = (
        "L{0}: ld.global.f32 %f1, [%rd1 + {1}]; fma.rn.f32 %f2, %f1, %f1, %f2;\n"
        "add.s32 %r1, %r1, {0}; xor.b32 %r2, %r2, %r1; mul.f32 %f3, %f2, %f1;\n"
        "shl.b32 %r3, %r2, 3; add.s32 %r1, %r1, %r3; setp.eq.s32 %p1, %r1, 0;\n"
        "st.global.f32 [%rd1 + {1}], %f3; @%p1 bra L{2};\n"
    )
    count = int(megabytes * 2**20) // len(step.format(*[999999] * 3))
    return (
        ".version 8.0\n.target sm_80\n.address_size 64\n"
        f"// {time.time_ns()}, so that no cache has it\n"
        ".visible .entry k(.param .u64 x) {\n"
        ".reg .pred %p1; .reg .f32 %f<4>; .reg .b32 %r<4>; .reg .b64 %rd1;\n"
        "ld.param.u64 %rd1, [x]; mov.u32 %r1, %tid.x;\n"
        + "".join(step.format(at, at * 4, at + 2) for at in range(count))
        + f"L{count}: L{count + 1}: ret;\n}}\n"
    ).encode()


async def compare(device, rounds):
    x = np.random.default_rng(0).integers(0, 100, ELEMENTS).astype("f4")  # sums stay exact
    translated, direct = [await Ours.open(device, x, each) for each in (WITH_PTX, CUDA)]
    print(f"{'':34}{'translated':>15}{'direct':>15}{'ratio':>8}{'target':>8}")
    for title, method, calls in (
        ("elementwise, 16M floats", "elementwise", 3),
        ("tree reduction, 256 wide, 16M", "reduction", 1),
    ):
        sides = getattr(translated, method), getattr(direct, method)
        mine, theirs = await medians(sides, rounds, calls)
        times = f"{mine * 1e3:12,.1f} ms{theirs * 1e3:12,.1f} ms"
        verdict = "met" if mine / theirs <= TARGET else "MISSED"
        print(f"{title:34}{times}{mine / theirs:8.2f}{TARGET:8.2f}  {verdict}")
    for mine, theirs in zip(await translated.results(), await direct.results(), strict=True):
        np.testing.assert_array_equal(mine, theirs)


async def grow(device, sizes):
    print(f"\n{'PTX':>8}{'load':>10}{'program':>12}{'compiler':>12}  (peak memory)")
    for megabytes in sizes:
        ptx, start = growing_ptx(megabytes), time.perf_counter()
        await device.load(ptx)
        seconds = time.perf_counter() - start
        peaks = (
            resource.getrusage(x).ru_maxrss
            for x in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        print(f"{megabytes:4} MiB{seconds:8.1f} s" + "".join(f"{x >> 10:8} MiB" for x in peaks))


async def main(arguments):
    async with asyncrt.open_device("cpu") as device:
        print(f"{device.info.model}, {device.info.multiprocessors} cores\n")
        if arguments.sizes:
            await grow(device, arguments.sizes)
        else:
            await compare(device, arguments.rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11, help="turns that each side takes")
    parser.add_argument("--sizes", type=float, nargs="+", help="time load() of so many MiB instead")
    trio.run(main, parser.parse_args())
