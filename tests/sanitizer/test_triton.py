"""The sanitizer's findings in Triton's kernels, which name lines of Python."""

import contextlib
from pathlib import Path

import pytest

import asyncrt
import asyncrt.blocking
from asyncrt import DataRaceError, MemoryFaultError, UninitializedReadError

pytest.importorskip("triton")
torch = pytest.importorskip("torch")

from benchmarks import triton_cases as cases  # noqa: E402

from . import triton_mistakes  # noqa: E402
from .planted import Planted  # noqa: E402

# Their own deprecations are not ours to fail on.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    ints = torch.zeros(1, dtype=torch.int32)
    launches = [
        cases.Launch(triton_mistakes.double, (1,), ints, ints, 3, 3),
        cases.Launch(triton_mistakes.bump, (1,), ints),
        cases.Launch(triton_mistakes.total, (1,), ints, ints, ints, 3),
    ]
    with pytest.MonkeyPatch.context() as patch:  # or it may name another checkout's file
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        compiled = [each.compile() for each in launches]
    with asyncrt.blocking.open_device("cpu", sanitize=True, timeout=30) as device:
        module = {each.name: device.load(each)[each.name] for each in compiled}
        yield Planted(device, Path(triton_mistakes.__file__), module)


def test_a_mask_that_lets_too_much_through(kernels):
    kernels.run("double", kernels.ints(300), kernels.ints(300), 300, 256, grid=2)
    for at, sizes in ("load", (300, 301)), ("store", (301, 300)):
        arguments = *map(kernels.ints, sizes), 301, 256
        error = kernels.fails(MemoryFaultError, at, "double", *arguments, grid=2)
        assert (error.block, error.offset) == ((1, 0, 0), 1200)


def test_an_input_that_nothing_wrote(kernels):
    source = kernels.device.empty(512, "i4")
    kernels.device.queue.fill(source[:500], 1)
    kernels.run("double", source, kernels.ints(512), 500, 256, grid=2)
    arguments = source, kernels.ints(1), kernels.ints(1), 0
    kernels.fails(UninitializedReadError, "summands", "total", *arguments, grid=2)


def test_programs_whose_outputs_overlap(kernels):
    arguments = kernels.ints(512), kernels.ints(512), 512, 255
    assert kernels.fails(DataRaceError, "store", "double", *arguments, grid=2).offset == 4 * 255


def test_a_scalar_that_every_thread_loads_and_one_stores(kernels):
    kernels.run("bump", count := kernels.ints(1))
    assert kernels.read(count) == [1]
    kernels.fails(DataRaceError, "bump", "bump", count, grid=2)


def test_a_sum_needs_an_atomic_or_a_lock(kernels):
    ones = kernels.device.array([1] * 1024, "i4")
    for how in 0, 2:
        kernels.run("total", ones, out := kernels.ints(1), kernels.ints(1), how, grid=4)
        assert kernels.read(out) == [1024]
    arguments = ones, kernels.ints(1), kernels.ints(1), 3
    kernels.fails(DataRaceError, "old new", "total", *arguments, grid=4)


def test_a_write_to_what_reads_names(kernels):
    out = kernels.ints(4)
    kernels.fails(MemoryFaultError, "store", "double", kernels.ints(4), out, 4, 256, reads=[out])


@pytest.mark.devices("cpu")
@pytest.mark.loops("trio")
@pytest.mark.options(sanitize=True)
async def test_a_pipelined_product_on_tensor_cores_is_sound(device):
    case = cases.product(48, 80, 144, 32)
    run = await case.load(device, [each.compile() for each in case.launches])
    await run(contextlib.nullcontext())  # which compares
