"""What the machine code at a stopped thread says of it. The opcodes hold from sm_70 on."""

from __future__ import annotations

from ..._compiler.elf import Section

_INSTRUCTION_BYTES = 16
_BARRIER, _YIELD = 0xB1D, 0x946
_WARP_JOINS = 0x941, 0x948, 0x348  # BSYNC, and both forms of WARPSYNC
FREE = 16  # instructions past a barrier, at which a thread that waits there never stops


def _opcode(code: Section, address: int) -> int | None:
    at = address - code.address
    return int.from_bytes(code.data[at : at + 2], "little") & 0xFFF if at >= 0 else None


def freedom(code: Section, address: int) -> int:
    """How unlikely it is to be waiting for others, up to `FREE`.

    A thread stops a few instructions past a barrier. One that waits for the rest of its warp is
    woken whenever they yield, and is then ready to run the same join again.
    """
    if _opcode(code, address) in _WARP_JOINS:
        return 0
    behind = (_opcode(code, address - back * _INSTRUCTION_BYTES) for back in range(FREE))
    return next((back for back, opcode in enumerate(behind) if opcode == _BARRIER), FREE)


def past_yield(code: Section, address: int) -> int:
    """The assembler adds a YIELD to a loop that spins, and gives it any line."""
    return address + _INSTRUCTION_BYTES * (_opcode(code, address) == _YIELD)
