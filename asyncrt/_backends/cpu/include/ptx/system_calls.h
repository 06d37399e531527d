// What a GPU's driver supplies to PTX that was compiled elsewhere, except printf. As for any
// translated function, each parameter points to a result or to an argument.
#pragma once

#include "access.h"

namespace asyncrt::ptx::system {

extern "C" int print_to(int descriptor, const char* format, ...) __asm__("dprintf");

inline void malloc_(byte* result, byte* size) { store(result, __builtin_malloc(load<u64>(size))); }
inline void free_(byte* pointer) { __builtin_free(load<void*>(pointer)); }

// In the driver's words, which the program reads from the engine's log.
inline void __assertfail_(byte* expression, byte* file, byte* line, byte* function, byte*) {
    print_to(2, "%s:%u: %s: block: [%u,%u,%u], thread: [%u,%u,%u] Assertion `%s` failed.\n",
             load<char*>(file), load<u32>(line), load<char*>(function), blockIdx.x, blockIdx.y,
             blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z, load<char*>(expression));
    cpu::fail(ASYNCRT_CPU_ASSERT);
}

}  // namespace asyncrt::ptx::system
