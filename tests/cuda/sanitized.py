"""The programs that test_compute_sanitizer.py runs: `sanitized.py PROGRAM KERNEL [OPTION ...]`."""

import asyncio
import sys
from pathlib import Path

import numpy as np

import asyncrt

SOURCE = Path(__file__).with_suffix(".cu")
COUNT = 200  # of floats, whose size is no multiple of what pools round to
DATA = np.arange(COUNT, dtype="f4")
SHAPE = {"grid": 1, "block": 256}

SERVICES = """
__device__ int total;
__constant__ int step = 2;
__global__ void ask(int* out) {
    int* block = static_cast<int*>(asyncrt::malloc(4));
    *block = asyncrt::hostcall<int>("double", 20);
    *out = total = *block + step;
    asyncrt::free(block);
}
__global__ void hold(asyncrt::signal started, asyncrt::signal gate) {
    started.add(1);
    gate.wait(1);
}
__global__ void admit(asyncrt::signal gate) { gate.set(1); }
__global__ void refuse(int n) { assert(n); }
"""

# As Triton's kernels do, it requires one shape of block.
PTX = b"""
.version 8.0
.target sm_75
.address_size 64
.visible .entry idle(.param .u64 unused) .reqntid 128 { ret; }
"""

kept = []  # buffers, since freeing one would have the tool look for findings


def under_cupy(name):
    import cupy

    cupy.cuda.set_allocator(None)  # its pool would hide small overruns too
    text = f'#line 1 "{SOURCE}"\n{SOURCE.read_text()}'
    kernel = cupy.RawKernel(text, name, options=("-lineinfo",))
    kept.extend([cupy.asarray(DATA), cupy.empty(COUNT, "f4")])
    kernel((1,), (256,), (*kept, np.int32(COUNT)))
    try:
        cupy.cuda.Device().synchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        print("the launch failed")


async def prepare(device, name, readonly=False):
    kernel = (await device.compile(SOURCE))[name]
    kept.extend([await device.array(DATA, readonly=readonly), await device.empty(COUNT, "f4")])
    return kernel, *kept[-2:], COUNT


async def launch(device, name):
    await device.queue.launch(*await prepare(device, name), **SHAPE)


async def read_only(device, name):
    await device.queue.launch(*await prepare(device, name, readonly=True), **SHAPE)


async def replay(device, name):
    graph = device.create_graph()
    graph.launch(*await prepare(device, name), **SHAPE)
    await device.queue.replay(graph)


async def call(device, name):
    kernel, *arguments = await prepare(device, name)
    await kernel(*arguments, **SHAPE)


async def use_queues(device, module):
    async def chain(queue):
        x, y, z = [await device.empty(COUNT, "f4") for _ in range(3)]
        queue.write(x, DATA)
        queue.launch(module["reverse"], x, y, COUNT, **SHAPE)
        queue.copy(z, y)
        queue.launch(module["talk"], z, x, COUNT, **SHAPE)
        assert np.array_equal(await queue.read(x), DATA[::-1])

    await asyncio.gather(*(chain(device.create_queue(priority=n % 2)) for n in range(4)))


async def use_a_graph(device, module):
    x, y, z = [await device.empty(COUNT, "f4") for _ in range(3)]
    graph = device.create_graph()
    fill = graph.fill(x, 1)
    graph.launch(module["reverse"], x, y, COUNT, **SHAPE)
    graph.copy(z, y)
    graph.launch(module["talk"], z, x, COUNT, **SHAPE)
    for value in (2, 3):
        fill.update(x, value)
        device.queue.replay(graph)
        assert (await device.queue.read(x) == value).all()


async def use_memory(device, module):
    y = await device.empty(COUNT, "f4")
    for x in (
        await device.array(DATA, readonly=True),
        await device.array(DATA, memory="host"),
        (await device.array(np.resize(DATA, 1 << 20)))[:COUNT],
    ):
        device.queue.launch(module["reverse"], x, y, COUNT, **SHAPE)
        assert np.array_equal(await device.queue.read(y), DATA[::-1])
    doubles = await device.empty(20_000, "f8")
    device.queue.fill(doubles, 0.1)
    assert (await device.queue.read(doubles) == 0.1).all()
    assert not (await device.queue.read(await device.zeros(3, "u1"))).any()


async def use_services(device, _):
    module = await device.compile(SERVICES, hostcalls={"double": lambda n: 2 * n})
    out = await device.empty(1, "i4")
    device.queue.launch(module["ask"], out, grid=1, block=1)
    assert await device.queue.read(out) == await device.queue.read(module.variable("total", "i4"))
    started, gate = device.create_signal(), device.create_signal()
    held = device.queue.launch(module["hold"], started, gate, grid=1, block=1)
    await started.reaches(1)
    gate.set(1)
    await held
    try:
        await device.queue.launch(module["refuse"], 0, grid=1, block=1)
    except asyncrt.KernelAssertionError:
        return
    raise AssertionError("the kernel's assert did not fail")


async def use_two_kernels_at_once(device, _):
    module = await device.compile(SERVICES, hostcalls={"double": abs})
    started, gate = device.create_signal(), device.create_signal()
    held = device.queue.launch(module["hold"], started, gate, grid=1, block=1, timeout=20)
    await started.reaches(1)
    await device.create_queue().launch(module["admit"], gate, grid=1, block=1)
    await held


async def use_an_image(device, _):
    module = await device.load(PTX, signatures={"idle": "long unused"})
    await device.queue.launch(module["idle"], 0, grid=1, block=128)


async def use_cupy(device, module):
    import cupy

    x, y = cupy.asarray(DATA), await device.empty(COUNT, "f4")
    await device.queue.launch(module["reverse"], x, y, COUNT, **SHAPE)
    assert np.array_equal(cupy.from_dlpack(y).get(), DATA[::-1])


async def use(device, names):
    module = await device.compile(SOURCE, defines={"TALK": 1})
    for name in names.split(","):
        await globals()[f"use_{name}"](device, module)


async def main(program, name, *options):
    async with asyncrt.open_device("cuda", **dict.fromkeys(options, True)) as device:
        try:
            await globals()[program](device, name)
        except asyncrt.HardwareFaultError as error:
            print("the launch failed:", repr(error))
            if device.isolated:
                await launch(device, "reverse")


if __name__ == "__main__":
    if sys.argv[1] == "cupy":
        under_cupy(sys.argv[2])
    else:
        asyncio.run(main(*sys.argv[1:]))
    print("finished")
