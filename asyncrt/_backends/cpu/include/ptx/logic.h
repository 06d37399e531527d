// Logic, shifts and byte permutations.
#pragma once

#include "numbers.h"

namespace asyncrt::ptx {

template <class T> ASYNCRT_PTX_INLINE T shift_left(T a, u32 count) {
    return count < width_of<T> ? T(a << count) : T(0);
}

template <class T> ASYNCRT_PTX_INLINE T shift_right(T a, u32 count) {
    if constexpr (is_signed<T>) return T(a >> lesser(count, width_of<T> - 1));
    return count < width_of<T> ? T(a >> count) : T(0);
}

ASYNCRT_PTX_INLINE u32 funnel_l(u32 low, u32 high, u32 count) {
    return u32((u64(high) << 32 | low) << count >> 32);
}
ASYNCRT_PTX_INLINE u32 funnel_r(u32 low, u32 high, u32 count) {
    return u32((u64(high) << 32 | low) >> count);
}

ASYNCRT_PTX_INLINE u32 blend_bits(u32 mask, u32 ones, u32 zeros) {
    return (mask & ones) | (~mask & zeros);
}

// `table` is a constant, so the compiler reduces this to a few operations.
ASYNCRT_PTX_INLINE u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
    u32 row0 = blend_bits(c, -(table >> 1 & 1), -(table & 1));
    u32 row1 = blend_bits(c, -(table >> 3 & 1), -(table >> 2 & 1));
    u32 row2 = blend_bits(c, -(table >> 5 & 1), -(table >> 4 & 1));
    u32 row3 = blend_bits(c, -(table >> 7 & 1), -(table >> 6 & 1));
    return blend_bits(a, blend_bits(b, row3, row2), blend_bits(b, row1, row0));
}

// A selector's three low bits choose a byte, and its fourth asks for that byte's sign instead.
ASYNCRT_PTX_INLINE u32 chosen_byte(u32 a, u32 b, u32 selector) {
    u32 chosen = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xff;
    return selector & 8 ? (chosen >> 7) * 0xff : chosen;
}

ASYNCRT_PTX_INLINE u32 permute_bytes(u32 a, u32 b, u32 selectors) {
    return chosen_byte(a, b, selectors) | chosen_byte(a, b, selectors >> 4) << 8 |
           chosen_byte(a, b, selectors >> 8) << 16 | chosen_byte(a, b, selectors >> 12) << 24;
}

}  // namespace asyncrt::ptx
