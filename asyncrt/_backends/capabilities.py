"""What a back end can do. Each says so in its `__init__.py`, as `CAPABILITIES`."""

from __future__ import annotations

import os
from typing import NamedTuple


class Capabilities(NamedTuple):
    dlpack_type: int  # of its device memory
    device_files: tuple[str, ...] = ()  # of which one exists if its kernel driver is there
    started_file: str | None = None  # which a process has open once it has started the driver
    # Kernels run on the host's cores, in host memory, and so always in a process of their own.
    is_host: bool = False
    shares_streams: bool = False  # it has a sharing.py, and its `Driver` is a `SharingDriver`
    traces_faults: bool = False  # a fault's record has its `trace`
    dumps_core: bool = False  # its driver can, and its faults.py is a `LoggedFaultsModule`
    max_threads_per_axis: int | None = None  # of a whole grid
    tensor_maps_since: int | None = None  # the number in the first architecture that has them
    sanitizer_variable: str | None = None  # its vendor's sanitizer sets this for what it runs

    @property
    def is_under_vendor_sanitizer(self) -> bool:
        return self.sanitizer_variable is not None and self.sanitizer_variable in os.environ
