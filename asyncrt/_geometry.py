"""Checks a launch's grid, block and shared memory against the device's and the kernel's limits."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, NoReturn, SupportsIndex

from ._errors import LaunchConfigError
from ._resources.programs import Function
from ._values import is_integer, read_sides

Extent = SupportsIndex | Sequence[SupportsIndex] | None
DEFAULT_BLOCK = 256


class Shape(NamedTuple):
    """A launch's geometry as it was given."""

    grid: Extent
    block: Extent
    threads: Extent
    shared_bytes: int
    cluster: Extent
    cooperative: bool


def copy_extent(given: Extent) -> Extent:
    """For keeping, since its caller may change a list."""
    return given if given is None or type(given) in (int, tuple) else read_sides(given) or given


class Geometry(NamedTuple):
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    cluster: tuple[int, ...] | None


def max_threads(function: Function) -> int:
    limit = function.limits.max_threads
    return min(limit, function.info.max_threads or limit)


def default_block(function: Function) -> int:
    return min(DEFAULT_BLOCK, max_threads(function))


def max_grid(function: Function, block: tuple[int, ...]) -> tuple[int, ...]:
    runtime = function.module.runtime
    blocks, threads = runtime.info.max_grid, runtime.capabilities.max_threads_per_axis
    if threads is None:
        return blocks
    return tuple(min(n, threads // side) for n, side in zip(blocks, block, strict=True))


def _refuse(function: Function, problem: str, value: object, limit: object = None) -> NoReturn:
    raise LaunchConfigError(f"cannot launch {function.name}: {problem}", value=value, limit=limit)


def _extent(function: Function, name: str, given: Extent, lowest: int) -> tuple[int, ...]:
    sides = read_sides(given) or ()
    if not 1 <= len(sides) <= 3:
        _refuse(function, f"{name} must be an int or up to three ints, not {given!r}", given)
    if min(sides) < lowest:
        _refuse(function, f"{name}={given!r} has a side below {lowest}", min(sides), lowest)
    return (*sides, 1, 1)[:3]


def with_preset(function: Function, given: Shape) -> Shape:
    """For a kernel of Triton's, whose grid counts programs."""
    if (preset := function.info.preset) is None:
        return given
    for name in "threads", "shared_bytes", "cluster":
        value = getattr(given, name)
        if value is not None and not (name == "shared_bytes" and is_integer(value) and not value):
            _refuse(function, f"Triton has chosen all but grid=, so leave out {name}=", value)
    programs = _extent(function, "grid", given.grid, 0)
    grid = tuple(map(operator.mul, programs, preset.cluster))
    cluster = preset.cluster if math.prod(preset.cluster) > 1 else None
    cooperative = given.cooperative or preset.cooperative
    return Shape(grid, given.block, None, preset.shared_bytes, cluster, cooperative)


def check_geometry(function: Function, shape: Shape) -> Geometry:
    grid, block, threads, shared_bytes, cluster, _ = shape
    info, required = function.module.runtime.info, function.info.required_block
    if (grid is None) == (threads is None):
        _refuse(function, "give either grid= and block=, or threads=", (grid, threads))
    counts = _extent(
        function, "threads" if grid is None else "grid", grid if threads is None else threads, 0
    )
    if block is None and required is None and (threads is None or counts[1:] != (1, 1)):
        what = "grid=" if threads is None else "threads= in several dimensions"
        _refuse(function, f"{what} needs block= too", None)
    sides = _extent(
        function, "block", (required or default_block(function)) if block is None else block, 1
    )
    if threads is not None:
        counts = tuple(-(-count // side) for count, side in zip(counts, sides, strict=True))

    for name, values, limits in (
        ("block", sides, info.max_block),
        ("grid", counts, max_grid(function, sides)),
    ):
        for axis, value, limit in zip("xyz", values, limits, strict=True):
            if value > limit:
                problem = f"{name}.{axis} is {value:,}, and {info.name} allows {limit:,}"
                _refuse(function, problem, value, limit)
    total, own = math.prod(sides), max_threads(function)
    crowd = f"a block of {sides} has {total:,} threads"
    if total > (limit := info.max_threads_per_block):
        _refuse(function, f"{crowd}, and {info.name} allows {limit:,}", total, limit)
    if total > own:
        why = "its registers or __launch_bounds__"
        _refuse(function, f"{crowd}, and {why} limit this kernel to {own:,}", total, own)
    if required and sides != required:
        _refuse(
            function, f"it was compiled for a block of {required}, not {sides}", sides, required
        )
    shared_bytes = _check_shared(function, shared_bytes)
    return Geometry(counts, sides, shared_bytes, _check_cluster(function, counts, cluster))


def _check_cluster(
    function: Function, grid: tuple[int, ...], given: Extent
) -> tuple[int, ...] | None:
    """Returns what the driver must be told."""
    required, limit = function.limits.required_cluster, function.limits.max_cluster_blocks
    sides = required if given is None else _extent(function, "cluster", given, 1)
    if sides is None:
        return None
    if required and sides != required:
        problem = f"it was compiled for a cluster of {required}, not {sides}"
        _refuse(function, problem, sides, required)
    if (blocks := math.prod(sides)) > limit:
        device = function.module.runtime.name
        problem = f"a cluster of {sides} has {blocks:,} blocks, and {device} "
        problem += f"allows {limit}" if limit > 1 else "has no clusters"
        _refuse(function, problem, blocks, limit)
    for axis, count, side in zip("xyz", grid, sides, strict=True):
        if count % side:
            problem = f"grid.{axis} is {count:,}, which is no multiple of cluster.{axis}, {side}"
            _refuse(function, problem, count, side)
    return None if required or limit == 1 else sides


def _read_shared(function: Function, given: int) -> int:
    if not is_integer(given) or given < 0:
        _refuse(function, f"shared_bytes must be an int from 0 up, not {given!r}", given, 0)
    return operator.index(given)


def _check_shared(function: Function, given: int) -> int:
    static, room = function.limits.static_shared_bytes, function.limits.max_dynamic_shared_bytes
    if (dynamic := _read_shared(function, given)) > room:
        origin = "that Triton chose" if function.info.preset else "from shared_bytes"
        problem = (
            f"it needs {static + dynamic:,} bytes of shared memory ({static:,} static and "
            f"{dynamic:,} {origin}), and the limit is {static + room:,}"
        )
        _refuse(function, problem, static + dynamic, static + room)
    return dynamic


def resident_blocks(function: Function, block: Extent, shared_bytes: int) -> int | None:
    """0 for a block that is too large, and `None` where the device does not say."""
    threads = math.prod(_extent(function, "block", block, 1))
    chosen = preset.shared_bytes if (preset := function.info.preset) else 0
    blocks = function.limits.resident_blocks(
        threads, _read_shared(function, shared_bytes) or chosen
    )
    return function.limits.occupancy and (blocks if threads <= max_threads(function) else 0)


def check_cooperative(function: Function, geometry: Geometry) -> None:
    """All of a cooperative launch's blocks must fit on the device at once."""
    blocks = math.prod(geometry.grid)
    limit = function.limits.resident_blocks(math.prod(geometry.block), geometry.shared_bytes)
    if limit == 0:
        device = function.module.runtime.name
        _refuse(function, f"{device} cannot run it as a cooperative launch", blocks, 0)
    if blocks > limit:
        problem = f"a cooperative launch of {blocks:,} blocks needs them all at once; {limit:,} fit"
        _refuse(function, problem, blocks, limit)
