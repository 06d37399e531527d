"""Which arrays a kernel takes, and what it says of the others."""

import numpy as np
import pytest

import asyncrt
from asyncrt import blocking

from .adaptors import Torch
from .kit import KERNELS, in_new_process, ways_to_launch

pytestmark = pytest.mark.devices("cpu", "cuda")


def bad_tensors(pytorch):
    """Each with its kernel, and the way out that the message must name."""
    torch, good = pytorch.module, pytorch.array([1, 2, 3, 4])
    yield "add_one", good.double(), [".to("]
    yield "add_one", good.to(torch.bfloat16), [".to("]
    if torch.cuda.is_available():
        yield "add_one", good.cpu() if pytorch.on_gpu else good.cuda(), [".to("]
    yield "add_one", good.to_sparse(), ["to_dense()"]
    yield "add_one", good.to("meta"), ["meta"]
    yield "real_part", pytorch.array([1j] * 4, "c8").conj(), ["resolve_conj()"]
    yield "add_one", torch._neg_view(good), ["resolve_neg()"]
    for view in (pytorch.zeros(8)[::2], good.view(2, 2).T, good[:1].expand(4)):
        yield "add_one", view, ["contiguous()", "asyncrt.strided"]


def bad_cupy_arrays(library):
    yield "add_one", library.array([1, 2, 3, 4], "f8"), ["float64"]
    for view in (library.zeros(8)[::2], library.zeros(2, 2).T, library.zeros(4)[::-1]):
        yield "add_one", view, ["contiguous", "asyncrt.strided"]


def assert_refuses_bad_arrays(library, kernels, device):
    cases = list(bad_tensors(library) if isinstance(library, Torch) else bad_cupy_arrays(library))
    cases.append(("add_one", np.zeros(4, "f4"), ["NumPy"]))
    y = library.zeros(4)
    for launch in ways_to_launch(device):
        for name, x, remedies in cases:
            with pytest.raises(asyncrt.ArgumentError) as caught:
                launch(kernels[name], x, y, 4, threads=4)
            assert caught.value.parameter == "x", caught.value
            for text in (name, "'x'", *remedies):
                assert text in str(caught.value), caught.value
        with pytest.raises(asyncrt.ArgumentError) as caught:
            launch(kernels["add_one"], y, library.zeros(8)[::2], 4, threads=4)
        assert caught.value.parameter == "y"
        with pytest.raises(asyncrt.ArgumentError, match="takes 3 arguments"):
            launch(kernels["add_one"], y, y, threads=4)
        with pytest.raises(asyncrt.LaunchConfigError):
            launch(kernels["add_one"], y, y, 4, grid=1, block=1 << 20)
    device.synchronize()
    assert y.tolist() == [0] * 4


def assert_takes_tensors(pytorch, kernels, device):
    torch, values = pytorch.module, [1, 2, 3, 4]

    class Subclass(torch.Tensor):
        pass

    with torch.inference_mode():
        for_inference = pytorch.array(values)
    leaf = pytorch.array(values).requires_grad_()
    tensors = {
        "a leaf that requires gradients": leaf,
        "a result that requires gradients": leaf * 1,
        "a parameter": torch.nn.Parameter(pytorch.array(values)),
        "a subclass": pytorch.array(values).as_subclass(Subclass),
        "an inference tensor": for_inference,
        "a view with an offset": pytorch.array([0, *values])[1:],
        "a side of 1 with any stride": pytorch.array([values]).T,
    }
    for launch in ways_to_launch(device):
        for case, x in tensors.items():
            y = torch.nn.Parameter(pytorch.zeros(4))
            launch(kernels["add_one"], x, y, 4, threads=4)
            assert y.tolist() == [2, 3, 4, 5], case
        launch(kernels["real_part"], pytorch.array([7 + 1j] * 4, "c8"), y, 4, threads=4)
        launch(kernels["add_one"], pytorch.array(8), y, 1, threads=1)
        launch(kernels["add_one"], pytorch.zeros(0), y, 0, threads=1)
        assert y.tolist() == [9, 7, 7, 7]


def test_a_bad_array_is_named_with_the_way_out(library, kernels, blocking_device):
    assert_refuses_bad_arrays(library, kernels, blocking_device)


def test_every_kind_of_dense_tensor_is_taken(pytorch, kernels, blocking_device):
    assert_takes_tensors(pytorch, kernels, blocking_device)


@pytest.mark.devices("cuda")
def test_a_cupy_view_that_runs_backwards(blocking_device):
    cupy = pytest.importorskip("cupy")
    source = (
        "__global__ void copy(const float* x, float* y) { y[threadIdx.x] = *(x - threadIdx.x); }"
    )
    copy = blocking_device.compile(source)["copy"]
    for launch in ways_to_launch(blocking_device):
        x, y = cupy.arange(3, dtype="f4"), cupy.zeros(3, "f4")
        launch(copy, asyncrt.strided(x[::-1]), y, grid=1, block=3)
        assert y.tolist() == [2, 1, 0]


