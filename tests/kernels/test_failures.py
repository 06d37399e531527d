"""assert, raise, exit and cancellation: each belongs to one launch, and harms no other."""

import anyio
import numpy as np
import pytest

import asyncrt

SOURCE = """
#include <assert.h>

__device__ __noinline__ void check_deep(int value) { assert(value >= 0); }
__device__ __noinline__ void raise_deep(int value) {
    if (value < 0) asyncrt::raise(-7, "%s is %d, not %.1f", "größe", value, 0.5f);
}
__device__ __noinline__ void exit_if(bool leaving) { if (leaving) asyncrt::exit(); }
__host__ __device__ constexpr int halved(int even) { return assert(even % 2 == 0), even / 2; }
static_assert(halved(4) == 2, "");

__device__ bool is_chosen() {
    return blockIdx.x == 2 && blockIdx.y == 1 && blockIdx.z == 3 &&
           threadIdx.x == 5 && threadIdx.y == 2 && threadIdx.z == 1;
}

__global__ void one_asserts() { check_deep(is_chosen() ? -1 : 0); }
__global__ void one_raises() { raise_deep(is_chosen() ? -1 : 0); }
__global__ void halve(int* out, int even) { *out = halved(even); }
__global__ void check(int value) { assert(value >= 0); }
__global__ void raise_code(int code) { asyncrt::raise(code); }
__global__ void every_third() { assert((blockIdx.x * blockDim.x + threadIdx.x) % 3); }

__global__ void assert_and_raise() {
    if (threadIdx.x == 0) asyncrt::raise(1, "the lesser failure");
    assert(threadIdx.x != 1);
}

__global__ void survivors(int* out, bool failing) {
    __shared__ int shared[64];
    if (failing) assert(threadIdx.x % 4 != 1);
    exit_if(threadIdx.x % 4 == 1);
    shared[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = shared[threadIdx.x ^ 32];
}

__global__ void overlap(asyncrt::signal running, int all, int* seen, int value) {
    running.add();
    for (auto start = asyncrt::now(); running.value() < all && asyncrt::now() - start < 3e9;) {
        asyncrt::sleep(100000);
    }
    *seen = running.value();
    assert(value >= 0);
}

__global__ void until_cancelled(asyncrt::signal running, int* out, bool failing) {
    running.add();
    for (auto start = asyncrt::now(); asyncrt::now() - start < 20e9; asyncrt::sleep(10000)) {
        if (asyncrt::cancelled()) {
            *out = 1;
            assert(!failing);
            return;
        }
    }
}

__global__ void heedless(asyncrt::signal running, asyncrt::signal gate, int* out) {
    running.add();
    for (auto start = asyncrt::now(); !gate.value() && asyncrt::now() - start < 20e9;) {
        asyncrt::sleep(10000);
    }
    *out = 1;
}
"""
GEOMETRY = {"grid": (3, 2, 4), "block": (8, 4, 2)}
ONE = {"grid": 1, "block": 1}


def line_of(text):
    return next(n for n, line in enumerate(SOURCE.splitlines(), 1) if text in line)


@pytest.mark.both_paths
async def test_an_assert_in_a_called_function_names_its_place_and_thread(device):
    module = await device.compile(SOURCE, name="größe checks.cu")
    with pytest.raises(asyncrt.KernelAssertionError, match="value >= 0") as caught:
        await device.queue.launch(module["one_asserts"], **GEOMETRY)
    error = caught.value
    assert (error.expression, error.file) == ("value >= 0", "größe checks.cu")
    assert (error.kernel, error.line) == ("one_asserts", line_of("void check_deep"))
    assert (error.block, error.thread, error.count) == ((2, 1, 3), (5, 2, 1), 1)

    out = await device.zeros(1, "i4")
    await device.queue.launch(module["halve"], out, 8, **ONE)
    assert await device.queue.read(out) == [4]
    assert device.statistics().recoveries == 0


@pytest.mark.both_paths
async def test_raise_carries_its_code_message_and_thread(device):
    module = await device.compile(SOURCE)
    with pytest.raises(asyncrt.KernelRaisedError) as caught:
        await device.queue.launch(module["one_raises"], **GEOMETRY)
    error = caught.value
    assert (error.code, error.message) == (-7, "größe is -1, not 0.5")
    assert (error.block, error.thread, error.count) == ((2, 1, 3), (5, 2, 1), 1)

    with pytest.raises(asyncrt.KernelRaisedError) as caught:
        await device.queue.launch(module["raise_code"], 3, grid=3, block=50)
    assert (caught.value.code, caught.value.message, caught.value.count) == (3, "", 150)


async def test_assert_is_an_expression_and_honours_ndebug(device):
    out = await device.zeros(1, "i4")
    with pytest.raises(asyncrt.KernelAssertionError, match="even % 2 == 0"):
        await device.queue.launch((await device.compile(SOURCE))["halve"], out, 7, **ONE)
    unchecked = await device.compile(SOURCE, defines={"NDEBUG": "1"})
    await device.queue.launch(unchecked["halve"], out, 7, **ONE)
    assert await device.queue.read(out) == [3]


