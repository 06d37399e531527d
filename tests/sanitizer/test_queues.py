"""Two queues that use the same bytes, one writing, need something to order them."""

import gc
import inspect
import pickle
import random
from pathlib import Path

import anyio
import numpy as np
import pytest

import asyncrt
from asyncrt import DataRaceError
from asyncrt._options import Options
from asyncrt._ranges import layout_if_gapped
from asyncrt._resources.strides import first_shared
from asyncrt._scheduler import clocks
from asyncrt._services.races import uses

KERNELS = Path(__file__).with_name("queues.cu")
ONE = {"grid": 1, "block": 1}

pytestmark = pytest.mark.options(sanitize=True)
one_loop = pytest.mark.loops("trio")


@pytest.fixture(autouse=True)
def _kernels_as_they_are(monkeypatch):
    """Checks within kernels have no part in this, and take seconds to compile."""
    monkeypatch.setattr(Options, "sanitizes_kernels", False)


def line_above():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno - 1}"


async def set_up(device):
    return device.create_queue("a"), device.create_queue("b"), await device.zeros(8, "i4")


async def ends_unseen(operation):
    while not operation._work.done:
        await anyio.sleep(0.001)


async def races(operation):
    try:
        await operation
    except DataRaceError:
        return True
    return False


async def test_the_later_launch_fails_and_names_both_even_if_the_first_has_ended(device):
    (a, b, x), y = await set_up(device), await device.zeros(1, "i4")
    kernels = await device.compile(KERNELS)
    first = a.launch(kernels["put"], x[2:], 5, **ONE)
    first_at = line_above()
    await ends_unseen(first)
    second = b.launch(kernels["copy_one"], y, x[:4], **ONE)
    second_at = line_above()
    with pytest.raises(DataRaceError) as caught:
        await second
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.kernel, error.queue, error.launched_at) == ("copy_one", "b", second_at)
    assert error.other == asyncrt.Access("put", "a", first_at, writes=True)
    assert (error.offset, error.line) == (8, None) and "int32[8]" in error.buffer
    for words in "reads argument 2 'from'", first_at, "index 2 of 8", "after=", "if put only reads":
        assert words in str(error)
    await b.launch(kernels["copy_one"], y, x[2:], **ONE, after=first)
    assert (await b.read(y), device.statistics().recoveries) == ([5], 0)


@one_loop
async def test_each_kind_of_operation_races_with_each_if_one_writes(device):
    kernels, (a, b, _) = await device.compile(KERNELS), await set_up(device)
    x, spare = await device.zeros(8, "i4", memory="host"), await device.zeros((2, 8), "i4")
    frozen = x.numpy()
    frozen.flags.writeable = False

    def replay(queue, record):
        record(graph := device.create_graph())
        return queue.replay(graph)

    writers = [
        lambda queue, own: queue.launch(kernels["put"], x, 1, **ONE),
        lambda queue, own: queue.launch(kernels["put"], own, 1, **ONE, writes=x),
        lambda queue, own: queue.fill(x, 1),
        lambda queue, own: queue.copy(x, own),
        lambda queue, own: queue.write(x, np.ones(8, "i4")),
        lambda queue, own: queue.read(own, x.numpy()),
        lambda queue, own: queue.call(len, x.numpy()),
        lambda queue, own: queue.run(id, x),
        lambda queue, own: replay(queue, lambda graph: graph.fill(x, 1)),
    ]
    readers = [
        lambda queue, own: queue.launch(kernels["copy_one"], own, x, **ONE),
        lambda queue, own: queue.launch(kernels["peek"], own, x, **ONE, reads=x),
        lambda queue, own: queue.copy(own, x),
        lambda queue, own: queue.read(x),
        lambda queue, own: queue.write(own, x.numpy()),
        lambda queue, own: queue.call(len, frozen),
        lambda queue, own: queue.run(id, x, reads=x),
        lambda queue, own: replay(queue, lambda graph: graph.copy(own, x)),
    ]
    for first in writers + readers:
        for second in writers + readers:
            earlier, later = first(a, spare[0]), second(b, spare[1])
            assert await races(later) == (first in writers or second in writers)
            await earlier


