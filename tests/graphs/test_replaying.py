"""Graphs that succeed."""

import gc
import json
import random
from unittest import mock

import numpy as np
import pytest

import asyncrt

from .kit import ONE, set_up, value


async def test_steps_run_later_and_in_order(device):
    module, graph, x = await set_up(device, "digits")
    y = await device.zeros(1, "i4")
    await device.queue.replay(graph)  # which is empty
    steps = [graph.fill(x, 1), graph.launch(module["append"], x, 2, **ONE), graph.copy(y, x)]
    graph.launch(module["append"], x, 9, grid=0, block=1)
    graph.launch(module["append"], y, 3, **ONE)
    assert await value(x) == 0
    replay = device.queue.replay(graph)
    assert isinstance(replay, asyncrt.Operation) and "graph 'digits'" in repr(replay)
    assert await replay is None
    assert (await value(x), await value(y)) == (12, 123)
    assert ([step.index for step in steps], len(graph), graph.name) == ([0, 1, 2], 5, "digits")
    assert repr(steps[1]) == "<asyncrt.Step 1 of graph 'digits': append>"
    graph.launch(module["append"], y, 4, **ONE)
    device.queue.replay(graph)
    assert await value(y) == 1234


@pytest.mark.parametrize("mode", [{}, {"checked": True}, {"profile": True}], ids=str)
async def test_an_update_is_for_later_replays_only(open_device, mode):
    async with open_device(**mode) as device:
        module, graph, x = await set_up(device)
        step, gate = graph.launch(module["append"], x, 1, **ONE), device.create_signal()
        device.queue.replay(graph, after=gate.reaches(1))
        for digit in 2, 3:
            step.update(x, digit)
            device.queue.replay(graph)
        step.update(x, 9)
        gate.set(1)
        assert await value(x) == 123


async def test_an_update_keeps_the_options_that_it_leaves_out(device):
    module, graph, _ = await set_up(device)
    x = await device.zeros(100, "i4")
    step = graph.launch(module["add"], x, 1, 100, grid=2, block=10)
    for options in {}, {"grid": 3}, {"threads": 35}, {"block": 50}:
        step.update(x, 1, 100, **options)
        device.queue.replay(graph)
    assert (await device.queue.read(x))[::10].tolist() == [4, 4, 3, 2, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("dtype", "filler"),
    [("u1", 7), ("f2", 1.5), ("f8", 0.1), ("c16", 1 - 2j), ("i1,i2", (1, 2)), ("S5", b"abcde")],
)
async def test_a_fill_takes_any_dtype(device, dtype, filler):
    x, graph = await device.zeros(1003, dtype), device.create_graph()
    graph.fill(x[1:-1], filler)
    graph.fill(x[:0], filler)
    device.queue.replay(graph)
    expected = np.zeros(1003, dtype)
    expected[1:-1] = filler
    assert (await device.queue.read(x)).tobytes() == expected.tobytes()


async def test_two_queues_replay_it_at_once(device):
    module, graph, x = await set_up(device)
    y, started = await device.zeros(1, "i4"), [device.create_signal(), device.create_signal()]
    hold = graph.launch(module["hold"], *started, **ONE)
    append = graph.launch(module["append"], x, 1, **ONE)
    first = device.create_queue().replay(graph)
    hold.update(*started[::-1])  # so each waits for the other to have started
    append.update(y, 2)
    await device.create_queue().replay(graph)
    await first
    assert (await value(x), await value(y)) == (1, 2)


async def test_it_keeps_what_it_uses_until_its_last_replay_has_ended(device):
    module, graph, x = await set_up(device)
    started, gate, y = device.create_signal(), device.create_signal(), await device.zeros(1, "i4")
    graph.launch(module["hold"], started, gate, **ONE)
    graph.launch(module["append"], y, 5, **ONE)
    graph.copy(x, y)
    del module, y
    gc.collect()
    replay = device.queue.replay(graph)
    await started.reaches(1)
    del graph
    gc.collect()
    assert device.statistics().live_buffers == 2
    gate.set(1)
    await replay
    assert (await value(x), device.statistics().live_buffers) == (5, 1)


async def test_a_buffer_is_freed_only_once_no_step_has_it(device):
    module, graph, x = await set_up(device, "mine")
    steps = [graph.launch(module["append"], x, 1, **ONE), graph.fill(x, 1)]
    y = await device.zeros(1, "i4")
    await device.queue.replay(graph)
    for step in steps:
        with pytest.raises(asyncrt.BufferInUseError, match="graph 'mine'"):
            x.free()
        step.update(y, 2)
    x.free()
    device.queue.replay(graph)
    assert await value(y) == 2


