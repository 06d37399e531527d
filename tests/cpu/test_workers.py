"""How launches share the cores."""

import gc
import os
from pathlib import Path

import anyio
import numpy as np
import pytest

import asyncrt

pytestmark = [pytest.mark.devices("cpu"), pytest.mark.loops("trio")]

SOURCE = """
#include <unistd.h>

__device__ bool spin_until(volatile int* word, int value) {
    for (auto deadline = asyncrt::now() + 30000000000; asyncrt::now() < deadline;)
        if (*word >= value) return true;
    return false;
}

__global__ void hog(asyncrt::signal started, int* gate) {
    if (blockIdx.x == 0) started.set(1);
    assert(spin_until(gate, 1));
}

__global__ void meet(int* arrived) {
    atomicAdd(arrived, 1);
    assert(spin_until(arrived, gridDim.x));
}

__global__ void mark(int* out) { out[blockIdx.x] = getpid(); }

__global__ void ask(int* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = asyncrt::hostcall<int>("double", i);
}
"""


async def compile_all(device):
    return await device.compile(SOURCE, hostcalls={"double": lambda i: 2 * i})


async def test_a_launch_runs_on_every_core(device):
    cores, arrived = device.info.multiprocessors, await device.zeros(1, "i4")
    device.queue.launch((await compile_all(device))["meet"], arrived, grid=cores, block=1)
    assert (await device.queue.read(arrived))[0] == cores == len(os.sched_getaffinity(0))


async def test_a_kernel_that_holds_every_worker_starves_no_other_queue(device):
    module, started = await compile_all(device), device.create_signal()
    gate, out = await device.zeros(1, "i4", memory="host"), await device.zeros(500, "i4")
    hog = device.queue.launch(module["hog"], started, gate, grid=1000, block=1)
    await started.reaches(1)
    other = device.create_queue()
    other.launch(module["mark"], out, grid=500, block=1)
    assert (await other.read(out)).all()
    assert not hog.done
    gate.numpy()[0] = 1
    await hog


async def test_thousands_of_threads_wait_in_hostcalls(device):
    out = await device.zeros(3072, "i4")
    device.queue.launch((await compile_all(device))["ask"], out, grid=3, block=1024)
    np.testing.assert_array_equal(await device.queue.read(out), 2 * np.arange(3072))


async def test_a_module_that_is_dropped_leaves_the_engine(device):
    module, out = await compile_all(device), await device.zeros(1, "i4")
    device.queue.launch(module["mark"], out, grid=1, block=1)
    maps = Path(f"/proc/{(await device.queue.read(out))[0]}/maps")
    assert "asyncrt-module" in maps.read_text()
    del module
    gc.collect()
    with anyio.fail_after(20):
        while "asyncrt-module" in maps.read_text():
            await anyio.sleep(0.01)


@pytest.mark.both_paths
async def test_a_cooperative_launch_meets_many_times(device):
    source = """
        #include <cooperative_groups.h>
        __global__ void rotate(int* values, int rounds) {
            auto grid = cooperative_groups::this_grid();
            int at = grid.thread_rank();
            for (int round = 0; round < rounds; round++) {
                int next = values[(at + 1) % grid.num_threads()];
                grid.sync();
                values[at] = next;
                grid.sync();
            }
        }
    """
    rotate = (await device.compile(source))["rotate"]
    shape = {"grid": rotate.max_resident_blocks(33), "block": 33}
    values = await device.array(np.arange(shape["grid"] * 33, dtype="i4"))
    await device.queue.launch(rotate, values, 5, cooperative=True, **shape)
    assert (await device.queue.read(values) == np.roll(np.arange(len(values)), -5)).all()
    with pytest.raises(asyncrt.TrapError):
        await device.queue.launch(rotate, values, 1, **shape)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
async def test_a_fill_touches_only_its_range(device, dtype):
    for count in 1, 63, 64, 1001:
        buffer = await device.zeros(count + 2, dtype)
        device.queue.fill(buffer[1:-1], 77)
        assert (await device.queue.read(buffer)).tolist() == [0, *[77] * count, 0]
