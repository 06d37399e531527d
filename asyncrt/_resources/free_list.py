"""The free blocks of a pool's slabs. Neighbours merge, and a request gets the best fit."""

from __future__ import annotations

import bisect
import time

from .allocation import Block, Slab


class FreeList:
    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []  # (size, address)
        self._by_start: dict[int, Block] = {}
        self._by_end: dict[int, Block] = {}

    def _insert(self, block: Block) -> None:
        bisect.insort(self._by_size, (block.size, block.address))
        self._by_start[block.address] = self._by_end[block.address + block.size] = block

    def _extract(self, block: Block) -> Block:
        del self._by_size[bisect.bisect_left(self._by_size, (block.size, block.address))]
        del self._by_start[block.address], self._by_end[block.address + block.size]
        return block

    def add_slab(self, slab: Slab) -> None:
        self._insert(Block(slab, slab.address, slab.size))

    def remove_slab(self, slab: Slab) -> None:
        self._extract(self._by_start[slab.address])

    def put(self, block: Block) -> None:
        slab, address, size = block
        slab.blocks_out, slab.used_at = slab.blocks_out - 1, time.monotonic()
        if (before := self._by_end.get(address)) and before.slab is slab:
            address, size = before.address, size + self._extract(before).size
        if (behind := self._by_start.get(address + size)) and behind.slab is slab:
            size += self._extract(behind).size
        self._insert(Block(slab, address, size))

    def take(self, size: int) -> Block | None:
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
