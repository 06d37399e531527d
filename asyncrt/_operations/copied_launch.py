"""A launch on the CPU device with arrays that its engine cannot reach."""

from __future__ import annotations

from .._errors import OperationCancelledError
from .._scheduler.failures import ends_an_engine
from .host import HostWork
from .host_copies import HostCopies
from .launch import KernelWork


class CopiedLaunch(HostWork, KernelWork):
    """It stands for the launch in its queue, and runs the kernel as a piece of its own."""

    may_run_again = True  # no engine runs it
    _piece: KernelWork | None = None

    def __init__(self) -> None:
        """It is filled in as any other launch is."""

    def prepare(self) -> None:
        self.runtime.signals.lend(self.signals)

    @property
    def output(self) -> str:
        return self._piece.output if self._piece else ""

    async def run(self) -> None:
        await self.runtime.loop.shielded(self._run)

    async def _run(self) -> None:
        runtime, copies = self.runtime, HostCopies(self.runtime, self)
        await copies.copy_in()
        if self.stop_error:
            raise self.stop_error
        runtime.check_usable()
        piece = self._piece = self._make_piece(copies)
        runtime.scheduler.submit(self.lane, piece, ahead_of=self)
        await runtime.pump.outlast(piece)
        error = piece.exception() if piece.failure else None
        # As on a GPU, the other threads' results are there after one has failed an assert.
        if runtime.takes_work and not (error and (ends_an_engine(error) or piece.forced)):
            await copies.copy_out()
        if error or not runtime.takes_work:
            raise error or runtime.scheduler.ending_error()

    def _make_piece(self, copies: HostCopies) -> KernelWork:
        piece = self.over_copies(copies.of)
        piece.function, piece.timeout, piece.signals = self.function, self.timeout, self.signals
        piece.code, piece.instruction = self.code, self.instruction
        piece.declare(tuple(map(copies.of, self.reads)), tuple(map(copies.of, self.writes)))
        piece.internal, piece.idempotent = True, self.idempotent
        piece.prepare()
        return piece

    def interrupt(self, force: bool) -> None:
        if self._piece:
            self.runtime.scheduler.cancel(self._piece, force)
        else:
            message = f"{self.describe()} was cancelled before it started"
            self.stop_error = self.stop_error or OperationCancelledError(message)

    def call_off(self, error: BaseException | None = None) -> None:
        HostWork.call_off(self, error)
