"""Kernels that call Python."""

import anyio
import numpy as np
import pytest

import asyncrt

SOURCE = """
__global__ void square(long long* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = asyncrt::hostcall<long long>("ask", i);
}

__global__ void tell(int* pointer) {
    asyncrt::hostcall("ask", -1, ~0ull, 0.5f, 1e300, true, 'A', pointer,
                      "größe", (char*)0, nullptr);
}

__global__ void results(double* out) {
    out[0] = asyncrt::hostcall<signed char>("ask", 0);
    out[1] = asyncrt::hostcall<unsigned>("ask", 1);
    out[2] = asyncrt::hostcall<bool>("ask", 2);
    out[3] = asyncrt::hostcall<float>("ask", 3);
    out[4] = asyncrt::hostcall<double>("ask", 4);
    out[5] = *asyncrt::hostcall<const int*>("ask", 5);
}

__global__ void tell_text(const char* text) { asyncrt::hostcall("ask", text); }
__global__ void misspelt() { asyncrt::hostcall("aks"); }
__global__ void check(int value) { assert(value); }
__global__ void poke(int* pointer) { *pointer = 1; }
"""
ONE = {"grid": 1, "block": 1}


async def module_with(device, handler):
    return await device.compile(SOURCE, hostcalls={"ask": handler})


class Held:
    """A handler that answers only once it is released."""

    def __init__(self):
        self.entered, self.released = anyio.Event(), anyio.Event()

    async def ask(self, _):
        self.entered.set()
        await self.released.wait()
        return 5


@pytest.mark.both_paths
async def test_arguments_arrive_as_python_values(device):
    calls = []
    module = await module_with(device, lambda *arguments: calls.append(arguments))
    await device.queue.launch(module["tell"], asyncrt.Pointer(64), **ONE)
    assert repr(calls) == repr([(-1, 2**64 - 1, 0.5, 1e300, True, 65, 64, "größe", None, 0)])


@pytest.mark.both_paths
async def test_results_of_each_type(device):
    answers = [-128, 2**32 - 1, True, 0.25, 0.1, await device.array([42], "i4")]
    module = await module_with(device, answers.__getitem__)
    out = await device.zeros(6, "f8")
    await device.queue.launch(module["results"], out, **ONE)
    assert (await device.queue.read(out)).tolist() == [*answers[:5], 42]


def plain_square(i):
    return i * i


async def async_square(i):
    await anyio.lowlevel.checkpoint()
    return i * i


@pytest.mark.parametrize("handler", [plain_square, async_square])
@pytest.mark.both_paths
async def test_more_threads_than_mailboxes_each_get_their_own_answer(device, handler):
    module = await module_with(device, handler)
    out = await device.zeros(5120, "i8")
    await device.queue.launch(module["square"], out, threads=5120)
    assert np.array_equal(await device.queue.read(out), np.arange(5120) ** 2)


@pytest.mark.both_paths
async def test_a_handler_that_raises_ends_its_thread_and_fails_the_launch(device):
    module = await module_with(device, lambda i: 100 // (i - 3))
    out = await device.zeros(8, "i8")
    with pytest.raises(asyncrt.HostcallError) as caught:
        await device.queue.launch(module["square"], out, grid=1, block=8)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert caught.value.thread == (3, 0, 0)
    assert (await device.queue.read(out)).tolist() == [-34, -50, -100, 0, 100, 50, 33, 25]


async def test_a_result_of_the_wrong_type_fails_the_launch(device):
    module = await module_with(device, lambda i: 1.5)
    with pytest.raises(asyncrt.HostcallError) as caught:
        await device.queue.launch(module["square"], await device.zeros(1, "i8"), **ONE)
    assert "returned float, but the kernel expects int64_t" in str(caught.value.__cause__)


async def test_a_name_without_a_handler_fails_the_launch(device):
    module = await module_with(device, print)
    with pytest.raises(asyncrt.HostcallError, match="aks"):
        await device.queue.launch(module["misspelt"], **ONE)


async def test_a_string_is_sent_whole_or_not_at_all(device):
    lengths = []
    module = await module_with(device, lambda text: lengths.append(len(text)))
    text = await device.array(np.frombuffer(b"x" * 70_000 + b"\0", "i1"))
    await device.queue.launch(module["tell_text"], text[5000:], **ONE)
    with pytest.raises(asyncrt.KernelAssertionError, match="64 KiB"):
        await device.queue.launch(module["tell_text"], text, **ONE)
    assert lengths == [65_000]


async def test_a_hostcall_is_answered_while_another_task_compiles_loads_and_frees(device):
    finished = anyio.Event()
    calls = 0

    def ask(i):
        nonlocal calls
        calls += 1
        return i

    module = await module_with(device, ask)
    out = await device.zeros(64, "i8")

    async def disturb():
        (await device.empty(32 << 20, "u1")).free()
        other = await device.compile("__global__ void other(int* p) { *p = 1; }")
        await device.create_queue().launch(other["other"], await device.empty(1, "i4"), **ONE)
        finished.set()

    launches = 0
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(disturb)
        while not finished.is_set():
            await device.queue.launch(module["square"], out, grid=1, block=64)
            launches += 1
    assert calls == 64 * launches > 0


async def test_a_slow_handler_delays_no_other_completion_failure_or_hostcall(device):
    held = Held()
    module, other = await module_with(device, held.ask), await module_with(device, plain_square)
    out, squares = await device.zeros(1, "i8"), await device.zeros(4, "i8")
    queue = device.create_queue()
    slow = device.queue.launch(module["square"], out, **ONE)
    await held.entered.wait()
    await queue.launch(other["square"], squares, grid=1, block=4)
    with pytest.raises(asyncrt.KernelAssertionError):
        await queue.launch(module["check"], 0, **ONE)
    assert not slow.done
    held.released.set()
    await slow
    assert await device.queue.read(out) == [5]


@pytest.mark.isolated
async def test_a_slow_handler_delays_no_fault(device):
    held = Held()
    module = await module_with(device, held.ask)
    out, queue = await device.zeros(1, "i8"), device.create_queue()
    slow = device.queue.launch(module["square"], out, **ONE)
    await held.entered.wait()
    with pytest.raises(asyncrt.MemoryFaultError):
        await queue.launch(module["poke"], None, **ONE)
    with pytest.raises((asyncrt.KernelAbortedError, asyncrt.MemoryFaultError)):
        await slow
    held.released.set()
    await device.queue.launch(module["square"], out, **ONE)
    assert await device.queue.read(out) == [5]
