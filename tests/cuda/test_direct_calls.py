"""Kernels called on another library's streams and in its graphs, with a toy for that library."""

import contextlib
import gc
import itertools
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import asyncrt
from asyncrt import blocking

from . import toy_library as toy
from .standin import KERNELS, reading

ONE = {"grid": 1, "block": 1}
# These open a blocking device themselves, so one loop is enough.
one_loop = pytest.mark.loops("trio")


def until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@one_loop
async def test_a_call_is_in_its_streams_order(driver):
    with blocking.open_device("cuda") as device:
        count, side = device.compile(KERNELS)["count"], toy.Stream()
        for kind in toy.FastArray, toy.FastArray, toy.Array:
            n = kind.of([0], "i4")
            with side, side.held():
                n.fill(10)
                launch = count(n, **ONE, **({"stream": side} if kind is toy.Array else {}))
                assert not launch.done
            launch.result()
            assert (n.tolist(), launch.kernel) == ([11], count)
        fast = toy.FastArray.of([0], "i4")
        count(fast, **ONE).result()
        count(fast, threads=0).result()
        assert (fast.tolist(), fast.dlpack_calls) == ([1], 1)  # the empty grid took Python
        assert device.statistics().pending == 0


@one_loop
async def test_what_a_call_uses_lives_until_it_ends(driver):
    with blocking.open_device("cuda") as device:
        count, side = device.compile(KERNELS)["count"], toy.Stream()
        for _ in range(2):  # through Python, and then through C
            array, buffer = toy.FastArray.of([0], "i4"), device.zeros(1, "i4")
            memory = weakref.ref(array.memory)
            with side.held():
                count(array, **ONE, stream=side)
                count(buffer, **ONE, stream=side)
                del array
                assert memory()
                with pytest.raises(asyncrt.BufferInUseError):
                    buffer.free()
            device.synchronize()
            assert (memory(), list(device.queue.read(buffer).result())) == (None, [1])


async def test_the_next_call_raises_a_failure_and_launches_nothing(driver):
    async with asyncrt.open_device("cuda") as device:
        checked, n = (await device.compile(KERNELS))["checked_count"], toy.FastArray.of([0], "i4")

        def fail_and_go_on():
            checked(n, 0, **ONE)
            toy.default_stream.synchronize()
            with toy.Stream(), pytest.raises(asyncrt.KernelAssertionError) as caught:
                checked(n, 1, **ONE)
            assert caught.value.launched_at.startswith(__file__)
            checked(n, 1, **ONE)

        fail_and_go_on()
        await anyio.to_thread.run_sync(fail_and_go_on)
        with pytest.raises(asyncrt.KernelAssertionError):
            await checked(n, 0, **ONE)
        checked(n, 0, **ONE)
        with pytest.raises(asyncrt.KernelAssertionError):
            await device.synchronize()
        await checked(n, 1, **ONE)
        assert n.tolist() == [3]


@pytest.mark.loops("trio", "asyncio")  # nothing keeps a blocking device from seeing the failure
async def test_a_thread_calls_while_the_loop_waits_for_it(driver):
    """As PyTorch's thread for `backward` does. More calls than a lane holds follow a failure."""
    async with asyncrt.open_device("cuda") as device:
        checked, n = (await device.compile(KERNELS))["checked_count"], toy.FastArray.of([0], "i4")
        with ThreadPoolExecutor(1) as thread:
            thread.submit(lambda: [checked(n, i, **ONE) for i in range(1200)]).result()
        assert n.tolist() == [1199]
        with pytest.raises(asyncrt.KernelAssertionError):
            checked(n, 1, **ONE)


@one_loop
async def test_eight_threads_call_on_one_stream_and_on_their_own(driver):
    with blocking.open_device("cuda") as device:
        checked, shared = device.compile(KERNELS)["checked_count"], toy.FastArray.of([0], "i4")

        def work(stream):
            with stream:
                own = toy.FastArray.of([0], "i4")
                for _ in range(200):
                    checked(own, 1, **ONE)
                    checked(shared, 1, **ONE, stream=toy.default_stream)
                return own.tolist()

        with ThreadPoolExecutor(8) as threads:
            streams = [toy.Stream() for _ in range(8)]
            assert list(threads.map(work, streams)) == [[200]] * 8
        device.synchronize()
        assert (shared.tolist(), device.statistics().completed) == ([1600], 3200)


