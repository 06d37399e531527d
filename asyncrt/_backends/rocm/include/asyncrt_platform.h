// CUDA C++ on an AMD GPU, and what the in-kernel library needs from one.
#ifndef ASYNCRT_PLATFORM_H
#define ASYNCRT_PLATFORM_H

#define ASYNCRT_ROCM 1

#include "rocm/language.h"
#include "rocm/prefix.h"

namespace asyncrt::rocm {

__device__ void discard_unless(bool keep) __asm__("llvm.amdgcn.kill");

// Only a kernel is told where its arguments are, but any function can read the dispatch packet.
__device__ inline const asyncrt_rocm_prefix& prefix() {
    constexpr int kernarg_address = 5;  // among the packet's words
    auto packet = (const unsigned long long*)__builtin_amdgcn_dispatch_ptr();
    return reinterpret_cast<const asyncrt_rocm_prefix*>(packet[kernarg_address])[-1];
}

}  // namespace asyncrt::rocm

namespace asyncrt::platform {

__device__ inline unsigned lane() { return rocm::prefix().lane; }
__device__ inline unsigned step() { return rocm::prefix().step; }

// The hardware can end only a whole wave. This takes the calling threads out of their wave, and ends
// it when none is left. That holds only in code that is inlined into the kernel, because a caller
// would bring them back, so the label lets compiler.py check where each copy has landed.
[[noreturn]] __device__ __forceinline__ void exit_thread() {
    __asm__ volatile("asyncrt_exit_%=:" ::: "memory");
    rocm::discard_unless(false);
    __builtin_unreachable();
}

__device__ inline unsigned long long now() {
    return static_cast<unsigned __int128>(wall_clock64()) * rocm::prefix().tick >> 32;
}

__device__ inline void pause(unsigned ns) {
    constexpr unsigned nap_ns = 256;  // 8 times 64 cycles, at 2 GHz
    for (unsigned naps = ns / nap_ns + 1; naps > 0; --naps) __builtin_amdgcn_s_sleep(8);
}

// A kernel cannot wake the host, which polls while one runs.
__device__ inline void notify() {}

__device__ inline void fence() { __threadfence_system(); }

}  // namespace asyncrt::platform

__device__ inline void __nanosleep(unsigned ns) { asyncrt::platform::pause(ns); }

#endif
