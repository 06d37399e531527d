"""The allocator. Drivers allocate slowly and free only when every kernel has ended, so memory is
taken in slabs and handed out in blocks."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator

from .._backends import capabilities_of
from .._engine import memory
from .._engine.memory import GRANULE, Descriptor, Mapping, round_up
from .._errors import OutOfMemoryError
from .._interrupts import uninterruptible
from .._loop import Event, Parked
from .allocation import GUARD_BYTES, Allocation, Block, Mark, Pooled, Slab
from .free_list import FreeList
from .supervisor import Supervisor

ALIGNMENT = 256
_VECTOR_BYTES = 16
RESERVE_BYTES = 64 << 20  # of unused slabs, which a pool keeps
_SMALLEST_SLAB, _LARGEST_SLAB = 4 << 20, 128 << 20
# Larger blocks get a slab to themselves, so that a small block never pins a large slab.
_LARGEST_SHARED_BLOCK = 64 << 20
_MAX_QUARANTINED = 1000  # blocks, however small
_BATCH = 500  # blocks that are seen to between two turns of the loop


def size_text(size: int) -> str:
    units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)]
    rounded = next((f" ({size / (1 << n):.1f} {unit})" for unit, n in units if size >> n), "")
    return f"{size:,} bytes{rounded}"


class Pool:
    def __init__(self, supervisor: Supervisor, on_host: bool) -> None:
        self._supervisor, self._on_host = supervisor, on_host
        self._scheduler, self._loop = supervisor.scheduler, supervisor.loop
        options = supervisor.options
        # A vendor's sanitizer knows only the driver's allocations. So each block is then a new one.
        self.is_exact = not on_host and capabilities_of(options.backend).is_under_vendor_sanitizer
        # Of users' buffers. Guards and poison would hide overruns and unwritten bytes from it.
        self.is_checked = options.checked and not (self.is_exact and options.sanitize)
        self.slabs: list[Slab] = []
        self.held_bytes = 0
        self.on_surplus: Callable[[], None] = lambda: None  # from any thread or finalizer
        # Users' allocations and their sizes, by the address of the block.
        self._live: dict[int, tuple[weakref.ref[Allocation], int]] = {}
        self.exported: weakref.WeakSet[Allocation] = weakref.WeakSet()
        self._returned: deque[tuple[Block, bool]] = deque()
        self._quarantine: list[Block] = []  # which other libraries' streams may still use
        self._free = FreeList()
        self._growing: Event | None = None
        # Memory on its way back, to the pool or the driver: how often now, and how often so far.
        self._returning = self._returns = 0
        self._parked: Parked = {}

    def allocations(self) -> list[Allocation]:
        return [each for reference, _ in list(self._live.values()) if (each := reference())]

    def live_sizes(self) -> list[int]:
        return [size for _, size in list(self._live.values())]

    def _give_back(self, block: Block, exported: bool) -> None:
        self._live.pop(block.address, None)
        self._returned.append((block, exported))
        is_crowded = exported and len(self._quarantine) > _MAX_QUARANTINED
        if self.held_bytes > RESERVE_BYTES or block.slab.single_use or is_crowded:
            self.on_surplus()

    def _reclaim_some(self) -> None:
        for _ in range(min(len(self._returned), _BATCH)):
            block, exported = self._returned.popleft()
            self._quarantine.append(block) if exported else self._put(block)

    def _put(self, block: Block) -> None:
        block.slab.mark(block.address, block.size, Mark.OUTSIDE)
        if block.slab.single_use:
            block.slab.blocks_out = 0
        else:
            self._free.put(block)

    async def reclaim(self) -> None:
        self._reclaim_some()
        while self._returned:
            await self._loop.pause()
            self._reclaim_some()

    @uninterruptible
    def take(self, nbytes: int, guarded: bool = False) -> Allocation | None:
        """Only from what the pool already has."""
        self._reclaim_some()
        if (block := self._free.take(_block_size(nbytes, guarded))) is None:
            return None
        return self._hand_out(block, nbytes, guarded)

    def _hand_out(self, block: Block, nbytes: int, guarded: bool) -> Allocation:
        allocation = Pooled(self._scheduler, block.address + guarded * GUARD_BYTES, nbytes)
        allocation.block, allocation.give_back, allocation.guarded = block, self._give_back, guarded
        block.slab.mark(allocation.address, nbytes, Mark.WRITTEN)
        return allocation

    def enrol(self, allocation: Allocation) -> None:
        """Makes it a user's: counted, and named in a fault."""
        assert allocation.block
        allocation.owner = self._scheduler
        self._live[allocation.block.address] = weakref.ref(allocation), allocation.nbytes

    async def allocate(self, nbytes: int, guarded: bool = False) -> Allocation:
        if self.is_exact:
            return await self._allocate_alone(nbytes, guarded, protectable=False)
        return self.take(nbytes, guarded) or await self._loop.to_completion(
            lambda: self._allocate(nbytes, guarded), "asyncrt-allocation"
        )

    async def allocate_protectable(self, nbytes: int) -> Allocation:
        """In a slab of its own. Filling it then leaves no other read-only buffer open to writes."""
        return await self._allocate_alone(nbytes, guarded=False, protectable=True)

    async def _allocate_alone(self, nbytes: int, guarded: bool, protectable: bool) -> Allocation:
        size = needed = max(nbytes, 1) + 2 * GUARD_BYTES * guarded
        if protectable or self._supervisor.options.isolated:  # such memory comes in granules
            size = round_up(needed, GRANULE)
        # It then ends with its slab, or as nearly as the widest load of a thread allows.
        lead = (size - needed) // _VECTOR_BYTES * _VECTOR_BYTES if self.is_exact else 0

        async def allocate() -> Allocation:
            slab = None
            while slab is None:
                slab = await self._acquire_or_make_room(size, size, nbytes, protectable)
            slab.single_use, slab.blocks_out = True, 1
            self.add(slab)
            return self._hand_out(Block(slab, slab.address + lead, size - lead), nbytes, guarded)

        return await self._loop.to_completion(allocate, "asyncrt-allocation")

    async def protect(self, allocation: Allocation) -> None:
        async def protect() -> None:
            assert allocation.block
            slab = allocation.block.slab
            await self._supervisor.request("protect", slab.address, slab.size, self._on_host)
            slab.readonly = allocation.readonly = True

        self._scheduler.check_open()
        await self._loop.to_completion(protect, "asyncrt-allocation")

    async def _allocate(self, nbytes: int, guarded: bool) -> Allocation:
        """Shared slabs come one at a time, or each task of a burst would get one of its own."""
        needed = round_up(_block_size(nbytes, guarded), GRANULE)
        await self.reclaim()
        while not (allocation := self.take(nbytes, guarded)):
            if needed > _LARGEST_SHARED_BLOCK:
                await self._grow(needed, nbytes)
            elif self._growing:
                await self._growing.wait()
            else:
                self._growing = grown = Event(self._loop)
                try:
                    await self._grow(needed, nbytes)
                finally:
                    self._growing = None
                    grown.set()
        return allocation

    async def _grow(self, needed: int, nbytes: int) -> None:
        """Makes more room in one way or another, or raises."""
        dedicated = needed > _LARGEST_SHARED_BLOCK
        held = sum(slab.size for slab in self.slabs if not slab.dedicated)
        generous = min(max(round_up(held // 2, GRANULE), _SMALLEST_SLAB), _LARGEST_SLAB)
        if self._quarantine:
            self._supervisor.in_background(self.recycle_exports)
        if dedicated and not any(lane.first for lane in self._scheduler.lanes.values()):
            misfits = [each for each in self.slabs if each.dedicated and not each.blocks_out]
            if misfits:  # without waiting, since releasing can wait for any kernel of the process
                self._supervisor.in_background(lambda: self.release(misfits))
        wanted = needed if dedicated else max(needed, generous)
        if slab := await self._acquire_or_make_room(wanted, needed, nbytes):
            slab.dedicated = dedicated
            self.add(slab)

    async def _acquire_or_make_room(
        self, wanted: int, needed: int, nbytes: int, protectable: bool = False
    ) -> Slab | None:
        """`None` if memory has come back, so that it is worth trying again."""
        returns = self._returns
        slab = await self._acquire(wanted, protectable)
        if slab is None:
            await self.reclaim()
            if not await self.recycle_exports():
                await self.release(self.slabs)
            while self._returning:
                await self._loop.park(self._parked)
            if self._returns != returns:
                return None
            slab = await self._acquire(needed, protectable)
        if slab is None:
            free, sizes = await self._free_bytes(), self.live_sizes()
            raise OutOfMemoryError(
                f"{self._scheduler.name} cannot allocate {size_text(nbytes)}"
                f"{' of host memory' if self._on_host else ''}: {size_text(free)} are free, and "
                f"its {len(sizes)} live buffers hold {size_text(sum(sizes))}"
            )
        return slab

    def add(self, slab: Slab) -> None:
        slab.used_at = time.monotonic()
        self.slabs.append(slab)
        self.held_bytes += slab.size
        if not slab.single_use:
            self._free.add_slab(slab)

    async def _free_bytes(self) -> int:
        if self._on_host:
            with contextlib.suppress(OSError):
                return memory.available_bytes()
            return 0
        return int(await self._supervisor.request("free_bytes"))

    async def _acquire(self, size: int, protectable: bool) -> Slab | None:
        supervisor = self._supervisor
        try:
            if not self._on_host:
                if size > supervisor.info.memory_bytes:
                    return None
                return Slab(*await self._allocate_on_device(size, protectable))
            has_marks = supervisor.options.sanitizes_kernels
            if size << has_marks > memory.available_bytes():
                return None  # the kernel would agree, then kill a process
            mapping = await self._loop.in_thread(supervisor.control.file.map, size, True, has_marks)
            await supervisor.request("share", mapping.extent)
            return Slab(mapping.extent.address, size, mapping)
        except OutOfMemoryError:
            return None
        except OSError as error:
            self._scheduler.check_open()
            raise OutOfMemoryError(
                f"{self._scheduler.name} cannot map {size_text(size)}: "
                f"{os.strerror(error.errno or 0)}"
            ) from error

    async def _allocate_on_device(
        self, size: int, protectable: bool
    ) -> tuple[int, int, Descriptor | None]:
        address, descriptor = await self._supervisor.request("allocate", size, protectable)
        if descriptor and descriptor.number < 0:  # this process had no room for it
            self._supervisor.in_background(lambda: self._supervisor.tell("release", address, size))
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return address, size, descriptor

    @contextlib.contextmanager
    def _on_its_way_back(self) -> Iterator[None]:
        self._returning += 1
        try:
            yield
        finally:
            self._returning, self._returns = self._returning - 1, self._returns + 1
            self._loop.wake(self._parked)

    async def recycle_exports(self) -> bool:
        """Returns whether there were any."""
        blocks, self._quarantine = self._quarantine, []
        if blocks:
            with self._on_its_way_back():
                await self._supervisor.finish_foreign_work()
                for block in blocks:
                    self._put(block)
        return bool(blocks)

    def surplus(self, idle_seconds: float = 0) -> list[Slab]:
        """The unused slabs beyond the reserve, if they have been unused for that long."""
        unused = sorted((each for each in self.slabs if not each.blocks_out), key=lambda x: x.size)
        room, since = RESERVE_BYTES, time.monotonic() - idle_seconds
        spent, kept = [x for x in unused if x.single_use], [x for x in unused if not x.single_use]
        return spent + [x for x in kept if (room := room - x.size) < 0 if x.used_at <= since]

    def has_much_in_quarantine(self) -> bool:
        blocks = self._quarantine
        return len(blocks) > _MAX_QUARANTINED or sum(each.size for each in blocks) > RESERVE_BYTES

    async def release(self, slabs: list[Slab]) -> None:
        """Gives back those that are unused. On a GPU that waits for running kernels."""
        for slab in list(slabs):
            if slab.blocks_out or slab not in self.slabs:
                continue
            self._scheduler.check_open()  # closing sees to the slabs that are still listed
            self.slabs.remove(slab)
            self.held_bytes -= slab.size
            if not slab.single_use:
                self._free.remove_slab(slab)
            with self._on_its_way_back():
                if isinstance(slab.backing, Mapping):
                    await self._supervisor.tell("unshare", slab.backing.extent)
                else:
                    await self._supervisor.tell("release", slab.address, slab.size)
                if self._supervisor.standby_settled:  # which holds the memory too
                    await self._supervisor.standby_settled()
                # Giving a gigabyte back to the system takes a tenth of a second.
                await self._loop.in_thread(setattr, slab, "backing", None)

    def is_readonly(self, address: int) -> bool:
        return any(x.readonly and 0 <= address - x.address < x.size for x in self.slabs)

    def exports(self) -> list[Allocation]:
        """Those that another library holds now."""
        return [each for each in self.exported if each.block and each.loans()]

    def exports_at(self, address: int) -> list[Allocation]:
        """Those in the slab that has this address of the program's, if any has."""
        exported = (each for each in self.slabs if each.shift is not None)
        slab = next(
            (x for x in exported if 0 <= address - x.address - (x.shift or 0) < x.size), None
        )
        found = (each for each in self.exported if each.block and each.block.slab is slab)
        return [each for each in found if each.loans()] if slab else []

    def nearest(self, address: int) -> Allocation | None:
        """The user's allocation that holds the address, or else the nearest one in its slab."""

        def distance(each: Allocation) -> float:
            slab = each.block and each.block.slab
            if not (slab and -GRANULE <= address - slab.address < slab.size + GRANULE):
                return math.inf
            return max(each.address - address, address - (each.address + each.nbytes - 1), 0)

        found = min(self.allocations(), key=distance, default=None)
        return found if found and distance(found) < math.inf else None

    async def abandon(self) -> list[Slab]:
        """The device has closed. Returns its memory, for the caller to drop where that may be slow.

        Host memory stays mapped for whoever still views it, or is copying it.
        """
        slabs, self.slabs, self.held_bytes = self.slabs, [], 0
        self._returned, self._quarantine, self._free = deque(maxlen=0), [], FreeList()
        for place, (reference, _) in enumerate(list(self._live.values()), 1):
            if (each := reference()) and not (each.loans() or each.contents.oldest_user):
                each.release()
            if place % _BATCH == 0:
                await self._loop.pause()
        return slabs


def _block_size(nbytes: int, guarded: bool) -> int:
    return round_up(max(nbytes, 1) + 2 * GUARD_BYTES * guarded, ALIGNMENT)