@one_loop
async def test_a_report_names_transfers_and_steps(device):
    kernels, (a, b, x) = await device.compile(KERNELS), await set_up(device)
    graph = device.create_graph("g")
    graph.fill(x[:1], 0)
    graph.launch(kernels["put"], x[4:], 1, **ONE)
    a.read(x[5:])
    read_at = line_above()
    with pytest.raises(DataRaceError, match=r"put may write argument 1 'out'") as caught:
        await b.replay(graph)
    assert (caught.value.steps, caught.value.offset) == ([1], 20)
    assert caught.value.other == asyncrt.Access(None, "a", read_at, writes=False)
    a.replay(graph)
    with pytest.raises(DataRaceError, match=r"(?s)^the fill writes .*'g' \(kernel put\)") as caught:
        await b.fill(x[7:], 1)
    assert (caught.value.kernel, caught.value.other.kernel) == (None, "put")


async def test_whatever_shows_the_program_an_end_gives_order(device):
    a, b, x = await set_up(device)

    async def poll(question):
        while not question():
            await anyio.sleep(0.001)

    async def hear_from_a_call():
        heard = []
        a.call(heard.append, 1)
        await poll(lambda: heard)

    for learn in [
        lambda first: first,
        lambda first: a.barrier(),
        lambda first: a.read(x[:1]),
        lambda first: device.queue.barrier(after=first),
        lambda first: poll(lambda: first.done),
        lambda first: poll(lambda: not device.statistics().pending),
        lambda first: a.synchronize(),
        lambda first: device.synchronize(),
        lambda first: hear_from_a_call(),
        lambda first: a.aclose(),
    ]:
        await learn(a.fill(x, 1))
        await b.fill(x, 2)
    await ends_unseen(device.create_queue().fill(x, 3))  # whose queue is dropped
    await anyio.sleep(0.01)
    await device.synchronize()
    await b.fill(x, 4)


@pytest.mark.loops("trio", "asyncio")
async def test_an_await_that_is_cancelled_gives_none(device):
    a, b, x = await set_up(device)
    await ends_unseen(first := a.fill(x, 1))
    with anyio.CancelScope() as scope:
        scope.cancel()
        await first
    assert scope.cancelled_caught and await races(b.fill(x, 2))


async def test_waiting_for_something_else_gives_none(device):
    a, b, x = await set_up(device)
    earlier = a.fill(x[:1], 1)
    await ends_unseen(a.fill(x[1:], 1))
    await earlier
    await b.synchronize()
    await device.zeros(1, "i4")
    (cancelled := a.barrier(after=device.create_signal().reaches(1))).cancel()
    with pytest.raises(asyncrt.OperationCancelledError):
        await cancelled
    assert [await races(b.fill(part, 2)) for part in (x[:1], x[1:])] == [False, True]


@one_loop
@pytest.mark.parametrize("seed", range(3))
async def test_random_programs_agree_with_the_closure_of_their_order(device, seed):
    choose, queues = random.Random(seed), [device.create_queue() for _ in range(4)]
    x = await device.zeros(40, "i4")
    submitted, seen, last, count = [], set(), {}, 0
    for number in range(300):
        queue, start, writes = choose.choice(queues), choose.randrange(38), choose.random() < 0.4
        cells = {*range(start, start + choose.randint(1, 3))}
        sound = [each for each in submitted[-8:] if each["cells"]]
        after = choose.sample(sound, min(choose.choice([0, 0, 1, 2]), len(sound)))
        past = set().union(last.get(queue, ()), *(each["past"] for each in after))
        expected = any(
            each["cells"] & cells and (writes or each["writes"]) and place not in past | seen
            for place, each in enumerate(submitted)
        )
        part, waits = x[min(cells) : max(cells) + 1], [each["operation"] for each in after]
        operation = queue.fill(part, 1, after=waits) if writes else queue.read(part, after=waits)
        last[queue] = past = past | {number}
        used = set() if expected else cells
        submitted.append({"operation": operation, "cells": used, "writes": writes, "past": past})
        if expected or choose.random() < 0.05:
            assert await races(operation) == expected
            seen, count = seen | past, count + expected
    await device.synchronize()
    assert count > 15


