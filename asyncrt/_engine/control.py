"""The program's end of the control area: see bindings/core/layout.h."""

from __future__ import annotations

import contextlib
import copy
import os
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._backends.protocol import Fault
from .._binding import extension, native
from .memory import Descriptor, SharedFile, check

ffi, lib = native("core")
push, hurry = extension("packer").push, extension("packer").hurry

_HEADER = struct.Struct("=IHHQ6I")
_SLOT = lib.ASYNCRT_SLOT_BYTES


class Message(NamedTuple):
    kind: int
    lane: int
    sequence: int
    place: list[int]  # the block, then the thread
    payload: bytes


class Doorbell(Descriptor):
    def __init__(self) -> None:
        super().__init__(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC))

    def ring(self) -> None:
        os.eventfd_write(self.number, 1)

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self.number)


def address_of(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


class Control:
    def __init__(self) -> None:
        self.file = SharedFile()
        self.mapping = self.file.map(ffi.sizeof("struct asyncrt_control"), commit=False)
        self.signal_bell, self.exception_bell = Doorbell(), Doorbell()
        self._area = ffi.cast("struct asyncrt_control *", self.mapping.extent.address)
        self.channel = ffi.addressof(self._area.channel)
        self._lanes = ffi.new("uint32_t[]", lib.ASYNCRT_LANES)
        self._inbox = ffi.new_allocator(should_clear_after_alloc=False)(
            "unsigned char[]", lib.ASYNCRT_SLOTS * _SLOT
        )
        self.client = lib.asyncrt_client_new(
            self._area, self.signal_bell.number, self.exception_bell.number
        )
        if not self.client:
            check(ffi.errno)

    def stop_watching(self) -> None:
        """The memory stays mapped for as long as this object lives."""
        client, self.client = self.client, None
        if client:
            lib.asyncrt_client_free(client)
        self._inbox = None

    def close_descriptors(self) -> None:
        for descriptor in (self.signal_bell, self.exception_bell, self.file.descriptor):
            descriptor.close()

    def move(self) -> Control:
        """A new owner of the watcher and the descriptors, so that closing this one spares them."""
        owner = copy.copy(self)
        self.client, self.file = None, SharedFile()
        self.signal_bell, self.exception_bell = Doorbell(), Doorbell()
        return owner

    def resume(self) -> None:
        lib.asyncrt_halt(self._area, False)

    def halt(self) -> None:
        lib.asyncrt_halt(self._area, True)

    def write_off(self) -> None:
        """Nothing in flight will be retired, so the watcher can sleep."""
        if self.client:  # unless it has moved
            lib.asyncrt_client_write_off(self.client)

    def finished_lanes(self) -> list[int]:
        count = lib.asyncrt_client_finished_lanes(self.client, self._lanes)
        return list(self._lanes[0:count])

    def status(self, lane: int, sequence: int) -> Any:
        return self.channel.statuses[lane][sequence % lib.ASYNCRT_DEPTH]

    def clear_status(self, lane: int, sequence: int) -> None:
        self.channel.statuses[lane][sequence % lib.ASYNCRT_DEPTH] = (0, 0, 0, 0, 0, 0, 0)

    def take_refusal(self, lane: int, sequence: int) -> int:
        refusals, slot = self._area.reports.lanes[lane].refusals, sequence % lib.ASYNCRT_DEPTH
        code, refusals[slot] = refusals[slot], 0
        return int(code)

    def take_messages(self) -> Iterator[Message]:
        used = lib.asyncrt_client_take_messages(self.client, self._inbox)
        data, start = ffi.buffer(self._inbox, used)[:], 0
        while start < used:
            size, kind, lane, sequence, *place = _HEADER.unpack_from(data, start)
            yield Message(kind, lane, sequence, place, data[start + _HEADER.size : start + size])
            start += size + -size % _SLOT

    @property
    def fault_is_coming(self) -> bool:
        return bool(self._area.reports.fault_state == lib.ASYNCRT_FAULT_CLAIMED)

    def fault(self) -> Fault | None:
        if self._area.reports.fault_state != lib.ASYNCRT_FAULT_POSTED:
            return None
        record = self._area.reports.fault
        step = ffi.string(record.dump_step).decode(errors="replace")
        return Fault(
            record.code,
            record.detail,
            record.lane if record.lane >= 0 else None,
            record.address if record.has_address else None,
            tuple(record.block) if record.has_thread else None,
            tuple(record.thread) if record.has_thread else None,
            f"{step}: {os.strerror(record.dump_errno)}" if step else None,
        )
