"""Real kernels of Triton's, on a GPU."""

import numpy as np
import pytest

import asyncrt

triton = pytest.importorskip("triton")
torch = pytest.importorskip("torch")

from . import triton_kernel  # noqa: E402

pytestmark = [
    pytest.mark.devices("cuda"),
    pytest.mark.loops("trio"),
    # Their own deprecations are not ours to fail on.
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


async def warm_up(device, function, *args, **options):
    """A dtype stands for a tensor."""
    compiled = function.warmup(*args, grid=(1,), **options)
    return (await device.load(compiled))[compiled.name], compiled.metadata


async def test_a_kernel_from_triton_compile(device):
    signature = {"x": "*kfp32", "y": "*fp32", "a": "fp32", "n": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(triton_kernel.scale, signature, {"BLOCK": 1024})
    scale = (await device.load(triton.compile(source)))["scale"]
    x = await device.array(np.arange(3001, dtype="f4"), readonly=True)
    device.queue.launch(scale, x[1:], y := await device.zeros(3000, "f4"), 3, 2999, grid=3)
    assert (await device.queue.read(y)).tolist() == [*range(3, 9000, 3), 0]


@pytest.mark.parametrize("num_ctas", [1, 2])
async def test_a_product_in_much_shared_memory(device, num_ctas):
    types, options = (torch.half, torch.half, torch.float), {"num_ctas": num_ctas, "num_stages": 3}
    kernel, facts = await warm_up(device, triton_kernel.product, *types, 256, 1, 128, **options)
    assert facts.shared > 48 << 10
    a, b = np.random.default_rng(1).integers(-3, 4, (2, 256, 256)).astype("f2")
    buffers = [await device.array(each) for each in (a, b, np.zeros((256, 256), "f4"))]
    device.queue.launch(kernel, *buffers, 256, 1, grid=(2, 2))
    assert np.array_equal(await device.queue.read(buffers[2]), a.astype("f4") @ b.astype("f4"))
    for n, stride, complaint in (200, 1, "no multiple of 16"), (256, 2, "compiled that constant"):
        with pytest.raises(asyncrt.ArgumentError, match=complaint):
            device.queue.launch(kernel, *buffers, n, stride, grid=(2, 2))


async def test_tensor_descriptors_get_their_scratch_memory(device):
    kernel, facts = await warm_up(device, triton_kernel.transpose, torch.float, torch.float, 128)
    assert facts.global_scratch_size
    values, graph = np.arange(128 * 128, dtype="f4").reshape(128, 128), device.create_graph()
    x, y = await device.array(values), await device.zeros((128, 128), "f4")
    device.queue.launch(kernel, x, y, 128, grid=(4, 4))
    assert np.array_equal(await device.queue.read(y), values.T)
    graph.fill(x, 0)
    graph.launch(kernel, y, x, 128, grid=(4, 4))
    device.queue.replay(graph)
    assert np.array_equal(await device.queue.read(x), values)


async def test_none_and_booleans(device):
    kernel, _ = await warm_up(device, triton_kernel.choose, torch.float, None, True, 2.0, 3.0)
    out = await device.zeros(1, "f4")
    for flag, expected in (True, 4), (False, 5):
        device.queue.launch(kernel, out, None, flag, 4, 5, grid=1)
        assert await device.queue.read(out) == [expected]
    with pytest.raises(asyncrt.ArgumentError, match="'bias' is constexpr None"):
        device.queue.launch(kernel, out, out, True, 4, 5, grid=1)
