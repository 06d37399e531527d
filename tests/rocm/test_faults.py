"""Every fault that the HSA runtime can report, raised by the stand-in through the real runtime."""

import ctypes

import pytest
import trio

import asyncrt
from asyncrt import HardwareFaultError, IllegalInstructionError, MemoryFaultError, TrapError
from asyncrt._backends.rocm import hsa
from asyncrt._backends.rocm.modules import Module, builtins

from .standin import rocm_folder, write_topology

# The stand-in knows the kernels named standin_* by name, and raises a fault in their place.
SOURCE = """
using u64 = unsigned long long;
extern "C" {
__global__ void standin_exception(u64 code) {}
__global__ void standin_firmware_error(u64 code) {}
__global__ void standin_memory_fault(u64 address, u64 failure_bits, u64 error_type) {}
__global__ void standin_reset(u64 cause) {}
__global__ void standin_refuse_scratch() {}
__global__ void with_stack(int i) { volatile int stack[25000]; stack[i] = 1; }
__global__ void store(int* to, int value) { *to = value; }
__global__ void trap() { __trap(); }
__global__ void wait(asyncrt::signal started, asyncrt::signal gate) {
    started.add(1);
    gate.wait(1);
}
}
"""

ADDRESS = 0x7654_3210_0000

# The driver's exception, then HSA's status, the error and some words of its message.
QUEUE_ERRORS = {
    "abort": (1, 0x1016, TrapError, "aborted"),
    "trap": (2, 0x1016, TrapError, "trapped"),
    "maths": (3, 0x1016, TrapError, "maths error"),
    "instruction": (4, 0x2A, IllegalInstructionError, "illegal instruction"),
    "aperture": (6, 0x29, MemoryFaultError, "aperture"),
    "dimensions": (16, 0x100D, HardwareFaultError, "dimensions"),
    "group memory": (17, 0x1003, HardwareFaultError, "shared memory"),
    "code": (18, 0x1010, HardwareFaultError, "has code"),
    "packet": (20, 0x1009, HardwareFaultError, "packet"),
    "work-group size": (21, 0x1001, HardwareFaultError, "block size"),
    "registers": (22, 0x100F, HardwareFaultError, "registers"),
}

# The bits of the driver's `failure`, its error type, and the reason that the error must give.
MEMORY_FAULTS = [
    (0b0001, 0, "page not present"),
    (0b0010, 0, "page is read-only"),
    (0b0100, 0, "page is not executable"),
    (0b1001, 0, "page not present, the address may be inexact"),
    (0, 1, "ECC error in SRAM"),
    (0, 2, "ECC error in DRAM"),
    (0, 3, "the GPU hung"),
]


def launch(device, kernel, *arguments):
    return device.queue.launch(kernel, *arguments, grid=1, block=1)


async def fault_of(operation, error, words):
    with pytest.raises(error, match=words) as caught:
        await operation
    assert type(caught.value) is error
    return caught.value


async def assert_works(device, module):
    cell = await device.zeros(1, "i4")
    launch(device, module["store"], cell, 42)
    assert (await device.queue.read(cell))[0] == 42


async def test_an_isolated_device_survives_every_queue_error(simulated):
    async with asyncrt.open_device("rocm", isolated=True) as device:
        module = await device.compile(SOURCE)
        for exception, status, error, words in QUEUE_ERRORS.values():
            fault = await fault_of(
                launch(device, module["standin_exception"], exception), error, words
            )
            assert (fault.code, fault.suspects) == (status, ["standin_exception"])
            assert {fault.file, fault.line, fault.function, fault.block, fault.thread} == {None}
            assert not hasattr(fault, "__notes__")
            await assert_works(device, module)
        assert device.statistics().recoveries == len(QUEUE_ERRORS)


async def test_an_isolated_device_survives_every_system_event(simulated):
    async with asyncrt.open_device("rocm", isolated=True) as device:
        module = await device.compile(SOURCE)
        for bits, kind, reason in MEMORY_FAULTS:
            faulting = launch(device, module["standin_memory_fault"], ADDRESS, bits, kind)
            fault = await fault_of(faulting, MemoryFaultError, rf"illegal address \({reason}\)")
            assert (fault.address, fault.code, fault.thread) == (ADDRESS, 0x2B, None)
        for cause, reason in enumerate(["it hung", "ECC error"]):
            faulting = launch(device, module["standin_reset"], cause)
            await fault_of(faulting, HardwareFaultError, rf"reset of the GPU \({reason}\)")
        await assert_works(device, module)


async def test_running_out_of_scratch_memory(simulated):
    async with asyncrt.open_device("rocm", isolated=True) as device:
        module = await device.compile(SOURCE)
        await launch(device, module["standin_refuse_scratch"])
        hungry = device.queue.launch(module["with_stack"], 0, threads=8192)
        assert (await fault_of(hungry, HardwareFaultError, "scratch")).code == 0x1008
        await device.queue.launch(module["with_stack"], 0, threads=8192)


async def test_errors_from_firmware_that_has_no_exception_codes(simulated, monkeypatch, tmp_path):
    write_topology(tmp_path, "gfx942", old_firmware=True)
    monkeypatch.setenv("STANDIN_TOPOLOGY", str(tmp_path))
    async with asyncrt.open_device("rocm", isolated=True) as device:
        kernel = (await device.compile(SOURCE))["standin_firmware_error"]
        fault = await fault_of(launch(device, kernel, 128), HardwareFaultError, "registers")
        assert fault.code == 0x2D
        await fault_of(launch(device, kernel, 1 << 31), TrapError, "trapped")


