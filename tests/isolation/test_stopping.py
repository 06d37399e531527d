"""Timeouts, forced cancellation, and engines that are killed or stopped from outside."""

import os
import random
import shutil
import signal
import sys
import time
import traceback

import anyio
import pytest
import trio
import trio.testing

import asyncrt
from asyncrt._engine.hosting import ChildEngine
from stress import processes
from stress.common import outcome
from stress.kernels import ONE, load_kernels

from .helpers import assert_works, start_endless, start_gated, until

pytestmark = pytest.mark.isolated


async def test_a_timeout_stops_a_kernel_that_checks_nothing(device):
    kernels, start = await load_kernels(device), time.monotonic()
    with pytest.raises(asyncrt.KernelTimeoutError, match=r"endless ran past its timeout of 0\.2 s"):
        await device.queue.launch(kernels["endless"], device.create_signal(), **ONE, timeout=0.2)
    assert time.monotonic() - start >= 0.2
    await assert_works(device, kernels)


@pytest.mark.options(timeout=0.05)
async def test_the_default_timeout_holds_with_nobody_awaiting(device):
    kernels, faults = await load_kernels(device), device.faults()
    device.queue.launch(kernels["endless"], device.create_signal(), **ONE).detach()
    assert type(await anext(faults)) is asyncrt.KernelTimeoutError


@pytest.mark.loops("trio")
async def test_waiting_for_its_turn_does_not_count_towards_a_timeout(device):
    kernels, x = await load_kernels(device), await device.zeros(3, "i4")
    _, gate = await start_gated(device, kernels, x[:1])
    behind = device.queue.launch(kernels["add"], x[1:2], 1, 1, **ONE, timeout=2)
    other = device.create_queue()
    held = other.launch(kernels["add"], x[2:], 1, 1, **ONE, timeout=2, after=behind)
    await anyio.sleep(2.1)
    gate.set(1)
    await held
    assert (await other.read(x)).tolist() == [1, 1, 1]


def test_timeouts_use_real_time_under_a_mock_clock(device_options):
    async def main():
        async with asyncrt.open_device(**device_options) as device:
            kernels, x = await load_kernels(device), await device.zeros(1, "i4")
            await device.queue.launch(kernels["linger"], x, 50_000_000, **ONE, timeout=60)
            return await device.queue.read(x)

    assert trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0)) == [1]


async def test_a_kernel_beside_a_timeout_is_aborted(device):
    kernels, other = await load_kernels(device), device.create_queue()
    bystander = await start_endless(device, kernels, other)
    late = device.queue.launch(kernels["endless"], device.create_signal(), **ONE, timeout=0.05)
    error = await outcome(bystander)
    assert type(error) is asyncrt.KernelAbortedError
    assert type(error.__cause__) is type(await outcome(late)) is asyncrt.KernelTimeoutError


async def test_a_forced_cancel_stops_a_kernel_that_checks_nothing(device):
    kernels, x = await load_kernels(device), await device.zeros(1, "i4")
    launch = await start_endless(device, kernels)
    device.queue.launch(kernels["add"], x, 1, 1, **ONE)
    launch.cancel(force=True)
    assert type(await outcome(launch)) is asyncrt.OperationCancelledError
    assert await device.queue.read(x) == [1]


async def test_a_forced_cancel_of_a_waiting_launch_spares_the_running_one(device):
    kernels, x = await load_kernels(device), await device.zeros(1, "i4")
    running, gate = await start_gated(device, kernels, x)
    waiting = device.queue.launch(kernels["endless"], device.create_signal(), **ONE)
    waiting.cancel(force=True)
    gate.set(1)
    await running
    assert type(await outcome(waiting)) is asyncrt.OperationCancelledError


async def test_killing_an_idle_engine_fails_nothing(device, engines):
    kernels, x = await load_kernels(device), await device.array([5], "i4")
    processes.kill(engines())
    await until(lambda: device.statistics().recoveries)
    assert await device.queue.read(x) == [5]
    await assert_works(device, kernels)


async def test_killing_the_engine_aborts_the_running_kernel(device, engines):
    kernels, x = await load_kernels(device), await device.zeros(1, "i4")
    launch = await start_endless(device, kernels)
    device.queue.launch(kernels["add"], x, 1, 1, **ONE)
    processes.kill(engines())
    with pytest.raises(asyncrt.KernelAbortedError, match="signal 9"):
        await launch
    assert await device.queue.read(x) == [1]


