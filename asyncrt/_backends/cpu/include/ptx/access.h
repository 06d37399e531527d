// State spaces, and the two functions through which translated code reaches memory.
#pragma once

#include "../cpu/execution.h"
#include "../cpu/sanitizer_abi.h"
#include "types.h"

namespace asyncrt::ptx {

// A generic or global address is the host's own. Those of the other spaces have to fit in 32 bits,
// so they count from a base: the worker's shared window, its stacks, or the module's constants.
ASYNCRT_PTX_INLINE byte* shared_base() { return cpu::running_block->shared_window; }
ASYNCRT_PTX_INLINE byte* local_base() { return cpu::running_block->stacks; }

// A GPU ignores the upper bits of a shared address too, where it keeps a block's rank in its cluster.
// To the sanitizer they are an overrun.
ASYNCRT_PTX_INLINE s64 shared_offset(u32 address) {
#ifdef ASYNCRT_PTX_SANITIZED
    return s32(address);
#else
    return address % ASYNCRT_CPU_SHARED_WINDOW;
#endif
}

ASYNCRT_PTX_INLINE byte* in_shared(u32 address) { return shared_base() + shared_offset(address); }
ASYNCRT_PTX_INLINE byte* in_local(u32 address) { return local_base() + address; }

ASYNCRT_PTX_INLINE bool is_shared(u64 address) {
    return address - u64(shared_base()) < ASYNCRT_CPU_SHARED_WINDOW;
}

ASYNCRT_PTX_INLINE void check_alignment([[maybe_unused]] const byte* at,
                                        [[maybe_unused]] u64 bytes) {
#ifdef ASYNCRT_PTX_CHECKED
    if (u64(at) % bytes) cpu::fail(ASYNCRT_CPU_MISALIGNED, u64(at));
#endif
}

// Once the sanitizer has ended a thread, those that may be waiting for it end too.
ASYNCRT_PTX_INLINE void give_up_if_ending() {
#ifdef ASYNCRT_PTX_SANITIZED
    if (*cpu::checker->is_ending) platform::exit_thread();
#endif
}

template <class T> struct __attribute__((packed, may_alias)) unaligned {
    T value;
};

// PTX wants every access aligned to its whole size, that of a vector too.
template <class T> ASYNCRT_PTX_INLINE T load(const byte* at) {
    check_alignment(at, sizeof(T));
    return reinterpret_cast<const unaligned<T>*>(at)->value;
}

template <class T> ASYNCRT_PTX_INLINE void store(byte* at, T value) {
    check_alignment(at, sizeof(T));
    reinterpret_cast<unaligned<T>*>(at)->value = value;
}

}  // namespace asyncrt::ptx
