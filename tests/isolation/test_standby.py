"""A second engine that is kept ready, and takes over at a fault."""

import gc
import logging
import os
import signal

import anyio
import numpy as np
import pytest

import asyncrt
from asyncrt._engine.hosting import ChildEngine
from asyncrt._services import standby
from stress import processes
from stress.common import outcome
from stress.kernels import ONE, load_kernels

from .helpers import assert_ends, assert_works, force_recovery, until

pytestmark = [pytest.mark.isolated, pytest.mark.options(standby=True)]

SCALE = """
__constant__ int factor = 3;
__global__ void scale(int* const* stored) { **stored *= factor + EXTRA; }
"""
WRITER = """
__global__ void writer(asyncrt::signal started, volatile int* x) {
    if (blockIdx.x == 0 && threadIdx.x == 0) started.add(1);
    for (auto end = asyncrt::now() + 20'000'000'000; asyncrt::now() < end;) x[threadIdx.x] = 1;
}
"""


def active(device):
    return device._runtime.supervisor.engine._process.pid


async def ready_standby(device, engines):
    await until(lambda: device.statistics().standby_ready and len(engines()) == 2)
    (pid,) = engines() - {active(device)}
    return pid


async def fail_over(device, kernels, engines):
    expected = await ready_standby(device, engines)
    await force_recovery(device, kernels)
    await assert_works(device, kernels)
    assert active(device) == expected


async def test_it_takes_over_and_is_replaced(engines, open_device):
    async with open_device() as device:
        assert device.statistics().standby_ready
        kernels = await load_kernels(device)
        for _ in range(2):
            await fail_over(device, kernels, engines)
        pids = engines()
    assert_ends(pids)
    assert not engines() and not device.statistics().standby_ready


async def test_it_has_what_was_added_and_freed_at_any_time(engines, open_device):
    async with open_device() as device:
        kernels = await load_kernels(device)
        for extra, waits in enumerate([True, False, False]):  # or else the standby is starting
            unwanted = [await load_kernels(device), await device.empty(70 << 20, "u1")]
            del unwanted
            gc.collect()
            module = await device.compile(SCALE, defines={"EXTRA": extra % 2})
            big = await device.zeros(17 << 20, "i4")
            await device.queue.fill(x := big[-1:], 2)
            pointer = await device.array(np.array([x.address], "u8"), readonly=True)
            if waits:
                await ready_standby(device, engines)
            await device.queue.fill(module.variable("factor", "i4"), 10 + extra)
            await force_recovery(device, kernels)
            device.queue.launch(module["scale"], pointer, writes=x, **ONE)
            assert await device.queue.read(x) == [2 * (10 + extra + extra % 2)]
            big.free()


@pytest.mark.loops("trio")
@pytest.mark.devices("cpu")
async def test_it_lets_go_of_what_was_freed(engines, open_device):
    def mappings():
        with open(f"/proc/{pid}/maps") as lines:
            return sum("memfd:asyncrt" in line for line in lines)

    async with open_device() as device:
        pid = await ready_standby(device, engines)
        before, held = mappings(), [await load_kernels(device), await device.empty(70 << 20, "u1")]
        await until(lambda: mappings() > before + 1)
        held.clear()
        gc.collect()
        await until(lambda: mappings() == before)


@pytest.mark.loops("trio")
@pytest.mark.parametrize("locate", [False, True], ids=["quick", "locating"])
@pytest.mark.parametrize("cause", ["timeout", "fault"])
async def test_the_old_kernels_have_stopped_before_it_runs_any(engines, open_device, cause, locate):
    async with open_device(locate_faults=locate) as device:
        kernels, writer = await load_kernels(device), (await device.compile(WRITER))["writer"]
        x, other = await device.zeros(32, "i4"), device.create_queue()
        for _ in range(3):
            await ready_standby(device, engines)
            started, timeout = device.create_signal(), 0.1 if cause == "timeout" else None
            hanging = other.launch(writer, started, x, grid=1, block=32, timeout=timeout)
            await started.reaches(1)
            if cause == "fault":
                await force_recovery(device, kernels)
            assert isinstance(await outcome(hanging), asyncrt.KernelError)
            await device.queue.fill(x, 0)
            await anyio.sleep(0.05)
            assert not (await device.queue.read(x)).any()


async def test_faults_in_a_row_meet_a_standby_that_is_starting(device):
    kernels, x = await load_kernels(device), await device.zeros(1, "i4")
    culprits = [device.queue.launch(kernels["poke"], None, 0, **ONE) for _ in range(3)]
    device.queue.launch(kernels["add"], x, 1, 1, **ONE)
    assert [type(await outcome(each)) for each in culprits] == [asyncrt.MemoryFaultError] * 3
    assert (await device.queue.read(x), device.statistics().recoveries) == ([1], 3)


@pytest.mark.parametrize("noticed", [True, False])
async def test_one_that_is_killed_is_replaced(engines, open_device, noticed):
    async with open_device() as device:
        kernels, victim = await load_kernels(device), await ready_standby(device, engines)
        if noticed:
            os.kill(victim, signal.SIGKILL)
            await until(lambda: victim not in processes.children() and len(engines()) == 2)
            assert device.statistics().recoveries == 0
            await fail_over(device, kernels, engines)
        else:
            os.kill(victim, signal.SIGSTOP)
            await force_recovery(device, kernels)
            os.kill(victim, signal.SIGKILL)
            await assert_works(device, kernels)
            assert device.statistics().recoveries == 1


@pytest.mark.loops("trio")
async def test_with_no_memory_for_one_recoveries_are_ordinary(
    engines, open_device, monkeypatch, caplog
):
    request, refusals = ChildEngine.request, []

    def with_room_for_one(engine, name, *args, **keywords):
        if name == "open" and len(engines()) > 1:
            refusals.append(engine)
            raise asyncrt.OutOfMemoryError("there is no room for a second context")
        return request(engine, name, *args, **keywords)

    monkeypatch.setattr(ChildEngine, "request", with_room_for_one)
    monkeypatch.setattr(standby, "_FIRST_DELAY_SECONDS", 0.001)
    caplog.set_level(logging.WARNING, "asyncrt")
    async with open_device() as device:
        kernels = await load_kernels(device)
        await until(lambda: "has no standby until its next recovery: there is no" in caplog.text)
        await anyio.sleep(0.1)
        assert (len(refusals), len(engines())) == (6, 1)
        await force_recovery(device, kernels)
        await assert_works(device, kernels)
        monkeypatch.setattr(ChildEngine, "request", request)
        await force_recovery(device, kernels)
        await fail_over(device, kernels, engines)


@pytest.mark.loops("trio")
@pytest.mark.parametrize("option", ["standby", "locate_faults"])
def test_the_options_are_flags(option, loop):
    with pytest.raises(asyncrt.ArgumentError, match=f"{option} is True or False"):
        asyncrt.open_device(**{option: "yes"})
