"""A large transfer that has ended, however that came about, touches no memory afterwards."""

import contextlib
import shutil
import sys

import anyio
import numpy as np
import pytest

import asyncrt
from stress import processes
from stress.common import outcome

SIZE = 96 << 20  # bytes, which is several of the pieces that a transfer moves
EARLY = 1 << 16  # a byte that arrives early, which the first does not: memcpy may leave it to last
SAMPLE = slice(None, None, 1 << 18)


class Mishap(Exception):
    pass


async def until_begun(has_begun):
    """Looks on every turn of the loop, so that most of the transfer is still to come."""
    with anyio.fail_after(60):
        while not has_begun():
            await anyio.lowlevel.checkpoint()


async def let_a_straggler_finish():
    """Nothing announces a copy that should not be going on, so this races it with a longer one."""
    for _ in range(2):
        await anyio.to_thread.run_sync(np.ones, SIZE, "u1")


async def leave_by_an_exception(queue_or_device):
    with contextlib.suppress(Mishap):
        async with queue_or_device:
            raise Mishap


async def write(queue):
    """Starts to put ones in place of zeros. Returns the operation, and a view of where they go."""
    buffer = await queue.device.zeros(SIZE, "u1", memory="host")
    return queue.write(buffer, np.ones(SIZE, "u1")), buffer.numpy()


async def read(queue):
    buffer, out = await queue.device.empty(SIZE, "u1"), np.zeros(SIZE, "u1")
    await queue.fill(buffer, 1)
    return queue.read(buffer, out), out


async def assert_still_after_its_end(transfer, destination, end_it):
    await until_begun(destination[SAMPLE].any)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(end_it)
        error = await outcome(transfer)
        at_the_end = destination[SAMPLE].copy()
        destination[SAMPLE] = 7
    assert error or at_the_end.all()
    await let_a_straggler_finish()
    assert (destination[SAMPLE] == 7).all()
    return error


@pytest.mark.parametrize("closed", ["queue", "device"])
@pytest.mark.parametrize("begin", [write, read])
async def test_a_transfer_that_closing_ended(device, begin, closed):
    queue = device.create_queue()
    error = await assert_still_after_its_end(
        *await begin(queue), lambda: leave_by_an_exception(queue if closed == "queue" else device)
    )
    assert isinstance(error, asyncrt.ClosedError | None)


@pytest.mark.isolated
@pytest.mark.parametrize("restarts", [True, False], ids=["recovered", "lost"])
@pytest.mark.parametrize("begin", [write, read])
async def test_a_transfer_whose_engine_died(device, begin, restarts, engines, monkeypatch):
    running = engines()
    if not restarts:
        monkeypatch.setattr(sys, "executable", shutil.which("false"))

    async def kill():
        processes.kill(running)

    error = await assert_still_after_its_end(*await begin(device.queue), kill)
    assert error is None or (not restarts and isinstance(error, asyncrt.DeviceLostError))


async def test_a_write_on_a_closed_queue_does_not_undo_a_later_fill(device):
    queue, buffer = device.create_queue(), await device.zeros(SIZE, "u1")
    transfer = queue.write(buffer, np.ones(SIZE, "u1"))
    with anyio.fail_after(60):
        while not await device.queue.read(buffer[EARLY]):
            pass
    await leave_by_an_exception(queue)
    assert isinstance(await outcome(transfer), asyncrt.ClosedError | None)
    marks = [buffer[place] for place in reversed(range(0, SIZE, 1 << 20))]
    for mark in marks:
        device.queue.fill(mark, 7)
    await let_a_straggler_finish()
    assert {(await device.queue.read(mark)).item() for mark in marks} == {7}


@pytest.mark.parametrize("memory", ["device", "host"])
async def test_a_cancelled_array_does_not_write_to_the_next_owner_of_its_memory(device, memory):
    await device.empty(SIZE, "u1", memory=memory)  # for the pool to keep
    # Each piece overflows as it is converted, which tells when the upload is under way.
    data, overflows = np.broadcast_to(np.float64(1e300), SIZE // 4), []
    with np.errstate(over="call", call=lambda *_: overflows.append(None)):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: device.array(data, "f4", memory=memory))
            await until_begun(lambda: overflows)
            tasks.cancel_scope.cancel()
    fresh = await device.zeros(SIZE, "u1", memory=memory)
    await let_a_straggler_finish()
    assert not (await device.queue.read(fresh)).any()
    assert device.statistics().pending == 0
