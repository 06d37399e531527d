// Copies that a GPU would make while the thread goes on.
#pragma once

#include "barriers.h"

namespace asyncrt::ptx {

// Only the bytes that are `present` are read, and zeros follow them.
template <u32 Size> ASYNCRT_PTX_INLINE void copy_async(byte* to, const byte* from, u32 present) {
    static_assert(Size == 4 || Size == 8 || Size == 16, "cp.async copies 4, 8 or 16 bytes");
    vec<u8, Size> value{};
    if (present >= Size) value = load<vec<u8, Size>>(from);
    else for (u32 at = 0; at < present; at++) value.at[at] = load<u8>(from + at);
    store(to, value);
}

ASYNCRT_PTX_INLINE void copy_bulk(byte* to, const byte* from, u32 size) {
    for (u64 at = 0; at < size; at += 16) store(to + at, load<vec<u8, 16>>(from + at));
}

}  // namespace asyncrt::ptx