@one_loop
async def test_random_programs_that_calls_put_in_order_are_sound(device):
    choose, queues = random.Random(0), [None] * 4
    x, last = await device.zeros(6, "i4"), [None] * 6

    async def wait_for(operation):
        await operation

    for number in range(300):
        place, cell = choose.randrange(4), choose.randrange(6)
        if not queues[place] or choose.random() < 0.2:
            queues[place] = device.create_queue()
        queue, after, way = queues[place], last[cell], choose.randrange(5)
        if after and way < 3:
            function = (wait_for, lambda first: first, lambda first: wait_for(first))[way]
            after = (choose.choice(queues) or queue).call(function, after)
        elif way == 3:
            queue.call(len, ())
        last[cell] = queue.fill(x[cell], number, after=after)
        if choose.random() < 0.1:
            await anyio.sleep(0)
    await device.synchronize()
    assert device.statistics().failed == 0
    assert not any(lane.holders for lane in device._runtime.scheduler.lanes.values())


async def test_work_that_never_ran_races_with_nothing(device):
    kernels, (a, b, x) = await device.compile(KERNELS), await set_up(device)
    held = a.call(anyio.sleep, 0)
    a.fill(x, 1).cancel()
    await b.fill(x, 2)
    await held
    failing = a.launch(kernels["refuse"], x[:1], **ONE)
    await ends_unseen(a.fill(x[1:], 1, after=failing))
    await b.fill(x, 2)
    with pytest.raises(asyncrt.KernelAssertionError):
        await failing


async def test_work_behind_a_gate_counts_from_when_that_opens(device):
    (a, b, x), gate = await set_up(device), device.create_signal()
    held = a.fill(x, 1, after=gate.reaches(1))
    behind = a.read(x)
    await b.fill(x, 2)
    gate.set(1)
    assert list(await behind) == [1] * 8

    first = b.fill(x, 2)
    held = a.fill(x, 3, after=gate.reaches(2))
    await ends_unseen(first)
    gate.set(2)
    assert await races(held)

    async def wait_for(operation):
        await operation

    a.call(wait_for, first)
    await a.fill(x, 4)


@pytest.mark.loops("trio", "asyncio")
@pytest.mark.parametrize("is_busy", [False, True])
async def test_a_plain_function_that_returns_an_awaitable_is_a_gate(device, is_busy):
    x, y = await device.zeros(8, "i4"), await device.zeros(8, "i4")

    def hold(function):
        a, b, c = (device.create_queue() for _ in range(3))
        for _ in range(5 * is_busy):  # so that the function starts after the other queue's work
            a.call(len, ())
        held = a.call(function)
        return a.fill(x, 1), c.fill(y, 1, after=held), b

    go = anyio.Event()
    *held, b = hold(lambda: go.wait())
    await b.fill(x, 2)
    await b.fill(y, 2)
    go.set()
    assert [await races(each) for each in held] == [False, False]

    first = b.fill(x, 2)
    *held, b = hold(lambda: first)
    assert [await races(each) for each in held] == [False, False]

    go = anyio.Event()
    *held, b = hold(lambda: go.wait())
    await ends_unseen(b.fill(x, 2))
    go.set()
    assert [await races(each) for each in held] == [True, False]
    await b.synchronize()

    *held, b = hold(lambda: None)
    assert [await races(each) for each in (b.fill(x, 2), *held)] == [True, False, False]


