"""What stands in for a launch under `inject_fault`."""

from __future__ import annotations

from .._errors import KernelError
from .._scheduler.failures import ends_an_engine
from .launch import KernelWork


class InjectedFault(KernelWork):
    runs_on_host = needs_head = True

    def __init__(self, kind: type[KernelError]) -> None:
        self._kind = kind

    def start(self) -> None:
        runtime, deed = self.runtime, "failed, because inject_fault() told it to"
        error = self.error(self._kind, deed)
        if ends_an_engine(error):
            error = self.error(self._kind, deed, runtime.supervisor.prospect)
            runtime.supervisor.end_engine(error)
        runtime.scheduler.complete(self, error)
