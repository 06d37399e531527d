"""Work that goes well, through the CUDA back end."""

import gc
import threading
import time

import anyio
import numpy as np
import pytest

import asyncrt

from ..isolation.helpers import until
from .standin import KERNELS, reading

both_hostings = pytest.mark.parametrize("isolated", [False, True], ids=["thread", "isolated"])
on_the_standin = pytest.mark.parametrize("driver", ["standin"], indirect=True)

# In the manner of Triton: two hidden pointers at the end, and a required block.
PTX = b"""
.version 8.0
.target sm_75
.address_size 64
.visible .entry add_hidden(.param .u64 out, .param .u64 n, .param .u64 first, .param .u64 second)
.reqntid 32
{
    .reg .b64 %r<4>;
    ld.param.u64 %r0, [out];
    ld.param.u64 %r1, [n];
    ld.param.u64 %r2, [first];
    ld.param.u64 %r3, [second];
    add.u64 %r1, %r1, %r2;
    add.u64 %r1, %r1, %r3;
    st.global.u64 [%r0], %r1;
    ret;
}
"""


async def start_holding(device, queue, module, **options):
    """A launch that is now running, and the gate that ends it."""
    started, gate = device.create_signal(), device.create_signal()
    launch = queue.launch(module["hold"], started, gate, grid=1, block=1, **options)
    await started.reaches(1)
    return launch, gate


@on_the_standin
async def test_closing_destroys_every_stream(driver):
    async with asyncrt.open_device("cuda") as device:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        for queue in device.queue, device.create_queue(), device.create_queue(priority=1):
            await queue.launch(module["count"], counter, grid=1, block=1)
            await queue.read(counter)
        assert reading("live_streams") > 0
    assert await until(lambda: reading("live_streams") == 0)


@pytest.mark.parametrize("request_name", ["load", "allocate", "share"])
async def test_closing_waits_for_a_request_and_gives_back_what_it_took(driver, request_name):
    device = await asyncrt.open_device("cuda")
    engine, entered = device._runtime.supervisor.engine, threading.Event()
    serve = getattr(engine.server, request_name)

    def serve_late(*arguments):
        entered.set()
        while not engine._closing:
            time.sleep(0.001)
        served.append(serve(*arguments))
        return served[0]

    async def ask():
        with pytest.raises(asyncrt.ClosedError):
            if request_name == "load":
                await device.compile(KERNELS)
            await device.empty(
                40 << 20, "u1", memory="host" if request_name == "share" else "device"
            )

    served = []
    setattr(engine.server, request_name, serve_late)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ask)
        await anyio.to_thread.run_sync(entered.wait)
        await device.aclose()
    await until(lambda: not (engine.server._modules or engine.server._allocated))
    await until(lambda: not engine.server._shared)
    assert len(served) == 1


@both_hostings
async def test_launches_copies_and_fills(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated, profile=True) as device:
        queue, module = device.queue, await device.compile(KERNELS)
        x = await device.array(np.arange(1000, dtype="f4"), memory="host")
        y, z = await device.empty(1000, "f4"), await device.empty(1000, "f4")
        queue.fill(y, 0.5)
        launch = queue.launch(module["saxpy"], 2.0, x, y, 999, threads=1000, shared_bytes=60_000)
        queue.copy(z, y)
        assert (await queue.read(z)).tolist() == [2 * i + 0.5 for i in range(999)] + [0.5]
        assert 0 < launch.timing.duration_ns < 10**10

        for dtype in ("i1", "i2", "i4", "i8"):
            filled = await device.empty(5, dtype)
            queue.fill(filled, -7)
            assert (await queue.read(filled)).tolist() == [-7] * 5

        total = await device.zeros(1, "f8")
        pair = np.array((300, 0.25), np.dtype([("a", "i2"), ("b", "f8")], align=True))
        queue.launch(module["mixed"], -4, 0.5, pair, True, total, grid=1, block=1, cooperative=True)
        assert await queue.read(total) == [297.75]


