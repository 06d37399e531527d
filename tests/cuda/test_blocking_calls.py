"""Driver calls that wait for every running kernel: see bindings/core/throttle.h."""

import ctypes
import logging
import os
import signal

import anyio
import pytest

import asyncrt
from stress import processes
from stress.common import outcome
from stress.kernels import ONE

from ..isolation.helpers import until
from .standin import KERNELS, reading
from .test_dispatch import PTX, both_hostings, on_the_standin, start_holding

DEMANDING = 'extern "C" __global__ void demanding(int* out, int n) { %s }'
STACK = "volatile int a[%d]; for (int i = 0; i <= n; i++) a[i] = i; *out = a[n];"
DEMANDS = {
    "stack": STACK % 512,
    "heap": "volatile int* p = (int*)malloc(4 * n); *p = n; *out = *p; free((void*)p);",
    "printf": '*out = n;\n#undef printf\nif (n < 0) printf("%d", n);',
    "assert": '*out = n; if (n < 0) __assertfail("n", "file", 1, "function", 1);',
}
TOO_MUCH_STACK_TO_RESERVE = STACK % 20_000


async def load(device):
    return await device.load(PTX, signatures={"add_hidden": "uint64_t*, uint64_t"})


async def run_out_of(device, memory):
    """The pool first gives back all that it can."""
    nbytes = device.info.memory_bytes - 1 if memory == "device" else 1 << 44
    with pytest.raises(asyncrt.OutOfMemoryError):
        await device.empty(nbytes, "u1", memory=memory)


async def assert_flows(queue, module, counter):
    """For long enough that a request which began just now has reached the engine."""
    before = (await queue.read(counter))[0]
    with anyio.fail_after(20):
        for _ in range(40):
            await anyio.sleep(0.005)
            await queue.launch(module["count"], counter, **ONE)
        assert await queue.read(counter) == [before + 40]


@both_hostings
@pytest.mark.parametrize("demand", DEMANDS)
async def test_a_first_launch_waits_for_no_running_kernel(driver, isolated, demand):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        module, out = await device.compile(KERNELS), await device.zeros(1, "i4")
        kernel = (await device.compile(DEMANDING % DEMANDS[demand]))["demanding"]
        held, gate = await start_holding(device, device.create_queue(), module, timeout=20)
        await device.queue.launch(kernel, out, 5, **ONE)
        assert await device.queue.read(out) == [5]
        assert not held.done
        gate.set(1)


@both_hostings
@pytest.mark.parametrize("call", ["load", "free", "unpin"])
async def test_queues_go_on_while_a_call_waits_for_a_long_kernel(driver, isolated, call):
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        memory = "host" if call == "unpin" else "device"
        idle = await device.empty(100 << 20, "u1", memory=memory)
        held, gate = await start_holding(device, device.create_queue(), module, timeout=30)
        del idle
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(*((load, device) if call == "load" else (run_out_of, device, memory)))
            await assert_flows(device.queue, module, counter)
            assert not held.done
            gate.set(1)
        await held


@pytest.mark.parametrize("call", ["load", "open"])
async def test_devices_that_share_a_context_wait_for_each_other_outside_the_driver(driver, call):
    async def open_another():
        async with asyncrt.open_device("cuda", profile=True):
            pass

    async with asyncrt.open_device("cuda") as device, asyncrt.open_device("cuda") as other:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        held, gate = await start_holding(device, device.create_queue(), module, timeout=30)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(*((load, other) if call == "load" else (open_another,)))
            await assert_flows(device.queue, module, counter)
            assert not held.done
            gate.set(1)


@pytest.mark.parametrize("milliseconds", [[0.1] * 3, [1] * 12, [30], [0.1, 20, 27, 33]], ids=str)
async def test_loading_is_not_starved_by_queues_that_are_never_empty(driver, milliseconds):
    async def feed(queue, length):
        launches = []
        while not loaded.is_set():
            launches.append(queue.launch(module["nap"], int(length * 1e6), **ONE))
            if len(launches) == 8:
                await launches.pop(0)
                progress.add(queue)
        await launches[-1]

    async with asyncrt.open_device("cuda") as device:
        module, loaded, progress = await device.compile(KERNELS), anyio.Event(), set()
        with anyio.fail_after(30):
            async with anyio.create_task_group() as tasks:
                for length in milliseconds:
                    tasks.start_soon(feed, device.create_queue(), length)
                modules = []
                for _ in range(3):
                    progress.clear()
                    await until(lambda: len(progress) == len(milliseconds))
                    modules.append(await load(device))
                loaded.set()
        assert [list(each) for each in modules] == [["add_hidden"]] * 3


