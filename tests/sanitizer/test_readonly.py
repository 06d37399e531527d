"""A write to what a launch or a run should only read fails it.

tests/cuda/test_sanitized_queues.py has launches on the stand-in for a GPU.
"""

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
async def test_a_launch_may_not_write_through_a_const_pointer(device):
    kernels, queue, size = await device.compile(KERNELS), device.queue, 20_000_000
    x = await device.zeros(size, "i4")
    with pytest.raises(MemoryFaultError, match=r"(?s)argument 1 'in'.*19,999,999 of") as caught:
        await queue.launch(kernels["poke"], x, None, size - 1, **ONE)
    assert (caught.value.kernel, caught.value.offset) == ("poke", 4 * size - 4)
    await (allowed := queue.launch(kernels["poke"], x, x[5:6], 5, **ONE))
    assert allowed.timing.duration_ns < 1_000_000  # where comparing takes tens of milliseconds
    y = await device.zeros(1, "i4")
    timed = await benchmark(queue, lambda: queue.launch(kernels["copy_one"], y, x[:8], **ONE))
    assert timed.median_ns < 20_000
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
