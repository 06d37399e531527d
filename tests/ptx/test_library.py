"""PTX that was compiled elsewhere calls the driver's printf, malloc and assert, and may trap."""

import numpy as np
import pytest

import asyncrt
from asyncrt._backends.cuda.nvrtc import open_nvrtc

pytestmark = [
    pytest.mark.devices("cpu", "cuda"),
    pytest.mark.loops("trio"),
    pytest.mark.isolated,
    pytest.mark.usefixtures("with_nvrtc"),
]

SOURCE = r"""
extern "C" __global__ void greet(int n) {
    printf("%d%% of %s: %5.2f %lld %c %#x\n", n, "a \"line\"?", 0.25f, -(1ll << 40), 'z', 255);
}
extern "C" __global__ void borrow(int* out) {
    volatile int* own = (int*)malloc(8);
    own[1] = threadIdx.x + 1;
    out[threadIdx.x] = own[1];
    free((void*)own);
}
extern "C" __global__ void check(int n) {
    assert(blockIdx.x * blockDim.x + threadIdx.x != n);
}
__device__ void poke(int* at) { *at = 1; }
extern "C" __global__ void misbehave(int how, int* at) {
    if (how == 0) poke(at);
    if (how == 1) asm volatile("trap;");
    if (how == 2) asm volatile("brkpt;");
    if (how == 3) asm volatile("st.shared.u32 [%0], 1;" : : "r"(how << 22));
}
extern "C" __global__ void leave(int* out) {
    if (threadIdx.x % 2) asm volatile("exit;");
    __syncthreads();
    out[threadIdx.x] = 1;
}
extern "C" __global__ void spin(volatile int* gate) {
    while (!*gate) {}
}
__device__ int total = 40;
extern "C" __global__ void count(int by, int* scratch, int* profile) {
    if (!scratch && !profile) total += by;
}
"""


@pytest.fixture
def ptx(tmp_path):
    (path := tmp_path / "naïve kernels.cu").write_text(SOURCE)
    outcome = open_nvrtc().compile(f'#line 1 "{path}"\n{SOURCE}', ["-arch=sm_80", "-lineinfo"], [])
    assert not outcome.failure, outcome.log
    return outcome.ptx


SIGNATURES = {"greet": "int", "check": "int", "misbehave": "int, int*", "count": "int"}


@pytest.mark.devices("cpu")  # on a GPU, the driver prints it when it chooses to
async def test_printf(device, ptx, capfd):
    module = await device.load(ptx, signatures=SIGNATURES)
    await device.queue.launch(module["greet"], -3, grid=1, block=1)
    assert capfd.readouterr().out == '-3% of a "line"?:  0.25 -1099511627776 z 0xff\n'


async def test_malloc_exit_and_variables(device, ptx):
    module, queue = await device.load(ptx, signatures=SIGNATURES), device.queue
    out = await device.zeros(4, "i4")
    queue.launch(module["borrow"], out, grid=1, block=4)
    queue.launch(module["leave"], out, grid=1, block=4)
    queue.launch(module["count"], 2, grid=1, block=1)  # whose last two parameters are left out
    assert (await queue.read(out)).tolist() == [1, 2, 1, 4]
    assert await queue.read(module.variable("total", "i4")) == 42


async def test_a_failed_assert_is_a_trap_with_its_expression(device, ptx):
    module = await device.load(ptx, signatures=SIGNATURES)
    with pytest.raises(asyncrt.TrapError) as caught:
        await device.queue.launch(module["check"], 70, grid=2, block=64)
    error = caught.value
    assert error.expression == "blockIdx.x * blockDim.x + threadIdx.x != n"
    assert (error.line, error.block, error.thread) == (12, (1, 0, 0), (6, 0, 0))


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    ("how", "kind", "line"),
    [
        (0, asyncrt.MemoryFaultError, 14),
        (1, asyncrt.TrapError, 17),
        (2, asyncrt.TrapError, 18),
        (3, asyncrt.MemoryFaultError, 19),
    ],
)
async def test_a_fault_names_its_line(device, ptx, how, kind, line):
    module = await device.load(ptx, signatures=SIGNATURES)
    with pytest.raises(kind) as caught:
        await device.queue.launch(module["misbehave"], how, None, grid=1, block=1)
    assert caught.value.line == line
    assert caught.value.file.endswith("/naïve kernels.cu")
    assert SOURCE.split("\n")[line - 1].strip() in str(caught.value)


@pytest.mark.devices("cpu")
async def test_a_timeout_names_its_line(device, ptx):
    spin, gate = (await device.load(ptx))["spin"], await device.zeros(1, "i4")
    with pytest.raises(asyncrt.KernelTimeoutError) as caught:
        await device.queue.launch(spin, gate, grid=1, block=2, timeout=0.3)
    assert caught.value.line == 27


@pytest.mark.devices("cpu")
@pytest.mark.options(checked=True)
async def test_a_checked_device_finds_a_misaligned_access(device, ptx):
    module = await device.load(ptx, signatures={"misbehave": "int, unsigned long long"})
    buffer = await device.array(np.zeros(4, "i4"))
    with pytest.raises(asyncrt.MisalignedAddressError) as caught:
        await device.queue.launch(module["misbehave"], 0, buffer.address + 2, grid=1, block=1)
    assert caught.value.line == 14
