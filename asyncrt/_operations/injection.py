"""What stands in for a launch or a replay under `inject_fault`."""

from __future__ import annotations

from .._backends.evidence import Sighting
from .._errors import KernelError
from .._scheduler.failures import ends_an_engine
from .launch import KernelWork
from .replay import Replay


class InjectedFault(KernelWork):
    runs_on_host = needs_head = True

    def __init__(self, kind: type[KernelError], step: int = 0) -> None:
        self._kind, self._step = kind, step

    def start(self) -> None:
        runtime, deed = self.runtime, "failed, because inject_fault() told it to"
        culprits = self.culprits(Sighting((), step=self._step))
        error = self.error(self._kind, deed, **culprits)
        if ends_an_engine(error):
            error = self.error(self._kind, deed, runtime.supervisor.prospect, **culprits)
            runtime.supervisor.end_engine(error)
        runtime.scheduler.complete(self, error)


class InjectedReplay(InjectedFault, Replay):
    """None of its steps runs."""
