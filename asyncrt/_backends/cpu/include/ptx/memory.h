// Accesses by which threads talk to each other, and fences.
#pragma once

#include "access.h"

namespace asyncrt::ptx {

// A block's threads take turns on one processor, so one that waits for another must give way.
// Any thread that reads what others may change, so many times in a row, may be waiting.
enum { polls_per_turn = 32 };

struct polling {
    const byte* at;
    u64 value;
    u32 thread, count;
};
ASYNCRT_CPU_STATE(polling, polled);

__attribute__((noinline)) static void end_turn(const byte* at, u64 value) {
    // One that reads something else each time is at work, and the worker must not sleep for it.
    if (polled.at != at || polled.value != value) cpu::running_block->progress = true;
    platform::pause(0);
}

template <class T> ASYNCRT_PTX_INLINE void poll(const byte* at, T read) {
    u64 value = 0;
    __builtin_memcpy(&value, &read, sizeof read < sizeof value ? sizeof read : sizeof value);
    u32 thread = cpu::thread_rank(), count = polled.thread == thread ? polled.count + 1 : 1;
    if (count == polls_per_turn) end_turn(at, value), count = 0;
    polled = {at, value, thread, count};
}

// Older code counts on a warp's lanes reaching volatile shared memory in step. To the sanitizer that
// is a race, and no other thread may run between its check and the access.
ASYNCRT_PTX_INLINE void keep_in_step([[maybe_unused]] const byte* at) {
#ifndef ASYNCRT_PTX_SANITIZED
    if (is_shared(u64(at))) cpu::give_way(ASYNCRT_CPU_AT_STEP);
#endif
}

// What the processor reads or writes in one go. Libraries count on that for vectors too.
template <int Size> struct whole;
template <> struct whole<1> { using type = u8; };
template <> struct whole<2> { using type = u16; };
template <> struct whole<4> { using type = u32; };
template <> struct whole<8> { using type = u64; };
template <int Size> struct whole {
    typedef u64 type __attribute__((vector_size(Size), aligned(1)));
};

template <class T> ASYNCRT_PTX_INLINE T load_ordered(const byte* at) {
    check_alignment(at, sizeof(T));
    typename whole<sizeof(T)>::type bits = *(const volatile typename whole<sizeof(T)>::type*)at;
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    poll(at, bits);
    return as<T>(bits);
}

template <class T> ASYNCRT_PTX_INLINE void store_ordered(byte* at, T value) {
    check_alignment(at, sizeof(T));
    __atomic_thread_fence(__ATOMIC_RELEASE);
    *(volatile typename whole<sizeof(T)>::type*)at = as<typename whole<sizeof(T)>::type>(value);
}

ASYNCRT_PTX_INLINE void block_fence() { __threadfence_block(); }
ASYNCRT_PTX_INLINE void fence() { __threadfence(); }

// A GPU cannot wake the host, which polls instead, so PTX has no place where it does.
ASYNCRT_PTX_INLINE void announce() {
    if (ASYNCRT_PTX_USES_CHANNEL) platform::notify();
}

}  // namespace asyncrt::ptx
