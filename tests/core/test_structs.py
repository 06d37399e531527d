"""Structs and vectors arrive as the kernel declared them, or are refused with both layouts."""

import ast
import re

import numpy as np
import pytest

import asyncrt

SOURCE = """
#include <cuComplex.h>
struct Body { double mass; char kind; double speed; float charge; };
struct Point { float x, y, z; };
struct alignas(16) Padded { float x, y; };
struct Cloud { Point points[1000]; };
struct Sealed { __device__ Sealed() {} int count; float weight; };
enum Colour { red, green };
struct Table { const float* rows; int count; Colour colour; char name[8]; };

__global__ void body(double* out, Body b) { out[0] = b.speed, out[1] = b.charge; }
__global__ void bodies(double* out, const Body* b) { out[0] = b[1].speed, out[1] = b[1].charge; }
__global__ void points(double* out, const Point* p) { out[0] = p[1].x, out[1] = p[1].z; }
__global__ void padded(double* out, const Padded* p) { out[0] = p[1].x, out[1] = p[1].y; }
__global__ void cloud(double* out, const Cloud& c) { out[0] = out[1] = c.points[999].z; }
__global__ void sealed(double* out, const Sealed* s) { out[0] = s->count, out[1] = s->weight; }
__global__ void table(double* out, Table t) { out[0] = t.count, out[1] = t.colour; }
__global__ void vector(double* out, float3 v) { out[0] = v.x, out[1] = v.z; }
__global__ void extent(double* out, dim3 d) { out[0] = d.x, out[1] = d.z; }
__global__ void phase(double* out, cuFloatComplex z) { out[0] = z.x, out[1] = z.y; }
"""
FIELDS = [("mass", "f8"), ("kind", "i1"), ("speed", "f8"), ("charge", "f4")]
BODY = np.dtype(FIELDS, align=True)
POINT = np.dtype([("x", "f4"), ("y", "f4"), ("z", "f4")])


def record(formats, offsets, itemsize):
    names = [f"field{index}" for index in range(len(formats))]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize})


NOT_BODIES = [
    np.dtype(FIELDS),
    record(["f8", "i1", "f8", "f4"], [0, 8, 9, 17], 32),
    record(["f8", "i1", "f8", "f4"], [0, 8, 16, 28], 32),
    record(["f8", "i1", "i8", "f4"], [0, 8, 16, 24], 32),
    record(["f8", "i1", "f8"], [0, 8, 16], 32),
    record(["f8", "i1", "f8", "f4"], [0, 8, 16, 24], 40),
]


async def runner(device):
    module, out = await device.compile(SOURCE), await device.zeros(2, "f8")

    async def run(name, value):
        device.queue.launch(module[name], out, value, grid=1, block=1)
        return (await device.queue.read(out)).tolist()

    return run


async def test_a_value_of_the_right_layout_arrives(device):
    run, body = await runner(device), np.array((1, 2, 3, 4), BODY)
    table = np.array((0, 5, 1, b"name"), np.dtype("i8, i4, u4, S8", align=True))
    for name, value, expected in [
        ("body", body, [3, 4]),
        ("body", body[()], [3, 4]),
        ("body", np.frombuffer(body, np.uint8), [3, 4]),
        ("body", np.void(body.tobytes()), [3, 4]),
        ("table", table, [5, 1]),
        ("vector", np.array([1, 2, 3], "f4"), [1, 3]),
        ("vector", np.array((1, 2, 3), POINT), [1, 3]),
        ("extent", np.array([4, 5, 6], "i4"), [4, 6]),
        ("phase", np.complex64(1 + 2j), [1, 2]),
    ]:
        assert await run(name, value) == expected


async def test_a_value_of_another_layout_is_refused(device):
    run = await runner(device)
    for name, value in [
        ("vector", np.array([1, 2, 3], "i4")),
        ("extent", np.array([1, 2, 3], "f4")),
        ("extent", np.array([1, -2, 3], "i4")),
        ("phase", np.float64(1.5)),
        ("body", np.ones(4, "f8")),
        *(("body", np.ones((), dtype)) for dtype in NOT_BODIES),
    ]:
        with pytest.raises(asyncrt.ArgumentError, match=r"bytes \{.*the value holds.*create it"):
            await run(name, value)


