"""Words the error for what the CPU's sanitizer has found in a launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._backends import locating_module
from .._backends.evidence import Sighting
from .._compiler.names import variable_name
from .._compiler.sources import SourceLine
from .._errors import (
    Access,
    DataRaceError,
    KernelError,
    MemoryFaultError,
    MisalignedAddressError,
    UninitializedReadError,
)
from .._messages.findings import Finding, How, Kind, Party, Space, Use
from .execution import Execution
from .kernel_launch import KernelLaunch

_WIDEST_ELEMENT = 8  # anything wider is a row of a tile
_USES: dict[int, str] = {
    Use.AS_DATA: "the value went into a result",
    Use.TO_DECIDE: "the value decided a branch",
    Use.AS_ADDRESS: "the value went into an address",
}
_OF_BARRIERS = {
    Kind.BARRIER_SKIPPED: "waited at a barrier that other threads of its block went around",
    Kind.BARRIERS_DIFFER: "waited at a barrier while other threads of its block were at another",
    Kind.MASK_WITHOUT_CALLER: "made a warp operation whose mask {mask:#010x} leaves it out",
    Kind.WARP_DEADLOCK: (
        "waited in a warp operation whose mask names threads that are at __syncthreads(), or have "
        "another mask"
    ),
}


class Report:
    def __init__(self, work: Execution, launch: KernelLaunch, finding: Finding) -> None:
        self._work, self._function, self._finding = work, launch.function, finding
        self._block, regions = launch.shape[3:], launch.regions
        self._region = regions[finding.buffer] if 0 <= finding.buffer < len(regions) else None
        self._fields: dict[str, Any] = {}

    def error(self) -> KernelError:
        finding = self._finding
        if finding.kind in _OF_BARRIERS:
            deed = _OF_BARRIERS[finding.kind].format(mask=finding.address)
            others = self._other("waited") if finding.kind is Kind.BARRIERS_DIFFER else []
            return self._error(KernelError, deed, *others)
        name, position = self._memory()
        verb = _verb(finding.own)
        if finding.kind is Kind.RACE:
            return self._race(f"{verb} {name} in a race", position)
        if finding.kind is Kind.UNWRITTEN:
            use = self._lines(finding.other)
            is_elsewhere = use[:1] != self._lines(finding.own)[:1]
            told = _quoted(_USES.get(finding.other.how, ""), use if is_elsewhere else [])
            deed = f"used unwritten memory of {name}, read"
            return self._error(UninitializedReadError, deed, *position, *told)
        self._fields["address"] = finding.address
        if finding.kind is Kind.MISALIGNED:
            deed = f"{verb} a misaligned address in {name}"
            return self._error(MisalignedAddressError, deed, *position)
        if finding.kind is Kind.READ_ONLY:
            why = "const" if self._region and self._region.is_const else "named in reads="
            why = "__constant__" if finding.space is Space.CONSTANT else why
            return self._error(MemoryFaultError, f"{verb} {name}, which is {why},", *position)
        side = "before the start of" if finding.address < finding.start else "past the end of"
        if self._region and not self._region.label:
            side = "through"
        elif not (self._region or finding.variable or finding.space is Space.LOCAL):
            side = "outside"
        return self._error(MemoryFaultError, f"{verb} {side} {name}", *position)

    def _race(self, deed: str, position: list[str]) -> KernelError:
        own, other, lane = self._finding.own, self._finding.other, self._work.lane
        assert lane
        file, line = next((x[:2] for x in self._lines(other)), (None, None))
        launch = self._function.name, lane.name, self._work.launched_at
        writes = bool(other.how & How.WRITES)
        self._fields["other"] = Access(*launch, writes, file, line, other.block, other.thread)
        told = self._other(f"{_verb(other)} it")
        return self._error(DataRaceError, deed, *position, *told, self._remedy(own, other))

    def _remedy(self, own: Party, other: Party) -> str:
        width, height, _ = self._block
        warps = [(x + width * (y + height * z)) // 32 for x, y, z in (own.thread, other.thread)]
        if other.how & How.ASYNCHRONOUS:
            return "that copy had not been waited for"
        if own.block != other.block:
            return "only atomics with fences, or a grid's sync, order two blocks"
        barrier = "__syncwarp()" if warps[0] == warps[1] else "__syncthreads()"
        barrier = "tl.debug_barrier()" if self._function.info.preset else barrier
        return f"nothing orders the two; is a {barrier} missing?"

    def _other(self, deed: str) -> list[str]:
        other = self._finding.other
        return _quoted(f"block {other.block}, thread {other.thread} {deed}", self._lines(other))

    def _memory(self) -> tuple[str, list[str]]:
        """Its name, and where in it the access was."""
        finding, region = self._finding, self._region
        offset, size, unit = finding.address - finding.start, finding.size, finding.element
        if region and not region.label:
            return f"argument {region.parameter}, a null pointer,", [f"at address {offset:#x}"]
        if region:
            self._fields |= {"buffer": region.label, "offset": region.lead + offset}
            name = f"argument {region.parameter}" if region.parameter else str(region.label)
            within = (
                [f"the argument is in {region.label}"]
                if region.parameter and region.is_ours
                else []
            )
            return name, [_position(offset, size, region.itemsize), *within]
        if finding.space is Space.LOCAL:
            name = "a local array"
        elif finding.variable:
            name = _variable(finding)
        elif finding.space is Space.SHARED:
            return "the block's shared memory", [f"at shared address {offset:#x}"]
        else:
            return self._stray()
        self._fields |= {"buffer": name, "offset": offset}
        is_dynamic = finding.space is Space.DYNAMIC_SHARED and finding.kind is Kind.OUT_OF_BOUNDS
        hint = [f"the launch has shared_bytes={size}"] * is_dynamic
        return name, [_position(offset, size, unit if unit <= _WIDEST_ELEMENT else 1), *hint]

    def _stray(self) -> tuple[str, list[str]]:
        """Where a pointer that was stored in memory leads."""
        address = self._finding.address
        if not (allocation := self._work.runtime.device_pool.nearest(address)):
            is_outside = self._finding.kind is Kind.OUT_OF_BOUNDS
            name = "every buffer" if is_outside else "memory that it was not given"
            return name, [f"at address {address:#x}"] * bool(address or is_outside)
        offset = address - allocation.address
        self._fields |= {"buffer": allocation.label, "offset": offset}
        return allocation.label, [_position(offset, allocation.nbytes, allocation.itemsize)]

    def _lines(self, party: Party) -> list[SourceLine]:
        module, reader = self._function.module, locating_module(self._work.runtime.options.backend)
        return module.sources.lines(reader.read_place(module.image.binary, party.place))

    def _error(self, kind: type[KernelError], deed: str, *details: str) -> KernelError:
        own, step = self._finding.own, Sighting((), step=self._finding.step)
        fields = {"block": own.block, "thread": own.thread, **self._work.culprits(step)}
        lines = self._lines(own)
        deed = deed if lines else deed.removesuffix(", read").removesuffix(",")
        return self._work.error(kind, deed, *details, at=lines, **fields, **self._fields)


def _verb(party: Party) -> str:
    if party.how & How.ASYNCHRONOUS:
        return "began a copy to"
    return "wrote" if party.how & How.WRITES else "read"


def _variable(finding: Finding) -> str:
    if finding.variable == "global_smem":  # Triton's
        return "dynamic shared memory"
    kind = "shared array" if finding.space in (Space.SHARED, Space.DYNAMIC_SHARED) else "variable"
    return f"{kind} {variable_name(finding.variable)!r}"


def _position(offset: int, size: int, unit: int) -> str:
    if size % unit:
        return f"at byte offset {offset:,}; it has {size:,} bytes"
    elements = f"{size // unit:,} element{'s' * (size != unit)} of {unit} byte{'s' * (unit > 1)}"
    return f"at index {offset // unit:,}; it has {elements}"


def _quoted(deed: str, lines: Sequence[SourceLine]) -> list[str]:
    if not lines:
        return [deed]
    file, line, _, text = lines[0]
    return [f"{deed} at {file}:{line}", *[f"    {text}"] * bool(text)]
