"""The CPU device's faults, as errors. A fault's code is a signal, and its detail a `Reason`."""

from __future__ import annotations

import enum
import os
import signal
from collections.abc import Sequence

from ..._errors import (
    HardwareFaultError,
    IllegalInstructionError,
    MemoryFaultError,
    MisalignedAddressError,
    TrapError,
)
from ..evidence import FailedAssert, Fault, asserts_in_log

_Explanation = tuple[type[HardwareFaultError], str]


class Reason(enum.IntEnum):
    """As in include/cpu/execution_abi.h."""

    TRAP = 1
    MISALIGNED = 2
    DIVISION = 3
    STACK_OVERFLOW = 4
    DEADLOCK = 5
    PROTECTION = 6
    ASSERT = 7


_BY_REASON: dict[int, _Explanation] = {
    Reason.TRAP: (TrapError, "trapped"),
    Reason.ASSERT: (TrapError, "failed CUDA's own assert"),
    Reason.MISALIGNED: (MisalignedAddressError, "accessed a misaligned address"),
    Reason.DIVISION: (TrapError, "divided an integer by zero, or the most negative one by -1"),
    Reason.STACK_OVERFLOW: (MemoryFaultError, "overflowed its stack"),
    Reason.DEADLOCK: (
        TrapError,
        "reached a barrier that can never complete: a warp operation's mask names threads that "
        "are waiting at __syncthreads(), or with another mask",
    ),
    Reason.PROTECTION: (
        MemoryFaultError,
        "accessed an illegal address, or a misaligned vector (checked=True tells which)",
    ),
}
_BY_SIGNAL: dict[int, _Explanation] = {
    signal.SIGSEGV: (MemoryFaultError, "accessed an illegal address"),
    signal.SIGBUS: (MemoryFaultError, "accessed an address that has no memory behind it"),
    signal.SIGILL: (IllegalInstructionError, "ran an illegal instruction"),
    signal.SIGTRAP: (TrapError, "trapped"),
    signal.SIGABRT: (TrapError, "called abort()"),
}


def explain_fault(fault: Fault) -> _Explanation:
    unknown = (HardwareFaultError, f"was stopped by signal {fault.code}")
    return _BY_REASON.get(fault.detail) or _BY_SIGNAL.get(fault.code, unknown)


def failed_asserts(fault: Fault, lines: Sequence[str]) -> list[FailedAssert]:
    return asserts_in_log(lines) if fault.detail == Reason.ASSERT else []


def explain_code(code: int) -> str:
    return f"the engine could not map stacks for this queue's threads: {os.strerror(code)}"
