"""Grids, blocks and shared memory: what runs, and which limit refuses the rest."""

import itertools

import numpy as np
import pytest

import asyncrt

SOURCE = """
__global__ void shape(unsigned* out) {
    atomicAdd(out + 6, 1);
    out[0] = gridDim.x, out[1] = gridDim.y, out[2] = gridDim.z;
    out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
}
__global__ void __launch_bounds__(64) bounded(unsigned* out) { *out = blockDim.x; }
__global__ void shared(unsigned* out, int last) {
    __shared__ volatile unsigned fixed[1024];
    extern __shared__ volatile unsigned char rest[];
    fixed[last % 1024] = 3, rest[last] = 4;
    __syncthreads();
    *out = fixed[last % 1024] + rest[last];
}
"""


@pytest.mark.loops("trio")
async def test_geometries_reach_the_kernel(device):
    kernel, out = (await device.compile(SOURCE))["shape"], await device.zeros(7, "u4")
    for geometry, expected in [
        ({"grid": 3, "block": 5}, [3, 1, 1, 5, 1, 1]),
        ({"grid": (2, 3, 4), "block": [np.int32(5), 6]}, [2, 3, 4, 5, 6, 1]),
        ({"threads": 257}, [2, 1, 1, 256, 1, 1]),
        ({"threads": (33, 9), "block": (16, 4)}, [3, 3, 1, 16, 4, 1]),
        ({"threads": 0}, [0] * 6),
        ({"grid": (4, 0), "block": 1}, [0] * 6),
    ]:
        device.queue.fill(out, 0)
        device.queue.launch(kernel, out, **geometry)
        assert list(await device.queue.read(out)) == [*expected, np.prod(expected)]


async def test_a_refusal_says_which_value_broke_which_limit(device):
    module, out, info = await device.compile(SOURCE), await device.zeros(7, "u4"), device.info
    cases = [({"grid": 1, "block": (64, 32)}, "2,048 threads", 2048, info.max_threads_per_block)]
    for place, axis in enumerate("xyz"):
        for name, limits in (("block", info.max_block), ("grid", info.max_grid)):
            sides = [1, 1, 1]
            sides[place] = limits[place] + 1
            geometry = {"grid": 1, "block": 1, name: tuple(sides)}
            cases.append((geometry, f"{name}.{axis} is", sides[place], limits[place]))
    cases += [
        ({"grid": 1, "block": 0}, "below 1", 0, 1),
        ({"threads": -1}, "below 0", -1, 0),
        ({"threads": 1, "shared_bytes": -1}, "shared_bytes", -1, 0),
        ({"threads": 2.5}, "up to three ints", 2.5, None),
        ({"grid": (1, 1, 1, 1), "block": 1}, "up to three ints", (1, 1, 1, 1), None),
        ({"grid": 1}, "needs block=", None, None),
        ({}, "either grid", (None, None), None),
        ({"grid": 1, "block": 1, "threads": 1}, "either grid", (1, 1), None),
        ({"threads": 1, "timeout": 0}, "timeout", 0, 0),
    ]
    for geometry, problem, value, limit in cases:
        with pytest.raises(asyncrt.LaunchConfigError, match=problem) as caught:
            device.queue.launch(module["shape"], out, **geometry)
        assert (caught.value.value, caught.value.limit) == (value, limit)
    with pytest.raises(asyncrt.LaunchConfigError, match="__launch_bounds__") as caught:
        device.queue.launch(module["bounded"], out, grid=1, block=65)
    assert (caught.value.value, caught.value.limit) == (65, 64)
    device.queue.launch(module["bounded"], out, threads=1000)  # the default block shrinks to fit
    assert (await device.queue.read(out))[0] == 64


async def test_all_shared_memory_can_be_used_and_no_more(device):
    kernel, out = (await device.compile(SOURCE))["shared"], await device.zeros(1, "u4")
    limit = device.info.max_shared_bytes
    room = limit - 4096
    with pytest.raises(asyncrt.LaunchConfigError, match="4,096 static") as caught:
        device.queue.launch(kernel, out, 0, grid=1, block=1, shared_bytes=room + 1)
    assert (caught.value.value, caught.value.limit) == (limit + 1, limit)
    device.queue.launch(kernel, out, room - 1, grid=1, block=1, shared_bytes=room)
    assert await device.queue.read(out) == 7


