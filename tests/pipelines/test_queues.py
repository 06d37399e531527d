"""Order within a queue, and `after=` between queues and devices."""

import numpy as np
import pytest

import asyncrt

from .kit import hold, let_tasks_run, load_kit, raised, root_cause

FLOOD = """
__global__ void flood(asyncrt::signal started, volatile int* stop, int* slept) {
    if (threadIdx.x == 0 && !*stop) {
        if (atomicAdd(slept, 1) == 0) started.set(1);
        asyncrt::sleep(1000000);
    }
    __syncthreads();
}
__global__ void halt(int* stop) { *stop = 1; }
"""
COOPERATIVE = """
#include <cooperative_groups.h>
__global__ void reverse(int* values, int* out) {
    values[blockIdx.x] = blockIdx.x;
    cooperative_groups::this_grid().sync();
    out[blockIdx.x] = values[gridDim.x - 1 - blockIdx.x];
}
"""


async def test_every_kind_of_operation_waits_for_after(device):
    kit, values, gate = await load_kit(device), await device.zeros(6, "i4"), device.create_signal()
    queues, opened = [device.create_queue() for _ in range(7)], gate.reaches(1)
    operations = [
        kit.store(values[:1], 1, on=queues[0], after=opened),
        queues[1].write(values[1:2], np.array([2], "i4"), after=[opened]),
        queues[2].fill(values[2:3], 3, after=(None, opened, opened)),
        queues[3].copy(values[3:4], values[4:5], after=iter([opened])),
        queues[4].read(values[5:], after={opened}),
        queues[5].call(int, after=opened),
        queues[6].barrier(after=opened),
    ]
    assert not (await device.queue.read(values, after=None)).any()
    assert not any(each.done for each in operations)
    gate.set(1)
    assert (await device.queue.read(values[:3], after=operations)).tolist() == [1, 2, 3]


@pytest.mark.parametrize("wrong", [3, "op", [object()]])
async def test_after_takes_only_operations_and_then_nothing_is_queued(device, wrong):
    kit = await load_kit(device)
    for submit in kit.nothing, device.queue.barrier:
        with pytest.raises(asyncrt.ArgumentError, match="after="):
            submit(after=wrong)
    with pytest.raises(asyncrt.ArgumentError, match="reaches"):
        device.queue.barrier(device.create_signal())
    assert device.statistics().pending == 0


async def test_a_chain_runs_in_order_across_queues(device):
    kit, digits = await load_kit(device), await device.zeros(1, "i4")
    queues, last = [device.create_queue(priority=n) for n in (-5, 0, 10**30)], None
    for digit in range(1, 10):
        last = kit.append(digits, digit, on=queues[digit % 3], after=last)
    assert await device.queue.read(digits, after=last) == [123456789]


async def test_a_hundred_dependencies_on_two_devices(device):
    async with asyncrt.open_device("cpu") as other:
        kit, values, ran = await load_kit(device), await device.zeros(51, "i4"), []
        queues = [each.create_queue() for _ in range(5) for each in (device, other)]
        release = hold(queues[-1])
        after = [kit.store(values[i], i, on=queues[i % 5 * 2]) for i in range(50)]
        after += [queues[i % 5 * 2 + 1].call(ran.append, i) for i in range(50)]
        last = kit.total(values[:50], 50, values[50], after=after)
        await device.create_queue().barrier(after[:54])
        assert not last.done
        release()
        assert await device.queue.read(values[50]) == sum(range(50))
        assert sorted(ran) == list(range(50))


async def test_one_failure_among_a_hundred_fails_the_dependant_without_waiting_for_the_rest(device):
    kit, never = await load_kit(device), device.create_signal()
    after = [never.reaches(n) for n in range(1, 100)] + [kit.fail(7, on=device.create_queue())]
    assert (await root_cause(kit.nothing(after=after))).code == 7


@pytest.mark.loops("trio", "blocking")
async def test_a_long_chain_over_two_devices_fails_with_its_first_failure(device):
    async with asyncrt.open_device("cpu") as other:
        kit, values = await load_kit(device), await device.zeros(1, "i4")
        release = hold(device.queue)
        last = kit.fail(7)
        for _ in range(3000):
            last = kit.increment(values, after=other.queue.barrier(last))
        release()
        cause = await root_cause(last)
        assert (cause.code, cause.__cause__) == (7, None)
        values.accept()
        assert await device.queue.read(values) == [0]


