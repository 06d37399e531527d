"""What is found in the driver's core dumps, and what a fault is like when they are of no use."""

import os
import resource
import stat
import tempfile
import time

import anyio
import pytest

import asyncrt
from asyncrt._backends.cuda.nvrtc import open_nvrtc
from asyncrt._services import locating
from stress import processes

from ..isolation.helpers import until
from .standin import KERNELS
from .test_dispatch import on_the_standin, start_holding
from .test_faults import ONE, error_of

pytestmark = pytest.mark.loops("trio")

# As nvcc or Triton would compile an assert.
OWN_ASSERT = """
extern "C" __global__ void own_assert(int n) {
    if (n <= 3) __assertfail("n > 3", "elsewhere.cu", 7, "void own_assert(int)", 1);
}
"""


def line_of(text):
    lines = enumerate(KERNELS.read_text().splitlines(), 1)
    return next(number for number, line in lines if text in line)


async def start_store(device, module, to, block, **options):
    """On a queue of its own. Returns the launch, and the flags whose first lets it go on."""
    flags = await device.zeros(2, "i4", memory="host")
    queue, kernel = device.create_queue(), module["store_when_told"]
    launch = queue.launch(kernel, flags, to, grid=1, block=block, **options)
    await until(lambda: flags.numpy()[1])
    return launch, flags


