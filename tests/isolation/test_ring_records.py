"""The core's reader of the message ring, on rings that are written here: sound ones and garbage."""

import random
import struct

import pytest

from asyncrt._engine.control import Control, Message, ffi, lib, read_messages

HEADER = struct.Struct("=IHHQ3I3H2xI")
SLOT, SLOTS, LONGEST = lib.ASYNCRT_SLOT_BYTES, lib.ASYNCRT_SLOTS, lib.ASYNCRT_MESSAGE_BYTES


class Ring:
    """Plays the kernels' part, as include/asyncrt/channel.h describes it."""

    def __init__(self, control, chance):
        self.control, self.channel, self.chance = control, control.channel, chance
        self.bytes = memoryview(ffi.buffer(self.channel.slots))

    def reserve(self):
        """Fills the slots of a random message. Returns its ticket, and the message."""
        chance, ticket = self.chance, self.channel.reserved
        size = chance.choice([HEADER.size, SLOT, SLOT + 1, LONGEST, chance.randint(40, LONGEST)])
        kind, sequence, *place = [chance.randrange(1 << 16) for _ in range(9)]
        lane = chance.randrange(lib.ASYNCRT_LANES, 1 << 16)  # these all stay in the ring's order
        message = Message(kind, lane, sequence, place, chance.randbytes(size - HEADER.size))
        data = HEADER.pack(size, kind, lane, sequence, *place) + message.payload
        start = ticket % SLOTS * SLOT
        first = min(size, len(self.bytes) - start)
        self.bytes[start : start + first], self.bytes[: size - first] = data[:first], data[first:]
        self.channel.reserved += -(-size // SLOT)
        return ticket, message

    def stamp(self, ticket):
        self.channel.stamps[ticket % SLOTS] = ticket + 1

    def claim_size(self, ticket, size):
        struct.pack_into("=I", self.bytes, ticket % SLOTS * SLOT, size)

    def take(self):
        return [x for data in self.control.take_messages().values() for x in read_messages(data)]

    @property
    def damaged(self):
        return lib.asyncrt_client_damaged(self.control.client)

    def reset(self):
        lib.asyncrt_client_reset(self.control.client, True)


@pytest.fixture
def ring():
    control = Control()
    yield Ring(control, random.Random(1))
    control.stop_watching()
    control.close_descriptors()


def test_sound_messages_come_out_whole_and_in_order_lap_after_lap(ring):
    while ring.channel.reserved < 5 * SLOTS:
        posted = [ring.reserve() for _ in range(ring.chance.randrange(64))]
        for ticket, _ in posted:
            ring.stamp(ticket)
        assert ring.take() == [message for _, message in posted]
        assert (ring.damaged, ring.channel.consumed) == (False, ring.channel.reserved)


@pytest.mark.parametrize("size", [0, HEADER.size - 1, LONGEST + 1, 2**32 - SLOT, 2**32 - 1])
def test_an_impossible_size_is_damage(ring, size):
    for _ in range(20):  # so that the ring has room for a longer message
        ring.stamp(ring.reserve()[0])
    ring.claim_size(0, size)
    assert len(ring.take()) == 19
    assert ring.damaged


def test_a_message_that_no_kernel_will_finish_is_damage(ring):
    ring.reserve()
    assert (ring.take(), ring.damaged) == ([], True)


def test_garbage_is_taken_within_bounds_and_a_reset_mends_the_ring(ring):
    chance, channel, verdicts = ring.chance, ring.channel, set()
    for _ in range(400):
        tickets = [ring.reserve()[0] for _ in range(chance.randint(1, 12))]
        for ticket in tickets:
            ring.stamp(ticket)
        for _ in range(chance.randint(1, 6)):
            ticket = chance.choice(tickets) + chance.choice([0, 0, 1, chance.randrange(SLOTS)])
            number = chance.getrandbits(chance.choice([6, 12, 17, 32, 64]))
            match chance.randrange(5):
                case 0:
                    ring.claim_size(ticket, number % 2**32)
                case 1:
                    ring.claim_size(ticket, LONGEST)
                    ring.stamp(ticket)
                case 2:
                    channel.stamps[ticket % SLOTS] = number
                case 3:
                    channel.reserved = (channel.reserved + chance.choice([-1, 1]) * number) % 2**64
                case 4:
                    channel.consumed = number
        for _ in range(2):
            sizes = [HEADER.size + len(message.payload) for message in ring.take()]
            assert max(sizes, default=0) <= LONGEST
            assert sum(sizes) <= SLOTS * SLOT
        # Otherwise the watcher would report news for ever.
        assert ring.damaged or channel.consumed == channel.reserved
        verdicts.add(ring.damaged)
        ring.reset()
        ticket, message = ring.reserve()
        ring.stamp(ticket)
        assert (ring.take(), ring.damaged) == ([message], False)
    assert verdicts == {False, True}
