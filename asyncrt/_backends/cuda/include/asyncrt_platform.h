// What the in-kernel library needs from an NVIDIA GPU. NVRTC supplies the language itself.
#ifndef ASYNCRT_PLATFORM_H
#define ASYNCRT_PLATFORM_H

#define ASYNCRT_CUDA 1

// The library's atomics are mostly on host memory, where memcheck refuses those of system scope.
// Only the device's threads change such a word at once, so that of the device serves too.
#ifdef ASYNCRT_UNDER_COMPUTE_SANITIZER
#define ASYNCRT_ATOMIC(name) atomic##name
#else
#define ASYNCRT_ATOMIC(name) atomic##name##_system
#endif

#include "asyncrt/channel.h"

namespace asyncrt::detail {
__device__ inline asyncrt_channel& channel();
}

namespace asyncrt::platform {

// Device code has no stream id, so the engine pads each launch's dynamic shared memory until its
// size spells the lane. Any function can read that size, and it takes no kernel parameter. A block
// that has all shared memory has room for fewer digits: see bindings/cuda/launch.c.
__device__ inline unsigned lane() {
    unsigned bytes, total;
    asm("mov.u32 %0, %%dynamic_smem_size; mov.u32 %1, %%total_smem_size;" : "=r"(bytes), "=r"(total));
    // Every GPU has this much, so most kernels are spared a trip over the bus.
    bool has_all = total >= 64 << 10 && total == detail::channel().all_shared;
    return has_all ? bytes % ASYNCRT_LOW_LANES : bytes % ASYNCRT_LANES;
}

// A launch has no room to say this too. But each step of a graph keeps its grid's id from one replay
// to the next, and the program knows those: see bindings/cuda/grid_ids.c.
__device__ inline unsigned step() {
    unsigned long long id;
    asm("mov.u64 %0, %%gridid;" : "=l"(id));
    return unsigned(id) | ASYNCRT_GRID_IDS;
}

// Unlike a trap, this leaves the context alive, and barriers stop waiting for the thread.
[[noreturn]] __device__ inline void exit_thread() {
    asm volatile("exit;" ::: "memory");
    __builtin_unreachable();
}

__device__ inline unsigned long long now() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

__device__ inline void pause(unsigned ns) { __nanosleep(ns); }

// A kernel cannot wake the host, which polls while one runs.
__device__ inline void notify() {}

__device__ inline void fence() { __threadfence_system(); }

}  // namespace asyncrt::platform

#endif
