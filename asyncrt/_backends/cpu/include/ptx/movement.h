// Telling the state space of a generic address.
#pragma once

#include "access.h"

namespace asyncrt::ptx {

template <u64 Size> ASYNCRT_PTX_INLINE bool is_within(u64 address, const byte (&space)[Size]) {
    return address - u64(space) < Size;
}

ASYNCRT_PTX_INLINE bool is_local(u64 address) {
    return address - u64(local_base()) < cpu::running_block->stacks_bytes;
}

template <class T> ASYNCRT_PTX_INLINE T in_own_block(T address, u32 rank) {
    if (rank) __trap();
    return address;
}

}  // namespace asyncrt::ptx
