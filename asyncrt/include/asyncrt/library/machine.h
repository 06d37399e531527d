// Atomics, and waiting, in the terms of each compiler.
#ifndef ASYNCRT_LIBRARY_MACHINE_H
#define ASYNCRT_LIBRARY_MACHINE_H

#include <asyncrt_platform.h>

// For code that would otherwise be copied into, and slow down, every kernel that might run it.
#ifndef ASYNCRT_OUT_OF_LINE
#define ASYNCRT_OUT_OF_LINE __attribute__((noinline)) __device__ inline
#endif

// For code that may end the thread, which an AMD GPU can do only in the kernel's own body.
#define ASYNCRT_IN_KERNEL __attribute__((always_inline)) __device__ inline

// For a variable that the loader looks up.
#ifdef ASYNCRT_CUDA
#define ASYNCRT_EXPORTED
#else
#define ASYNCRT_EXPORTED __attribute__((visibility("protected")))
#endif

namespace asyncrt::detail {

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

// None of these orders other accesses: that takes a fence. Those that change a word return its old
// value. PCIe carries only add, exchange and compare-and-swap, so set_bits is for device memory.
#ifdef ASYNCRT_CUDA

template <class T>
__device__ inline T load(const T& word) {
    return *static_cast<const volatile T*>(&word);
}

template <class T>
__device__ inline void store(T& word, u64 value) {
    *static_cast<volatile T*>(&word) = static_cast<T>(value);
}

template <class T>
__device__ inline T add(T& word, u64 amount) {
    return ASYNCRT_ATOMIC(Add)(&word, static_cast<T>(amount));
}

// `value` is not a u64, or NVRTC would consider its 128-bit templates, which leave a variable in
// every module.
__device__ inline u64 exchange(u64& word, unsigned long value) {
    return ASYNCRT_ATOMIC(Exch)(&word, value);
}

__device__ inline u64 compare_and_swap(u64& word, u64 expected, unsigned long value) {
    return ASYNCRT_ATOMIC(CAS)(&word, expected, value);
}

__device__ inline u64 set_bits(u64& word, u64 bits) { return ASYNCRT_ATOMIC(Or)(&word, bits); }

__device__ inline u32 trailing_zeros(u64 bits) { return __ffsll(bits) - 1; }

// The mask of the threads that come before this one in its warp.
__device__ inline u32 threads_below() {
    u32 mask;
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(mask));
    return mask;
}

// Orders accesses among the device's own threads, which is far cheaper than platform::fence.
__device__ inline void device_fence() { __threadfence(); }

#else

template <class T>
__device__ inline T load(const T& word) {
    return __atomic_load_n(&word, __ATOMIC_RELAXED);
}

template <class T>
__device__ inline void store(T& word, u64 value) {
    __atomic_store_n(&word, static_cast<T>(value), __ATOMIC_RELAXED);
}

template <class T>
__device__ inline T add(T& word, u64 amount) {
    return __atomic_fetch_add(&word, static_cast<T>(amount), __ATOMIC_RELAXED);
}

__device__ inline u64 exchange(u64& word, u64 value) {
    return __atomic_exchange_n(&word, value, __ATOMIC_RELAXED);
}

__device__ inline u64 compare_and_swap(u64& word, u64 expected, u64 value) {
    __atomic_compare_exchange_n(&word, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}

__device__ inline u64 set_bits(u64& word, u64 bits) {
    return __atomic_fetch_or(&word, bits, __ATOMIC_RELAXED);
}

__device__ inline u32 trailing_zeros(u64 bits) { return __builtin_ctzll(bits); }

__device__ inline void device_fence() { __atomic_thread_fence(__ATOMIC_ACQ_REL); }

#endif

// Counts the calling thread, and is true for the one that finds the count at zero. Threads that
// come together make one trip over the bus between them.
__device__ inline bool count_in(u32& count) {
#if defined(ASYNCRT_CUDA)
    u32 together = __activemask(), below = threads_below();
    return (together & below) == 0 && add(count, __popc(together)) == 0;
#elif defined(ASYNCRT_ROCM)
    u64 together = __ballot(1);
    return __lane_id() == trailing_zeros(together) &&
           add(count, __builtin_popcountll(together)) == 0;
#else
    return add(count, 1) == 0;
#endif
}

// `add` for a word on the host. Threads that come together with equal amounts share one trip.
__device__ inline u64 add_together(u64& word, u32 amount) {
#ifdef ASYNCRT_CUDA
    u32 together = __match_any_sync(__activemask(), amount), below = threads_below();
    u64 first = together & below ? 0 : add(word, __popc(together) * amount);
    return __shfl_sync(together, first, __ffs(together) - 1) + __popc(together & below) * amount;
#else
    return add(word, amount);
#endif
}

// The threads of an AMD wave share one program counter, so one that has left a loop cannot move
// until all have. There a loop must end for the whole wave at once.
__device__ inline bool any_in_lockstep(bool condition) {
#ifdef ASYNCRT_ROCM
    return __ballot(condition) != 0;
#else
    return condition;
#endif
}

// Calls `attempt` until it returns true. Whatever another thread may be waiting for (filling a
// slot, giving up a lock) must happen inside `attempt`, or a wave would deadlock.
//
// Pauses grow by an eighth each time, so a wait overshoots by about that share of its length, and
// the hundreds of thousands of threads that a GPU holds leave the bus to those with work to do.
template <class Attempt>
__device__ inline void retry(Attempt attempt, u32 longest_pause_ns = 1000000) {
    bool waiting = true;
    for (u32 ns = 128;; ns = ns < longest_pause_ns ? ns + ns / 8 : ns) {
        if (waiting) waiting = !attempt();
        if (!any_in_lockstep(waiting)) return;
        platform::pause(ns);
    }
}

}  // namespace asyncrt::detail

#endif