@both_hostings
@pytest.mark.parametrize("ending", ["fault", "timeout", "close"])
async def test_a_waiting_call_ends_when_its_engine_does(driver, isolated, ending):
    async def try_to_load():
        try:
            outcomes.append(await load(device))
        except asyncrt.AsyncRTError as error:
            outcomes.append(error)

    logging.disable()  # closing warns of the kernel
    outcomes = []
    async with asyncrt.open_device("cuda", isolated=isolated) as device:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        timeout = 1.5 if ending == "timeout" else None
        endless = device.create_queue().launch(module["endless"], timeout=timeout, **ONE)
        await device.queue.launch(module["count"], counter, **ONE)
        with anyio.fail_after(15):  # sooner than that kernel ends
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(try_to_load)
                await anyio.sleep(0.2)  # ample time for it to reach the engine
                if ending == "fault":
                    await outcome(device.queue.launch(module["store"], None, 0, **ONE))
                if ending == "close":
                    with anyio.move_on_after(0):  # or it would wait for the kernel
                        await device.aclose()
                assert isinstance(await outcome(endless), asyncrt.AsyncRTError)
        survivor = asyncrt.Module if isolated else asyncrt.DeviceLostError
        assert [type(each) for each in outcomes] == [
            asyncrt.ClosedError if ending == "close" else survivor
        ]


def free_as_another_library():
    library, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert library.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0) == 0
    assert library.cuCtxSetCurrent(handle) == 0
    assert library.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(64 << 20)) == 0
    assert library.cuMemFree_v2(handle) == 0


async def test_time_behind_another_librarys_call_is_not_the_kernels(driver):
    async with asyncrt.open_device("cuda") as device:
        module = await device.compile(KERNELS)
        held, gate = await start_holding(device, device.create_queue(), module, timeout=30)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.to_thread.run_sync, free_as_another_library)
            await (
                until(lambda: reading("stalling_calls")) if driver != "gpu" else anyio.sleep(0.2)
            )
            # The first is stuck in the driver, and the second has not got that far. Both are let
            # go shortly before a multiple of their timeout, and run past it.
            launches = [
                device.create_queue().launch(module["nap"], 200_000_000, timeout=1, **ONE)
                for _ in range(2)
            ]
            await anyio.sleep(1.9)
            assert not any(each.done for each in launches)
            gate.set(1)
        for launch in held, *launches:
            await launch


async def block_the_dispatcher(device, **options):
    """Returns a long kernel, and a launch that the driver holds until that one has ended."""
    module, out = await device.compile(KERNELS), await device.zeros(1, "i4")
    kernel = (await device.compile(DEMANDING % TOO_MUCH_STACK_TO_RESERVE))["demanding"]
    held, gate = await start_holding(device, device.create_queue(), module, **options)
    return held, gate, device.queue.launch(kernel, out, 5, timeout=0.3, **ONE)


@on_the_standin
async def test_time_that_its_own_first_launch_waits_is_not_the_kernels(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        _, gate, blocked = await block_the_dispatcher(device)
        await anyio.sleep(1)
        assert not blocked.done
        gate.set(1)
        await blocked
        assert device.statistics().recoveries == 0


@on_the_standin
async def test_a_hang_times_out_though_the_dispatcher_is_stuck_behind_it(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        held, _, blocked = await block_the_dispatcher(device, timeout=1)
        assert type(await outcome(held)) is asyncrt.KernelTimeoutError
        assert type(await outcome(blocked)) is not asyncrt.KernelTimeoutError


@on_the_standin
async def test_timeouts_run_while_an_engine_is_stopped_inside_the_driver(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        held, _, blocked = await block_the_dispatcher(device)
        await anyio.sleep(0.1)  # ample time for the dispatcher to get there
        os.kill(*processes.engines(), signal.SIGSTOP)
        assert type(await outcome(blocked)) is asyncrt.KernelTimeoutError
        assert type(await outcome(held)) is asyncrt.KernelAbortedError


async def test_timeouts_run_while_an_idle_engine_is_stopped(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module = await device.compile(KERNELS)
        os.kill(*processes.engines(), signal.SIGSTOP)
        with pytest.raises(asyncrt.KernelTimeoutError), anyio.fail_after(15):
            await device.queue.launch(module["endless"], timeout=0.1, **ONE)


async def test_a_timeout_runs_while_the_launch_call_waits_for_its_own_kernel(driver):
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module = await device.compile(KERNELS)
        with pytest.raises(asyncrt.KernelTimeoutError), anyio.fail_after(15):
            await device.queue.launch(module["endless"], timeout=0.1, **ONE)


@on_the_standin
async def test_a_large_allocation_does_not_wait_for_idle_memory_to_go_back(driver):
    async with asyncrt.open_device("cuda") as device, asyncrt.open_device("cuda") as other:
        dropped = await device.empty(100 << 20, "u1")
        module, started, gate = (
            await other.compile(KERNELS),
            other.create_signal(),
            other.create_signal(),
        )
        held = other.queue.launch(module["hold"], started, gate, **ONE)
        await started.reaches(1)
        del dropped
        await device.empty(300 << 20, "u1")
        assert not held.done
        gate.set(1)


@on_the_standin
async def test_memory_that_is_on_its_way_back_is_waited_for(driver):
    async with asyncrt.open_device("cuda") as device:
        module, most = await device.compile(KERNELS), device.info.memory_bytes // 8 * 5
        for turns in range(12):
            (await device.empty(most, "u1")).free()
            for _ in range(turns):
                await anyio.lowlevel.checkpoint()
            device.queue.launch(module["nap"], 20_000_000, **ONE)
            larger = await device.empty(most + (turns + 1 << 21), "u1")
            assert device.statistics().live_buffers == 1
            larger.free()
            await device.synchronize()
