"""Faults and timeouts through the CUDA back end, with isolation and without."""

import os
import uuid
from pathlib import Path

import numpy as np
import pytest

import asyncrt

from .standin import KERNELS
from .test_dispatch import both_hostings, start_holding

ONE = {"grid": 1, "block": 1}
# The class; the kernel; its arguments, given a buffer of bytes.
FAULTS = {
    "address": (asyncrt.MemoryFaultError, "store", lambda scratch: (None, 0)),
    "misaligned": (asyncrt.MisalignedAddressError, "store", lambda scratch: (scratch, 1)),
    "instruction": (asyncrt.IllegalInstructionError, "illegal", lambda scratch: (33,)),
    "trap": (asyncrt.TrapError, "trap", lambda scratch: ()),
}


async def error_of(operation):
    with pytest.raises(asyncrt.AsyncRTError) as caught:
        await operation
    return caught.value


async def fault_between_two_launches(device, module, counter, kind):
    """Checks the fault, and the success before it. Returns the launch after it."""
    expected, name, arguments = FAULTS[kind]
    scratch = await device.empty(16, "i1")
    before = device.queue.launch(module["count"], counter, **ONE)
    culprit = device.queue.launch(module[name], *arguments(scratch), grid=1, block=64)
    after = device.queue.launch(module["count"], counter, **ONE)
    fault = await error_of(culprit)
    assert type(fault) is expected, repr(fault)
    assert (fault.kernel, fault.suspects) == (name, [name])
    assert fault.launched_at.startswith(__file__)
    await before
    return after


async def test_an_isolated_device_survives_each_fault(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        pointer = await device.array(np.array([counter.address], "u8"))
        await device.queue.fill(module.variable("factor", "i4"), 10)
        for kind in FAULTS:
            await (await fault_between_two_launches(device, module, counter, kind))
        device.queue.launch(module["scale"], pointer, writes=[counter], **ONE)
        assert await device.queue.read(counter) == [2 * len(FAULTS) * 10]
        assert (device.lost, device.statistics().recoveries) == (False, len(FAULTS))
        await device.compile(f"// not in any cache: {uuid.uuid4()}")
    assert "libcuda.so" not in Path("/proc/self/maps").read_text()  # only engines use the driver


@pytest.mark.parametrize("kind", FAULTS)
async def test_a_fault_without_isolation_loses_cuda(driver, kind):
    async with asyncrt.open_device("cuda") as device:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        after = await fault_between_two_launches(device, module, counter, kind)
        with pytest.raises(asyncrt.DeviceLostError, match="isolated=True"):
            await after
        assert device.lost
        with pytest.raises(asyncrt.DeviceLostError):
            device.queue.launch(module["count"], counter, **ONE)
    with pytest.raises(asyncrt.DeviceUnavailableError, match="isolated=True"):
        await asyncrt.open_device("cuda")
    async with asyncrt.open_device("cuda", isolated=True) as device:
        assert await device.queue.read(await device.array([7])) == [7]


@both_hostings
async def test_blame_is_not_guessed_among_running_kernels(driver, isolated):
    async with asyncrt.open_device("cuda", isolated=isolated, locate_faults=False) as device:
        module, other = await device.compile(KERNELS), device.create_queue()
        bystander, _ = await start_holding(device, other, module)
        culprit = device.queue.launch(module["store"], None, 0, **ONE)
        for launch, name in ((bystander, "hold"), (culprit, "store")):
            fault = await error_of(launch)
            assert type(fault) is asyncrt.MemoryFaultError, repr(fault)
            assert (fault.kernel, sorted(fault.suspects)) == (name, ["hold", "store"])
            assert (fault.line, getattr(fault, "__notes__", None)) == (None, None)


async def test_a_fault_of_another_device_in_the_process_is_never_a_success(driver):
    async with asyncrt.open_device("cuda") as first, asyncrt.open_device("cuda") as second:
        faulty, sound = await first.compile(KERNELS), await second.compile(KERNELS)
        counter = await second.zeros(1, "i4")
        await error_of(first.queue.launch(faulty["store"], None, 0, **ONE))
        with pytest.raises(asyncrt.DeviceLostError):
            await second.queue.launch(sound["count"], counter, **ONE)
        assert second.lost


async def test_an_isolated_device_stops_an_endless_kernel(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        bystander, _ = await start_holding(device, device.create_queue(), module)
        endless = device.queue.launch(module["endless"], timeout=0.1, **ONE)
        device.queue.launch(module["count"], counter, **ONE)
        timeout, aborted = await error_of(endless), await error_of(bystander)
        assert (type(timeout), timeout.kernel) == (asyncrt.KernelTimeoutError, "endless")
        assert type(aborted) is asyncrt.KernelAbortedError, repr(aborted)
        assert type(aborted.__cause__) is asyncrt.KernelTimeoutError
        assert await device.queue.read(counter) == [1]


async def test_a_timeout_without_isolation_loses_the_device(driver):
    async with asyncrt.open_device("cuda") as device:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        endless = device.queue.launch(module["endless"], timeout=0.1, **ONE)
        after = device.queue.launch(module["count"], counter, **ONE)
        assert type(await error_of(endless)) is asyncrt.KernelTimeoutError
        assert type(await error_of(after)) is asyncrt.DeviceLostError
        assert device.lost


async def test_a_core_dump_is_named_in_the_fault(driver, tmp_path):
    async with asyncrt.open_device("cuda", isolated=True, core_dump=tmp_path) as device:
        module, counter = await device.compile(KERNELS), await device.zeros(1, "i4")
        fault = await error_of(device.queue.launch(module["store"], None, 0, **ONE))
        assert type(fault) is asyncrt.MemoryFaultError, repr(fault)
        assert os.listdir(tmp_path) == [os.path.basename(fault.core_dump)]
        device.queue.launch(module["count"], counter, **ONE)
        assert await device.queue.read(counter) == [1]
