"""A launch on a sanitizing GPU, with buffers that it should only read."""

from __future__ import annotations

from .._scheduler.work import Work
from .copied_launch import CopiedLaunch
from .host_copies import HostCopies
from .launch import KernelWork
from .naming import changed_error
from .replay import Replay
from .snapshots import Snapshot, only_read


class ComparedLaunch(CopiedLaunch):
    """It holds its lane from before the snapshot until after the comparison."""

    async def _run(self) -> None:
        await (snapshot := Snapshot(self, only_read(self.reads, self.writes))).take()
        try:
            await super()._run()
        finally:
            if self._piece:  # so that its time is the kernel's alone
                self.timing, self.started_ns = self._piece.timing, 0
        transcript = self._piece and self._piece.transcript
        if transcript and transcript.hostcalls:  # whose handlers may have written
            return
        if change := await snapshot.find_change():
            raise changed_error(self, *change)

    def _make_piece(self, copies: HostCopies) -> KernelWork:
        piece = super()._make_piece(copies)
        piece.is_stamped = True
        return piece


class ComparedReplay(ComparedLaunch, Replay):
    pass


_COMPARED: dict[type, type] = {KernelWork: ComparedLaunch, Replay: ComparedReplay}


def may_use_flags(work: KernelWork) -> bool:
    """Whether a kernel has a volatile parameter, through which it may poll a flag or raise one."""
    return any("volatile" in x.type for each in work.launches for x in each.function.parameters)


def compare_if_needed(work: Work) -> None:
    """For work that has just entered its lane: only now is it known whether a benchmark times it.

    A kernel that has a signal or a flag may be waiting for the program to write what it reads.
    """
    if not (isinstance(work, KernelWork) and (kind := _COMPARED.get(type(work)))):
        return
    capabilities, lane = work.runtime.capabilities, work.lane
    # The CPU tests each store. A vendor's sanitizer would report the copies of unwritten bytes.
    if capabilities.is_host or capabilities.is_under_vendor_sanitizer:
        return
    if work.signals or may_use_flags(work) or not lane or work.number in lane.timed:
        return
    if only_read(work.reads, work.writes):
        work.__class__ = kind
