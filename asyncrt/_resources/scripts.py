"""What the engine is given of graphs: their scripts, and an index for each.

A script is the commands of a replay. It lies in the control area, where no kernel can overwrite it
and each new engine finds it. It never changes, so a pending replay is safe from updates.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable

from .._engine import commands, memory
from .._engine.control import Control, lib
from .._errors import OutOfMemoryError, QueueFullError
from .._interrupts import uninterruptible
from .allocation import Block, Slab
from .free_list import FreeList
from .grid_ids import GridIds
from .supervisor import Supervisor

MAX_GRAPHS: int = lib.ASYNCRT_GRAPHS
MAX_SCRIPT_BYTES: int = lib.ASYNCRT_SCRIPT_BYTES


class GraphIndex:
    """The engine keeps what it has built for a graph until this has gone."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.grid_ids: dict[int, GridIds] = {}  # by lane
        self.of_checks: GraphIndex | None = None  # for the script that checks its guards


class Script:
    __slots__ = ("_block", "_returned", "command")

    def __init__(self, command: bytes, block: Block, returned: deque[Block]) -> None:
        self.command, self._block, self._returned = command, block, returned

    @uninterruptible
    def __del__(self) -> None:
        self._returned.append(self._block)


class Scripts:
    def __init__(self, supervisor: Supervisor, control: Control) -> None:
        self._supervisor, self._control = supervisor, control  # which keeps the area mapped
        self._area = memory.view(control.scripts, MAX_SCRIPT_BYTES)
        self.on_unused: Callable[[], None] = lambda: None  # from any thread or finalizer
        self._free, self._returned = FreeList(), deque[Block]()
        self._free.add_slab(Slab(0, MAX_SCRIPT_BYTES, None))
        self._unused, self._vacant, self._indices = deque[int](), list[int](), 0

    @uninterruptible
    def write(self, graph: GraphIndex, text: bytes) -> Script:
        if not (block := self._take(len(text))):
            self._supervisor.scheduler.poll()
            block = self._take(len(text))
        if not block:
            raise OutOfMemoryError(
                f"a graph needs {len(text):,} bytes of the {MAX_SCRIPT_BYTES >> 20} MiB that "
                f"{self._supervisor.options.name} has for graphs; await the pending replays of "
                "updated graphs, or drop some graphs"
            )
        self._area[block.address : block.address + len(text)] = text
        command = commands.replay(graph.number, block.address, len(text))
        return Script(command, block, self._returned)

    def _take(self, size: int) -> Block | None:
        while self._returned:
            if (block := self._returned.popleft()).size == size:  # as after an update
                return block
            self._free.put(block)
        return self._free.take(size or 16)

    @uninterruptible
    def take_index(self) -> GraphIndex:
        if not self._vacant and self._indices == MAX_GRAPHS:
            name = self._supervisor.options.name
            raise QueueFullError(f"{name} has {MAX_GRAPHS:,} graphs, its limit; drop some")
        if not self._vacant:
            self._vacant.append(self._indices)
            self._indices += 1
        index = GraphIndex(self._vacant.pop())
        weakref.finalize(index, self._discard, index.number).atexit = False
        return index

    def _discard(self, number: int) -> None:
        """A finalizer, so it only takes note."""
        self._unused.append(number)
        self.on_unused()

    @property
    def has_unused(self) -> bool:
        return bool(self._unused)

    async def forget_unused(self) -> None:
        if numbers := [self._unused.popleft() for _ in range(len(self._unused))]:
            await self._supervisor.tell("forget_graphs", numbers)
            self._vacant += numbers
