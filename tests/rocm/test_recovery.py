"""A recovery loses device memory. Whatever used it says so, and is never silently wrong."""

import numpy as np
import pytest

import asyncrt
from asyncrt._operations.large_transfers import LargeTransfer
from stress.common import outcome
from stress.kernels import ONE, load_kernels

LARGE = np.arange(10 << 20, dtype="i4")  # which moves in five pieces


async def assert_lost(operation):
    with pytest.raises(asyncrt.DependencyError, match='memory="host"') as caught:
        await operation
    assert type(caught.value.__cause__.__cause__) is asyncrt.TrapError


async def recover(device, kernels):
    trap = device.create_queue().launch(kernels["trap"], None, **ONE)
    assert type(await outcome(trap)) is asyncrt.TrapError


def recover_between_pieces(monkeypatch, device, kernels, turn):
    """Has the device recover once, as the host comes to that copy to or from a staging block."""
    copy_on_host, turns = LargeTransfer._copy_on_host, []

    async def copy(*arguments):
        turns.append(None)
        if len(turns) == turn:
            await recover(device, kernels)
        await copy_on_host(*arguments)

    monkeypatch.setattr(LargeTransfer, "_copy_on_host", copy)


async def test_device_memory_is_spoiled_until_it_is_written_and_host_memory_is_kept(simulated):
    async with asyncrt.open_device("rocm", isolated=True) as device:
        kernels, queue, data = await load_kernels(device), device.queue, np.arange(9, dtype="i4")
        on_gpu, on_host = await device.array(data), await device.array(data, memory="host")
        address = on_gpu.address
        for _ in range(2):
            await recover(device, kernels)

        await assert_lost(queue.read(on_gpu))
        await assert_lost(queue.launch(kernels["add"], on_gpu, 1, 1, **ONE))
        queue.fill(on_gpu[:4], 1)
        assert (await queue.read(on_gpu[:4])).tolist() == [1] * 4
        await assert_lost(queue.read(on_gpu[:5]))

        queue.copy(on_gpu, on_host)
        queue.launch(kernels["poke"], asyncrt.Pointer(address), 0, **ONE)
        np.testing.assert_array_equal(await queue.read(on_gpu), [7, *data[1:]])


async def test_the_fault_comes_before_the_loss_as_the_cause_of_its_own_output(simulated):
    async with asyncrt.open_device("rocm", isolated=True) as device:
        kernels, x = await load_kernels(device), await device.zeros(1, "i4")
        trap = device.queue.launch(kernels["trap"], x, **ONE)
        error = await outcome(device.queue.read(x))
        assert type(error.__cause__) is asyncrt.TrapError
        await outcome(trap)
        await assert_lost(device.queue.read(x))


async def test_only_an_acceptance_after_the_recovery_counts(simulated):
    async with asyncrt.open_device("rocm", isolated=True) as device:
        kernels, x, gate = (
            await load_kernels(device),
            await device.array([5]),
            device.create_signal(),
        )
        device.create_queue().barrier(after=gate.reaches(1))  # older work keeps it on record
        x.accept()
        await recover(device, kernels)
        gate.set(1)
        await assert_lost(device.queue.read(x))
        x.accept()
        await device.queue.read(x)


async def test_a_write_that_a_recovery_interrupts_starts_again(simulated, monkeypatch):
    async with (
        asyncrt.open_device("rocm", isolated=True) as device,
        asyncrt.open_device("rocm") as other,
    ):
        kernels, elsewhere = await load_kernels(device), await other.array(LARGE)
        for how in ("array", "write", "copy"):
            x, before = await device.zeros(LARGE.size, "i4"), device.statistics().recoveries
            with monkeypatch.context() as patch:
                recover_between_pieces(patch, device, kernels, 7 if how == "copy" else 3)
                if how == "array":
                    x = await device.array(LARGE)
                else:
                    await getattr(device.queue, how)(x, LARGE if how == "write" else elsewhere)
            assert device.statistics().recoveries == before + 1
            assert (await device.queue.read(x) == LARGE).all(), how


async def test_a_read_that_a_recovery_interrupts_fails(simulated, monkeypatch):
    async with (
        asyncrt.open_device("rocm", isolated=True) as device,
        asyncrt.open_device("rocm") as other,
    ):
        kernels, elsewhere = await load_kernels(device), await other.empty(LARGE.size, "i4")
        for start in (device.queue.read, lambda x: other.queue.copy(elsewhere, x)):
            x = await device.array(LARGE)
            with monkeypatch.context() as patch:
                recover_between_pieces(patch, device, kernels, 2)
                await assert_lost(start(x))
        await assert_lost(other.queue.read(elsewhere))