async def test_without_isolation_a_queue_error_loses_only_that_device(simulated):
    async with asyncrt.open_device("rocm") as bystander:
        for exception, status, error, words in QUEUE_ERRORS.values():
            async with asyncrt.open_device("rocm") as device:
                kernel = (await device.compile(SOURCE))["standin_exception"]
                assert (
                    await fault_of(launch(device, kernel, exception), error, words)
                ).code == status
                assert device.lost
        await assert_works(bystander, await bystander.compile(SOURCE))


@pytest.mark.parametrize("event", ["memory fault", "reset"])
async def test_without_isolation_a_system_event_loses_every_device_but_not_the_process(
    simulated, event
):
    async with asyncrt.open_device("rocm") as device, asyncrt.open_device("rocm") as other:
        module = await device.compile(SOURCE)
        cell = await device.zeros(1, "i4")
        news = other.faults()
        before = [launch(device, module["store"], cell, n) for n in range(100)]
        if event == "reset":
            faulting, error = launch(device, module["standin_reset"], 0), HardwareFaultError
        else:
            faulting, error = launch(device, module["store"], None, 1), MemoryFaultError
        behind = launch(device, module["store"], cell, -1)

        await fault_of(faulting, error, faulting.kernel.name)
        for operation in before:
            await operation
        with pytest.raises(asyncrt.DeviceLostError, match="isolated=True"):
            await behind
        assert isinstance(await anext(news), error)
        assert other.lost
        with pytest.raises(asyncrt.DriverError, match="faulted earlier"):  # rather than a hang
            Module(hsa.gpus()[0], builtins(device.info.architecture))
    with pytest.raises(asyncrt.DeviceUnavailableError, match=r"faulted earlier.*isolated=True"):
        await asyncrt.open_device("rocm")
    async with asyncrt.open_device("rocm", isolated=True) as device:
        await assert_works(device, await device.compile(SOURCE))


async def test_a_memory_fault_that_arrives_after_its_kernel_has_finished(simulated):
    async with asyncrt.open_device("rocm") as device:
        await assert_works(device, await device.compile(SOURCE))
        news = device.faults()
        ctypes.CDLL(None).standin_raise_late_memory_fault(ctypes.c_uint64(ADDRESS))
        fault = await anext(news)
        assert (type(fault), fault.address, fault.suspects) == (MemoryFaultError, ADDRESS, [])
        assert device.lost


async def test_a_queue_error_names_its_culprit_and_a_memory_fault_its_suspects(simulated):
    async with asyncrt.open_device("rocm", isolated=True) as device:
        module = await device.compile(SOURCE)

        async def start_bystander():
            started, gate = device.create_signal(), device.create_signal()
            running = device.create_queue().launch(module["wait"], started, gate, grid=1, block=1)
            await started.reaches(1)
            return running

        bystander = await start_bystander()
        assert (await fault_of(launch(device, module["trap"]), TrapError, "trap")).suspects == [
            "trap"
        ]
        with pytest.raises(asyncrt.KernelAbortedError):
            await bystander

        bystander = await start_bystander()
        for operation in (launch(device, module["store"], None, 1), bystander):
            fault = await fault_of(operation, MemoryFaultError, "illegal address")
            assert sorted(fault.suspects) == ["store", "wait"]


async def test_memory_that_another_library_frees_while_in_use(simulated, monkeypatch):
    monkeypatch.setenv("HSA_DISABLE_FRAGMENT_ALLOCATOR", "1")  # so that a free reaches the driver
    async with asyncrt.open_device("rocm") as device:
        module = await device.compile(SOURCE)
        started = device.create_signal()
        running = launch(device, module["wait"], started, device.create_signal())
        await started.reaches(1)

        pool = hsa.gpus()[0].device_pool()
        memory = hsa.query("amd_memory_pool_allocate", "void *", pool, 64 << 20, 0)
        ctypes.CDLL(None).standin_refuse_next_free()
        assert hsa.functions.amd_memory_pool_free(memory) != 0
        fault = await fault_of(running, MemoryFaultError, "freed while in use")
        assert fault.address == int(hsa.ffi.cast("uintptr_t", memory))


@pytest.mark.parametrize("kernel", ["trap", "store"])
async def test_a_fault_arrives_with_the_signal_events_used_up(simulated, kernel):
    async with asyncrt.open_device("rocm") as device:
        module = await device.compile(SOURCE)
        runtime = ctypes.CDLL(str(rocm_folder() / "lib" / "libhsa-runtime64.so.1"))
        signal = ctypes.POINTER(ctypes.c_uint64)()
        for _ in range(5000):
            assert runtime.hsa_signal_create(ctypes.c_int64(1), 0, None, ctypes.byref(signal)) == 0
        assert signal[2] == 0, "the last signal has no mailbox, and so no event"

        # Lanes still get new queues, and completions still come.
        started, gate = device.create_signal(), device.create_signal()
        waiting = []
        for count in range(1, 5):
            queue = device.create_queue()
            waiting.append(queue.launch(module["wait"], started, gate, grid=1, block=1))
            await started.reaches(count)
        gate.set(1)
        for operation in waiting:
            await operation

        arguments, error = ((), TrapError) if kernel == "trap" else ((None, 1), MemoryFaultError)
        with trio.fail_after(30):
            await fault_of(launch(device, module[kernel], *arguments), error, kernel)


async def test_a_fault_says_that_no_core_dump_could_be_made(simulated, tmp_path):
    async with asyncrt.open_device("rocm", isolated=True, core_dump=tmp_path) as device:
        module = await device.compile(SOURCE)
        fault = await fault_of(launch(device, module["trap"]), TrapError, "asking ROCm for a dump")
        assert (fault.core_dump, list(tmp_path.iterdir())) == (None, [])
