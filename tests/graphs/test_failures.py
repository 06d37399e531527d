"""A replay fails as one launch does, and says which step it was."""

import sys

import pytest

import asyncrt
from asyncrt.testing import inject_fault

from .kit import ONE, set_up, value


@pytest.mark.both_paths
async def test_an_assert_names_its_step_and_spoils_all_outputs(device):
    module, graph, x = await set_up(device, "checks")
    y, read = await device.zeros(1, "i4"), await device.zeros(1, "i4")
    graph.copy(y, read)
    for index in range(1, 100):
        _, line = graph.launch(module["check"], x, index != 57, **ONE), sys._getframe().f_lineno
    replay, launched = device.queue.replay(graph), sys._getframe().f_lineno
    for spoiled in x, y:
        with pytest.raises(asyncrt.DependencyError):
            await value(spoiled)
    assert await value(read) == 0
    with pytest.raises(asyncrt.KernelAssertionError, match=r"check failed assert\(ok\)") as caught:
        await replay
    error = caught.value
    assert (error.kernel, error.launched_at) == ("check", f"{__file__}:{launched}")
    assert f"recorded at {__file__}:{line}" in str(error) and "of graph 'checks'" in str(error)
    assert error.steps == [57]
    assert await value(x) == 98  # as in a kernel, the rest went on


async def test_a_spoiled_input_stops_it(device):
    module, graph, x = await set_up(device)
    graph.launch(module["append"], x, 1, **ONE)
    failed = device.queue.launch(module["check"], x, 0, **ONE)
    with pytest.raises(asyncrt.DependencyError, match="the replay of graph 'graph-1'"):
        await device.queue.replay(graph)
    with pytest.raises(asyncrt.KernelAssertionError) as caught:
        await failed
    assert caught.value.steps is None


async def test_a_hostcall_that_raises(device):
    module, graph, x = await set_up(device, hostcalls={"next": lambda n: 1 // n})
    graph.fill(x, 0)
    graph.launch(module["ask"], x, **ONE)
    with pytest.raises(asyncrt.HostcallError, match="ZeroDivisionError") as caught:
        await device.queue.replay(graph)
    assert caught.value.steps == [1]


@pytest.mark.options(checked=True)
async def test_a_broken_guard_names_the_steps_that_write_there(device):
    module, graph, x = await set_up(device)
    graph.launch(module["poke"], await device.zeros(1, "i4"), 0, **ONE)
    graph.launch(module["poke"], x, 1, **ONE)
    with pytest.raises(asyncrt.MemoryFaultError, match="poke wrote past the end") as caught:
        await device.queue.replay(graph)
    assert caught.value.steps == [1]


@pytest.mark.options(checked=True)
async def test_the_guards_of_all_its_buffers_are_checked(device):
    module, graph, _ = await set_up(device)
    buffers = [await device.zeros(1, "i4") for _ in range(100)]
    steps = [graph.launch(module["poke"], each, 0, **ONE) for each in buffers]
    await device.queue.replay(graph)
    steps[-1].update(buffers[-1], 1)
    with pytest.raises(asyncrt.MemoryFaultError, match="poke wrote past the end") as caught:
        await device.queue.replay(graph)
    assert caught.value.steps == [99]
    await device.queue.launch(module["poke"], buffers[-1], 0, **ONE)


async def test_the_count_is_of_all_steps_and_says_so(device):
    module, graph, x = await set_up(device)
    for threads in 1, 8:
        graph.launch(module["check"], x, 0, grid=1, block=threads)
    with pytest.raises(asyncrt.KernelAssertionError, match=r"8 other threads, .* later") as caught:
        await device.queue.replay(graph)
    assert (caught.value.steps, caught.value.count) == ([0], 9)


async def test_cancelling_reaches_a_running_step(device):
    module, graph, _ = await set_up(device)
    started = device.create_signal()
    graph.launch(module["hold"], started, device.create_signal(), **ONE)
    replay = device.queue.replay(graph)
    await started.reaches(1)
    replay.cancel()
    with pytest.raises(asyncrt.OperationCancelledError):
        await replay


async def test_an_injected_fault_reaches_a_replay(device):
    module, graph, x = await set_up(device)
    graph.launch(module["append"], x, 1, **ONE)
    graph.launch(module["check"], x, 1, **ONE)
    await device.queue.replay(graph)
    with inject_fault(module["check"], asyncrt.KernelRaisedError):
        replay = device.queue.replay(graph)
    with pytest.raises(asyncrt.KernelRaisedError, match="inject_fault") as caught:
        await replay
    assert (caught.value.kernel, caught.value.steps) == ("check", [1])
    device.queue.replay(graph)
    assert await value(x) == 22


@pytest.mark.isolated
async def test_a_fault_narrows_the_steps_and_the_graph_stays_valid(device):
    module, graph, x = await set_up(device)
    graph.fill(module.variable("offset", "i4"), 7)
    await device.queue.replay(graph)
    graph = device.create_graph()
    graph.launch(module["add_offset"], x, **ONE)
    bad = graph.launch(module["poke"], None, 0, **ONE)
    graph.launch(module["append"], x, 1, **ONE)
    with pytest.raises(asyncrt.MemoryFaultError) as caught:
        await device.queue.replay(graph)
    error = caught.value
    if device.info.backend == "rocm":
        assert (error.steps, error.kernel) == ([0, 1, 2], None)
        assert error.suspects == ["add_offset", "poke", "append"]
    else:
        assert (error.steps, error.kernel, error.suspects) == ([1], "poke", ["poke"])
        assert "x[i] = 1" in str(error)
    bad.update(x, 0)
    device.queue.replay(graph)
    graph.launch(module["add_offset"], x, **ONE)
    device.queue.replay(graph)
    assert await value(x) == 18


@pytest.mark.isolated
async def test_a_timeout_is_for_the_whole_replay(device):
    module, graph, x = await set_up(device)
    graph.launch(module["append"], x, 1, **ONE)
    graph.launch(module["endless"], **ONE)
    with pytest.raises(asyncrt.KernelTimeoutError) as caught:
        await device.queue.replay(graph, timeout=0.2)
    assert caught.value.steps == ([0, 1] if device.info.backend == "rocm" else [1])


@pytest.mark.isolated
@pytest.mark.options(locate_faults=False)
@pytest.mark.devices("cuda", "rocm")
async def test_a_timeout_with_no_evidence_may_be_a_transfers(device):
    module, graph, x = await set_up(device)
    graph.launch(module["endless"], **ONE)
    graph.fill(x, 0)
    with pytest.raises(asyncrt.KernelTimeoutError, match="step 1, fill") as caught:
        await device.queue.replay(graph, timeout=0.2)
    assert (caught.value.steps, caught.value.kernel) == ([0, 1], None)
    assert caught.value.suspects == ["endless"]


@pytest.mark.isolated
async def test_pending_and_idempotent_replays_go_on_after_a_recovery(device):
    module, graph, x = await set_up(device)
    started, gate, later = device.create_signal(), device.create_signal(), device.create_graph()
    graph.fill(x, 1)
    graph.launch(module["hold"], started, gate, **ONE)
    graph.launch(module["append"], x, 2, **ONE)
    later.launch(module["append"], x, 3, **ONE)
    device.queue.replay(graph, idempotent=True)
    device.queue.replay(later)
    await started.reaches(1)
    with pytest.raises(asyncrt.MemoryFaultError):
        await device.create_queue().launch(module["poke"], None, 0, **ONE)
    gate.set(1)
    assert await value(x) == 123