@one_loop
@pytest.mark.parametrize("sanitize", [True, False])
async def test_a_gate_on_another_device_holds_work_back(device, sanitize):
    (a, b, x), go = await set_up(device), anyio.Event()
    async with asyncrt.open_device("cpu", sanitize=sanitize) as other:
        held = a.fill(x, 1, after=other.queue.call(lambda: go.wait()))
        await b.fill(x, 2)
        go.set()
        await held


async def test_a_hostcall_gives_order_even_before_it_is_made(device):
    (a, b, x), filled = await set_up(device), device.create_signal()

    async def answer():
        await filled.reaches(1)
        return int((await b.read(x))[7])

    ask = (await device.compile(KERNELS, hostcalls={"answer": answer}))["ask"]
    a.fill(x[7:], 6)
    a.launch(ask, x[:1], **ONE)
    reading = a.read(x[:2])
    await b.fill(x[:2], 2)
    filled.set(1)
    assert list(await reading) == [6, 2]
    a.fill(x, 1)
    assert await races(b.fill(x, 2))  # that leaves the queues excused no longer


async def test_a_kernel_may_poll_a_volatile_flag(device):
    kernels, (a, b, x) = await device.compile(KERNELS), await set_up(device)
    flag = await device.zeros(1, "i4", memory="host")
    a.launch(kernels["await_flag"], flag, x[:1], x[1:2], **ONE)
    reading = a.read(x[:1])
    await b.call(np.copyto, flag.numpy(), 1, after=b.fill(x[1:2], 4))
    assert await reading == [4]

    a.fill(x, 5)
    a.launch(kernels["raise_flag"], flag, 2, **ONE)
    while flag.numpy()[0] < 2:
        await anyio.sleep(0.001)
    assert list(await b.read(x)) == [5] * 8


async def test_signals_give_order(device):
    kernels, (a, b, x) = await device.compile(KERNELS), await set_up(device)
    y, (ready, leave, gate, passed) = x[4:], [device.create_signal() for _ in range(4)]
    a.fill(y, 1)
    publishing = a.launch(kernels["publish"], x[:1], ready, leave, **ONE)
    assert list(await b.read(x[:5], after=ready.reaches(1))) == [7, 0, 0, 0, 1]
    leave.set(1)
    await publishing

    a.launch(kernels["await_signal"], gate, **ONE)
    reading = a.read(x)
    await b.fill(x, 3)
    gate.set(1)
    assert list(await reading) == [3] * 8

    a.fill(x, 5)
    await ends_unseen(a.launch(kernels["set_signal"], passed, **ONE))
    await b.launch(kernels["await_signal"], passed, **ONE)
    assert list(await b.read(x)) == [5] * 8

    await a.synchronize()
    a.fill(x, 1)
    assert await races(b.fill(x, 2))  # none of that leaves the queues excused


@one_loop
@pytest.mark.parametrize("sanitize", [True, False])
async def test_order_passes_through_another_device(device, sanitize):
    a, b, x = await set_up(device)
    async with asyncrt.open_device("cpu", sanitize=sanitize) as other:
        y = await other.zeros(8, "i4")
        other.queue.barrier(after=a.fill(x, 1))
        await b.fill(x, 2, after=other.queue.barrier())
        await other.queue.copy(y, x, after=a.fill(x, 3))
        await b.fill(x, 4)
        a.fill(x, 5)
        assert await races(other.queue.copy(y, x)) == sanitize


@one_loop
async def test_memory_that_is_handed_out_again_is_new(device):
    a, b, x = await set_up(device)
    address = x.address
    await ends_unseen(a.fill(x, 1))
    x.free()
    x = await device.zeros(8, "i4")
    assert x.address == address
    await b.fill(x, 2)


@one_loop
async def test_interleaved_views_race_only_where_they_meet(device):
    (a, b, _), x = await set_up(device), await device.zeros((4, 6), "i4", memory="host")
    a.call(len, x.numpy()[:, ::2])
    odd, one = b.call(len, x.numpy()[:, 1::2]), b.call(len, x.numpy()[2:, 1::3])
    await odd
    with pytest.raises(DataRaceError, match="index 16 of 24"):
        await one


