"""Vector types, constants, variables, calls and complex numbers: the kernels of types.cu."""

import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from .harness import run

pytestmark = [pytest.mark.loops("trio"), pytest.mark.both_paths]

SOURCE = Path(__file__).with_name("types.cu")
LAYOUT = np.dtype([("tag", "i1"), ("scale", "f8"), ("shift", "i4", 2)], align=True)
AFFINE = np.array([(3, 0.5, (100, 200))], LAYOUT)


async def test_vectors_with_the_users_own_operators(device):
    kernel = (await device.compile(SOURCE))["vectors"]
    a, i = np.random.default_rng(10).integers(-9, 9, (32, 4)).astype("f4"), np.arange(32)
    _, out, pixels = await run(
        device, kernel, a, np.zeros_like(a), np.zeros((32, 4), "u1"), grid=1, block=32
    )
    total = a + a[i ^ 1]
    squares = (total[:, :3] ** 2).sum(1)
    assert_array_equal(out.T, [total[:, 2], squares, total[:, 3] / 2, a[:, 3].clip(0, 3)])
    assert_array_equal(pixels.T, [i, 255 - i, 0 * i, i])


async def test_constants_need_no_include(device):
    expected = [math.inf, -math.inf, math.nan, math.inf, math.pi, math.e, 2**0.5, math.log(2)]
    expected.append(2 / math.sqrt(math.pi))
    for info in np.finfo("f4"), np.finfo("f8"):
        expected += [info.max, info.smallest_normal, info.eps]
    expected += [np.float32(math.pi), math.inf, 1 / math.log(2), np.float32(0.5**0.5)]
    kernel = (await device.compile(SOURCE))["constants"]
    (out,) = await run(device, kernel, np.zeros(len(expected)), grid=1, block=1)
    assert_allclose(out, np.array(expected, "f8"), rtol=1e-15)


async def test_module_variables_and_a_struct_argument(device):
    module = await device.compile(SOURCE)
    await device.queue.fill(module.variable("bias", "f4"), 10)
    values = np.arange(34, dtype="f4") ** 2
    for _ in range(2):
        _, out = await run(
            device, module["smooth"], values, np.zeros(32, "f4"), AFFINE[0], grid=1, block=32
        )
        assert_array_equal(out, 203 + 0.5 * (10 + np.convolve(values, [1, 2, 1], "valid")))
    assert await device.queue.read(module.variable("launches", "i4")) == 2


async def test_a_reference_parameter_takes_a_buffer(device):
    kernel = (await device.compile(SOURCE))["references"]
    arrays = np.ones(1, "f4"), AFFINE.view("u1"), np.array([2, 4, 8], "f4")
    total, _, _ = await run(device, kernel, *arrays, grid=1, block=3)
    assert total.tolist() == [8]


async def test_templates_recursion_and_function_pointers(device):
    kernel = (await device.compile(SOURCE))["calls::chosen<float, 3>"]
    (out,) = await run(device, kernel, np.zeros(8, "f4"), grid=1, block=8)
    assert out.tolist() == [3 + (2 * i if i % 2 else math.factorial(i)) for i in range(8)]


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 1e-5), ("complex128", 1e-13)])
async def test_complex_numbers(device, dtype, tolerance):
    kernel = (await device.compile(SOURCE))[dtype]
    a = np.random.default_rng(11).normal(size=64).view("c16").astype(dtype)
    b = a[np.arange(32) ^ 1]
    blank = np.zeros((7, 64), a.real.dtype)
    _, out = await run(device, kernel, a.view(blank.dtype), blank, grid=1, block=32)
    expected = [a + b, a - b, a * b, a / b, a * b + a, a.conj(), abs(a) + 1j * b.real * b.imag]
    assert_allclose(out.view(dtype), expected, rtol=tolerance, atol=tolerance)