async def test_killing_the_engine_during_its_recovery(device, engines):
    kernels, chance = await load_kernels(device), random.Random(4)
    x, count = await device.array([5], "i4"), 200
    marks = await device.zeros(count, "i4")
    launches = [
        device.queue.launch(kernels["linger"], marks[i : i + 1], 100_000, **ONE)
        for i in range(count)
    ]
    killed = set()
    for _ in range(4):
        victims = await until(lambda killed=killed: engines() - killed)
        await anyio.sleep(chance.uniform(0, 0.1))
        processes.kill(victims)
        killed |= victims
    errors = [await outcome(launch) for launch in launches]
    for error, mark in zip(errors, await device.queue.read(marks), strict=True):
        assert mark == 1 if error is None else type(error) is asyncrt.KernelAbortedError
        assert mark <= 1
    assert await device.queue.read(x) == [5]
    await assert_works(device, kernels)


@pytest.mark.parametrize("request_", ["allocating", "loading"])
async def test_killing_the_engine_in_the_middle_of_a_request(device, engines, request_):
    async def ask():
        if request_ == "allocating":
            assert not (await device.queue.read(await device.zeros(80 << 20, "u1"))).any()
        else:
            await assert_works(device, await load_kernels(device))

    def is_being_asked():
        return any(map(is_in_a_request, sys._current_frames().values()))

    def is_in_a_request(frame):
        return any(each.f_code is request for each, _ in traceback.walk_stack(frame))

    request = ChildEngine.request.__code__
    (engine,) = engines()
    os.kill(engine, signal.SIGSTOP)  # so that it cannot answer first
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ask)
        await until(is_being_asked)
        processes.kill({engine})
    assert device.statistics().recoveries == 1


async def test_an_engine_that_cannot_restart_loses_the_device(device, engines, monkeypatch):
    kernels, x, faults = await load_kernels(device), await device.zeros(1, "i4"), device.faults()
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    culprit = device.queue.launch(kernels["poke"], None, 0, **ONE)
    others = [device.queue.read(x), device.create_signal().reaches(1)]
    assert type(await outcome(culprit)) is asyncrt.MemoryFaultError
    for operation in others:
        with pytest.raises(asyncrt.DeviceLostError, match=r"cannot restart.*status 1"):
            await operation
    assert device.lost
    assert not engines()
    assert type(await anext(faults)) is asyncrt.MemoryFaultError
    assert type(await anext(faults)) is asyncrt.DeviceLostError
    with pytest.raises(asyncrt.DeviceLostError):
        device.queue.read(x)
    with pytest.raises(asyncrt.DeviceLostError):
        await device.zeros(1, "i4")


async def test_an_interpreter_that_has_gone_loses_the_device(
    device, engines, monkeypatch, tmp_path
):
    faults = device.faults()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "removed"))
    processes.kill(engines())
    assert "removed" in str(await anext(faults))
    assert device.lost


async def test_an_engine_that_cannot_start(open_device, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    with pytest.raises(asyncrt.DeviceUnavailableError, match=r"cannot start.*status 1"):
        await open_device()


async def test_opening_can_be_cancelled_while_the_engine_hangs(open_device, monkeypatch, tmp_path):
    (sleeper := tmp_path / "python").write_text("#!/bin/sh\nexec sleep 600\n")
    sleeper.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(sleeper))
    earlier = processes.children()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(outcome, open_device())
        await until(lambda: processes.children() - earlier)
        tasks.cancel_scope.cancel()
    assert processes.children() <= earlier


@pytest.mark.parametrize("faults", [False, True])
async def test_stopping_and_continuing_neither_fails_a_launch_nor_hides_a_fault(
    device, engines, faults
):
    kernels, x = await load_kernels(device), await device.zeros(1, "i4")
    launch, gate = await start_gated(device, kernels, None if faults else x)
    (engine,) = engines()
    os.kill(engine, signal.SIGSTOP)
    gate.set(1)
    for number in (signal.SIGPROF, signal.SIGVTALRM, signal.SIGWINCH, signal.SIGCONT):
        os.kill(engine, number)
    assert type(await outcome(launch)) is (asyncrt.MemoryFaultError if faults else type(None))
    assert await device.queue.read(x) == [not faults]
    assert device.statistics().recoveries == faults


async def test_a_timeout_ends_a_stopped_engine(device, engines):
    kernels = await load_kernels(device)
    (engine,) = engines()
    os.kill(engine, signal.SIGSTOP)
    with pytest.raises(asyncrt.KernelTimeoutError):
        await device.queue.launch(kernels["endless"], device.create_signal(), **ONE, timeout=0.05)
    await assert_works(device, kernels)