@pytest.mark.parametrize("shared_bytes", [1, 1000, 1024, 40000])
@pytest.mark.both_paths
async def test_dynamic_shared_memory_does_not_confuse_whose_failure_it_is(device, shared_bytes):
    check = (await device.compile(SOURCE))["check"]
    with pytest.raises(asyncrt.KernelAssertionError):
        await device.create_queue().launch(check, -1, shared_bytes=shared_bytes, **ONE)
    await device.queue.launch(check, 1, **ONE)


@pytest.mark.both_paths
async def test_threads_that_end_early_leave_the_others_to_finish(device):
    survivors = (await device.compile(SOURCE))["survivors"]
    expected = [0 if i % 4 == 1 else i ^ 32 for i in range(64)]
    out = await device.zeros((2, 64), "i4")
    await device.queue.launch(survivors, out[0], False, grid=1, block=64)
    with pytest.raises(asyncrt.KernelAssertionError) as caught:
        await device.queue.launch(survivors, out[1], True, grid=1, block=64)
    assert caught.value.count == 16
    assert (await device.queue.read(out)).tolist() == [expected, expected]


@pytest.mark.both_paths
async def test_the_same_kernel_on_eight_queues_fails_on_only_one(device):
    overlap = (await device.compile(SOURCE))["overlap"]
    running, seen = device.create_signal(), await device.zeros(8, "i4")
    launches = [
        device.create_queue(f"q{i}").launch(overlap, running, 8, seen[i : i + 1], -(i == 5), **ONE)
        for i in range(8)
    ]
    with pytest.raises(asyncrt.KernelAssertionError) as caught:
        await launches.pop(5)
    assert (caught.value.queue, caught.value.count) == ("q5", 1)
    for launch in launches:
        await launch
    assert min(await device.queue.read(seen)) > 1  # they did run side by side


async def test_of_256_tasks_on_one_queue_only_the_guilty_one_fails(device):
    halve = (await device.compile(SOURCE))["halve"]
    out = await device.zeros(256, "i4")
    failed = []

    async def task(i):
        try:
            await device.queue.launch(halve, out[i : i + 1], 2 * i + (i == 100), **ONE)
        except asyncrt.KernelAssertionError:
            failed.append(i)

    async with anyio.create_task_group() as tasks:
        for i in range(256):
            tasks.start_soon(task, i)
    assert failed == [100]
    assert (await device.queue.read(out)).tolist() == [i * (i != 100) for i in range(256)]


@pytest.mark.loops("trio")
async def test_a_million_failing_threads_give_one_error_with_their_count(device):
    every_third = (await device.compile(SOURCE))["every_third"]
    with pytest.raises(asyncrt.KernelAssertionError) as caught:
        await device.queue.launch(every_third, grid=12000, block=250)
    assert caught.value.count == 1_000_000


@pytest.mark.loops("trio")
async def test_100_000_failing_launches_all_raise(device):
    raise_code = (await device.compile(SOURCE))["raise_code"]
    for first in range(0, 100_000, 1000):
        codes = range(first, first + 1000)
        launches = [device.queue.launch(raise_code, code, **ONE) for code in codes]
        outcomes = []
        for launch in launches:
            try:
                await launch
            except asyncrt.KernelRaisedError as error:
                outcomes.append((error.code, error.count))
        assert outcomes == [(code, 1) for code in codes]


async def test_an_assert_outranks_a_raise_which_becomes_a_note(device):
    module = await device.compile(SOURCE)
    with pytest.raises(asyncrt.KernelAssertionError) as caught:
        await device.queue.launch(module["assert_and_raise"], grid=1, block=2)
    assert "the lesser failure" in "".join(caught.value.__notes__)


@pytest.mark.parametrize(
    ("failing", "error"),
    [(False, asyncrt.OperationCancelledError), (True, asyncrt.KernelAssertionError)],
)
@pytest.mark.both_paths
async def test_a_running_kernel_sees_cancel(device, failing, error):
    module = await device.compile(SOURCE)
    running, out = device.create_signal(), await device.zeros(1, "i4")
    launch = device.queue.launch(module["until_cancelled"], running, out, failing, **ONE)
    await running.reaches(1)
    launch.cancel()
    with pytest.raises(error):
        await launch
    assert await device.queue.read(out) == [1]


async def test_cancel_is_too_late_for_a_kernel_that_never_looks(device):
    module = await device.compile(SOURCE)
    running, gate, out = device.create_signal(), device.create_signal(), await device.zeros(1, "i4")
    launch = device.queue.launch(module["heedless"], running, gate, out, **ONE)
    await running.reaches(1)
    launch.cancel()
    gate.set(1)
    await launch
    assert await device.queue.read(out) == [1]


async def test_cancel_drops_work_that_has_not_reached_the_device(device):
    halve = (await device.compile(SOURCE))["halve"]
    gate, out = device.create_signal(), await device.zeros(1, "i4")
    launch = device.queue.launch(halve, out, 8, after=gate.reaches(1), **ONE)
    launch.cancel()
    gate.set(1)
    with pytest.raises(asyncrt.OperationCancelledError):
        await launch
    assert await device.queue.read(out) == np.zeros(1)