async def test_the_culprit_and_its_line_are_named(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module, other = await device.compile(KERNELS), device.create_queue()
        for name, args, block in ("store", (None, 0), 1), ("store", (None, 0), 64), ("trap", (), 1):
            bystander, _ = await start_holding(device, other, module)
            fault = await error_of(device.queue.launch(module[name], *args, grid=1, block=block))
            assert (fault.file, fault.line) == (str(KERNELS), line_of(f"void {name}("))
            assert (fault.function, fault.suspects) == (name, [name])
            assert type(await error_of(bystander)) is asyncrt.KernelAbortedError
        hung = await error_of(device.queue.launch(module["endless"], timeout=0.1, **ONE))
        assert (hung.line, hung.function) == (line_of("void endless("), "endless")


async def test_launches_of_one_kernel_are_told_apart_only_by_evidence(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module, x = await device.compile(KERNELS), await device.zeros(1, "i4")
        # With one thread the warp is gone, and nothing says whose it was.
        for block, targets in (64, (x, None)), (64, (None, x)), (1, (x, None)):
            started = {to: await start_store(device, module, to, block) for to in targets}
            (innocent, _), (culprit, flags) = started[x], started[None]
            flags.numpy()[0] = 1
            fault, other = await error_of(culprit), await error_of(innocent)
            assert (type(fault), fault.line) == (asyncrt.MemoryFaultError, line_of("*to = 1"))
            if fault.block is None:
                assert fault.suspects == other.suspects == ["store_when_told"] * 2
                assert "2 launches of store_when_told" in str(other)
            else:
                assert fault.suspects == ["store_when_told"]
                assert type(other) is asyncrt.KernelAbortedError
            assert driver == "gpu" or (fault.block is None) == (block == 1)
            x.accept()


async def test_a_fault_that_fills_the_gpu_does_not_wait_for_its_dump(driver):
    """This fails on a GPU if the driver's private field has moved: see `entry_point`."""
    os.environ["STANDIN_DUMP"] = "slow"
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module = await device.compile(KERNELS)
        for _ in range(2):
            launch = device.queue.launch(module["saxpy"], 1, None, None, 1 << 25, threads=1 << 25)
            fault = await error_of(launch)
            assert (fault.line, fault.function) == (line_of("y[i] +="), "saxpy")
            assert fault.block is None  # which only the dump has


async def test_idempotent_bystanders_of_unlocated_faults_are_never_blamed(driver):
    async with asyncrt.open_device("cuda", isolated=True, standby=True) as device:
        module, x = await device.compile(KERNELS), await device.zeros(1, "i4")
        innocent, flags = await start_store(device, module, x, 1, idempotent=True)
        for count in range(6):
            fault = await error_of(device.queue.launch(module["store"], None, 0, **ONE))
            assert len(fault.suspects) == 2
            if not count:
                assert not innocent._work.suspicion.must_run_alone
            await device.queue.launch(module["count"], await device.zeros(1, "i4"), **ONE)
        flags.numpy()[0] = 1
        assert await device.queue.read(x, after=innocent) == [1]


async def test_a_fault_that_does_not_come_again_is_still_published(driver):
    async with asyncrt.open_device("cuda", isolated=True, locate_faults=False) as device:
        module, x = await device.compile(KERNELS), await device.zeros(2, "i4")
        pointer, faults = await device.zeros(1, "u8", memory="host"), device.faults()
        innocent, flags = await start_store(device, module, x[0], 1, idempotent=True)
        flaky = device.queue.launch(module["scale"], pointer, **ONE, idempotent=True)
        assert sorted((await anext(faults)).suspects) == ["scale", "store_when_told"]
        pointer.numpy()[0], flags.numpy()[0] = x[1].address, 1
        await device.queue.barrier(after=[flaky, innocent])
        assert (device.statistics().failed, device.statistics().recoveries) == (0, 1)


async def test_a_source_that_has_changed_since_its_image_is_not_quoted(driver, tmp_path):
    (path := tmp_path / "old.cu").write_text('extern "C" __global__ void trap() { __trap(); }')
    async with asyncrt.open_device("cuda", isolated=True) as device:
        image = (await device.compile(path))._program.image.binary
        # A later NVRTC does not record a file's time and size.
        for quoted in (True, False) if open_nvrtc().version < (13, 4) else (True,):
            fault = await error_of(device.queue.launch((await device.load(image))["trap"], **ONE))
            assert (fault.file, fault.line, len(str(fault).splitlines())) == (
                str(path),
                1,
                4 + quoted,
            )
            path.write_text("// something else")


async def test_an_idempotent_suspect_that_waits_does_not_hold_up_the_rest(driver):
    async with asyncrt.open_device("cuda", isolated=True, standby=True) as device:
        module, x = await device.compile(KERNELS), await device.zeros(1, "i4")
        innocent, flags = await start_store(device, module, x, 1, idempotent=True)
        fault = await error_of(
            device.queue.launch(module["store"], None, 0, idempotent=True, **ONE)
        )
        assert (fault.suspects, fault.line) == (["store"], None)
        await device.queue.launch(module["count"], await device.zeros(1, "i4"), **ONE)
        flags.numpy()[0] = 1
        assert await device.queue.read(x, after=innocent) == [1]
        assert device.statistics().recoveries == 2


@pytest.mark.parametrize("locate", [True, False])
async def test_cudas_own_assert_brings_its_text(driver, locate):
    async with asyncrt.open_device("cuda", isolated=True, locate_faults=locate) as device:
        module = await device.compile(OWN_ASSERT)
        fault = await error_of(device.queue.launch(module["own_assert"], 1, **ONE))
    assert (type(fault), fault.expression) == (asyncrt.TrapError, "n > 3")
    assert (fault.file, fault.line, fault.function) == ("elsewhere.cu", 7, "own_assert")
    assert (fault.block, fault.thread) == ((0, 0, 0), (0, 0, 0))
    assert "failed CUDA's own assert(n > 3) at elsewhere.cu:7" in str(fault)


async def assert_unlocated(device, module, reason, hangs=False):
    """And raised in time, on a device that goes on."""
    start, x = time.monotonic(), await device.zeros(1, "i4")
    if hangs:
        error = await error_of(device.queue.launch(module["endless"], timeout=0.05, **ONE))
    else:
        error = await error_of(device.queue.launch(module["store"], None, 0, **ONE))
    assert time.monotonic() - start < 10  # which is before the kernel or a late dump would end
    assert type(error) is (asyncrt.KernelTimeoutError if hangs else asyncrt.MemoryFaultError)
    assert (error.file, error.line, error.function) == (None, None, None)
    (note,) = error.__notes__
    assert note.startswith("the line is not known: ") and reason in note, note
    device.queue.launch(module["count"], x, **ONE)
    assert await device.queue.read(x) == [1]


@on_the_standin
async def test_a_dump_that_is_of_no_use_leaves_a_note(driver):
    locating.DUMP_SECONDS = locating.DUMP_START_SECONDS = 0.3
    for how, reason, reason_of_a_hang in [
        ("cut", "cut short", "cut short"),
        ("version", "unknown version, 1.99", None),
        ("late", "took more than 0.3 s", None),
        ("fails", "Permission denied", None),
        ("never", "wrote no core dump", "began no core dump in 0.3 s"),
        ("refused", "when the driver is asked to dump core", None),
    ]:
        os.environ["STANDIN_DUMP"] = how
        async with asyncrt.open_device("cuda", isolated=True) as device:
            await assert_unlocated(device, module := await device.compile(KERNELS), reason)
            if reason_of_a_hang:
                await assert_unlocated(device, module, reason_of_a_hang, hangs=True)


async def test_a_dump_with_no_room_is_no_success(driver):
    """The driver then goes on, and must still hold the counter back."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module = await device.compile(KERNELS)
        for name, args in ("store", (None, 0)), ("trap", ()), ("illegal", (33,)):
            await device.zeros(1, "i4")
            (engine,) = processes.engines()
            resource.prlimit(engine, resource.RLIMIT_FSIZE, (4096, limits[1]))
            fault = await error_of(device.queue.launch(module[name], *args, grid=1, block=64))
            assert isinstance(fault, asyncrt.HardwareFaultError)
            assert fault.line or "could not write" in fault.__notes__[0]


async def test_an_image_with_no_line_table_still_names_the_culprit(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module = await device.compile(KERNELS, name='no "table".cu')
        bystander, _ = await start_holding(device, device.create_queue(), module)
        await assert_unlocated(device, module, "needs -lineinfo")
        assert type(await error_of(bystander)) is asyncrt.KernelAbortedError


async def test_only_a_hang_needs_the_temporary_folder(driver):
    async with asyncrt.open_device("cuda", isolated=True) as device:
        module = await device.compile(KERNELS)
        tempfile.tempdir = "/proc"  # where not even root can write
        for _ in range(2):  # the second on an engine that started with that
            assert (await error_of(device.queue.launch(module["store"], None, 0, **ONE))).line
        await assert_unlocated(device, module, "no pipe can be made in /proc", hangs=True)


async def test_only_dumps_that_were_asked_for_stay_and_they_are_private(driver, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    tempfile.tempdir, kept = str(temporary), tmp_path / "kept"
    locating.DUMP_SECONDS = 60  # the driver is slow to dump while other tests share the GPU
    os.umask(0)
    os.chdir(temporary)
    for options in {}, {"core_dump": kept}, {"standby": True, "locate_faults": True}:
        async with asyncrt.open_device("cuda", isolated=True, **options) as device:
            module = await device.compile(KERNELS)
            hung = await error_of(device.queue.launch(module["endless"], timeout=0.05, **ONE))
            fault = await error_of(device.queue.launch(module["store"], None, 0, **ONE))
            assert hung.line and fault.line, (options, vars(hung), vars(fault))
            await anyio.sleep(0.06)  # so that it closes while an engine starts
        assert not os.listdir(temporary)
    (dump,) = kept.iterdir()
    assert stat.S_IMODE(dump.stat().st_mode) == 0o600


async def test_dumps_that_the_environment_asks_for_are_left_alone(driver):
    os.environ["CUDA_ENABLE_COREDUMP_ON_EXCEPTION"] = "0"
    async with asyncrt.open_device("cuda", isolated=True) as device:
        await assert_unlocated(device, await device.compile(KERNELS), "ON_EXCEPTION is set")


async def test_a_standby_and_read_only_memory(driver):
    with pytest.raises(asyncrt.ArgumentError, match="needs isolated=True"):
        await asyncrt.open_device("cuda", standby=True)
    for options in {"isolated": True, "standby": True}, {}:
        async with asyncrt.open_device("cuda", **options) as device:
            module = await device.compile(KERNELS)
            for memory in ("device", "host", "device") if options else ("device",):
                table = await device.array([5], "i4", memory=memory, readonly=True)
                assert await device.queue.read(table) == [5]
                stray = device.queue.launch(
                    module["store"], asyncrt.Pointer(table.address), 0, **ONE
                )
                assert type(await error_of(stray)) is asyncrt.MemoryFaultError
                assert device.lost or await device.queue.read(table) == [5]
