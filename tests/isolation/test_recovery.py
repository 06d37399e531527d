"""What an isolated device keeps through a fault, and whom it blames."""

import anyio
import numpy as np
import pytest

import asyncrt
from stress.common import outcome
from stress.kernels import FAULTS, ONE, load_culprit, load_kernels

from .helpers import assert_works, force_recovery, start_endless, start_gated

pytestmark = pytest.mark.isolated
heavy = pytest.mark.loops("trio")

SAXPY = """
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""
LINKED = """
// Word i holds the address of the word as far from the other end.
__global__ void link(unsigned long long* words, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    words[i] = (unsigned long long)(words + n - 1 - i);
}
__global__ void follow(const unsigned long long* words, int* broken) {
    const unsigned long long* word = words + blockIdx.x * blockDim.x + threadIdx.x;
    if (*(const unsigned long long*)*word != (unsigned long long)word) atomicAdd(broken, 1);
}
"""
CONSTANTS = """
__constant__ int table[4] = {1, 2, 3, 4};
__constant__ int untouched = 9;
__global__ void look_up(int* out) { out[threadIdx.x] = table[threadIdx.x] * untouched; }
"""
VARIABLES = """
__device__ int counter = 5;
__constant__ int step = 1;
__global__ void count(int* out) { *out = counter += step; }
"""
HOARD = """
__global__ void hoard(int* pieces, int* target) {
    *pieces = 0;
    while (asyncrt::malloc(1 << 20)) *pieces += 1;
    __threadfence_system();
    *(volatile int*)target = 1;
}
"""


async def test_the_opening_example(device):
    saxpy = (await device.compile(SAXPY))["saxpy"]
    x = await device.array(np.arange(1000, dtype="f4"))
    y = await device.zeros(1000, "f4")
    with pytest.raises(asyncrt.MemoryFaultError) as caught:
        await device.queue.launch(saxpy, 2.0, None, y, 1000, threads=1000)
    fault = caught.value
    assert (fault.kernel, fault.suspects, fault.queue) == ("saxpy", ["saxpy"], "default")
    assert fault.launched_at == f"{__file__}:{caught.tb.tb_lineno}"
    await device.queue.launch(saxpy, 2.0, x, y, 1000, threads=1000)
    np.testing.assert_array_equal(await device.queue.read(y), 2 * np.arange(1000))


@heavy
@pytest.mark.options(checked=True)
@pytest.mark.parametrize("name", FAULTS)
async def test_each_fault_has_its_class_on_the_launch_that_did_it(device, name):
    kernels, culprit = await load_kernels(device), await load_culprit(device, name)
    count, scratch = await device.zeros(1, "i4"), await device.zeros(4, "i4")
    before = device.queue.launch(kernels["add"], count, 1, 1, **ONE)
    launch = device.queue.launch(culprit, scratch, **ONE)
    after = device.queue.launch(kernels["add"], count, 10, 1, **ONE)
    error = await outcome(launch)
    assert type(error) is FAULTS[name], error
    assert error.suspects == [name]
    assert [await outcome(before), await outcome(after)] == [None, None]
    assert await device.queue.read(count) == [11]


@heavy
async def test_sixty_launches_of_which_ten_go_wrong(device):
    kernels, queue = await load_kernels(device), device.queue
    results, scratch = await device.zeros(60, "i4"), await device.zeros(60, "i4")
    launches, expected = [], []
    for i in range(60):
        if i % 6 != 3:
            launches.append(queue.launch(kernels["add"], results[i : i + 1], i + 1, 1, **ONE))
            expected.append(type(None))
        elif name := ["bad_address", "trap", None][i // 6 % 3]:
            launches.append(queue.launch(kernels[name], scratch[i : i + 1], **ONE))
            expected.append(FAULTS[name])
        else:
            signal = device.create_signal()
            launches.append(queue.launch(kernels["endless"], signal, **ONE, timeout=0.05))
            expected.append(asyncrt.KernelTimeoutError)
    assert [type(await outcome(launch)) for launch in launches] == expected
    assert (await queue.read(results)).tolist() == [(i + 1) * (i % 6 != 3) for i in range(60)]
    assert device.statistics().recoveries == 10


@heavy
async def test_a_gigabyte_of_pointers_is_unchanged(device):
    kernels, linked = await load_kernels(device), await device.compile(LINKED)
    n = 1 << 27
    words, broken = await device.empty(n, "u8"), await device.zeros(1, "i4")
    address = words.address
    await device.queue.launch(linked["link"], words, n, threads=n)
    await force_recovery(device, kernels)
    await device.queue.launch(linked["follow"], words, broken, threads=n)
    assert await device.queue.read(broken) == [0]
    assert words.address == address
    assert (await device.queue.read(words[-2:])).tolist() == [address + 8, address]


async def test_work_behind_the_culprit_runs_exactly_once(device):
    kernels, queue, calls = await load_kernels(device), device.queue, []
    count, copied = await device.zeros(1, "i4"), await device.zeros(1, "i4")
    culprit, gate = await start_gated(device, kernels, None)
    for _ in range(700):  # more than a ring holds
        queue.launch(kernels["add"], count, 1, 1, **ONE)
    queue.copy(copied, count)
    queue.call(calls.append, "called")
    read = queue.read(copied)
    gate.set(1)
    assert type(await outcome(culprit)) is asyncrt.MemoryFaultError
    assert (await read, calls) == ([700], ["called"])


async def test_what_the_culprit_could_write_is_spoiled(device):
    kernels, x = await load_kernels(device), await device.zeros(4, "i4")
    device.queue.launch(kernels["bad_address"], x, **ONE)
    with pytest.raises(asyncrt.DependencyError) as caught:
        await device.queue.read(x)
    assert isinstance(caught.value.__cause__, asyncrt.MemoryFaultError)


async def test_queues_signals_and_host_views_stay_valid(device):
    kernels, queue = await load_kernels(device), device.create_queue("other", priority=1)
    shared, gate = await device.array([1, 2], "i4", memory="host"), device.create_signal(3)
    view, reached = shared.numpy(), gate.reaches(4)
    held = queue.launch(kernels["add"], shared, 10, 2, threads=2, after=reached)
    await force_recovery(device, kernels)
    assert (gate.value, held.done) == (3, False)
    gate.add()
    await held
    assert view.tolist() == [11, 12]
    await queue.launch(kernels["ask"], shared, 100, **ONE)
    assert view[0] == 10_011


async def test_a_kernel_beside_a_fault(device):
    kernels, other = await load_kernels(device), device.create_queue()
    bystander = await start_endless(device, kernels, other)
    fault = await outcome(device.queue.launch(kernels["poke"], None, 0, **ONE))
    error = await outcome(bystander)
    assert type(fault) is asyncrt.MemoryFaultError
    if device.info.backend != "rocm":
        assert fault.suspects == ["poke"]
        assert type(error) is asyncrt.KernelAbortedError
        assert error.__cause__.kernel == "poke"
    else:  # which does not say
        assert type(error) is asyncrt.MemoryFaultError
        assert sorted(error.suspects) == sorted(fault.suspects) == ["endless", "poke"]


@heavy
async def test_interrupted_copies_are_retried(device):
    kernels, other = await load_kernels(device), device.create_queue()
    data = np.arange(8 << 20, dtype="i4")
    first, second = await device.empty(data.size, "i4"), await device.empty(data.size, "i4")
    culprit, gate = await start_gated(device, kernels, None)
    other.write(first, data)
    for _ in range(5):
        other.copy(second, first)
        other.fill(first, 0)
        other.copy(first, second)
    read = other.read(first)
    gate.set(1)
    assert type(await outcome(culprit)) is asyncrt.MemoryFaultError
    np.testing.assert_array_equal(await read, data)


async def test_constants_are_restored(device):
    kernels, module = await load_kernels(device), await device.compile(CONSTANTS)
    out, table = await device.zeros(4, "i4"), module.variable("table", "i4")
    await device.queue.write(table[1:3], np.array([20, 30], "i4"))
    for expected in ([1, 20, 30, 4], [1, 20, 30, 40]):
        await force_recovery(device, kernels)
        await device.queue.launch(module["look_up"], out, grid=1, block=4)
        assert (await device.queue.read(out)).tolist() == [9 * each for each in expected]
        assert (await device.queue.read(table)).tolist() == expected
        await device.queue.fill(table[3:], 40)


async def test_device_variables_are_lost_until_a_reset(device):
    kernels, module = await load_kernels(device), await device.compile(VARIABLES)
    out, counter = await device.zeros(1, "i4"), module.variable("counter", "i4")
    await device.queue.fill(module.variable("step", "i4"), 2)
    await device.queue.launch(module["count"], out, **ONE)
    await force_recovery(device, kernels)
    for operation in (device.queue.launch(module["count"], out, **ONE), device.queue.read(counter)):
        with pytest.raises(asyncrt.DependencyError, match=r"module\.reset\(\)"):
            await operation
    await module.reset()
    fresh = await device.zeros(1, "i4")
    assert await device.queue.read(counter) == [5]
    await device.queue.launch(module["count"], fresh, **ONE)
    assert await device.queue.read(fresh) == [7]


async def test_a_lost_module_stays_lost_when_its_variables_are_overwritten(device):
    kernels, module = await load_kernels(device), await device.compile(VARIABLES)
    out, counter = await device.zeros(1, "i4"), module.variable("counter", "i4")
    await force_recovery(device, kernels)
    await device.queue.fill(counter, 0)
    with pytest.raises(asyncrt.DependencyError, match=r"module\.reset\(\)"):
        await device.queue.launch(module["count"], out, **ONE)


async def test_a_reset_with_no_recovery_restores_variables_and_keeps_constants(device):
    module, out = await device.compile(VARIABLES), await device.zeros(1, "i4")
    await device.queue.fill(module.variable("step", "i4"), 2)
    device.queue.launch(module["count"], out, **ONE)
    await module.reset()
    await device.queue.launch(module["count"], out, **ONE)
    assert await device.queue.read(out) == [7]


@pytest.mark.loops("trio", "asyncio")  # one thread's reset may begin after another's has ended
async def test_a_reset_that_overlaps_another_also_ends_with_fresh_variables(device):
    module, results = await device.compile(VARIABLES), []
    counter = module.variable("counter", "i4")

    async def reset_and_read():
        await module.reset()
        results.extend(await device.queue.read(counter))

    await device.queue.fill(counter, 99)
    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(reset_and_read)
    assert results == [5, 5, 5]


async def test_a_reset_that_failed_can_be_tried_again(device, monkeypatch):
    async def refuse(*request):
        raise asyncrt.OutOfMemoryError("no room for the module")

    module = await device.compile(VARIABLES)
    await device.queue.fill(counter := module.variable("counter", "i4"), 99)
    with monkeypatch.context() as patch, pytest.raises(asyncrt.OutOfMemoryError):
        patch.setattr(device._runtime.supervisor, "request", refuse)
        await module.reset()
    await module.reset()
    assert await device.queue.read(counter) == [5]


async def test_the_heap_is_empty_afterwards(device):
    hoard = (await device.compile(HOARD))["hoard"]
    pieces, target = await device.zeros(2, "i4"), await device.zeros(1, "i4")
    with pytest.raises(asyncrt.MemoryFaultError):
        await device.queue.launch(hoard, pieces[:1], None, **ONE)
    await device.queue.launch(hoard, pieces[1:], target, **ONE)
    before, after = await device.queue.read(pieces)
    assert before == after > 0


async def test_a_supervisor_hears_of_each_fault_without_receiving_it(device):
    kernels, faults = await load_kernels(device), device.faults()
    device.queue.launch(kernels["poke"], None, 0, **ONE)
    assert (await anext(faults)).kernel == "poke"
    with pytest.raises(asyncrt.MemoryFaultError):
        await device.synchronize()
    await assert_works(device, kernels)


async def test_requests_made_during_a_recovery_wait_for_it(device):
    kernels, faults = await load_kernels(device), device.faults()
    device.queue.launch(kernels["poke"], None, 0, **ONE).detach()
    await anext(faults)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(device.compile, SAXPY)
        tasks.start_soon(device.zeros, 64 << 20, "u1")
        tasks.start_soon(assert_works, device, kernels)
    assert device.statistics().recoveries == 1


async def test_another_device_is_unharmed(device, open_device):
    kernels = await load_kernels(device)
    async with open_device() as other:
        x = await other.zeros(1, "i4")
        launch, gate = await start_gated(other, await load_kernels(other), x)
        await force_recovery(device, kernels)
        gate.set(1)
        await launch
        assert await other.queue.read(x) == [1]
        assert other.statistics().recoveries == 0
