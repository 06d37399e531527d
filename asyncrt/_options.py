"""What a device was opened with."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class Options:
    backend: str
    ordinal: int
    isolated: bool
    checked: bool
    profile: bool
    timeout: float | None
    echo: bool
    core_dump: str | None
    cores: frozenset[int]
    max_pending: int
    standby: bool = False
    locate_faults: bool = False
    sanitize: bool = False

    @property
    def sanitizes_kernels(self) -> bool:
        """Each of their accesses is checked, as only the CPU can."""
        return self.sanitize and self.backend == "cpu"

    @property
    def name(self) -> str:
        return "cpu" if self.backend == "cpu" else f"{self.backend}:{self.ordinal}"
