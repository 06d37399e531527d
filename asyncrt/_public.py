"""Every public name. `asyncrt/__init__.py` loads them from here."""

from ._backends.protocol import DeviceInfo
from ._base_device import DeviceStatistics
from ._buffer import Buffer, Pointer
from ._device import Device
from ._errors import (
    Access,
    ArgumentError,
    AsyncRTError,
    BufferInUseError,
    ClosedError,
    CompileError,
    DataRaceError,
    DependencyError,
    DeviceLostError,
    DeviceUnavailableError,
    DriverError,
    HardwareFaultError,
    HostcallError,
    IllegalInstructionError,
    KernelAbortedError,
    KernelAssertionError,
    KernelError,
    KernelRaisedError,
    KernelTimeoutError,
    LaunchConfigError,
    MemoryFaultError,
    MisalignedAddressError,
    OperationCancelledError,
    OutOfMemoryError,
    QueueFullError,
    TrapError,
    UninitializedReadError,
)
from ._graph import Graph, Step
from ._kernel import Kernel, Launch, Parameter
from ._module import Module
from ._opening import devices, open_device
from ._operation import Operation
from ._placed import Placed
from ._queue import Queue
from ._services.arrays import strided
from ._services.profiling import Timing
from ._signal import Signal
from ._tensor_map import TensorMap

__all__ = [
    "Access",
    "ArgumentError",
    "AsyncRTError",
    "Buffer",
    "BufferInUseError",
    "ClosedError",
    "CompileError",
    "DataRaceError",
    "DependencyError",
    "Device",
    "DeviceInfo",
    "DeviceLostError",
    "DeviceStatistics",
    "DeviceUnavailableError",
    "DriverError",
    "Graph",
    "HardwareFaultError",
    "HostcallError",
    "IllegalInstructionError",
    "Kernel",
    "KernelAbortedError",
    "KernelAssertionError",
    "KernelError",
    "KernelRaisedError",
    "KernelTimeoutError",
    "Launch",
    "LaunchConfigError",
    "MemoryFaultError",
    "MisalignedAddressError",
    "Module",
    "Operation",
    "OperationCancelledError",
    "OutOfMemoryError",
    "Parameter",
    "Placed",
    "Pointer",
    "Queue",
    "QueueFullError",
    "Signal",
    "Step",
    "TensorMap",
    "Timing",
    "TrapError",
    "UninitializedReadError",
    "devices",
    "open_device",
    "strided",
]
