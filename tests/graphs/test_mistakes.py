"""What a graph refuses, at the call. It is as it was afterwards."""

import pickle

import numpy as np
import pytest

import asyncrt
from asyncrt._graph import MAX_STEPS

from .kit import ONE, set_up, value


async def test_a_refused_call_changes_nothing(device):
    module, graph, x = await set_up(device)
    append, floats, freed = (
        module["append"],
        await device.zeros(2, "f4"),
        await device.zeros(1, "i4"),
    )
    fixed, y = await device.array(np.zeros(1, "i4"), readonly=True), await device.zeros(1, "i4")
    freed.free()
    fill, launch, copy = graph.fill(x, 1), graph.launch(append, x, 2, **ONE), graph.copy(y, x)
    wrong, misshapen, closed = asyncrt.ArgumentError, asyncrt.LaunchConfigError, asyncrt.ClosedError
    for call, kind, complaint in [
        (lambda: graph.launch("append", x, 1, **ONE), wrong, "takes a kernel"),
        (lambda: graph.launch(append, x, **ONE), wrong, "takes 2 arguments"),
        (lambda: graph.launch(append, freed, 1, **ONE), closed, "was freed"),
        (lambda: graph.launch(append, x, 1, grid=1, block=5000), misshapen, "5,000"),
        (lambda: graph.copy(x, x), wrong, "overlap"),
        (lambda: graph.copy(x, freed), closed, "was freed"),
        (lambda: graph.copy(x, np.zeros(1, "i4")), wrong, "NumPy array"),
        (lambda: graph.fill(fixed, 1), wrong, "cannot be written to"),
        (lambda: graph.fill(x, 0.5), wrong, "got the float"),
        (lambda: launch.update(floats, 2), wrong, "holds float32"),
        (lambda: launch.update(x, 2.5), wrong, "got the float"),
        (lambda: launch.update(freed, 2), closed, "was freed"),
        (lambda: launch.update(x, 3, block=5000), misshapen, "5,000"),
        (lambda: launch.update(x, 3, grid=1, threads=1), misshapen, "either"),
        (lambda: launch.update(x, 3, timeout=1), wrong, "takes no timeout="),
        (lambda: fill.update(floats, 1), wrong, "holds float32, and the step is a fill of int32"),
        (lambda: fill.update(x), wrong, "takes buffer and value"),
        (lambda: fill.update(x, 1, grid=1), wrong, "takes no grid="),
        (lambda: copy.update(floats[:1], floats[1:]), wrong, "is a copy of int32"),
        (lambda: device.queue.replay(launch), wrong, "takes a graph"),
        (lambda: device.queue.replay(graph, timeout=-1), misshapen, "timeout"),
        (lambda: device.queue.replay(graph, after=x), wrong, "after= takes operations"),
        (lambda: device.queue.replay(graph, grid=1), TypeError, "grid"),
        (lambda: device.create_graph(5), wrong, "name is text"),
        (lambda: pickle.dumps(graph), wrong, "cannot be pickled"),
        (lambda: pickle.dumps(fill), wrong, "cannot be pickled"),
    ]:
        with pytest.raises(kind, match=complaint):
            call()
    launch.update(x, 2)
    device.queue.replay(graph)
    assert (len(graph), await value(y)) == (3, 12)


async def test_the_limit_on_steps(device):
    module, graph, x = await set_up(device)
    for _ in range(MAX_STEPS):
        last = graph.launch(module["add"], x, 1, 1, **ONE)
    with pytest.raises(asyncrt.LaunchConfigError, match="at most 10,000 steps") as caught:
        graph.fill(x, 0)
    assert (caught.value.value, caught.value.limit) == (MAX_STEPS + 1, MAX_STEPS)
    last.update(x, 2, 1)
    device.queue.replay(graph)
    assert await value(x) == MAX_STEPS + 1


async def test_pending_replays_of_updated_graphs_have_a_limit(device):
    source = "struct Big { int v[8000]; }; __global__ void k(int* x, Big big) { *x += big.v[0]; }"
    kernel, graph = (await device.compile(source))["k"], device.create_graph()
    x, big, gate = await device.zeros(1, "i4"), np.ones(8000, "i4"), device.create_signal()
    steps = [graph.launch(kernel, x, big, **ONE) for _ in range(1000)]
    device.queue.barrier(after=gate.reaches(1))
    for _ in range(4):
        device.queue.replay(graph)
        steps[0].update(x, big)
    with pytest.raises(asyncrt.OutOfMemoryError, match="128 MiB"):
        device.queue.replay(graph)
    gate.set(1)
    await device.synchronize()
    device.queue.replay(graph)
    assert await value(x) == 5000


async def test_it_belongs_to_one_device(open_device):
    async with open_device() as device:
        async with open_device() as other:
            module, graph, x = await set_up(other)
            step = graph.fill(x, 1)
            await other.queue.replay(graph)
            for call in (
                lambda: device.queue.replay(graph),
                lambda: device.create_graph().fill(x, 1),
                lambda: device.create_graph().launch(module["endless"], **ONE),
            ):
                with pytest.raises(asyncrt.ArgumentError, match="another open device"):
                    call()
        assert "freed" in repr(x)
        for call in lambda: step.update(x, 2), lambda: device.queue.replay(graph):
            with pytest.raises(asyncrt.ClosedError):
                call()