@one_loop
@pytest.mark.devices("cpu", "cuda")
async def test_tensors_are_followed_by_their_memory(device, device_options):
    torch = pytest.importorskip("torch")
    put, (a, b, x) = (await device.compile(KERNELS))["put"], await set_up(device)
    whole = torch.zeros(4, 4, dtype=torch.int32, device=device_options["name"])
    a.launch(put, asyncrt.strided(whole[:, :2]), 1, **ONE)
    await b.launch(put, asyncrt.strided(whole[:, 2:]), 1, **ONE)
    assert await races(b.launch(put, whole[3], 1, **ONE))
    exported = torch.from_dlpack(x)
    a.fill(x[4:], 1)
    assert [await races(b.fill(part, 1)) for part in exported.split(4)] == [False, True]

    for _ in range(10):  # its allocator gives one tensor's memory to the next
        await ends_unseen(a.fill(torch.zeros_like(whole), 1))
        await b.fill(torch.zeros_like(whole), 1)


def test_strided_arrays_share_a_byte_when_their_elements_do():
    choose, numbers = random.Random(0), np.arange(2 * 5 * 6, dtype="i2").reshape(2, 5, 6)

    def pick():
        steps = [choose.choice([1, 2, 3, -1, -2]) for _ in numbers.shape]
        view = numbers[tuple(slice(choose.randrange(2), None, step) for step in steps)]
        gaps = layout_if_gapped(view.shape, view.strides, 2)
        return {*view.flat}, (2 * int(view.min()), 2 * int(view.max()) + 2, gaps)

    for _ in range(300):
        (first, one), (second, other) = pick(), pick()
        assert first_shared(one, other) == (2 * min(first & second) if first & second else None)


@one_loop
async def test_what_is_remembered_is_bounded_if_nothing_is_ever_awaited(device, monkeypatch):
    monkeypatch.setattr(uses, "MAX_RANGES", 20)
    monkeypatch.setattr(uses, "MAX_LANES", 20)
    monkeypatch.setattr(clocks, "MAX_LANES", 20)
    x, last = await device.zeros(400, "i4"), None
    for index in range(400):
        device.queue.fill(x[index], 1)
    for _ in range(200):
        last = device.create_queue().read(x, after=last or device.queue.barrier())
    await ends_unseen(last)
    await anyio.sleep(0.01)
    gc.collect()
    kinds = [type(each) for each in gc.get_objects()]
    assert kinds.count(uses.Use) < 100 and kinds.count(clocks.Timeline) < 100
    assert await races(device.queue.fill(x, 1))


@one_loop
@pytest.mark.options(checked=True)
async def test_no_other_device_looks_for_races(device):
    a, b, x = await set_up(device)
    a.fill(x, 1)
    assert not await races(b.fill(x, 1))


@one_loop
@pytest.mark.devices("cpu", "cuda")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
async def test_a_triton_kernel_reads_what_it_only_loads_through(device):
    pytest.importorskip("triton")
    tensor = pytest.importorskip("torch").tensor([0]).int()
    from benchmarks.triton_cases import Launch

    from .triton_pointers import winding

    architecture = device.info.architecture.removeprefix("sm_")
    launch = Launch(winding, (1,), tensor, 1, *[tensor] * 7, 2)
    compiled = launch.compile(int(architecture) if architecture.isdigit() else 80)
    kernel, (a, b, _) = (await device.load(compiled))["winding"], await set_up(device)
    buffers, found = [*await device.zeros((8, 64), "i4")], []
    for buffer in buffers:
        reading = a.read(buffer)
        found.append(await races(b.launch(kernel, buffers[0], 1, *buffers[1:], 2, grid=1)))
        await reading
    assert found == [False, False, *[True] * 6]
    a.read(buffers[0])
    assert await races(b.launch(kernel, buffers[0], 1, *buffers[1:], 2, grid=1, writes=buffers[0]))
