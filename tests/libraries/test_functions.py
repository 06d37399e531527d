"""`run` and `place` with the real PyTorch and CuPy. The tests of a module share a device."""

import gc
import os

import numpy as np
import pytest

import asyncrt
from asyncrt import blocking

pytestmark = pytest.mark.devices("cpu", "cuda")
GPU = pytest.mark.devices("cuda")


@pytest.fixture
def shared(device_options, open_shared):
    yield (device := open_shared(**device_options))
    device.synchronize()


@pytest.fixture
def run(shared):
    return lambda *args, **options: shared.queue.run(*args, **options).result(timeout=100)


def test_tensors_arrive_as_tensors_over_the_same_memory(run, torch, where):
    base = torch.arange(24.0, device=where).reshape(4, 6)
    expected = base.clone()

    def change(given):
        given["column"].mul_(2)
        given["rows"][0].add_(given["whole"][0, 1])  # which the first line has just doubled
        return {name: (type(x), x.device, x.shape, x.stride()) for name, x in given.items()}

    def views(x):
        return {"whole": x, "column": x[:, 1], "rows": x[2:], "wide": x[:1].expand(3, 6)}

    assert run(change, views(base)) == change(views(expected))
    assert torch.equal(base, expected)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_every_kind_of_tensor_makes_the_round_trip(run, torch, where):
    class Marked(torch.Tensor):
        pass

    plain = torch.arange(6.0, device=where)
    tagged = plain.clone()
    tagged.tag = "é"
    kinds = {
        "scalar": plain[3],
        "empty": plain[:0],
        "transposed": plain.reshape(2, 3).T,
        "one row": plain.reshape(2, 3)[:1],
        "bool": plain > 2,
        "bfloat16": plain.bfloat16(),
        "float8": plain.to(torch.float8_e4m3fn),
        "odd type": plain.view(torch.bits16),
        "conjugate": torch.complex(plain, plain).conj(),
        "parameter": torch.nn.Parameter(plain.clone()),
        "in a graph": plain.clone().requires_grad_() * 2,
        "sparse": plain.to_sparse(),
        "subclass": plain.as_subclass(Marked)[1:],
        "tagged": tagged,
        "on the host": plain.cpu(),
    }

    def describe(x):
        values = x.view(torch.int16) if x.dtype == torch.bits16 else x.detach().to_dense()
        return type(x), x.dtype, x.device, x.layout, x.requires_grad, values.tolist()

    seen, returned = run(lambda given: ({k: describe(x) for k, x in given.items()}, given), kinds)
    expected = {name: describe(each) for name, each in kinds.items()}
    assert seen == expected
    assert {name: describe(each) for name, each in returned.items()} == expected
    assert returned["tagged"].tag == "é"


def test_a_module_is_trained_in_place_and_tied_weights_stay_tied(run, torch, where):
    model = torch.nn.Sequential(*(torch.nn.Linear(3, 3, bias=False) for _ in "ab")).to(where)
    model[1].weight = model[0].weight
    before = model[0].weight.detach().clone()

    def step(given):
        given(torch.ones(3, device=where)).sum().backward()
        torch.optim.SGD(given.parameters(), lr=0.5).step()
        return given[0].weight is given[1].weight, given[0].weight.grad

    tied, gradient = run(step, model)
    assert tied
    torch.testing.assert_close(model[0].weight.detach(), before - 0.5 * gradient)


def test_results_keep_their_aliasing_and_little_else(run, shared, torch, where):
    def make():
        whole, large = torch.zeros(4, 4, device=where), torch.ones(1000, 1000, device=where)
        return whole, whole[1], large[:, 0]

    gc.collect()
    before = shared.statistics().live_bytes
    whole, row, column = run(make)
    row += 1
    assert whole.sum().item() == 4 and column.tolist() == [1] * 1000
    assert shared.statistics().live_bytes - before < 10_000
    assert run(lambda x: x.add_(1).sum().item(), row) == 8 and whole.sum().item() == 8
    del whole, row, column
    assert shared.statistics().live_bytes == before


def test_results_of_changing_and_of_equal_sizes_are_all_distinct(run, torch, where):
    sizes = [3, 3, 3, 5, 3, 3, 3_000_000, 3_000_000, 3]
    results = [run(lambda n=n, i=i: torch.full([n], i, device=where)) for i, n in enumerate(sizes)]
    assert [(len(x), x.unique().tolist()) for x in results] == [
        (n, [i]) for i, n in enumerate(sizes)
    ]


def test_buffers_go_to_the_librarys_from_dlpack(run, shared, library):
    x, name = shared.array([1, 2, 3], "f4"), library.module.__name__

    def double(view):
        array = __import__(name).from_dlpack(view)
        array *= 2
        return array + 1

    assert run(double, x).tolist() == [3, 5, 7]
    assert shared.queue.read(x).result().tolist() == [2, 4, 6]


def test_a_failure_spoils_tensors_but_not_a_module_that_is_named(shared, torch, where):
    model, x = torch.nn.Linear(2, 2).to(where), torch.ones(2, device=where)
    failed = shared.queue.run(lambda *_: 1 / 0, model, x, reads=model)
    spoiled = shared.queue.run(torch.sum, x)
    assert shared.queue.run(len, model.state_dict()).result() == 2
    with pytest.raises(asyncrt.DependencyError):
        spoiled.result()
    with pytest.raises(ZeroDivisionError):
        failed.result()


