"""The allocator. Drivers allocate slowly and free only when every kernel has ended, so memory is
taken in slabs and handed out in blocks.

Whatever uses an `Allocation` holds a reference to it: buffers, exports and unfinished operations.
So when the last reference goes, the block is safe to hand out again, on any queue.
"""

from __future__ import annotations

import bisect
import os
import weakref
from collections import deque
from typing import TYPE_CHECKING, Any, NamedTuple

from .._engine import memory
from .._engine.memory import GRANULE, Descriptor, Mapping, round_up
from .._errors import OutOfMemoryError
from .work import next_number

if TYPE_CHECKING:
    from .runtime import Runtime

ALIGNMENT = 256
GUARD_BYTES = 256
GUARD_BYTE = b"\xa5"
_SMALLEST_SLAB, _LARGEST_SLAB = 4 << 20, 256 << 20
# Larger blocks get a slab to themselves, so that a small block never pins a large slab.
_LARGEST_SHARED_BLOCK = 64 << 20


def size_text(size: int) -> str:
    units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)]
    rounded = next((f" ({size / (1 << n):.1f} {unit})" for unit, n in units if size >> n), "")
    return f"{size:,} bytes{rounded}"


class Slab:
    def __init__(self, address: int, size: int, backing: Mapping | Descriptor | None) -> None:
        self.address, self.size = address, size
        self.backing = backing  # what keeps its contents alive when an engine dies
        self.dedicated = False
        self.blocks_out = 0


class Block(NamedTuple):
    slab: Slab
    address: int
    size: int


class Allocation:
    """Memory that buffers view: a pool's block, a module's variable or another library's array."""

    # The hot path in C uses these: see bindings/packer/fields.c.
    __slots__ = ("__dict__", "__weakref__", "address", "owner")

    pool: Pool | None = None
    block: Block | None = None
    label = "buffer"
    itemsize = 1
    on_host = False  # the user asked for memory="host"
    guarded = False
    last_launch: tuple[str, str] | None = None  # if guarded: a launch that wrote, and its output
    freed = False
    keeps: Any = None  # what the memory belongs to, if not to a pool
    mirror: Allocation | None = None  # of a constant: a copy on the host, for when it is reloaded
    ready: Any = None  # of a foreign array: the event that follows its producer's work
    exported = False  # another library's streams may still use it after it is dropped
    _loans: weakref.WeakSet[Loan] | None = None

    def __init__(self, runtime: Runtime, address: int, nbytes: int) -> None:
        self.runtime, self.address, self.nbytes = runtime, address, nbytes
        self.key = next_number()
        # The device's token while a launch may use the address without a second look, else None.
        self.owner: object = None

    @property
    def host_visible(self) -> bool:
        return self.block is not None and isinstance(self.block.slab.backing, Mapping)

    @property
    def dies_with_engine(self) -> bool:
        return self.block is not None and self.block.slab.backing is None

    def view(self) -> memoryview:
        return memory.view(self.address, self.nbytes)

    def guards(self) -> tuple[int, int]:
        return self.address - GUARD_BYTES, self.address + self.nbytes

    def loans(self) -> list[Loan]:
        return list(self._loans or ())

    def release(self) -> None:
        """From any thread, or a finalizer: the pool does the rest when it is next used."""
        self.freed, self.owner, self.keeps = True, None, None
        block, self.block = self.block, None
        if block and self.pool:
            self.pool.counted.pop(self.key, None)
            self.pool.returned.append((self.key, block, self.exported))

    __del__ = release


class Loan:
    """A use of an allocation by something other than its own device's operations."""

    def __init__(self, allocation: Allocation, user: str) -> None:
        self.allocation, self.user = allocation, user
        if allocation._loans is None:
            allocation._loans = weakref.WeakSet()
        allocation._loans.add(self)


