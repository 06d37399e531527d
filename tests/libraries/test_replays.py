"""Other libraries' arrays in a graph's steps."""

import gc

import pytest

import asyncrt

from .kit import KERNELS

pytestmark = pytest.mark.devices("cpu", "cuda")


async def test_a_replay_reads_arrays_as_their_stream_leaves_them(device, library):
    module, graph = await device.compile(KERNELS), device.create_graph()
    x, y, z = (library.zeros(4) for _ in range(3))
    graph.launch(module["add_one"], x, y, 4, threads=4)
    graph.copy(z, y)
    graph.fill(y[:2], 9)
    for value in 1, 5:
        with library.on_side_stream():
            library.slowly_fill(x, value)
            replay = device.queue.replay(graph)
        await replay
        assert (y.tolist(), z.tolist()) == ([9, 9, value + 1, value + 1], [value + 1] * 4)


async def test_a_graph_keeps_its_arrays_and_an_update_swaps_them(device, library):
    module, graph = await device.compile(KERNELS), device.create_graph()
    first, second = library.zeros(4), library.zeros(4)
    step = graph.launch(module["add_one"], library.array([1, 2, 3, 4]), first, 4, threads=4)
    gc.collect()
    others = [library.array([-1] * 4) for _ in range(8)]  # one would take its place
    device.queue.replay(graph)
    step.update(first, second, 4)
    await device.queue.replay(graph)
    assert (first.tolist(), second.tolist()) == ([2, 3, 4, 5], [3, 4, 5, 6])
    assert {each for other in others for each in other.tolist()} == {-1}


async def test_a_failed_replay_spoils_the_arrays_that_it_writes(device, library):
    module, graph = await device.compile(KERNELS), device.create_graph()
    x, y = library.zeros(4), library.zeros(4)
    graph.launch(module["copy_positive"], x, y, grid=1, block=4)
    replay = device.queue.replay(graph)
    with pytest.raises(asyncrt.DependencyError):
        await device.queue.launch(module["add_one"], y, x, 4, threads=4)
    with pytest.raises(asyncrt.KernelAssertionError) as caught:
        await replay
    assert caught.value.steps == [0]


async def test_a_tensor_that_has_moved_is_refused(device, pytorch):
    module, graph = await device.compile(KERNELS), device.create_graph()
    x, y = pytorch.zeros(4), pytorch.zeros(4)
    step = graph.launch(module["add_one"], x, y, 4, threads=4)
    await device.queue.replay(graph)
    y.resize_(1 << 20)
    with pytest.raises(asyncrt.ArgumentError, match="resized"):
        await device.queue.replay(graph)
    step.update(x, y.zero_(), 4)
    await device.queue.replay(graph)
    assert y[:5].tolist() == [1, 1, 1, 1, 0]
