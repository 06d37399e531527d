// Barriers that only some of a block's threads meet at. Those that wait there pause, and look again.
#pragma once

#include "access.h"

namespace asyncrt::ptx {

ASYNCRT_PTX_INLINE u32 count_at_barrier(bool vote) { return __syncthreads_count(vote); }

ASYNCRT_PTX_INLINE asyncrt_cpu_barrier& named_barrier(u32 number) {
    return cpu::running_block->barriers[number % ASYNCRT_CPU_BARRIERS];
}

// A warp arrives as a whole, and counts as a full one. Returns the round that it arrived in.
static u32 arrive_at_barrier(u32 number, u32 threads, bool vote) {
    cpu::exchanged warp = cpu::exchange(~0u, vote);
    asyncrt_cpu_barrier& barrier = named_barrier(number);
    u32 round = barrier.round;
    if (warp.members >> warp.lane == 1) {  // the last to run, so the others have read the round
        cpu::running_block->progress = true;
        barrier.votes += __builtin_popcount(warp.lanes_offering(1));
        if ((barrier.arrived += warpSize) >= threads) barrier = {0, 0, barrier.votes, round + 1};
    }
    return round;
}

static u32 count_at_barrier(u32 number, u32 threads, bool vote) {
    u32 round = arrive_at_barrier(number, threads, vote);
    while (named_barrier(number).round == round) give_up_if_ending(), platform::pause(0);
    return named_barrier(number).tally;
}

// PTX leaves it open what its eight bytes hold.
struct mbarrier {
    struct state {
        u64 phase : 1, expected : 20, pending : 20;  // arrivals
        s64 bytes : 23;                              // of copies, which may end before they are due
    };

    byte* at;

    static u32 phase_of(u64 token) { return as<state>(token).phase; }
    static u32 pending_of(u64 token) { return as<state>(token).pending; }

    static u64 first_state(u32 count) { return as<u64>(state{0, count, count, 0}); }

    ASYNCRT_PTX_INLINE void begin(u32 count) const { store(at, first_state(count)); }
    ASYNCRT_PTX_INLINE void expect(u32 bytes) const { change(0, 0, bytes); }
    ASYNCRT_PTX_INLINE void complete(u32 bytes) const { change(0, 0, -bytes); }
    ASYNCRT_PTX_INLINE u64 arrive(u32 count, bool drops) const {
        return change(count, drops ? count : 0, 0);
    }

    ASYNCRT_PTX_INLINE bool has_left(u32 phase) const {
        if (load<state>(at).phase == phase) platform::pause(0);
        return load<state>(at).phase != phase;
    }

    // Returns the state before.
    ASYNCRT_PTX_INLINE u64 change(u32 arrivals, u32 dropped, s32 bytes) const {
        state before = load<state>(at), now = before;
        now.expected -= dropped, now.pending -= arrivals, now.bytes += bytes;
        if (!now.pending && !now.bytes) now.phase ^= 1, now.pending = now.expected;
        cpu::running_block->progress = true;
        store(at, now);
        return as<u64>(before);
    }
};

}  // namespace asyncrt::ptx