def test_views_share_their_memory(library, kernels, blocking_device):
    copy, strided = kernels["copy_strided"], asyncrt.strided
    for launch in ways_to_launch(blocking_device):
        base = library.array(range(8))
        launch(kernels["write_then_read"], base[:4], base[2:6], grid=1, block=1)
        assert base.tolist() == [0, 1, 10, 11, 4, 5, 6, 7]
        launch(kernels["add_one"], base, base, 8, threads=8)
        assert base.tolist() == [1, 2, 11, 12, 5, 6, 7, 8]

        matrix, y = library.array(np.arange(9).reshape(3, 3)), library.zeros(3)
        launch(copy, strided(matrix[:, 1]), 3, y, 1, grid=1, block=3)
        assert y.tolist() == [1, 4, 7]
        launch(copy, strided(matrix[:, 0]), 3, strided(matrix[:, 2]), 3, grid=1, block=3)
        assert matrix.tolist() == [[0, 1, 0], [3, 4, 3], [6, 7, 6]]
        with pytest.raises(asyncrt.ArgumentError, match="'x'"):  # its dtype is still checked
            launch(copy, strided(library.array(range(6), "i4")[::2]), 2, y, 1, grid=1, block=3)

        buffer = blocking_device.zeros(3, "f4")
        launch(kernels["add_one"], y, buffer, 3, threads=3)
        assert blocking_device.queue.read(buffer).result().tolist() == [2, 5, 8]


async def test_a_view_in_reads_does_not_stand_for_its_gaps(device, library):
    module, matrix = await device.compile(KERNELS), library.array(np.arange(9).reshape(3, 3))
    sides, middle = asyncrt.strided(matrix[:, ::2]), asyncrt.strided(matrix[:, 1])
    queue, one = device.queue, {"grid": 1, "block": 1}
    await queue.launch(module["copy_strided"], sides, 3, middle, 3, grid=1, block=3, reads=sides)
    assert matrix[:, 1].tolist() == [0, 3, 6]
    for argument, outcome in (sides, type(None)), (middle, asyncrt.DependencyError):
        failed = queue.launch(module["fail"], argument, **one, reads=sides)
        try:
            result = await queue.launch(module["add_one"], matrix, None, 0, **one)
        except asyncrt.DependencyError as error:
            result = error
        assert isinstance(result, outcome)
        with pytest.raises(asyncrt.KernelAssertionError):
            await failed


async def test_queued_launches_see_each_others_results(device, library):
    add_one = (await device.compile(KERNELS))["add_one"]
    x, y, gate = library.zeros(4), library.zeros(4), device.create_signal()
    device.queue.launch(add_one, x, y, 4, threads=4, after=gate.reaches(1))
    second = device.queue.launch(add_one, y[:2], x[2:], 2, threads=2)
    last = device.create_queue().launch(add_one, x, y, 4, threads=4, after=second)
    gate.set(1)
    await last
    assert (x.tolist(), y.tolist()) == ([0, 0, 2, 2], [1, 1, 3, 3])


def use_pytorch_without_the_exchange_interface(options):
    pytorch = Torch(options["name"])
    for name in ("__dlpack_c_exchange_api__", "__c_dlpack_exchange_api__"):
        if name in vars(pytorch.module.Tensor):
            delattr(pytorch.module.Tensor, name)
        assert not hasattr(pytorch.module.Tensor, name)
    with blocking.open_device(**options) as device:
        kernels = device.compile(KERNELS)
        assert_takes_tensors(pytorch, kernels, device)
        assert_refuses_bad_arrays(pytorch, kernels, device)
        for launch in ways_to_launch(device):
            x, y = pytorch.zeros(4), pytorch.zeros(4)
            with pytorch.on_side_stream():
                pytorch.slowly_fill(x, 5)
                launch(kernels["add_one"], x, y, 4, threads=4)
                assert y.tolist() == [6] * 4


def test_an_older_pytorch_works_too(torch, device_options):
    in_new_process(use_pytorch_without_the_exchange_interface, device_options)


def use_expandable_segments(name):
    x = Torch(name).zeros(4)
    with blocking.open_device(name, isolated=True) as device:
        add_one = device.compile(KERNELS)["add_one"]
        for launch in ways_to_launch(device):
            with pytest.raises(asyncrt.ArgumentError, match="expandable_segments") as caught:
                launch(add_one, x, device.zeros(4, "f4"), 4, threads=4)
            assert caught.value.parameter == "x"
    with blocking.open_device(name) as device:
        for launch in ways_to_launch(device):
            launch(device.compile(KERNELS)["add_one"], x, x, 4, threads=4)
    assert x.tolist() == [2] * 4


@pytest.mark.devices("cuda")
@pytest.mark.isolated
def test_only_isolation_refuses_expandable_segments(torch, where):
    names = "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"  # the present name, and the older
    settings = dict.fromkeys(names, "expandable_segments:True")
    in_new_process(use_expandable_segments, where, **settings)


@pytest.mark.devices("cuda")
def test_the_gpu_need_not_be_pytorchs_current_one(torch, device_options):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    x, elsewhere = torch.zeros(4, device="cuda:1"), torch.zeros(4, device="cuda:0")
    with (
        torch.cuda.device(0),
        blocking.open_device(**device_options | {"name": "cuda:1"}) as device,
    ):
        add_one = device.compile(KERNELS)["add_one"]
        for launch in ways_to_launch(device):
            launch(add_one, x, x, 4, threads=4)
            with pytest.raises(asyncrt.ArgumentError, match=r"'x'.*\.to\("):
                launch(add_one, elsewhere, x, 4, threads=4)
        assert torch.cuda.current_device() == 0
    assert x.tolist() == [2] * 4