async def test_closing_a_device_fails_what_waits_for_it_elsewhere(device):
    with pytest.raises(KeyError):
        async with asyncrt.open_device("cpu") as other:
            hold(other.queue)
            awaited = other.queue.barrier(), other.create_signal().reaches(1)
            waiting = [device.queue.barrier(each) for each in awaited]
            raise KeyError
    for each in waiting:
        assert isinstance(await root_cause(each), asyncrt.ClosedError)


async def test_a_barrier_waits_for_earlier_work_to_end_however_it_ends(device):
    kit = await load_kit(device)
    release = hold(device.queue)
    bad, barrier = kit.fail(1), device.queue.barrier()
    await let_tasks_run()
    assert not barrier.done
    release()
    await barrier
    assert bad.done
    await raised(bad)


async def test_synchronize_waits_for_work_ahead_of_one_that_failed_out_of_turn(device):
    kit, gate = await load_kit(device), device.create_signal()
    slow = kit.nap(50_000_000)
    kit.nothing(after=gate.reaches(1)).cancel()
    kit.nothing().cancel()
    await device.queue.synchronize()
    assert slow.done


@pytest.mark.loops("trio", "blocking")
async def test_a_held_queue_delays_none_of_63_others_however_much_is_behind_it(device):
    kit, counts = await load_kit(device), await device.zeros(64, "i4")
    held, *others = [device.create_queue() for _ in range(64)]
    release = hold(held)
    behind = [kit.increment(counts[0], on=held) for _ in range(10_000)]
    for index, queue in enumerate(others, 1):
        await kit.increment(counts[index], on=queue)
    assert not behind[0].done
    release()
    assert (await held.read(counts)).tolist() == [10_000] + [1] * 63


@pytest.mark.loops("trio", "blocking")
async def test_a_queue_with_10_000_launches_to_run_delays_none_of_63_others(device):
    kit, counts = await load_kit(device), await device.zeros(63, "i4")
    busy, *others = [device.create_queue() for _ in range(64)]
    naps = [kit.nap(10_000_000, on=busy) for _ in range(10_000)]  # 100 s, were they all to run
    launches = [kit.increment(counts[i], on=queue) for i, queue in enumerate(others)]
    assert (await device.queue.read(counts, after=launches) == 1).all()
    assert not naps[-1].done
    for nap in reversed(naps):
        nap.cancel()


@pytest.mark.loops("trio")
async def test_what_must_be_an_integer_is_refused_by_name(device):
    kit = await load_kit(device)
    attempts = {
        "priority": lambda n: device.create_queue(priority=n),
        "signal counts": device.create_signal,
        "shared_bytes": lambda n: kit.nothing(shared_bytes=n),
        "64-bit address": lambda n: kit.store(asyncrt.Pointer(n), 1),
        "cpu_affinity": lambda n: asyncrt.open_device(cpu_affinity=[n]),
    }
    for name, attempt in attempts.items():
        for wrong in "high", 1.0, int, np.arange(2):
            with pytest.raises((asyncrt.ArgumentError, asyncrt.LaunchConfigError), match=name):
                attempt(wrong)


@pytest.mark.devices("cuda")
@pytest.mark.loops("trio")
async def test_an_urgent_launch_overtakes_the_waiting_blocks_of_a_full_gpu(device):
    module, started = await device.compile(FLOOD), device.create_signal()
    urgent, (stop, slept) = device.create_queue(priority=1), await device.zeros((2, 1), "i4")
    await urgent.launch(module["halt"], await device.zeros(1, "i4"), threads=1)
    blocks = 4000 * device.info.multiprocessors  # some seconds, were they all to sleep
    device.queue.launch(module["flood"], started, stop, slept, grid=blocks, block=1024)
    await urgent.launch(module["halt"], stop, grid=1, block=1024, after=started.reaches(1))
    assert 0 < await device.queue.read(slept) < blocks // 2


@pytest.mark.devices("cpu", "cuda")
async def test_a_cooperative_launch_synchronizes_its_grid_or_is_refused_as_too_large(device):
    reverse, blocks = (await device.compile(COOPERATIVE))["reverse"], device.info.multiprocessors
    values, out = await device.zeros((2, blocks), "i4")
    device.queue.launch(reverse, values, out, grid=blocks, block=32, cooperative=True)
    assert (await device.queue.read(out)).tolist() == list(range(blocks))[::-1]
    with pytest.raises(asyncrt.LaunchConfigError, match="cooperative") as caught:
        device.queue.launch(reverse, values, out, grid=10**6, block=32, cooperative=True)
    assert blocks <= caught.value.limit < caught.value.value == 10**6