async def test_printf_and_hostcalls(open_device, capsys):
    async with open_device() as device:
        module, graph, x = await set_up(device, hostcalls={"next": lambda n: n + 1})
        for number in 1, 2:
            graph.launch(module["say"], number, **ONE)
            graph.launch(module["ask"], x, **ONE)
        for _ in range(2):
            await device.queue.replay(graph)
        assert await value(x) == 4
    assert capsys.readouterr().out == "value 1\nvalue 2\n" * 2


async def test_a_step_keeps_its_own_copy_of_an_extent(device):
    module, graph, _ = await set_up(device)
    x, grid = await device.zeros(4, "i4"), [1]
    step = graph.launch(module["add"], x, 1, 4, grid=grid, block=iter([1]))
    for first in 1, 3:
        grid[0] = 4
        step.update(x, 1, 4)
        device.queue.replay(graph)
        assert (await device.queue.read(x))[0] == first and (await device.queue.read(x))[3] == 0
        grid[0] = 2
        step.update(x, 1, 4, grid=grid)
        device.queue.replay(graph)


async def test_replays_with_a_signal_share_their_script(device, monkeypatch):
    module, graph, x = await set_up(device)
    started, gate, scripts = device.create_signal(), device.create_signal(), device._runtime.scripts
    graph.launch(module["hold"], started, gate, **ONE)
    graph.launch(module["add"], x, 1, 1, **ONE)
    monkeypatch.setattr(scripts, "write", write := mock.Mock(wraps=scripts.write))
    for _ in range(5):
        device.queue.replay(graph)
    gate.set(1)
    assert (await value(x), write.call_count) == (5, 1)


async def test_each_module_has_its_own_hostcalls(device):
    first, graph, x = await set_up(device, hostcalls={"next": lambda n: n + 1})
    second, *_ = await set_up(device, hostcalls={"next": lambda n: n * 10})
    for module in first, second, first:
        graph.launch(module["ask"], x, **ONE)
    device.queue.replay(graph)
    assert await value(x) == 11


async def test_variables_are_found_again_after_a_reset(device):
    module, graph, x = await set_up(device)
    graph.fill(module.variable("offset", "i4"), 3)
    graph.launch(module["add_offset"], x, **ONE)
    fixed = device.create_graph()
    fixed.launch(module["add_offset"], x, **ONE)
    await device.queue.replay(graph)
    await device.queue.replay(fixed)
    await module.reset()
    await device.queue.replay(fixed)
    await device.queue.replay(graph)
    assert await value(x) == 12


@pytest.mark.options(profile=True)
async def test_a_replay_is_one_slice_of_a_trace(device, tmp_path):
    module, graph, x = await set_up(device, "step")
    graph.launch(module["append"], x, 1, **ONE)
    await (replay := device.queue.replay(graph))
    assert replay.timing.duration_ns >= 0
    device.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (event,) = [each for each in events if each["name"] == "graph 'step'"]
    assert __file__ in event["args"]["launched_at"]


async def test_random_updates_and_replays_agree_with_a_model(device):
    module, graph, _ = await set_up(device)
    chance, queues = random.Random(18), [device.create_queue() for _ in range(3)]
    buffers, model = [await device.zeros(8, "i4") for _ in range(4)], np.zeros((4, 8), "i4")
    steps, meanings, last = [], [], None

    def draw(kind):
        (to, source), n = chance.sample(range(4), 2), chance.randrange(9)
        if kind == "add":
            return (buffers[to], n, n), (kind, to, n, n)
        second = buffers[source][:n] if kind == "copy" else n
        return (buffers[to][:n], second), (kind, to, source if kind == "copy" else n, n)

    for _ in range(600):
        if len(steps) < 12 and (not steps or chance.random() < 0.1):
            args, meaning = draw(kind := chance.choice(["add", "add", "copy", "fill"]))
            if kind == "add":
                steps.append(graph.launch(module["add"], *args, threads=8))
            else:
                steps.append(getattr(graph, kind)(*args))
            meanings.append(meaning)
        elif chance.random() < 0.5:
            step = chance.choice(steps)
            args, meanings[step.index] = draw(meanings[step.index][0])
            step.update(*args)
        elif chance.random() < 0.1:
            queues[0].replay(graph, after=device.create_signal().reaches(1)).cancel()
            for buffer in buffers:
                buffer.accept()
        else:
            last = chance.choice(queues).replay(graph, after=last)
            for kind, to, other, n in meanings:
                added = model[to, :n] * (kind == "add")
                model[to, :n] = model[other, :n] if kind == "copy" else added + other
    await last
    assert [(await device.queue.read(each)).tolist() for each in buffers] == model.tolist()