async def test_one_thread_polls_while_another_opens_lanes(driver):
    """A stream that is held up keeps its lane, so each of these needs a new one. On a blocking
    device the lock would keep the two threads apart."""
    async with asyncrt.open_device("cuda") as device:
        count = (await device.compile(KERNELS))["count"]
        streams = [toy.Stream() for _ in range(24)]
        arrays = [toy.FastArray.of([0], "i4") for _ in streams]

        def call_the_others():
            for n, stream in zip(arrays[1:], streams[1:], strict=True):
                count(n, **ONE, stream=stream)
            held.close()

        with contextlib.ExitStack() as held, ThreadPoolExecutor(1) as thread:
            held.enter_context(streams[0].held())
            for stream in streams[1:]:
                stream.wait_for(streams[0])
            first = count(arrays[0], **ONE, stream=streams[0])
            sys.setswitchinterval(1e-6)
            called = thread.submit(call_the_others)
            while not first.done:
                pass
            called.result()
        await device.synchronize()
        assert [n.tolist() for n in arrays] == [[1]] * len(streams)


@one_loop
async def test_one_thread_waits_for_calls_that_another_retires(driver):
    with blocking.open_device("cuda") as device:
        nap = device.compile(KERNELS)["nap"]

        def work(waits):
            for _ in range(300):
                launch = nap(20_000, **ONE, stream=toy.default_stream)
                launch.result() if waits else toy.default_stream.synchronize()

        sys.setswitchinterval(1e-6)
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(work, (True, False, False)))
        device.synchronize()
        assert device.statistics().completed == 900


@contextlib.contextmanager
def opened_on(owner):
    """A device's kernels, and a function with which any thread can close it."""
    if owner == "blocking":
        with blocking.open_device("cuda") as device:
            yield device.compile(KERNELS), device.close
        return
    with anyio.from_thread.start_blocking_portal(owner) as portal, contextlib.ExitStack() as stack:
        device = stack.enter_context(portal.wrap_async_context_manager(asyncrt.open_device("cuda")))
        yield portal.call(device.compile, KERNELS), stack.close


def close_at_every_point(owner, captured):
    """Returns the numbers of times that the kernel ran."""

    def close_meanwhile(frame, event, argument):
        is_ours = frame.f_code.co_filename.endswith(files)
        if is_ours and event in ("call", "return") and next(events) == point:
            closer.start()
            closer.join(0.2)  # longer only if it has to wait for this thread

    files = "/direct_calls.py", "/captures.py", "/scheduler.py", "/control.py"
    outcomes, profiler = set(), sys.getprofile()
    for point in itertools.count():  # noqa: B007, since `close_meanwhile` reads it
        with opened_on(owner) as (kernels, close):
            checked, n = kernels["checked_count"], toy.FastArray.of([0], "i4")
            events, closer = itertools.count(), threading.Thread(target=close)
            with toy.Graph() if captured else contextlib.nullcontext() as graph:
                sys.setprofile(close_meanwhile)
                try:
                    checked(n, 1, **ONE)
                    runs = 1
                except asyncrt.ClosedError:
                    runs = 0
                finally:
                    sys.setprofile(profiler)
            if graph:  # which may have recorded a call that then raised
                graph.replay()
                assert n.tolist() in ([runs], [1])
                graph.destroy()
            else:
                assert n.tolist() == [runs]
            outcomes.add(runs)
            if not closer.ident:
                break
            closer.join()
    return outcomes


@one_loop
@pytest.mark.parametrize("owner", ["blocking", "trio", "asyncio"])
@pytest.mark.parametrize("captured", [False, True])
async def test_a_device_may_close_at_any_point_of_another_threads_call(driver, captured, owner):
    assert await anyio.to_thread.run_sync(close_at_every_point, owner, captured) == {0, 1}