def spoiled_by_a_failure(queue, arguments, reads, probes):
    """Whether work that names each probe in `reads=`, and has no arguments, is stopped."""
    failed = queue.run(lambda *_: 1 / 0, *arguments, reads=reads)
    found = []
    for each in [queue.run(int, reads=probe) for probe in probes]:
        try:
            found.append(bool(each.result()))
        except asyncrt.DependencyError:
            found.append(True)
    with pytest.raises(ZeroDivisionError):
        failed.result()
    return found


def test_reads_takes_any_module_whole(shared, torch, where):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU()).to(where)
    model.own = torch.nn.Parameter(torch.ones(2, device=where))
    probes = [model[0].weight, model.own]
    for reads in model, [model], model.parameters(), model.state_dict().values():
        assert spoiled_by_a_failure(shared.queue, [model], reads, probes) == [False, False]
    for reads in model[1], {}, None:
        assert spoiled_by_a_failure(shared.queue, [model], reads, probes) == [True, True]


def test_a_view_in_reads_does_not_stand_for_its_gaps(shared, run, torch, where):
    m = torch.ones(3, 3, device=where)
    sides, middle = m[:, ::2], m[:, 1]
    run(lambda source, to: to.copy_(source.sum(-1)).numel(), sides, middle, reads=sides)
    assert m.tolist() == [[1, 2, 1]] * 3
    for argument, reads, is_spoiled in [
        (middle, sides, True),
        (m, sides, True),
        (sides, m[:, ::2], False),
        (middle, m.T, False),
        (m[0], m[0].expand(5, 3), False),
    ]:
        assert spoiled_by_a_failure(shared.queue, [argument], reads, [m]) == [is_spoiled]


def test_reads_makes_a_run_depend_on_the_arrays_of_a_placed_object(shared):
    x, other = shared.zeros(4, "i4"), shared.zeros(4, "i4")
    probes = [shared.place(id, each) for each in (x, other)]
    assert spoiled_by_a_failure(shared.queue, [x], None, probes) == [True, False]


def test_a_tensor_whose_memory_has_gone_is_refused(shared, torch, where):
    (x := torch.ones(4, device=where)).untyped_storage().resize_(0)
    with pytest.raises(asyncrt.ArgumentError, match="resized"):
        shared.queue.run(torch.sum, x).result()


def test_pytorchs_odd_modules_travel_and_an_argument_may_be_kept(run, shared, torch, where):
    def keep(kept, x):
        assert torch.backends.cudnn.benchmark is False
        kept.append(x)
        return torch.ops.aten.add(kept[0], 1).item()

    kept = shared.place(list)
    assert [run(keep, kept, torch.tensor(n, device=where)) for n in (5, 6, 7)] == [6, 6, 6]


def test_an_exception_may_hold_a_tensor(run, torch, where):
    def complain():
        raise ValueError(torch.ones(2, device=where))

    with pytest.raises(ValueError) as caught:
        run(complain)
    assert caught.value.args[0].tolist() == [1, 1]


@pytest.mark.isolated
def test_results_and_weights_outlive_the_engine(device_options, torch, where):
    model, x = torch.nn.Linear(4, 4).to(where), torch.ones(4, device=where)
    with blocking.open_device(**device_options, standby=True) as device:
        placed = device.place(lambda given: given, model)
        expected = model(x).detach()
        del model
        results = []
        for _ in range(3):
            results.append(device.queue.run(placed, x).result())
            with pytest.raises(asyncrt.KernelAbortedError):
                device.queue.run(os._exit, 1).result()
    for each in results:
        torch.testing.assert_close(each.detach(), expected)


@GPU
def test_cupy_arrays_are_shared_too(run):
    cupy = pytest.importorskip("cupy")
    x = cupy.arange(12, dtype="f4").reshape(3, 4)

    def change(backwards):
        backwards[0] += 100
        return backwards, backwards[:, 0], cupy.empty(0)

    whole, column, empty = run(change, x[::-1])
    assert x[:, 0].tolist() == [0, 4, 108] and column.tolist() == [108, 4, 0]
    assert np.array_equal(whole.get(), x.get()[::-1]) and empty.shape == (0,)


@GPU
def test_each_queue_has_its_stream_even_if_the_function_imports_the_library(device_options):
    pytest.importorskip("cupy")

    def streams():
        import cupy
        import torch

        found = torch.cuda.current_stream().cuda_stream, cupy.cuda.get_current_stream().ptr
        torch.cuda.set_stream(torch.cuda.Stream())
        return found

    with blocking.open_device(**device_options) as device:
        queues = device.queue, device.create_queue(), device.queue
        first, other, again = (each.run(streams).result() for each in queues)
    assert first[0] == first[1] != 0 and first == again != other


@GPU
@pytest.mark.parametrize("on_default_stream", [False, True])
def test_it_follows_the_programs_stream_and_ends_after_its_kernels(
    run, shared, torch, where, on_default_stream
):
    def slowly_add(given):
        stream = torch.cuda.default_stream() if on_default_stream else torch.cuda.current_stream()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)
            given += 1

    x, seen = torch.zeros(1, device=where), shared.zeros(1, "f4", memory="host")
    run(slowly_add, x)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x *= 10
        shared.queue.run(slowly_add, x)
    with torch.cuda.stream(torch.cuda.Stream()):  # which waits for nothing
        shared.queue.copy(seen, x).result()
    assert seen.numpy().tolist() == [11]
