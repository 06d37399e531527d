"""What the statuses and events of the HSA runtime mean."""

from __future__ import annotations

from collections.abc import Sequence

from ..._errors import HardwareFaultError, IllegalInstructionError, MemoryFaultError, TrapError
from ..evidence import FailedAssert, Fault

_MEMORY_FAULT = 0x2B
_RESET = 0x10000  # this and the codes after it are ours, from bindings/rocm/declarations.h

_FAULTS: dict[int, tuple[type[HardwareFaultError], str]] = {
    0x29: (MemoryFaultError, "accessed an address outside every memory aperture"),
    0x2A: (IllegalInstructionError, "ran an illegal instruction"),
    _MEMORY_FAULT: (MemoryFaultError, "accessed an illegal address"),
    0x2D: (HardwareFaultError, "needs more registers than the GPU has"),
    0x1001: (HardwareFaultError, "was given a block size that the GPU refused"),
    0x1003: (HardwareFaultError, "asked for more shared memory than the GPU has"),
    0x1008: (HardwareFaultError, "needs more scratch memory, for its stack, than is left"),
    0x1009: (HardwareFaultError, "was sent in a packet that the GPU refused"),
    0x100D: (HardwareFaultError, "was given dimensions that the GPU refused"),
    0x100F: (HardwareFaultError, "needs more registers than the GPU has"),
    0x1010: (HardwareFaultError, "has code that the GPU refused"),
    0x1016: (TrapError, "trapped, aborted or raised a maths error"),
    _RESET: (HardwareFaultError, "was stopped by a reset of the GPU"),
    0x10001: (MemoryFaultError, "was running when GPU memory was freed while in use"),
    0x10002: (HardwareFaultError, "was stopped because another AMD GPU of this process faulted"),
}

# The bits of a fault's detail, in order.
_REASONS = {
    _MEMORY_FAULT: {
        1 << 0: "page not present",
        1 << 1: "page is read-only",
        1 << 2: "page is not executable",
        1 << 3: "page is for the host only",
        1 << 4: "ECC error in DRAM",
        1 << 5: "the address may be inexact",
        1 << 6: "ECC error in SRAM",
        1 << 31: "the GPU hung",
    },
    _RESET: {1 << 0: "it hung", 1 << 1: "ECC error"},
}

_CODES = {
    0x1008: "the HSA runtime has run out of memory, queues or signal events",
    0x10003: (
        "an AMD GPU of this process faulted earlier, and only a new process can use one again; "
        "isolated=True survives this"
    ),
}


def explain_fault(fault: Fault) -> tuple[type[HardwareFaultError], str]:
    unknown = HardwareFaultError, f"was stopped with HSA status {fault.code:#x}"
    kind, deed = _FAULTS.get(fault.code, unknown)
    reasons = [text for bit, text in _REASONS.get(fault.code, {}).items() if fault.detail & bit]
    return kind, f"{deed} ({', '.join(reasons)})" if reasons else deed


def failed_asserts(fault: Fault, lines: Sequence[str]) -> list[FailedAssert]:
    return []  # HIP's assert needs its runtime, which an engine does not have


def explain_code(code: int) -> str:
    return _CODES.get(code, f"the HSA runtime returned status {code:#x}")
