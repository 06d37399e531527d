// The running launch's place in the channel, and posting a message there.
#ifndef ASYNCRT_LIBRARY_POST_H
#define ASYNCRT_LIBRARY_POST_H

#include "asyncrt/channel.h"
#include "asyncrt/library/machine.h"

namespace asyncrt::detail {

// The loader finds `address` by its mangled name, CHANNEL_SYMBOL in _compiler/image.py. It is local
// because NVRTC keeps every variable of namespace scope, used or not, but drops this one along with
// the function. So its presence tells whether a module uses the channel.
ASYNCRT_EXPORTED __device__ inline asyncrt_channel& channel() {
    static volatile u64 address;
    return *reinterpret_cast<asyncrt_channel*>(address);
}

__device__ inline u64 running_sequence(u32 lane) {
    return load(channel().counters[lane].completed) + 1;
}

__device__ inline asyncrt_status& status() {
    u32 lane = platform::lane();
    return channel().statuses[lane][running_sequence(lane) % ASYNCRT_DEPTH];
}

// The library's constants are enumerators: NVRTC would put a constexpr variable in every binary.
enum : u32 { payload_limit = ASYNCRT_MESSAGE_BYTES - sizeof(asyncrt_message) };

__device__ constexpr u32 whole_words(u32 bytes) { return (bytes + 7) & ~7u; }

// Writes a message in little-endian words, since each store is a trip over the bus.
struct writer {
    u64* ring;
    u32 position;

    __device__ void word(u64 value) {
        store(ring[position++ % (ASYNCRT_SLOTS * ASYNCRT_SLOT_BYTES / 8)], value);
    }

    __device__ void halves(u32 low, u32 high) { word(low | u64(high) << 32); }

    // Pads with zeros to a whole word. Unrolled, these loops would take registers from every
    // kernel that has an assert.
    __device__ void bytes(const char* from, u32 count) {
#ifndef ASYNCRT_CPU
#pragma unroll 1
#endif
        for (u64 value = 0, shift = 0; count > 0;) {
            value |= u64(u8(*from++)) << shift;
            shift += 8;
            if (--count == 0 || shift == 64) {
                word(value);
                value = shift = 0;
            }
        }
    }
};

// Posts a message whose payload, of `payload_bytes` in whole words, is written by `fill(writer&)`.
template <class Fill>
__device__ inline void post(u32 kind, u32 payload_bytes, Fill fill) {
    asyncrt_channel& shared = channel();
    u32 size = sizeof(asyncrt_message) + payload_bytes;
    u32 slots = (size + ASYNCRT_SLOT_BYTES - 1) / ASYNCRT_SLOT_BYTES;
    u64 ticket = add_together(shared.reserved, slots);
    retry([&] {
        if (ticket + slots > load(shared.consumed) + ASYNCRT_SLOTS) return false;
        writer out{reinterpret_cast<u64*>(shared.slots), u32(ticket) * (ASYNCRT_SLOT_BYTES / 8)};
        out.halves(size, kind | platform::lane() << 16);
        out.word(running_sequence(platform::lane()));
        out.halves(blockIdx.x, blockIdx.y);
        out.halves(blockIdx.z, threadIdx.x | threadIdx.y << 16);
        out.halves(threadIdx.z, platform::step());
        fill(out);
        platform::fence();  // the program must see the whole message once it sees the stamp
        store(shared.stamps[ticket % ASYNCRT_SLOTS], ticket + 1);
        platform::fence();  // and the stamp, even if this thread's next step is a fault
        platform::notify();
        return true;
    });
}

}  // namespace asyncrt::detail

#endif
