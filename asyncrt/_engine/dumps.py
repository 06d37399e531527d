"""The core dump that an engine writes as it ends, as the program follows it."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable

from .._backends.evidence import DumpStage
from .._binding import memory_file
from .memory import Descriptor


class Dump:
    """With no `path` it goes to an anonymous file, which needs no disk and is never left behind."""

    def __init__(self, path: str | None, stage_of: Callable[[str], DumpStage | None]) -> None:
        self.kept_at, self._stage_of = path, stage_of
        self._file = None if path else Descriptor(memory_file("asyncrt-dump"))
        self.has_begun = False
        self.was_requested = False  # of a kernel that hangs, so it need not show a fault
        self._begun, self._ended = threading.Event(), threading.Event()

    @property
    def destination(self) -> str | Descriptor | None:
        return self.kept_at or self._file

    def hear(self, line: str) -> DumpStage | None:
        """Takes each line of the engine's log."""
        if (stage := self._stage_of(line)) is DumpStage.BEGUN:
            self.has_begun = True
            self._begun.set()
        elif stage is DumpStage.ENDED:
            self._ended.set()
        return stage

    def note_death(self) -> None:
        if not self.has_begun:
            self._file = None
        self._begun.set()
        self._ended.set()

    def wait_for_start(self, seconds: float) -> bool:
        return self._begun.wait(seconds) and self.has_begun

    def wait_for_end(self, seconds: float) -> bool:
        return self._ended.wait(seconds)

    def open(self) -> Descriptor:
        return self._file or Descriptor(os.open(self.kept_at or "", os.O_RDONLY))

    def discard(self, shows_fault: bool) -> None:
        """It has been dealt with. `core_dump=` keeps only those of faults."""
        self._file, self.has_begun = None, False
        if self.kept_at and self.was_requested and not shows_fault:
            with contextlib.suppress(OSError):
                os.unlink(self.kept_at)
