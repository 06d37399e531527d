"""Transfers that the host moves in pieces, so that staging stays small and the loop copies nothing.

Threads and the device cannot be cancelled. So a transfer is shielded, stops only between pieces,
and waits for those that are under way.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import AsyncIterator, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine import memory
from .._resources.allocation import Mark, Span
from .._resources.runtime import Runtime
from .._scheduler.work import Work
from .host import HostWork
from .transfers import Copy, as_bytes

_PIECE = 8 << 20
_Array = NDArray[Any]


def write_attempts(runtime: Runtime, to: Span) -> Iterator[None]:
    """Once, and again whenever a recovery has meanwhile lost what was written."""
    while True:
        recoveries = runtime.supervisor.recoveries
        yield
        if runtime.supervisor.recoveries == recoveries or not to.allocation.dies_with_engine:
            return


def _host_array(span: Span, dtype: np.dtype[Any]) -> _Array:
    return np.frombuffer(memory.view(span.address, span.size), dtype)


def _gather(to: _Array, source: _Array, start: int) -> None:
    """Fills `to` with the source's elements from that one on, in C's order."""
    if source.flags.c_contiguous or source.ndim == 1:
        part = source.reshape(-1)[start : start + len(to)]
        np.copyto(to, part) if to.dtype == part.dtype else np.copyto(to, part, "unsafe")
        return
    row = source[0].size
    while len(to):
        (first, skipped), rows = divmod(start, row), len(to) // row
        if skipped or not rows:
            _gather(to[: (count := min(row - skipped, len(to)))], source[first], skipped)
        else:
            whole_rows = to[: (count := rows * row)].reshape(rows, *source.shape[1:])
            np.copyto(whole_rows, source[first : first + rows], "unsafe")
        to, start = to[count:], start + count


class LargeTransfer(HostWork):
    overwrites = True

    async def _move(self) -> Any:
        raise NotImplementedError

    async def run(self) -> Any:
        return await self.runtime.loop.shielded(self._move)

    async def _copy_on_host(self, to: _Array, source: _Array, start: int) -> None:
        if self.stop_error:
            raise self.stop_error
        for span in self.spans:
            span.allocation.check(self, span)
        # In the submitter's context, which has NumPy's settings for a conversion's warnings.
        await self.runtime.loop.in_thread(
            contextvars.copy_context().run, _gather, to, source, start
        )

    def _submit(self, owner: Runtime, piece: Work) -> Work:
        owner.check_usable()
        piece.internal = True
        if owner is self.runtime:
            owner.scheduler.submit(self.lane, piece, ahead_of=self)
        else:
            owner.scheduler.submit(owner.service, piece)
        return piece

    @staticmethod
    async def _finish(owner: Runtime, piece: Work) -> None:
        await owner.pump.outlast(piece)
        if piece.failure:
            raise piece.exception()

    @contextlib.asynccontextmanager
    async def _staging(
        self, owner: Runtime, size: int, total: int
    ) -> AsyncIterator[tuple[list[Span], list[Work]]]:
        """Two blocks, so that the host fills one while the device empties the other, and a list
        for the pieces under way."""
        pieces: list[Work] = []
        blocks = [await owner.host_pool.allocate(size) for _ in range(1 + (total > size))]
        try:
            yield [block.whole for block in blocks], pieces
        finally:
            for piece in pieces:
                await owner.pump.outlast(piece)

    async def _upload(self, owner: Runtime, to: Span, array: _Array, dtype: np.dtype[Any]) -> None:
        if array.dtype == dtype and array.flags.c_contiguous:
            array, dtype = as_bytes(array), np.dtype("u1")
        size = min(max(_PIECE // dtype.itemsize, 1) * dtype.itemsize, to.size)
        if to.allocation.host_visible:
            to.mark(Mark.WRITTEN)
            for offset in range(0, to.size, 4 * size):
                part = _host_array(to.part(offset, 4 * size), dtype)
                await self._copy_on_host(part, array, offset // dtype.itemsize)
            return
        async with self._staging(owner, size, to.size) as (blocks, pieces):
            for turn, offset in enumerate(range(0, to.size, size)):
                if turn >= 2:
                    await self._finish(owner, pieces.pop(0))
                block = blocks[turn % 2].part(0, to.size - offset)
                await self._copy_on_host(_host_array(block, dtype), array, offset // dtype.itemsize)
                pieces.append(self._submit(owner, Copy(to.part(offset, size), block)))
            while pieces:
                await self._finish(owner, pieces.pop(0))

    async def _download(self, owner: Runtime, source: Span, out: _Array) -> None:
        if source.allocation.host_visible:
            for offset in range(0, source.size, 4 * _PIECE):
                whole = _host_array(source, out.dtype)
                await self._copy_on_host(out[offset : offset + 4 * _PIECE], whole, offset)
            return
        offsets = range(0, source.size, _PIECE)
        async with self._staging(owner, min(source.size, _PIECE), source.size) as (blocks, pieces):
            for turn, offset in enumerate(offsets):
                for ahead in range(turn + len(pieces), min(turn + 2, len(offsets))):
                    part = source.part(offsets[ahead], _PIECE)
                    block = blocks[ahead % 2].part(0, part.size)
                    pieces.append(self._submit(owner, Copy(block, part)))
                await self._finish(owner, pieces.pop(0))
                staged = _host_array(blocks[turn % 2], out.dtype)
                await self._copy_on_host(out[offset : offset + _PIECE], staged, 0)


class LargeUpload(LargeTransfer):
    name = "write"

    def __init__(self, runtime: Runtime, to: Span, array: _Array, dtype: np.dtype[Any]) -> None:
        """The array is converted to the dtype on the way."""
        super().__init__(runtime)
        self.declare(writes=(to,))
        self._array: Any = array
        self._dtype, self.context = dtype, contextvars.copy_context()

    async def _move(self) -> None:
        (to,), array = self.writes, self._array
        if any(to.overlaps(viewed) for viewed in self.reads):
            array = await self.runtime.loop.in_thread(np.array, array)
        for _ in write_attempts(self.runtime, to):
            await self._upload(self.runtime, to, array, self._dtype)

    def ended(self) -> None:
        self._array = self.context = None


class LargeDownload(LargeTransfer):
    name = "read"

    def __init__(self, runtime: Runtime, source: Span, out: _Array) -> None:
        super().__init__(runtime)
        self.declare((source,))
        self._out: Any = out

    async def _move(self) -> Any:
        await self._download(self.runtime, self.reads[0], as_bytes(self._out))
        return self.result

    def ended(self) -> None:
        self._out = None


class CrossCopy(LargeTransfer):
    """Between two devices, through the host. Its queue may be either one's, or a third's."""

    name = "copy"

    def __init__(self, runtime: Runtime, to: tuple[Runtime, Span], source: tuple[Runtime, Span]):
        super().__init__(runtime)
        self.declare((source[1],), (to[1],))
        self._owners: Any = to[0], source[0]

    async def _move(self) -> Any:
        (to,), (source,), (receiver, sender) = self.writes, self.reads, self._owners
        between = np.empty(min(to.size, 4 * _PIECE), np.uint8)
        for _ in write_attempts(receiver, to):
            for offset in range(0, to.size, 4 * _PIECE):
                receiver.check_usable()
                sender.check_usable()
                piece = between[: to.size - offset]
                await self._download(sender, source.part(offset, len(piece)), piece)
                await self._upload(receiver, to.part(offset, len(piece)), piece, piece.dtype)
        return self.result

    def ended(self) -> None:
        self._owners = None
