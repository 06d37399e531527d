// What every translated module needs, whatever its instructions.
#pragma once

#include "asyncrt/channel.h"
#include "access.h"

#define ASYNCRT_PTX_KEEP extern "C" __attribute__((used, visibility("default"))) const

namespace asyncrt::ptx {

// A kernel's parameter.
template <u64 Size, u64 Alignment> struct alignas(Alignment) bytes {
    byte at[Size];
};

// The sanitizer's state of the running thread.
ASYNCRT_PTX_INLINE asyncrt_cpu_thread* myself() {
#ifdef ASYNCRT_PTX_SANITIZED
    return cpu::checker->threads + cpu::thread_rank();
#else
    return nullptr;
#endif
}

// A kernel's own. Any other function gets a hash of the calls that led to it, for `activemask`.
constexpr u64 path = 0;

ASYNCRT_PTX_INLINE u64 path_through(u64 path, u64 call) {
    return (path ^ path >> 32 ^ call) * 0x9e3779b97f4a7c15;
}

// From here on the optimiser takes it that any access may reach this local variable.
ASYNCRT_PTX_INLINE u64 escaping(byte* variable) {
    __asm__ volatile("" : "+r"(variable));
    return u64(variable);
}

// Blocks that are sure to run at the same time, those of a cooperative launch, share no more of these
// than they may on a GPU.
inline u32 multiprocessor() {
    u64 block = (u64(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    return block % ASYNCRT_CPU_MULTIPROCESSORS;
}

// As on a GPU, this is padded until it spells the lane, which the library reads from it.
inline u32 dynamic_shared_size() {
    u32 size = cpu::running_block->shared_bytes;
    return ASYNCRT_PTX_USES_CHANNEL ? size + (platform::lane() - size) % ASYNCRT_LANES : size;
}

// The parts of the variables' initial values. Each table ends with an empty entry.
struct run {
    byte* to;
    u64 size;
    const char* from;
};

struct relocation {
    byte* to;
    u64 size;
    byte* target;
    u64 addend, shift;
};

inline void initialise(const run* runs, const relocation* relocations) {
    for (; runs->to; runs++) __builtin_memcpy(runs->to, runs->from, runs->size);
    for (const relocation* each = relocations; each->to; each++) {
        b128 value = (u64(each->target) + each->addend) >> each->shift;
        __builtin_memcpy(each->to, &value, each->size);
    }
}

}  // namespace asyncrt::ptx
