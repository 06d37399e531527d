"""Shuffles, votes and matches, against a model in Python. NVIDIA's GPUs must agree."""

import numpy as np
import pytest

import asyncrt

pytestmark = [pytest.mark.devices("cpu", "cuda"), pytest.mark.loops("trio"), pytest.mark.both_paths]

ALL = 0xFFFFFFFF
SOURCE = """
#define ALL 0xffffffffu
__global__ void shuffles(double* out, int offset, int width) {
    double value = threadIdx.x + 0.1, *mine = out + 4 * threadIdx.x;
    mine[0] = __shfl_sync(ALL, value, offset, width);
    mine[1] = __shfl_up_sync(ALL, value, offset, width);
    mine[2] = __shfl_down_sync(ALL, value, offset, width);
    mine[3] = __shfl_xor_sync(ALL, value, offset, width);
}

__global__ void votes(unsigned* out) {
    int t = threadIdx.x, same;
    unsigned* mine = out + 7 * t;
    mine[0] = __ballot_sync(ALL, t % 3 == 0);
    mine[1] = !!__any_sync(ALL, t == 40), mine[2] = !!__all_sync(ALL, t != 40);
    mine[3] = __match_any_sync(ALL, t % 4);
    mine[4] = __match_all_sync(ALL, t < 40, &same), mine[5] = !!same;
    mine[6] = __activemask() >> t % 32 & 1;
}

__global__ void halves(int* out) {
    int t = threadIdx.x, sum = t;
    if (t % 32 < 16) {
        for (int step = 8; step; step /= 2) sum += __shfl_xor_sync(0x0000ffff, sum, step);
    } else {
        sum = __shfl_sync(0xffff0000, sum, 31);
    }
    __syncwarp();
    out[t] = __shfl_xor_sync(ALL, sum, 16);
}

__global__ void outside(int* out) {
    if (threadIdx.x < 20) out[threadIdx.x] = __shfl_down_sync(0xfffff, threadIdx.x + 1, 8);
    __syncthreads();
}

__global__ void branches(unsigned* out) {
    if (threadIdx.x % 2) out[threadIdx.x] = __activemask();
    else if (threadIdx.x < 8) atomicOr(&out[threadIdx.x], __activemask());
}

__global__ void wait_for_last_warp(int* out) {
    __shared__ int ready;
    ready = 0;
    __syncthreads();
    if (threadIdx.x < 32) {
        for (int tries = 0; tries < 10000000 && !__any_sync(ALL, atomicOr(&ready, 0)); tries++) {}
        out[threadIdx.x] = atomicOr(&ready, 0);
    } else {
        __syncwarp();
        atomicOr(&ready, 1);
    }
}

__global__ void deadlock() {
    if (blockIdx.x == 2 && threadIdx.x >= 40) __syncwarp();
    __syncthreads();
}
"""


async def run(device, name, shape, dtype, *arguments, block):
    out = await device.zeros(shape, dtype)
    kernel = (await device.compile(SOURCE))[name]
    await device.queue.launch(kernel, out, *arguments, grid=1, block=block)
    return (await device.queue.read(out)).tolist()


def lanes(predicate, warp=0):
    return sum(1 << lane for lane in range(32) if predicate(32 * warp + lane))


async def test_shuffles_of_every_width(device):
    for width in 1, 4, 16, 32:
        for offset in 0, 1, 3, 16, 21:
            expected = []
            for t in range(64):
                start = t - t % width
                up, down, flipped = t - offset, t + offset, t ^ offset
                sources = [
                    start + offset % width,
                    up if up >= start else t,
                    down if down < start + width else t,
                    flipped if flipped < start + width else t,
                ]
                expected.append([source + 0.1 for source in sources])
            assert await run(device, "shuffles", (64, 4), "f8", offset, width, block=64) == expected


async def test_votes_and_matches(device):
    expected = [
        [
            lanes(lambda other: other % 3 == 0, t // 32),
            t >= 32,
            t < 32,
            0x11111111 << t % 4,
            ALL * (t < 32),
            t < 32,
            1,
        ]
        for t in range(64)
    ]
    assert await run(device, "votes", (64, 7), "u4", block=64) == expected


async def test_halves_of_a_warp_go_their_own_ways_and_meet_again(device):
    expected = [31] * 16 + [sum(range(16))] * 16 + [63] * 16 + [sum(range(32, 48))] * 16
    assert await run(device, "halves", 64, "i4", block=64) == expected


async def test_a_warp_that_spins_on_a_vote_lets_others_run(device):
    assert await run(device, "wait_for_last_warp", 32, "i4", block=64) == [1] * 32


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("block", [20, 32])
async def test_a_lane_outside_the_mask_gives_zero(device, block):
    assert await run(device, "outside", 20, "i4", block=block) == [*range(9, 21), *[0] * 8]


@pytest.mark.devices("cpu")
async def test_the_active_mask_follows_branches(device):
    expected = np.tile([0, 0xAAAAAAAA], 16)
    expected[:8:2] = 0x55
    assert await run(device, "branches", 32, "u4", block=32) == expected.tolist()


@pytest.mark.devices("cpu")
async def test_lanes_may_spin_on_one_that_asks_for_the_active_mask(device):
    source = """
        __global__ void k(unsigned* out) {
            __shared__ volatile unsigned mask;
            mask = 0;
            __syncwarp();
            if (threadIdx.x == 1) mask = __activemask();
            while (!mask) {}
            out[threadIdx.x] = mask;
        }
    """
    kernel, out = (await device.compile(source))["k"], await device.zeros(3, "u4")
    await device.queue.launch(kernel, out, grid=1, block=3, timeout=20)
    assert (await device.queue.read(out)).tolist() == [2] * 3


@pytest.mark.devices("cpu")
async def test_a_barrier_that_can_never_complete_is_an_error(device):
    kernel = (await device.compile(SOURCE))["deadlock"]
    with pytest.raises(asyncrt.TrapError, match="can never complete") as caught:
        await device.queue.launch(kernel, grid=4, block=64)
    assert (caught.value.block, caught.value.thread) == ((2, 0, 0), (40, 0, 0))
    await device.queue.launch(kernel, grid=2, block=64)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("checked", [False, True])
async def test_a_warp_keeps_in_step_across_volatile_accesses(open_device, checked):
    source = """
    __device__ void fold(volatile int* part, int t) {
        for (int step = 32; step; step /= 2) part[t] += part[t + step];
    }

    __global__ void sum(const int* x, int* total) {
        __shared__ int part[64];
        part[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
        __syncthreads();
        if (threadIdx.x < 32) fold(part, threadIdx.x);
        if (threadIdx.x == 0) printf("%d", atomicAdd(total, part[0]) >= 0);
    }
    """
    async with open_device(checked=checked, echo=False) as device:
        x, total = await device.array(np.arange(320, dtype="i4")), await device.zeros(1, "i4")
        kernel = (await device.compile(source))["sum"]
        launch = device.queue.launch(kernel, x, total, grid=5, block=64)
        assert (await device.queue.read(total))[0] == sum(range(320))
        await launch
        assert launch.output == "11111"
