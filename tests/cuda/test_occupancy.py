"""How many blocks a cooperative launch may have, against the driver's own answer."""

import ctypes
import os
import signal

import pytest

import asyncrt
from stress import processes
from stress.kernels import ONE

from .standin import KERNELS

THREADS = [1, 31, 32, 33, 64, 65, 96, 100, 128, 160, 200, 256, 333, 384, 512, 640, 768, 1000, 1024]


def make_ptx(values, static_bytes, barriers, directive):
    """A kernel that keeps so many values in registers at once."""
    lines = [f"ld.volatile.global.u32 %v{i}, [%out+{4 * i}];" for i in range(values)]
    lines += [f"bar.sync {i};" for i in range(barriers)]
    if static_bytes:
        lines += [f".shared .b8 tile[{static_bytes}];", "st.volatile.shared.u8 [tile], %v0;"]
    lines += [f"st.volatile.global.u32 [%out+{4 * i}], %v{i};" for i in range(values)]
    return f"""
.version 8.0
.target sm_75
.address_size 64
.visible .entry count(.param .u64 out) {directive}
{{
    .reg .b64 %out;
    .reg .b32 %v<{values}>;
    ld.param.u64 %out, [out];
    {" ".join(lines)}
    ret;
}}
""".encode()


def load_directly(ptx):
    """Returns the driver's occupancy function for that kernel, and the kernel's limits."""
    library, byref = ctypes.CDLL("libcuda.so.1"), ctypes.byref
    context, module, function = (ctypes.c_void_p() for _ in range(3))
    assert library.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert library.cuCtxSetCurrent(context) == 0
    assert library.cuModuleLoadDataEx(byref(module), ptx, 0, None, None) == 0
    assert library.cuModuleGetFunction(byref(function), module, b"count") == 0

    def ask(name, *arguments):
        answer = ctypes.c_int()
        assert getattr(library, name)(byref(answer), *arguments) == 0
        return answer.value

    def blocks(threads, shared_bytes):
        name = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        return ask(name, function, threads, ctypes.c_size_t(shared_bytes))

    max_threads, static = (ask("cuFuncGetAttribute", number, function) for number in (0, 1))
    room = ask("cuDeviceGetAttribute", 97, 0) - static  # MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    assert library.cuFuncSetAttribute(function, 8, room) == 0  # MAX_DYNAMIC_SHARED_SIZE_BYTES
    return blocks, max_threads, room


def steps(blocks, room):
    """Sizes of shared memory, among them those on either side of each change in the answer."""
    sizes = {0, 1, 1000, room}
    for count in range(2, blocks(1, 0) + 1):
        low, high = 0, room + 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if blocks(1, middle) >= count else (low, middle)
        sizes |= {low, min(high, room)}
    return sorted(sizes)


@pytest.mark.loops("trio")
async def test_the_limit_is_the_drivers(driver):
    variants = [(1, 0, 0, ""), (30, 100, 1, ""), (57, 5000, 3, ""), (90, 0, 16, "")]
    variants += [(150, 40_001, 1, ""), (230, 0, 0, ""), (20, 0, 5, ".maxntid 100")]
    async with asyncrt.open_device("cuda") as device:
        out, seen = await device.zeros(256, "i4"), set()
        for variant in variants:
            ptx = make_ptx(*variant)
            kernel = (await device.load(ptx, signatures={"count": "int*"}))["count"]
            blocks, max_threads, room = load_directly(ptx)
            max_threads = min(max_threads, 100) if "maxntid" in variant[-1] else max_threads
            for shared_bytes in steps(blocks, room):
                for threads in (each for each in THREADS if each <= max_threads):
                    shape = {"block": threads, "shared_bytes": shared_bytes, "cooperative": True}
                    with pytest.raises(asyncrt.LaunchConfigError, match="cooperative") as caught:
                        device.queue.launch(kernel, out, grid=10**6, **shape)
                    expected = blocks(threads, shared_bytes) * device.info.multiprocessors
                    assert caught.value.limit == expected, (variant, shape)
                    seen.add(expected)
                await device.queue.launch(kernel, out, grid=expected, **shape)
        assert len(seen) > 10


async def test_a_cooperative_launch_does_not_wait_for_the_engine(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        (engine,) = processes.engines()
        os.kill(engine, signal.SIGSTOP)
        try:
            with pytest.raises(asyncrt.LaunchConfigError, match="cooperative"):
                device.queue.launch(module["count"], counter, grid=10**6, block=1, cooperative=True)
            device.queue.launch(module["count"], counter, cooperative=True, **ONE)
        finally:
            os.kill(engine, signal.SIGCONT)
        assert await device.queue.read(counter) == [1]