@both_hostings
async def test_foreign_images(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        kernel = (await device.load(PTX, signatures={"add_hidden": "uint64_t*, uint64_t"}))[
            "add_hidden"
        ]
        out = await device.zeros(1, "u8")
        device.queue.launch(kernel, out, 41, grid=1, block=32)
        assert await device.queue.read(out) == [41]
        with pytest.raises(asyncrt.LaunchConfigError, match="32"):
            device.queue.launch(kernel, out, 41, grid=1, block=64)
        other = "sm_120" if device.info.architecture == "sm_75" else "sm_75"
        with pytest.raises(asyncrt.CompileError, match="cannot load the image"):
            await device.compile("__global__ void k() {}", options=[f"-arch={other}"])
        await device.queue.launch(kernel, out, 42, grid=1, block=32)


@on_the_standin
async def test_a_more_urgent_queue_gets_a_lower_number_from_the_driver(driver):
    async with asyncrt.open_device("cuda") as device:
        cell = await device.zeros(1, "i4")
        for priority, expected in (3, -3), (-2, 0), (1, -1), (0, 0):  # a GPU has none above 0
            async with device.create_queue(priority=priority) as queue:
                await queue.fill(cell, 1)
            assert reading("last_priority") == expected


@both_hostings
async def test_a_held_queue_never_reaches_the_drivers_limit(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        module, other = await device.compile(KERNELS), device.create_queue(priority=1)
        held, free = await device.zeros(1, "i4"), await device.zeros(1, "i4")
        await other.read(free)
        _, gate = await start_holding(device, device.queue, module)
        for _ in range(3000):
            device.queue.launch(module["count"], held, grid=1, block=1)
        for _ in range(50):
            await other.launch(module["count"], free, grid=1, block=1)
        assert await other.read(free) == [50]
        gate.set(1)
        assert await device.queue.read(held) == [3000]


@both_hostings
async def test_new_queues_do_not_wait_for_a_running_kernel(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated, timeout=20) as device:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        launch, gate = await start_holding(device, device.queue, module)
        queues = [device.create_queue(priority=int(i % 50 == 49)) for i in range(300)]
        for queue in queues * 2:
            await queue.launch(module["count"], counter, grid=1, block=1)
        assert not launch.done
        gate.set(1)
        assert await device.queue.read(counter) == [600]


@both_hostings
async def test_dropping_things_beside_a_running_kernel_stalls_nothing(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        module, other = await device.compile(KERNELS), device.create_queue()
        counter = await device.zeros(1, "i4")
        dropped = [
            await device.compile(KERNELS),
            await device.empty(600 << 20, "u1"),
            await device.empty(40 << 20, "u1", memory="host"),
        ]
        launch, gate = await start_holding(device, device.queue, module)
        del dropped
        gc.collect()
        for _ in range(50):
            await device.empty(16, "u1")
            await other.launch(module["count"], counter, grid=1, block=1)
        assert not launch.done
        gate.set(1)
        assert await other.read(counter) == [50]


@both_hostings
async def test_a_kernel_finds_its_own_launch_among_several_queues(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        module = await device.compile(KERNELS)
        queues = [device.create_queue() for _ in range(3)]
        held = [await start_holding(device, each, module, shared_bytes=1000) for each in queues]
        cancelled, _ = held.pop(1)
        cancelled.cancel()
        with pytest.raises(asyncrt.OperationCancelledError):
            await cancelled
        for launch, gate in held:
            assert not launch.done
            gate.set(1)
            await launch


async def test_a_kernel_finds_its_queue_with_little_shared_memory_to_spare(driver):
    async with asyncrt.open_device("cuda") as device:
        kernel, n = (await device.compile(KERNELS))["checked_count"], await device.zeros(1, "i4")
        queues, most = (
            [device.create_queue() for _ in range(999)],
            device.info.max_shared_bytes,
        )

        def fail(queue, spare):
            return queue.launch(kernel, n, 0, grid=1, block=1, shared_bytes=most - spare)

        for index in 0, 125, 126, 894, 895, 998:
            for spare in 1200, 1100, 1024, *[1023, 128, 127, 0] * (index < 126):
                with pytest.raises(asyncrt.KernelAssertionError):
                    await fail(queues[index], spare)
        with pytest.raises(asyncrt.DriverError, match="only on the first 127 queues"):
            await fail(queues[126], 0)


@both_hostings
async def test_out_of_memory_says_what_was_asked_and_what_is_free(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        for nbytes in (device.info.memory_bytes - 1, 2 * device.info.memory_bytes):
            kept = await device.zeros(4, "i4")
            with pytest.raises(asyncrt.OutOfMemoryError, match=r"\d.*\d.* free"):
                await device.empty(nbytes, "u1")
            assert (await device.queue.read(kept)).tolist() == [0] * 4
        if driver == "standin":  # whose 4 GiB must be given back before they can be taken again
            for gibibytes in (3, 2, 3.5):
                await device.empty(int(gibibytes * 2**30), "u1")