@one_loop
@pytest.mark.parametrize("captured", [False, True])
async def test_a_finalizer_may_free_a_buffer_while_another_thread_closes(driver, captured):
    """The garbage collector can run one at any point, such as while a call opens a lane."""

    def free_meanwhile(frame, event, argument):
        code = frame.f_code
        if event == "call" and code.co_qualname == "Control.open_lane" and not closer.ident:
            closer.start()
            closer.join(0.2)
            garbage.free()
            live.append(device.statistics().live_buffers)

    with blocking.open_device("cuda") as device:
        checked, n = device.compile(KERNELS)["checked_count"], toy.FastArray.of([0], "i4")
        garbage, closer = device.zeros(1, "i4"), threading.Thread(target=device.close)
        live, profiler = [device.statistics().live_buffers], sys.getprofile()
        with toy.Graph() if captured else contextlib.nullcontext() as graph:
            sys.setprofile(free_meanwhile)
            try:
                with contextlib.suppress(asyncrt.ClosedError):
                    checked(n, 1, **ONE)
            finally:
                sys.setprofile(profiler)
        closer.join()
        if graph:
            graph.destroy()
        assert live == [1, 0]


@one_loop
async def test_a_failure_spoils_a_buffer_until_a_call_has_raised_it(driver):
    with blocking.open_device("cuda") as device:
        checked, buffer = device.compile(KERNELS)["checked_count"], device.zeros(1, "i4")
        checked(buffer, 0, **ONE)
        toy.default_stream.synchronize()
        with pytest.raises(asyncrt.KernelAssertionError):
            checked(buffer, 1, **ONE)
        after = checked(buffer, 1, **ONE)
        assert list(device.queue.read(buffer, after=after).result()) == [1]
        device.queue.launch(checked, buffer, 0, **ONE)
        with pytest.raises(asyncrt.KernelAssertionError):
            device.synchronize()
        with pytest.raises(asyncrt.DependencyError):
            checked(buffer, 1, **ONE)


@one_loop
async def test_a_call_takes_signals_and_can_be_cancelled(driver):
    with blocking.open_device("cuda") as device:
        hold = device.compile(KERNELS)["hold"]
        started, gate = device.create_signal(), device.create_signal()
        launch = hold(started, gate, **ONE, stream=toy.Stream())
        started.reaches(1).result(5)
        launch.cancel()
        with pytest.raises(asyncrt.OperationCancelledError):
            launch.result(5)


@one_loop
async def test_a_hardware_fault_in_a_call_loses_the_device(driver):
    with blocking.open_device("cuda") as device:
        store = device.compile(KERNELS)["store"]
        with pytest.raises(asyncrt.MemoryFaultError, match="another library's kernel"):
            store(None, 0, **ONE).result(10)
        with pytest.raises(asyncrt.DeviceLostError):
            store(None, 0, **ONE)


@one_loop
async def test_replays_fail_print_and_keep_what_they_use(driver):
    with blocking.open_device("cuda", echo=False) as device:
        module, n = device.compile(KERNELS), toy.FastArray.of([0], "i4")
        buffer, lanes = device.zeros(1, "i4"), device._runtime.scheduler
        with toy.Graph() as good:
            assert module["checked_count"](n, 1, **ONE).done
            module["count"](buffer, **ONE, stream=good.stream)
            module["say"](7, **ONE, stream=good.stream)
        with toy.Graph() as bad:
            module["checked_count"](n, 0, **ONE)
        with pytest.raises(asyncrt.BufferInUseError, match="captured graph"):
            buffer.free()
        with pytest.raises(asyncrt.BufferInUseError, match="captured graph"):
            module.reset()
        count, faults, open_lanes = module["count"], device.faults(), len(lanes.lanes)
        for _ in range(3):
            good.replay()
            bad.replay()
            toy.default_stream.synchronize()
            with pytest.raises(asyncrt.KernelAssertionError, match="replay") as caught:
                count(n, **ONE)
            assert caught.value.kernel == next(faults).kernel == "checked_count"
        bad.replay()
        with pytest.raises(asyncrt.KernelAssertionError):
            device.synchronize()
        assert (n.tolist(), list(device.queue.read(buffer).result())) == ([3], [3])
        good.destroy()
        bad.destroy()
        until(lambda: len(lanes.lanes) == open_lanes - 4)
        buffer.free()
    assert driver == "gpu" or reading("live_user_objects") == 0


