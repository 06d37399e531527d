"""Uses of memory that nothing wrote, and reads of it that are no use."""

import numpy as np
import pytest

from asyncrt import DataRaceError, MemoryFaultError, UninitializedReadError

from .planted import planted

kernels = planted("unwritten.cu")
PADDED = np.dtype([("letter", "i1"), ("number", "f8"), ("small", "i2")], align=True)
POISON = np.int32(-0x32323233)


def partly(kernels, size, dtype, written):
    buffer = kernels.device.empty(size, dtype)
    kernels.device.queue.fill(buffer[:written], 1)
    return buffer


def test_the_one_element_that_a_kernel_left_out(kernels):
    source = kernels.device.empty(32, "i4")
    kernels.run("write_some", source, 31, block=32)
    kernels.run("copy", kernels.ints(32), source, block=31)
    error = kernels.fails(
        UninitializedReadError, "copy", "copy", kernels.ints(32), source, block=32
    )
    assert (error.thread, error.offset) == ((31, 0, 0), 124)
    assert "argument 'in'" in str(error) and "at index 31; it has 32 elements" in str(error)


@pytest.mark.parametrize("how", range(9))
def test_a_value_is_followed_to_its_use(kernels, how):
    kernels.run("uses", kernels.ints(33), partly(kernels, 32, "i4", 32), how, block=32)
    arguments = kernels.ints(33), partly(kernels, 32, "i4", 31), how
    error = kernels.fails(UninitializedReadError, "load", "uses", *arguments, block=32)
    assert error.offset == 124
    if how < 2:
        assert f":{kernels.line(['bound', 'index'][how])}\n" in str(error)


def test_only_a_vectors_lane_may_be_copied_unwritten(kernels):
    zeros = kernels.device.zeros
    kernels.run("copy_vectors", zeros(8, "f4"), partly(kernels, 8, "f4", 7), block=2)
    for kernel, dtype in ("vectors", "f4"), ("bytes", "u1"):
        arguments = zeros(32, dtype), partly(kernels, 32, dtype, 4)
        kernels.fails(UninitializedReadError, kernel, f"copy_{kernel}", *arguments, block=5)


def test_an_atomic_uses_what_it_changes_unless_it_replaces_that(kernels):
    kernels.fails(UninitializedReadError, "accumulate", "accumulate", kernels.device.empty(1, "i4"))
    kernels.run("exchange", out := kernels.device.empty(2, "i4"))
    kernels.device.queue.fill(out[1:], 0)
    kernels.run("accumulate", out)
    assert kernels.read(out) == [2, 1]


def test_shared_memory_is_unwritten_in_every_block(kernels):
    kernels.run("halo", kernels.ints(32), 34, grid=2, block=34)
    error = kernels.fails(
        UninitializedReadError, "halo", "halo", kernels.ints(32), 33, grid=2, block=34
    )
    assert (error.block, error.buffer, error.offset) == ((1, 0, 0), "shared array 'tile'", 132)


def test_values_that_are_discarded_are_no_use(kernels):
    kernels.run("discards", out := kernels.ints(32), partly(kernels, 32, "i4", 5), 5, block=32)
    assert kernels.read(out) == [8] * 32


def test_a_structs_padding_may_be_copied(kernels):
    first, second = (kernels.device.empty(8, PADDED) for _ in range(2))
    kernels.run("set_members", first, block=8)
    kernels.run("move_structs", second, first, block=8)
    kernels.run("sum_members", out := kernels.device.empty(8, "f8"), second, block=8)
    assert kernels.read(out) == [6] * 8
    unset = kernels.device.empty(8, PADDED)
    kernels.fails(UninitializedReadError, "struct", "move_structs", second, unset, block=8)


@pytest.mark.parametrize(
    ("kernel", "result", "source", "sound", "unsound"),
    [
        ("lanes", "f4", (4, "f4", 3), 0, 1),
        ("packed", "i4", (8, "u1", 5), 32, 40),
        ("halves", "f2", (2, "f2", 1), 0, 1),
    ],
)
def test_only_the_parts_that_are_used_count(kernels, kernel, result, source, sound, unsound):
    vector = partly(kernels, *source)
    vector = vector.view("u8") if kernel == "packed" else vector
    kernels.run(kernel, kernels.device.empty(1, result), vector, sound)
    out = kernels.device.empty(1, result)
    kernels.fails(UninitializedReadError, kernel, kernel, out, vector, unsound)


def test_a_tensor_cores_factor(kernels):
    def arguments(size, written, rows, syncs=1):
        a, b = partly(kernels, size, "f2", written), partly(kernels, 256, "f2", 256)
        return kernels.device.empty(256, "f4"), a, b, rows, syncs

    kernels.run("product", *(sound := arguments(256, 64, 4)), block=32)
    assert kernels.read(sound[0][:64]) == [16] * 64
    kernels.fails(UninitializedReadError, "factor", "product", *arguments(256, 0, 16), block=32)
    kernels.fails(MemoryFaultError, "factor", "product", *arguments(255, 255, 16), block=32)
    kernels.fails(DataRaceError, "tile result", "product", *arguments(256, 256, 16, 0), block=32)


def by_dlpack(device, buffer):
    np.from_dlpack(buffer)[:] = POISON


def by_graph(device, buffer):
    graph = device.create_graph()
    graph.fill(buffer, POISON)
    device.queue.replay(graph)


WRITERS = {
    "fill": lambda device, x: device.queue.fill(x, POISON),
    "write": lambda device, x: device.queue.write(x, np.full(x.size, POISON)),
    "copy": lambda device, x: device.queue.copy(x, device.array(np.full(x.size, POISON))),
    "run": lambda device, x: device.queue.run(lambda array: np.from_dlpack(array).fill(7), x),
    "dlpack": by_dlpack,
    "numpy": lambda device, x: x.numpy().fill(POISON),
    "graph": by_graph,
}


@pytest.mark.parametrize("size", [32, 1 << 19])
@pytest.mark.parametrize("writer", WRITERS)
def test_whatever_writes_memory_counts_even_if_it_writes_poison(kernels, writer, size):
    buffer = kernels.device.empty(size + 1, "i4", memory="host")
    WRITERS[writer](kernels.device, buffer[:size])
    kernels.run("copy", kernels.ints(32), buffer[size - 32 :], block=32)
    arguments = kernels.ints(32), buffer[size - 31 :]
    kernels.fails(UninitializedReadError, "copy", "copy", *arguments, block=32)


def test_a_write_through_a_stored_pointer_counts(kernels):
    buffer = kernels.device.empty(32, "i4")
    kernels.run("write_through", kernels.device.array(np.array([buffer.address], "u8")), block=32)
    kernels.run("copy", out := kernels.ints(32), buffer, block=32)
    assert kernels.read(out) == [1] * 32


def test_a_copy_of_unwritten_memory_is_unwritten(kernels):
    kernels.device.queue.copy(copied := kernels.ints(32), partly(kernels, 32, "i4", 31))
    kernels.run("copy", kernels.ints(32), copied, block=31)
    kernels.fails(UninitializedReadError, "copy", "copy", kernels.ints(32), copied, block=32)


def test_memory_that_is_handed_out_again_has_no_past(kernels):
    for _ in range(3):
        kernels.run("copy", kernels.device.empty(32, "i4"), kernels.ints(32), block=32)
        arguments = kernels.ints(32), kernels.device.empty(32, "i4")
        kernels.fails(UninitializedReadError, "copy", "copy", *arguments, block=32)
        del arguments
