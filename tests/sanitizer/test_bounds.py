"""Accesses outside a buffer, a view or an array, at any distance."""

import numpy as np
import pytest

from asyncrt import MemoryFaultError, MisalignedAddressError, Pointer

from .planted import planted

kernels = planted("bounds.cu")


@pytest.mark.parametrize("at", [100, -1, 1000, -(10**6), 2**40])
def test_a_read_outside_a_buffer(kernels, at):
    source = kernels.ints(100)
    kernels.run("peek", kernels.ints(1), source, 99)
    error = kernels.fails(MemoryFaultError, "peek", "peek", kernels.ints(1), source, at)
    assert (error.offset, error.address) == (4 * at, source.address + 4 * at)
    assert f"read {'before the start' if at < 0 else 'past the end'} of argument 'in'" in str(error)
    assert f"at index {at:,}; it has 100 elements" in str(error)


def test_a_write_that_lands_in_another_argument_is_not_made(kernels):
    out, neighbour = kernels.ints(100), kernels.ints(100)
    at = (neighbour.address - out.address) // 4
    kernels.fails(MemoryFaultError, "poke", "poke", out, neighbour, at)
    neighbour.accept()
    assert kernels.read(neighbour) == [0] * 100


@pytest.mark.parametrize("at", [-1, 10])
def test_a_view_has_bounds_of_its_own(kernels, at):
    whole = kernels.ints(100)
    kernels.run("poke", whole[20:30], whole, 9)
    error = kernels.fails(MemoryFaultError, "poke", "poke", whole[20:30], whole, at)
    assert error.offset == 4 * (20 + at)
    assert f"at index {at}; it has 10 elements" in str(error)


def test_a_tensor_has_bounds(kernels):
    torch = pytest.importorskip("torch")
    whole = torch.zeros(100, dtype=torch.int32)
    kernels.run("poke", whole[20:30], whole, 9)
    assert whole.nonzero().tolist() == [[29]]
    kernels.fails(MemoryFaultError, "poke", "poke", whole[20:30], whole, 10)


def test_an_atomic_and_a_vector_are_checked(kernels):
    kernels.fails(MemoryFaultError, "atomic", "add_atomically", kernels.ints(4), 4)
    floats = kernels.device.zeros
    kernels.run("vector", floats(1, "f4"), floats(8, "f4"), 4)
    kernels.fails(MemoryFaultError, "vector", "vector", floats(1, "f4"), floats(7, "f4"), 4)
    kernels.fails(MisalignedAddressError, "vector", "vector", floats(1, "f4"), floats(8, "f4"), 1)


def test_the_earliest_line_at_fault_is_named(kernels):
    error = kernels.fails(
        MemoryFaultError, "first-end", "both_ends", kernels.ints(1), grid=2**31 - 1
    )
    assert error.block == (1, 0, 0)


def test_the_first_thread_at_fault_is_named(kernels):
    error = kernels.fails(
        MemoryFaultError, "everyone", "everyone", kernels.ints(1000), 0, grid=4096, block=256
    )
    assert (error.block, error.thread) == ((3, 0, 0), (232, 0, 0))


@pytest.mark.parametrize("at", [64, -1, -64, 2**28, -(10**6)])
def test_a_shared_array_ends_where_its_neighbour_begins(kernels, at):
    kernels.run("tiles", kernels.ints(64), 63, block=64)
    error = kernels.fails(MemoryFaultError, "tiles", "tiles", kernels.ints(64), at, block=64)
    assert error.buffer == "shared array 'first'"
    assert error.offset == 4 * at


@pytest.mark.parametrize("size", [0, 256, 1020])
def test_dynamic_shared_memory_has_the_launchs_size(kernels, size):
    kernels.run("sized", kernels.ints(256), block=256, shared_bytes=1024)
    error = kernels.fails(
        MemoryFaultError, "sized", "sized", kernels.ints(256), block=256, shared_bytes=size
    )
    assert error.thread == (size // 4, 0, 0)
    assert f"shared_bytes={size}" in str(error)


@pytest.mark.parametrize("at", [8, -1, 10**6])
def test_a_local_array_ends_where_its_neighbour_begins(kernels, at):
    kernels.run("locals", kernels.ints(16), 7, 7)
    error = kernels.fails(MemoryFaultError, "locals", "locals", kernels.ints(16), at, 0)
    assert f"at index {at:,}; it has 8 elements" in str(error)


def test_a_pointer_keeps_its_bounds_through_a_call(kernels):
    whole = kernels.ints(8)
    kernels.run("calls", kernels.ints(2), whole[:4], 3)
    kernels.fails(MemoryFaultError, "element", "calls", kernels.ints(2), whole[:4], 4)


def test_a_modules_variables_have_bounds(kernels):
    kernels.run("variables", kernels.ints(1), 3, 3)
    error = kernels.fails(MemoryFaultError, "table", "variables", kernels.ints(1), 4, 3)
    assert error.buffer == "variable 'table'"
    kernels.fails(MemoryFaultError, "weights", "variables", kernels.ints(1), 3, 4)


@pytest.mark.parametrize("at", [100, -1, 20_000, 2**20 + 2**19, -(2**31)])
def test_a_stored_pointer_must_stay_in_some_buffer(kernels, at):
    target = kernels.ints(100)
    pointers = kernels.device.array(np.array([target.address], "u8"))
    kernels.run("through", pointers, 99)
    assert kernels.read(target)[99] == 1
    error = kernels.fails(MemoryFaultError, "through", "through", pointers, at)
    assert error.address == target.address + 4 * at


@pytest.mark.parametrize("pointer", [None, Pointer(4096)])
def test_a_wild_pointer_needs_no_recovery(kernels, pointer):
    kernels.fails(MemoryFaultError, "peek", "peek", kernels.ints(1), pointer, 0)


def test_a_write_to_what_is_only_read(kernels):
    error = kernels.fails(MemoryFaultError, "const", "casts_away", kernels.ints(4), block=4)
    assert "argument 'in', which is const" in str(error)
    out = kernels.ints(4)
    error = kernels.fails(MemoryFaultError, "poke", "poke", out, None, 2, reads=[out])
    assert "argument 'out', which is named in reads=" in str(error)


@pytest.mark.parametrize("which", [0, 1])
def test_arithmetic_on_pointers_is_sound(kernels, which):
    out, source = kernels.ints(8), kernels.device.array(np.arange(1, 13, dtype="i4"))
    kernels.run("gymnastics", out, source[:8], source[8:], which, 1, reads=[source])
    assert kernels.read(out) == [1, 0, 0, 0, 0, 0, 0, 5 + 1 + (1 if which else 9)]
