"""Standard headers work alike on every device: the kernels of headers.cu."""

import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import asyncrt

from .harness import run

pytestmark = [pytest.mark.loops("trio"), pytest.mark.both_paths]

SOURCE = Path(__file__).with_name("headers.cu")
EXPECTED = {
    "qualified": [2.5, math.sqrt(3), 6.25**2, 6.25, 6.25, 1, 6, 6.25, 2, 0, 7, 2, 1, 2, 4, 0, 1, 4],
    "unqualified": [2.5, math.sqrt(3), 6.25**2, 6.25, 1, 7, 7, 0],
}


@pytest.mark.parametrize("name", EXPECTED)
async def test_standard_functions(device, name):
    kernel = (await device.compile(SOURCE))[name]
    (out,) = await run(device, kernel, 6.25, 3, np.zeros(len(EXPECTED[name])), grid=1, block=1)
    assert_allclose(out, EXPECTED[name], rtol=1e-6)


async def test_headers_leave_printf_and_assert_to_the_launch(device):
    kernel = (await device.compile(SOURCE))["talkative"]
    with pytest.raises(asyncrt.KernelAssertionError) as caught:
        await device.queue.launch(kernel, -5, grid=1, block=1)
    assert (caught.value.expression, caught.value.output) == ("n > 0", "-5 -4\n")