async def test_a_pointer_takes_its_records_its_numbers_and_bytes(device):
    run, numbers = await runner(device), np.arange(3000, dtype="f4")
    bodies = np.array([(0, 0, 0, 0), (1, 2, 3, 4)], BODY)
    with_padding = record(["f8", "i1", "V7", "f8", "f4", "i4"], [0, 8, 9, 16, 24, 28], 32)
    for name, array, expected in [
        ("bodies", bodies, [3, 4]),
        ("bodies", bodies.view("u1"), [3, 4]),
        ("bodies", bodies.view("V32"), [3, 4]),
        ("bodies", bodies.view(with_padding), [3, 4]),
        ("bodies", bodies.view([("pair", BODY, 2)]), [3, 4]),
        ("points", numbers, [3, 5]),
        ("points", numbers.view([("position", "f4", 3)]), [3, 5]),
        ("padded", numbers, [4, 5]),
        ("cloud", numbers.view(POINT), [2999, 2999]),
        ("sealed", np.array([(7, 2.5)], "i4, f4"), [7, 2.5]),
    ]:
        assert await run(name, await device.array(array)) == expected


async def test_a_pointer_refuses_other_records_and_numbers(device):
    run = await runner(device)
    for name, dtype in [
        *(("bodies", dtype) for dtype in NOT_BODIES),
        ("points", "i4"),
        ("points", "f8"),
        ("points", "f4, f4, i4"),
        ("padded", "f4, f4"),
        ("cloud", "i4, i4, i4"),
        ("sealed", "i4, f8"),
    ]:
        buffer = await device.zeros(1000, dtype)
        for _ in range(2):  # the second time, the verdict is remembered
            with pytest.raises(asyncrt.ArgumentError, match=r"points at \d+ bytes.*buffer holds"):
                await run(name, buffer)


async def test_a_refusal_shows_both_layouts_and_a_dtype_that_fits(device):
    run = await runner(device)
    with pytest.raises(asyncrt.ArgumentError) as caught:
        await run("bodies", await device.zeros(2, FIELDS))
    message = str(caught.value)
    assert caught.value.parameter == "b"
    assert "32 bytes {float64 at 0, char at 8, float64 at 16, float32 at 24}" in message
    assert "21 bytes {float64 at 0, int8 at 8, float64 at 9, float32 at 17}" in message
    suggested = np.dtype(ast.literal_eval(re.search(r"dtype=(\{.*\})", message)[1]))
    assert await run("bodies", await device.array(np.ones(2, suggested))) == [1, 1]


async def test_a_vector_takes_a_tuple_or_a_complex_number(device):
    module, out = await device.compile(SOURCE), await device.zeros(2, "f8")
    for name, value, expected in [
        ("vector", (1, 2.0, np.float32(3.5)), [1, 3.5]),
        ("extent", (4, 5, 6), [4, 6]),
        ("phase", 7 - 8j, [7, -8]),
        ("phase", (9, 10), [9, 10]),
    ]:
        device.queue.launch(module[name], out, value, threads=1)
        assert (await device.queue.read(out)).tolist() == expected
    for name, value, complaint in [
        ("vector", (1, 2), "3 components and the tuple has 2"),
        ("vector", 1j, "1j is complex"),
        ("vector", (1, 2, 1e60), "outside its range"),
        ("vector", (1, 2, "3"), "not a number"),
        ("extent", (1, 2, 2.5), "the float 2.5"),
        ("extent", (1, 2, -1), "outside its range"),
        ("body", (1, 2, 3, 4), "pass a NumPy scalar"),
    ]:
        with pytest.raises(asyncrt.ArgumentError, match=complaint):
            device.queue.launch(module[name], out, value, threads=1)