class Pool:
    def __init__(self, runtime: Runtime, on_host: bool) -> None:
        self._runtime, self._on_host = runtime, on_host
        self.slabs: list[Slab] = []
        self.counted: dict[int, int] = {}  # the bytes of each user's allocation
        self.allocations: weakref.WeakValueDictionary[int, Allocation] = (
            weakref.WeakValueDictionary()
        )
        self.exported: weakref.WeakSet[Allocation] = weakref.WeakSet()
        self.returned: deque[tuple[int, Block, bool]] = deque()
        self._quarantine: list[Block] = []
        self._by_size: list[tuple[int, int]] = []  # of the free blocks: (size, address)
        self._by_start: dict[int, Block] = {}
        self._by_end: dict[int, Block] = {}

    def _insert(self, block: Block) -> None:
        bisect.insort(self._by_size, (block.size, block.address))
        self._by_start[block.address] = self._by_end[block.address + block.size] = block

    def _extract(self, block: Block) -> Block:
        del self._by_size[bisect.bisect_left(self._by_size, (block.size, block.address))]
        del self._by_start[block.address], self._by_end[block.address + block.size]
        return block

    def _free(self, block: Block) -> None:
        slab, address, size = block
        slab.blocks_out -= 1
        if (before := self._by_end.get(address)) and before.slab is slab:
            address, size = before.address, size + self._extract(before).size
        if (behind := self._by_start.get(address + size)) and behind.slab is slab:
            size += self._extract(behind).size
        self._insert(Block(slab, address, size))

    def reclaim(self) -> None:
        while self.returned:
            key, block, exported = self.returned.popleft()
            self._runtime.spoilage.forget(key)
            if exported:
                self._quarantine.append(block)
            else:
                self._free(block)

    def _carve(self, size: int) -> Block | None:
        """The best fit."""
        for place in range(bisect.bisect_left(self._by_size, (size, 0)), len(self._by_size)):
            block = self._by_start[self._by_size[place][1]]
            if block.slab.dedicated and block.size > 2 * size:
                continue
            self._extract(block).slab.blocks_out += 1
            if block.slab.dedicated or block.size == size:
                return block
            self._insert(Block(block.slab, block.address + size, block.size - size))
            return block._replace(size=size)
        return None

    def take(self, nbytes: int, guarded: bool = False) -> Allocation | None:
        """Only from what the pool already has."""
        self.reclaim()
        block = self._carve(_block_size(nbytes, guarded))
        if block is None:
            return None
        allocation = Allocation(self._runtime, block.address + guarded * GUARD_BYTES, nbytes)
        allocation.pool, allocation.block, allocation.guarded = self, block, guarded
        return allocation

    def enrol(self, allocation: Allocation) -> None:
        """Makes it a user's: counted, and named in a fault."""
        allocation.owner = self._runtime.token
        self.counted[allocation.key] = allocation.nbytes
        self.allocations[allocation.key] = allocation

    async def allocate(self, nbytes: int, guarded: bool = False) -> Allocation:
        loop = self._runtime.loop
        if allocation := self.take(nbytes, guarded):
            return allocation
        return await loop.to_completion(lambda: self._grow(nbytes, guarded), "asyncrt-allocation")

    async def _grow(self, nbytes: int, guarded: bool) -> Allocation:
        needed = round_up(_block_size(nbytes, guarded), GRANULE)
        dedicated = needed > _LARGEST_SHARED_BLOCK
        held = sum(slab.size for slab in self.slabs if not slab.dedicated)
        generous = min(max(round_up(held // 2, GRANULE), _SMALLEST_SLAB), _LARGEST_SLAB)
        self._recycle_exports_soon()
        if dedicated and self._runtime.is_idle():
            await self.trim(dedicated_only=True)  # none of them fitted
        slab = await self._acquire(needed if dedicated else max(needed, generous))
        if slab is None:
            await self._recycle_exports()
            if allocation := self.take(nbytes, guarded):
                return allocation
            await self.trim()
            slab = await self._acquire(needed)
        if slab is None:
            free = await self._free_bytes()
            raise OutOfMemoryError(
                f"{self._runtime.name} cannot allocate {size_text(nbytes)}"
                f"{' of host memory' if self._on_host else ''}: {size_text(free)} are free, and "
                f"its {len(self.counted)} live buffers hold {size_text(sum(self.counted.values()))}"
            )
        slab.dedicated = dedicated
        self.add(slab)
        allocation = self.take(nbytes, guarded)
        assert allocation
        return allocation

    def add(self, slab: Slab) -> None:
        self.slabs.append(slab)
        self._insert(Block(slab, slab.address, slab.size))

    async def _free_bytes(self) -> int:
        if self._on_host:
            return memory.available_bytes()
        return int(await self._runtime.supervisor.request("free_bytes"))

    async def _acquire(self, size: int) -> Slab | None:
        runtime = self._runtime
        try:
            if not self._on_host:
                if size > runtime.info.memory_bytes:
                    return None
                address, descriptor = await runtime.supervisor.request("allocate", size)
                return Slab(address, size, descriptor)
            if size > memory.available_bytes():  # the kernel would agree, then kill a process
                return None
            mapping = await runtime.loop.in_thread(
                lambda: runtime.control.file.map(size, commit=True)
            )
            await runtime.supervisor.request("share", mapping.extent)
            return Slab(mapping.extent.address, size, mapping)
        except OutOfMemoryError:
            return None
        except OSError as error:
            runtime.check_usable()
            raise OutOfMemoryError(
                f"{runtime.name} cannot map {size_text(size)}: {os.strerror(error.errno or 0)}"
            ) from error

    def _recycle_exports_soon(self) -> None:
        if self._quarantine:
            self._runtime.in_background(self._recycle_exports)

    async def _recycle_exports(self) -> None:
        blocks, self._quarantine = self._quarantine, []
        if blocks:
            await self._runtime.supervisor.request("finish_foreign_work")
            for block in blocks:
                self._free(block)

    async def trim(self, dedicated_only: bool = False) -> None:
        """Gives unused slabs back. On a GPU that waits for running kernels."""
        self.reclaim()
        for slab in list(self.slabs):
            if slab not in self.slabs or slab.blocks_out or (dedicated_only and not slab.dedicated):
                continue
            self.slabs.remove(slab)
            self._extract(self._by_start[slab.address])
            if isinstance(slab.backing, Mapping):
                await self._runtime.supervisor.tell("unshare", slab.backing.extent)
            else:
                await self._runtime.supervisor.tell("release", slab.address, slab.size)

    def exports(self) -> list[Allocation]:
        """Those that another library holds now."""
        return [each for each in self.exported if each.block and each.loans()]

    def nearest(self, address: int) -> Allocation | None:
        """The user's allocation that holds the address, or else the nearest one in its slab."""

        def distance(each: Allocation) -> int:
            return max(each.address - address, address - (each.address + each.nbytes - 1), 0)

        near = (
            each
            for each in self.allocations.values()
            if each.block and address - each.block.slab.address >= -GRANULE
            and address < each.block.slab.address + each.block.slab.size + GRANULE
        )  # fmt: skip
        return min(near, key=distance, default=None)

    def abandon(self) -> None:
        """The device has closed. Host memory stays mapped for whoever still views it."""
        for allocation in list(self.allocations.values()):
            if not allocation.loans():
                allocation.release()
        for slab in self.slabs:
            if isinstance(slab.backing, Descriptor):
                slab.backing.close()
        self.slabs, self._quarantine, self._by_start, self._by_end = [], [], {}, {}
        self._by_size = []
        self.returned = deque(maxlen=0)


def _block_size(nbytes: int, guarded: bool) -> int:
    return round_up(max(nbytes, 1) + 2 * GUARD_BYTES * guarded, ALIGNMENT)