@one_loop
async def test_a_graph_outlives_its_device(driver):
    n = toy.FastArray.of([0], "i4")
    with blocking.open_device("cuda") as device:
        module = device.compile(KERNELS)
        with toy.Graph() as graph:
            module["checked_count"](n, 1, **ONE)
            module["say"](1, **ONE, stream=graph.stream)
    del module, device
    gc.collect()
    graph.replay()
    assert n.tolist() == [1]


async def test_a_capture_in_another_thread_and_the_device_leave_each_other_alone(driver):
    async with asyncrt.open_device("cuda") as device:
        n, other = toy.FastArray.of([0], "i4"), toy.FastArray.of([0], "i4")
        began, may_end, graph = threading.Event(), threading.Event(), toy.Graph()

        def capture():
            with graph:
                n.fill(5)
                began.set()
                may_end.wait(20)

        with ThreadPoolExecutor(1) as thread:
            captured = thread.submit(capture)
            began.wait()
            module, large = await device.compile(KERNELS), await device.empty(80 << 20, "u1")
            await device.queue.launch(module["nap"], 60_000_000, **ONE)
            for _ in range(2):
                await device.queue.launch(module["count"], other, **ONE)
                await module["count"](other, **ONE)
            toy.Array.from_dlpack(large)
            large.free()
            while device._runtime.device_pool.held_bytes > 64 << 20:
                await anyio.sleep(0.01)
            may_end.set()
            captured.result()
        graph.replay()
        assert (n.tolist(), other.tolist()) == ([5], [4])


async def test_a_queue_refuses_an_array_whose_stream_is_being_captured(driver):
    async with asyncrt.open_device("cuda") as device:
        count, n = (await device.compile(KERNELS))["count"], toy.FastArray.of([0], "i4")
        with toy.Graph() as graph:
            for _ in range(2):
                with pytest.raises(asyncrt.ArgumentError, match=r"'n'.*being captured"):
                    device.queue.launch(count, n, **ONE)
            n.fill(3)
        graph.replay()
        assert n.tolist() == [3]


@one_loop
async def test_no_failure_is_lost_between_a_caller_and_the_runtimes_thread(driver):
    """The caller may find a kernel finished while the other thread is reading its message."""
    sys.setswitchinterval(1e-6)
    with blocking.open_device("cuda") as device:
        checked, n = device.compile(KERNELS)["checked_count"], toy.FastArray.of([0], "i4")
        faults, failing = device.faults(), 0
        for turn in range(3000):
            with contextlib.suppress(asyncrt.KernelAssertionError):
                checked(n, turn % 20, **ONE)
                failing += turn % 20 == 0
        with contextlib.suppress(asyncrt.KernelAssertionError):
            device.synchronize()
    assert len(list(faults)) == device.statistics().failed == failing > 0


@one_loop
async def test_a_call_follows_the_producer_of_a_borrowed_buffer(driver):
    with blocking.open_device("cuda") as device:
        count, n = device.compile(KERNELS)["count"], toy.FastArray.of([0], "i4")
        with (side := toy.Stream()).held():
            with side:
                n.fill(10)
                borrowed = device.from_dlpack(n)
            with pytest.raises(TimeoutError):
                count(borrowed, **ONE).result(0.02)
        assert n.tolist() == [11]


@one_loop
async def test_a_call_that_runs_nothing_gives_its_signals_back(driver):
    with blocking.open_device("cuda") as device:
        hold, gate = device.compile(KERNELS)["hold"], device.create_signal()
        assert hold(gate, gate, threads=0).done
        until(lambda: not gate._cell.launches)


@one_loop
async def test_the_next_call_reports_a_fault_before_the_loss(driver):
    with blocking.open_device("cuda") as device:
        module = device.compile(KERNELS)
        with pytest.raises(asyncrt.MemoryFaultError):
            module["store"](None, 0, **ONE)
            until(lambda: not module["nap"](0, **ONE))
        assert device.lost