async def test_a_kernel_with_an_assert_can_use_all_shared_memory(device):
    source = """
    __global__ void last(unsigned* out, int index, bool ok) {
        __shared__ volatile char fixed[STATIC];
        extern __shared__ volatile char bytes[];
        fixed[STATIC - 1] = 3, bytes[index] = 4;
        assert(ok);
        *out = fixed[STATIC - 1] + bytes[index];
    }"""
    out, queues = await device.zeros(1, "u4"), [device.queue, device.create_queue()]
    for static in 16, 4000:
        kernel = (await device.compile(source, defines={"STATIC": static}))["last"]
        room = device.info.max_shared_bytes - kernel.static_shared_bytes
        if device.info.backend == "cuda":
            assert kernel.max_resident_blocks(1, room) == device.info.multiprocessors
        for queue, size in itertools.product(queues, [room, room - 100, room - 1000]):
            shape, graph = {"grid": 1, "block": 1, "shared_bytes": size}, device.create_graph()
            graph.launch(kernel, out, size - 1, False, **shape)
            for failing in queue.launch(kernel, None, 0, False, **shape), queue.replay(graph):
                with pytest.raises(asyncrt.KernelAssertionError):
                    await failing
            queue.launch(kernel, out, size - 1, True, **shape)
            assert await queue.read(out) == 7


@pytest.mark.devices("cuda")
async def test_registers_limit_a_block(device):
    source = """
    __global__ void hungry(float* x, int rounds) {
        float v[128];
        for (int i = 0; i < 128; i++) v[i] = x[i];
        while (rounds--) for (int i = 0; i < 128; i++) v[i] = v[i] * v[(i + 1) % 128] + 1;
        for (int i = 0; i < 128; i++) x[i] = v[i];
    }"""
    kernel, x = (await device.compile(source))["hungry"], await device.zeros(128, "f4")
    with pytest.raises(asyncrt.LaunchConfigError, match="registers") as caught:
        device.queue.launch(kernel, x, 1, grid=1, block=1024)
    assert caught.value.limit <= 512
    await device.queue.launch(kernel, x, 1, grid=1, block=caught.value.limit)


@pytest.mark.devices("cpu", "rocm")
async def test_a_device_without_clusters_or_tensor_maps_says_so(device):
    kernel, x = (await device.compile("__global__ void k() {}"))["k"], await device.zeros(8, "f4")
    await device.queue.launch(kernel, grid=2, block=1, cluster=1)
    with pytest.raises(asyncrt.LaunchConfigError, match="has no clusters"):
        device.queue.launch(kernel, grid=2, block=1, cluster=2)
    with pytest.raises(asyncrt.LaunchConfigError, match="has no tensor maps"):
        x.tensor_map(4)


async def test_the_drivers_rules_for_a_tensor_map(device):
    x = await device.zeros((512, 512), "f4")
    for buffer, box, swizzle, complaint, value, limit in [
        (x.reshape(-1)[1:], 4, None, "address", x.address + 4, 16),
        (x.reshape(-1, 2), (4, 4), None, "row of the buffer has 8 bytes", 8, 16),
        (x.view("c16"), (1, 1), None, "has 16 bytes", 16, 8),
        (x.reshape(2, 2, 2, 2, 2, -1), (4,) * 6, None, "has 6 sides", 6, 5),
        (x[:0], (4, 4), None, "side of 0", 0, 1 << 32),
        (x, (257, 4), None, "box has a side of 257", 257, 256),
        (x, (4, 3), None, "row of the box has 12 bytes", 12, 16),
        (x, (4, 32), 64, "more than swizzle=64", 128, 64),
        (x, (256, 256), None, "shared memory", 1 << 18, device.info.max_shared_bytes),
    ]:
        with pytest.raises(asyncrt.LaunchConfigError, match=complaint) as caught:
            buffer.tensor_map(box, swizzle=swizzle)
        assert (caught.value.value, caught.value.limit) == (value, limit)
    for box, swizzle in (4, None), ("ab", None), ((4, 4), 16), ((4, 4), 32.0):
        with pytest.raises(asyncrt.ArgumentError):
            x.tensor_map(box, swizzle=swizzle)
