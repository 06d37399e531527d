"""DLPack with NumPy, and a kernel that Triton compiled. tests/libraries has PyTorch and CuPy."""

import gc

import numpy as np
import pytest

import asyncrt

SOURCE = "__global__ void fail(float* y) { assert(false); }"


# Their own deprecations are not ours to fail on.
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.devices("cuda")
@pytest.mark.loops("trio")
async def test_a_cubin_from_triton_loads_and_runs(device):
    torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
    from .triton_kernel import scale

    probe = torch.zeros(1024, device="cuda")
    compiled = scale[(1,)](probe, probe, 2.0, 1001, BLOCK=1024)
    assert isinstance(compiled, triton.compiler.CompiledKernel)
    signatures = {"scale": "const float*, float*, float, int"}
    kernel = (await device.load(compiled.asm["cubin"], signatures=signatures))["scale"]
    x, y = await device.array(np.arange(3000, dtype="f4")), await device.zeros(3000, "f4")
    device.queue.launch(kernel, x, y, 3.0, 3000, grid=3, shared_bytes=compiled.metadata.shared)
    np.testing.assert_array_equal(await device.queue.read(y), 3 * np.arange(3000))
    with pytest.raises(asyncrt.LaunchConfigError):
        device.queue.launch(kernel, x, y, 3.0, 3000, grid=3, block=32)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.devices("cuda")
@pytest.mark.loops("trio")
@pytest.mark.isolated
async def test_tritons_faults_name_the_line_of_python(device):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("triton")
    from . import triton_kernel

    compiled = triton_kernel.look_up[(1,)](torch.zeros(8, dtype=torch.int32, device="cuda"), 3)
    for image in compiled.asm["cubin"], compiled.asm["ptx"].encode():
        kernel = (await device.load(image, signatures={"look_up": "int*, int"}))["look_up"]
        with pytest.raises(asyncrt.TrapError, match=r"tl\.device_assert\(i < 8") as failed:
            await device.queue.launch(kernel, await device.zeros(8, "i4"), 9, grid=1)
        with pytest.raises(asyncrt.MemoryFaultError, match=r"tl\.store\(table") as faulted:
            await device.queue.launch(kernel, None, 3, grid=1)
        assert failed.value.expression == "the index is too large"
        assert failed.value.file == faulted.value.file == triton_kernel.__file__
        assert faulted.value.line == failed.value.line + 1


@pytest.mark.isolated
async def test_an_isolated_device_refuses_numpys_memory_and_what_is_no_stream(device):
    for attempt in (lambda: device.from_dlpack(np.zeros(3)), lambda: device.stream_done(object())):
        with pytest.raises(asyncrt.ArgumentError):
            attempt()


async def test_export_waits_for_sound_contents(device):
    fail = (await device.compile(SOURCE))["fail"]
    buffer, gate = await device.zeros((2, 3), "f4", memory="host"), device.create_signal()
    filled = device.queue.fill(buffer[1], 4, after=gate.reaches(1))
    with pytest.raises(BufferError, match="await it first"):
        np.from_dlpack(buffer)
    assert np.from_dlpack(buffer[0]).tolist() == [0, 0, 0]
    gate.set(1)
    await filled
    failed = device.queue.launch(fail, buffer, threads=1)
    await device.queue.barrier()
    with pytest.raises(BufferError, match="spoiled"):
        np.from_dlpack(buffer)
    with pytest.raises(asyncrt.KernelAssertionError):
        await failed
    array, unconsumed = np.from_dlpack(buffer), buffer.__dlpack__()
    assert array.tolist() == [[0, 0, 0], [4, 4, 4]]
    assert array.ctypes.data == buffer.address
    del buffer, unconsumed
    assert device.statistics().live_buffers == 1
    del array
    gc.collect()
    assert device.statistics().live_buffers == 0
