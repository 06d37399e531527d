"""`Device.place`: objects that live in the engine, and are made again in each new one."""

import os
import pickle
import time

import anyio
import pytest

import asyncrt
from stress.common import outcome

from ..isolation.helpers import until
from .kit import FOUR, PATIENCE, SOURCE, Gate, calls, count_call, crash, fail, on_host


async def recover(device):
    assert isinstance(await outcome(device.queue.run(os._exit, 1)), asyncrt.KernelAbortedError)


async def test_the_object_stays_in_the_engine(device):
    import threading

    state = await device.place(lambda n: {"count": n, "lock": threading.Lock()}, 5)

    def count(given):
        given[0]["count"] += 1
        return given[0]["count"]

    assert [await q.run(count, [state]) for q in (device.queue, device.create_queue())] == [6, 7]
    adder = await device.place(lambda given: lambda n: given["count"] + n, state)
    assert await device.queue.run(adder, 10) == 17
    assert repr(state) == f"<asyncrt.Placed <lambda>() on {device.info.name}>"
    with pytest.raises(asyncrt.ArgumentError, match="cannot be pickled"):
        pickle.dumps(state)


async def test_a_failure_is_raised_once_and_leaves_nothing(device):
    with pytest.raises(KeyError):
        await device.place(fail, KeyError("no"))
    await device.synchronize()


async def test_it_waits_for_writes_and_keeps_its_buffers(device, tmp_path):
    add, x = (await device.compile(SOURCE))["add"], await device.zeros(4, "i4", memory="host")
    device.queue.run(time.sleep, 0.1)
    device.queue.launch(add, x, 7, **FOUR)
    seen = await device.place(lambda view: on_host(view).tolist(), x)
    assert await device.queue.run(list, seen) == [7] * 4
    with pytest.raises(asyncrt.BufferInUseError, match="the placed <lambda>"):
        x.free()
    del seen
    x.free()


async def test_dropping_it_drops_the_object_once_no_run_needs_it(device, tmp_path):
    class Noted:
        def __init__(self, path):
            self.path = path

        def __del__(self):
            count_call(self.path)

    placed = await device.place(Noted, path := tmp_path / "dropped")
    device.queue.run(gate := Gate(tmp_path))
    last = device.queue.run(lambda noted: calls(noted.path), placed)
    del placed
    await until(gate.was_reached)
    gate.open()
    assert await last == []
    await until(lambda: calls(path))


async def test_a_cancelled_caller_leaves_nothing(device, tmp_path):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(device.place, gate := Gate(tmp_path))
        await until(gate.was_reached)
        tasks.cancel_scope.cancel()
    await device.synchronize()  # which does not wait for it
    gate.open()
    await until(lambda: not device.statistics().pending)
    assert not device._runtime.placements


async def test_an_array_that_a_function_keeps_stays_until_it_lets_go(device):
    kept, queue = await device.place(list), device.queue
    for value in range(3):
        given = await device.array([value], "i4", memory="host")
        await queue.run(lambda items, view: items.append(on_host(view)), kept, given)
    await queue.run(on_host, given := await device.zeros(1, "i4", memory="host"))
    del given
    assert device.statistics().live_buffers == 3
    assert await queue.run(lambda items: [int(x[0]) for x in items], kept) == [0, 1, 2]
    await queue.run(list.clear, kept)
    assert device.statistics().live_buffers == 0


@pytest.mark.isolated
@pytest.mark.parametrize("standby", [False, True])
async def test_each_engine_makes_it_once_over_the_same_memory(open_device, standby, tmp_path):
    def build(view, path):
        count_call(path)
        return {"array": on_host(view), "changes": 0}

    def change(state):
        state["array"] += 1
        state["changes"] += 1
        return int(state["array"][0]), state["changes"], os.getpid()

    async with open_device(standby=standby) as device:
        path = tmp_path / "calls"
        state = await device.place(build, await device.zeros(1, "i4", memory="host"), path)
        wrapper = await device.place(lambda inner: [inner], state)
        del state
        for turn in range(3):
            await until(lambda: not standby or device.statistics().standby_ready)
            assert len(calls(path)) == turn + 1 + standby
            seen = await device.queue.run(lambda outer: change(outer[0]), wrapper)
            assert seen == (turn + 1, 1, calls(path)[turn])
            await recover(device)
            await device.queue.run(int)


@pytest.mark.isolated
@pytest.mark.parametrize("standby", [False, True])
@pytest.mark.loops("trio")
async def test_one_that_cannot_be_made_again_fails_only_its_users(open_device, standby, tmp_path):
    def only_once(path, function, *args):
        return function(*args) if count_call(path) > 1 else None

    cases = {
        ValueError: (int, "x"),
        asyncrt.MemoryFaultError: (crash,),
        asyncrt.KernelAbortedError: (os._exit, 1),
        asyncrt.KernelTimeoutError: (time.sleep, PATIENCE),
    }
    async with open_device(standby=standby, timeout=1.5) as device:
        paths = {kind: tmp_path / kind.__name__ for kind in cases}
        placed = {kind: await device.place(only_once, paths[kind], *cases[kind]) for kind in cases}
        dependant, sound = await device.place(list, [placed[ValueError]]), await device.place(dict)
        for each in placed.values():  # the first engine still has them
            assert await device.queue.run(repr, each) == "None"
        for _ in range(2):
            await recover(device)
            for kind, each in placed.items():
                with pytest.raises(
                    asyncrt.DependencyError, match=r"only_once\(\) placed"
                ) as caught:
                    await device.queue.run(repr, each)
                assert type(caught.value.__cause__) is kind
            with pytest.raises(asyncrt.DependencyError, match="only_once"):
                await device.queue.run(repr, dependant)
            assert await device.queue.run(repr, sound) == "{}"
        assert device.statistics().recoveries == 2
        assert [len(calls(paths[kind])) for kind in cases][1:] == [2, 2, 2]
