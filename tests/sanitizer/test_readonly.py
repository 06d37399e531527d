"""A write to what a launch or a run should only read fails it.

tests/cuda/test_sanitized_queues.py has launches on the stand-in for a GPU.
"""

import time

import numpy as np
import pytest

import asyncrt
from asyncrt import MemoryFaultError
from asyncrt._operations import snapshots
from asyncrt.testing import benchmark

from .test_queues import KERNELS, ONE

pytestmark = [pytest.mark.options(sanitize=True), pytest.mark.loops("trio")]


def add_one(buffer, index, *_):
    import torch

    torch.from_dlpack(buffer)[index] += 1


@pytest.mark.devices("cpu", "cuda")
async def test_a_run_may_not_write_what_is_in_reads(device, device_options, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(snapshots, "_WINDOW", 64)
    x, y = await device.zeros(100, "i4"), await device.zeros(3, "i4")
    with pytest.raises(MemoryFaultError, match=r"(?s)add_one wrote to .*index 70 of 100") as caught:
        await device.queue.run(add_one, x[10:], 60, y, reads=[y, x[10:]])
    assert (caught.value.offset, caught.value.address) == (280, x.address + 280)
    await device.queue.run(add_one, x, 0, y, reads=y)
    await device.queue.run(add_one, x[:2], 1, x, reads=x[1:])

    tensor = torch.zeros(4, 4, device=device_options["name"])
    await device.queue.run(add_one, tensor[:, 1], 0, tensor[:, 0], reads=tensor[:, 0])
    with pytest.raises(MemoryFaultError, match="a Tensor, which is in reads="):
        await device.queue.run(add_one, tensor, 2, reads=tensor)
    assert device.statistics().recoveries == 0


@pytest.mark.devices("cuda", "rocm")
@pytest.mark.options(sanitize=True, profile=True)
async def test_a_launch_may_not_write_through_a_const_pointer(device, monkeypatch):
    find_change, compared_at = snapshots.Snapshot.find_change, []

    def note_the_time(snapshot):
        compared_at.append(time.monotonic_ns())
        return find_change(snapshot)

    monkeypatch.setattr(snapshots.Snapshot, "find_change", note_the_time)
    kernels, queue, size = await device.compile(KERNELS), device.queue, 5_000_000
    x = await device.zeros(size, "i4")
    with pytest.raises(MemoryFaultError, match=r"(?s)argument 1 'in'.*4,999,999 of") as caught:
        await queue.launch(kernels["poke"], x, None, size - 1, **ONE)
    assert (caught.value.kernel, caught.value.offset) == ("poke", 4 * size - 4)
    await (allowed := queue.launch(kernels["poke"], x, x[5:6], 5, **ONE))
    assert compared_at[0] < allowed.timing.start_ns < allowed.timing.end_ns < compared_at[1]
    y = await device.zeros(1, "i4")
    launches = []

    def submit():
        launches.append(queue.launch(kernels["copy_one"], y, x[:8], **ONE))

    timed = await benchmark(queue, submit, flush_cache=False, seconds=0.01)
    assert 0 < len(compared_at[2:]) <= len(launches) - timed.samples
    assert np.flatnonzero(await queue.read(x)).tolist() == [5, size - 1]
    assert device.statistics().recoveries == 0


@pytest.mark.devices("cuda")
async def test_only_the_elements_of_a_strided_tensor_are_compared(device):
    torch = pytest.importorskip("torch")
    poke, tensor = (await device.compile(KERNELS))["poke"], torch.zeros(4, 4).int().cuda()
    await device.queue.launch(poke, asyncrt.strided(tensor[:, :2]), None, 6, **ONE)
    with pytest.raises(MemoryFaultError, match="argument 1 'in', a Tensor") as caught:
        await device.queue.launch(poke, asyncrt.strided(tensor[:, :2]), None, 9, **ONE)
    assert caught.value.offset == 36
