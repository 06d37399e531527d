"""A large array goes up in pieces, whose edges fall anywhere. The result is exactly NumPy's."""

import ml_dtypes
import numpy as np
import pytest

COUNT = 9_000_000  # of four bytes: more than one piece, wherever the memory is
RECORD = np.dtype([("a", "u1"), ("b", "f4"), ("c", "i2")])  # 7 bytes, which divide no piece

LAYOUTS = {
    "reversed": lambda flat: flat[::-1],
    "every other": lambda flat: flat[::2],
    "transposed": lambda flat: flat.reshape(-1, 1000).T,
    "rows longer than a piece": lambda flat: np.broadcast_to(flat, (2, COUNT)),
    "a window in three dimensions": lambda flat: flat.reshape(3, 3000, -1)[::-1, 1:, 3:],
    "sides of one": lambda flat: flat.reshape(1, -1, 1, 9)[..., :-1],
    "one value": lambda flat: np.broadcast_to(flat[5], (3001, 2999)),
}
CONVERSIONS = [
    ("f8", "f4"),
    ("f4", "f2"),
    ("f4", ml_dtypes.bfloat16),
    ("f4", "i4"),
    ("i4", "u1"),
    ("i4", "?"),
    ("u1", "c8"),
    (">i4", "<i4"),
]


@pytest.fixture(scope="module")
def flat():
    return np.arange(COUNT, dtype="i4")


def is_identical(found, expected):
    alike = (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return alike and np.array_equal(found.view("u1"), np.ascontiguousarray(expected).view("u1"))


@pytest.mark.loops("asyncio")
async def test_a_strided_write(device, flat):
    for name, arrange in LAYOUTS.items():
        array = arrange(flat)
        buffer = await device.empty(array.shape, array.dtype)
        device.queue.write(buffer, array)
        assert is_identical(await device.queue.read(buffer), array), name


@pytest.mark.loops("trio")
async def test_a_strided_array_that_is_converted(device, flat):
    for name, arrange in LAYOUTS.items():
        buffer = await device.array(array := arrange(flat), "f4")
        assert is_identical(await device.queue.read(buffer), array.astype("f4")), name


@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("memory", ["device", "host"])
async def test_conversions(device, memory):
    values = np.random.default_rng(1).uniform(-60_000, 60_000, 4_300_001)
    for source, wanted in CONVERSIONS:
        array = values.astype(source) if source[0] == "f" else values.astype("i8").astype(source)
        buffer = await device.array(array, wanted, memory=memory)
        assert is_identical(await device.queue.read(buffer), array.astype(wanted)), (source, wanted)


@pytest.mark.loops("trio")
async def test_strided_records(device, flat):
    records = flat.view("u1")[: 5_000_000 * RECORD.itemsize].view(RECORD).reshape(-1, 1000).T
    assert is_identical(await device.queue.read(await device.array(records)), records)


async def test_a_write_from_a_view_of_its_own_buffer(device, flat):
    buffer = await device.array(flat, memory="host")
    await device.queue.write(buffer, buffer.numpy()[::-1])
    assert is_identical(buffer.numpy(), flat[::-1])
