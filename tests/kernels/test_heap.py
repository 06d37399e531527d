"""asyncrt::malloc, and the C library's memory functions."""

import numpy as np
import pytest

import asyncrt

SOURCE = """
#include <stdlib.h>
#include <string.h>

__device__ unsigned rank() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void take(size_t bytes, unsigned long long* addresses) {
    addresses[rank()] = (unsigned long long)asyncrt::malloc(bytes);
}

__global__ void leak(size_t bytes, bool failing) {
    assert(asyncrt::malloc(bytes) && asyncrt::malloc(100));
    assert(!failing);
}

// Each thread keeps a few blocks of many sizes, and checks that nobody else wrote to them.
__global__ void churn(int rounds) {
    unsigned* blocks[4] = {};
    unsigned words[4] = {}, seed = rank();
    for (int round = 0; round < rounds; ++round) {
        int slot = round % 4;
        unsigned mark = rank() * 4 + slot;
        for (unsigned i = 0; i < words[slot]; i += 4) assert(blocks[slot][i] == mark);
        asyncrt::free(blocks[slot]);
        seed = seed * 1664525 + 1013904223;
        words[slot] = 1 + (seed >> 8) % (1u << (seed >> 28) % 15);
        blocks[slot] = (unsigned*)asyncrt::malloc(4 * words[slot]);
        assert(blocks[slot] && (size_t)blocks[slot] % 16 == 0);
        for (unsigned i = 0; i < words[slot]; i += 4) blocks[slot][i] = mark;
    }
}

__device__ void* chain(size_t bytes, int limit, int& count) {
    void* head = nullptr;
    for (count = 0; count < limit; ++count) {
        void** block = (void**)asyncrt::malloc(bytes);
        if (!block) break;
        *block = head;
        head = block;
    }
    return head;
}

__global__ void refill(size_t bytes, int limit, int* counts) {
    for (int pass = 0; pass < 2; ++pass) {
        for (void* block = chain(bytes, limit, counts[pass]); block;) {
            void* next = *(void**)block;
            asyncrt::free(block);
            block = next;
        }
    }
    assert(asyncrt::malloc(60 << 20));
}

__global__ void hold(asyncrt::signal holding, asyncrt::signal gate) {
    assert(asyncrt::malloc(40 << 20));
    holding.set(1);
    gate.wait(1);
}

__global__ void free_twice() {
    void* block = asyncrt::malloc(8);
    asyncrt::free(block);
    asyncrt::free(block);
}

__global__ void keep(char** kept, int size) {
    *kept = (char*)malloc(size);
    memset(*kept, 7, size);
}

__global__ void hand_over(char** kept, char* out, int size) {
    memcpy(out, *kept, size);
    free(*kept);
}
"""
ONE = {"grid": 1, "block": 1}
MIB = 1 << 20
pytestmark = pytest.mark.loops("trio")


async def addresses_of(device, size, threads, queue=None):
    take = (await device.compile(SOURCE))["take"]
    queue = queue or device.queue
    addresses = await device.zeros(threads, "u8")
    queue.launch(take, size, addresses, threads=threads, block=min(threads, 256))
    found = await queue.read(addresses)
    return np.sort(found[found != 0])


@pytest.mark.parametrize(
    ("size", "threads"), [(0, 4), (1, 65536), (17, 4096), (16384, 256), (16385, 256), (7 * MIB, 8)]
)
@pytest.mark.both_paths
async def test_blocks_are_aligned_and_apart(device, size, threads):
    addresses = await addresses_of(device, size, threads)
    assert len(addresses) == threads
    assert not (addresses % 16).any()
    assert np.diff(addresses).min() >= max(size, 1)


@pytest.mark.parametrize(("size", "threads"), [(1024, 1 << 18), (MIB, 1 << 16)])
@pytest.mark.both_paths
async def test_exhaustion_returns_null_and_ends_with_the_launch(device, size, threads):
    for _ in range(2):
        addresses = await addresses_of(device, size, threads)
        assert 62 * MIB <= len(addresses) * size <= 64 * MIB
        assert np.diff(addresses).min() >= size


@pytest.mark.parametrize("size", [64 * MIB, 2**64 - 1])
async def test_more_than_the_heap_is_null(device, size):
    assert len(await addresses_of(device, size, 1)) == 0


async def test_10_000_leaking_launches_never_exhaust_the_heap(device):
    leak = (await device.compile(SOURCE))["leak"]
    queues = [device.create_queue() for _ in range(3)]
    for i in range(10_000):
        queues[i % 3].launch(leak, MIB, False, grid=1, block=2)
    await device.synchronize()
    assert len(await addresses_of(device, 60 * MIB, 1)) == 1


@pytest.mark.both_paths
async def test_memory_comes_back_after_an_assert(device):
    leak = (await device.compile(SOURCE))["leak"]
    for _ in range(3):
        with pytest.raises(asyncrt.KernelAssertionError, match="!failing"):
            await device.create_queue().launch(leak, 50 * MIB, True, **ONE)


async def test_a_running_launch_keeps_its_memory(device):
    module = await device.compile(SOURCE)
    holding, gate, found = (
        device.create_signal(),
        device.create_signal(),
        await device.empty(1, "u8"),
    )
    queue = device.create_queue()

    async def can_take(size):
        queue.launch(module["take"], size, found, **ONE)
        return (await queue.read(found))[0] != 0

    assert await can_take(40 * MIB)
    launch = device.queue.launch(module["hold"], holding, gate, **ONE)
    await holding.reaches(1)
    assert (await can_take(40 * MIB), await can_take(20 * MIB)) == (False, True)
    gate.set(1)
    await launch
    assert await can_take(40 * MIB)


async def test_threads_of_two_launches_allocate_and_free_many_times_the_heap(device):
    churn = (await device.compile(SOURCE))["churn"]
    launches = [device.create_queue().launch(churn, 100, grid=8, block=64) for _ in range(2)]
    for launch in launches:
        await launch
    assert device.statistics().failed == 0


@pytest.mark.parametrize(("size", "limit"), [(8192, 10**6), (8192, 4001), (100_000, 10**6)])
async def test_free_gives_all_back_within_the_launch(device, size, limit):
    refill = (await device.compile(SOURCE))["refill"]
    counts = await device.zeros(2, "i4")
    await device.queue.launch(refill, size, limit, counts, **ONE)
    first, second = await device.queue.read(counts)
    assert first == second >= min(limit, 45 * MIB // size)


@pytest.mark.both_paths
async def test_freeing_twice_fails_the_launch(device):
    with pytest.raises(asyncrt.KernelAssertionError, match="is still live"):
        await device.queue.launch((await device.compile(SOURCE))["free_twice"], **ONE)


@pytest.mark.both_paths
async def test_plain_malloc_outlives_its_launch(device):
    module = await device.compile(SOURCE)
    kept, out = await device.zeros(1, "u8"), await device.zeros(100, "i1")
    device.queue.launch(module["keep"], kept, 100, **ONE)
    device.queue.launch(module["churn"], 8, **ONE)
    device.queue.launch(module["hand_over"], kept, out, 100, **ONE)
    assert (await device.queue.read(out)).tolist() == [7] * 100
