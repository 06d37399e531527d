"""Messages that were taken from the device's ring, until their work has heard them.

Taking is quick and hearing is slow. So each lane has its own, and a flood delays only that lane.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

from .._engine.control import Control, Message, read_messages
from .work import Lane, Work

_MAX_BYTES = 64 << 20  # beyond which the ring is left to fill, and so holds kernels back
_RUN = 16  # messages that a lane hears at a time


class Inbox:
    def __init__(self, control: Control, lanes: dict[int, Lane]) -> None:
        self._control, self._lanes = control, lanes
        self._unread: dict[Lane, deque[tuple[int, Iterator[Message]]]] = {}
        self._bytes = 0
        self._waiting: dict[Lane, None] = {}  # for room, with messages of their own in the ring
        self.on_stray: Callable[[Message], None] = lambda message: None

    def fetch(self, force: bool = False) -> bool:
        """Takes the driver's refusals, and the ring's messages unless that returns False."""
        if self._control.take_refusals():
            for lane in self._lanes.values():
                for work in lane.flight():
                    if code := self._control.take_refusal(lane.index, work.sequence):
                        work.refusal, work.plain = code, False
        if self._bytes >= _MAX_BYTES and not force:
            return False
        for index, data in self._control.take_messages().items():
            if addressee := self._lanes.get(index):
                self._unread.setdefault(addressee, deque()).append((len(data), read_messages(data)))
                self._bytes += len(data)
                addressee.unread_from = addressee.unread_from or 1
                addressee.mark_ready()
            else:
                for message in read_messages(data):
                    self.on_stray(message)
        while self._waiting:
            self._waiting.popitem()[0].mark_ready()
        return True

    def attend(self, lane: Lane) -> bool:
        """Makes sure that no message of the lane's finished work is in the ring, if it can."""
        if self.fetch() or not (lane in self._waiting or lane.has_message_in_ring()):
            lane.attention = False
        else:
            self._waiting[lane] = None
        return not lane.attention

    def deliver(self, lane: Lane) -> None:
        """A few of the lane's messages."""
        batches, heard = self._unread[lane], dict[Work, None]()
        for _ in range(_RUN):
            if (message := next(batches[0][1], None)) is None:
                self._bytes -= batches.popleft()[0]
                if not batches:
                    del self._unread[lane]
                    lane.unread_from = 0
                if self._waiting:
                    self.fetch()
                break
            lane.unread_from = message.sequence or 1
            if work := lane.find(message.sequence):
                work.hear(message)
                heard[work] = None
            else:
                self.on_stray(message)
        for work in heard:
            work.flush()

    def discard(self) -> None:
        """Their work will never be concluded, or has been."""
        for lane in self._lanes.values():
            lane.unread_from, lane.attention = 0, False
        self._unread, self._waiting, self._bytes = {}, {}, 0
