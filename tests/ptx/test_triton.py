"""Triton's kernels, compiled with no GPU, run on the CPU. A GPU gives the same results."""

import contextlib

import pytest

import asyncrt

pytest.importorskip("triton")
torch = pytest.importorskip("torch")

from benchmarks import triton_cases as cases  # noqa: E402

from ..core import triton_kernel  # noqa: E402

pytestmark = [
    pytest.mark.devices("cpu", "cuda"),
    pytest.mark.loops("trio"),
    # Their own deprecations are not ours to fail on.
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


def transpose():
    """Before sm_90, Triton makes plain loads and stores of tensor descriptors."""
    x, y = cases.normal(2, 64, 64)
    return cases.Case([cases.Launch(triton_kernel.transpose, (2, 2), x, y, 64)], [(y, x.T)], 0)


CASES = {
    "add": lambda: cases.add(3001),
    "softmax": lambda: cases.softmax(5, 300),
    "layer norm": lambda: cases.layer_norm(5, 304),
    "product": lambda: cases.product(48, 80, 144, 32),
    "product of tf32, ragged": lambda: cases.product(33, 17, 45, 16, torch.float32),
    "product of bytes": lambda: cases.product(48, 32, 96, 32, torch.int8),
    "attention": lambda: cases.attention(2, 96, 16, 32),
    "tensor descriptors": transpose,
}


@pytest.mark.parametrize("name", CASES)
async def test_a_kernel_gives_pytorchs_result(device, name):
    case, is_cpu = CASES[name](), device.info.backend == "cpu"
    architecture = 80 if is_cpu else int(device.info.architecture.removeprefix("sm_"))
    run = await case.load(device, [each.compile(architecture) for each in case.launches])
    await run(contextlib.nullcontext())  # which compares


@pytest.mark.devices("cpu")
async def test_a_product_of_8_bit_floats(device):
    case = cases.product(32, 32, 64, 32, torch.float8_e4m3fn)
    run = await case.load(device, [each.compile(89) for each in case.launches])
    await run(contextlib.nullcontext())


@pytest.mark.devices("cpu")
async def test_asserts_and_faults_name_the_line_of_python(device, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))  # or it may name another checkout's file
    table = torch.zeros(8, dtype=torch.int32)
    compiled = cases.Launch(triton_kernel.look_up, (1,), table, 3, debug=True).compile()
    kernel, table = (await device.load(compiled))["look_up"], await device.array(table)
    with pytest.raises(asyncrt.KernelError, match=r"tl\.device_assert\(i < 8") as failed:
        await device.queue.launch(kernel, table, 9, grid=1)
    with pytest.raises(asyncrt.MemoryFaultError, match=r"tl\.store\(table") as faulted:
        await device.queue.launch(kernel, None, 3, grid=1)
    assert failed.value.expression == "the index is too large"
    assert failed.value.file == faulted.value.file == triton_kernel.__file__


@pytest.mark.devices("cpu")
async def test_hoppers_own_instructions_are_refused_with_a_way_out(device):
    (launch,) = cases.product(64, 64, 64, 64).launches
    with pytest.raises(
        asyncrt.CompileError, match=r"(?s)triton_kernels.py:\d+.*`wgmma.*cuda\", 80"
    ):
        await device.load(launch.compile(90))
