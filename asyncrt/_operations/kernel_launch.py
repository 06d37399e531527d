"""What a launch and a graph's step both tell of the kernel that they run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from .._backends.evidence import Sighting
from .._resources.programs import Function
from .regions import Region


class KernelLaunch(Protocol):
    @property
    def function(self) -> Function: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def regions(self) -> Sequence[Region]: ...


def agrees(launch: KernelLaunch, sighting: Sighting) -> bool:
    return (
        sighting.module in (None, launch.function.module.instance.handle)
        and sighting.kernel in (None, launch.function.info.symbol)
        and sighting.shape in (None, launch.shape)
    )
