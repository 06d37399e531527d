// Arithmetic on f16 and bf16. It is done in f32, which has over twice their digits, so rounding
// a sum or a product a second time changes nothing.
#pragma once

#include "floating.h"
#include "formats.h"

namespace asyncrt::ptx {

// `fma.oob` gives zero if a factor is the NaN that a tensor copy reads out of bounds.
ASYNCRT_PTX_INLINE bool is_out_of_bounds(u16 a) { return (a & 0x7fff) == 0x7ff7; }

// Whole instructions without modifiers, for the families that update memory.
#define ASYNCRT_PTX_HALF(T) \
    ASYNCRT_PTX_INLINE f32 T##_to_f32(T a) { return T##_format::widen(a); } \
    ASYNCRT_PTX_INLINE T f32_to_##T(f32 a) { return T(T##_format::nearest(a)); } \
    ASYNCRT_PTX_INLINE T add_##T(T a, T b) { return f32_to_##T(T##_to_f32(a) + T##_to_f32(b)); } \
    ASYNCRT_PTX_INLINE T min_##T(T a, T b) { \
        return f32_to_##T(extreme<false, false>(T##_to_f32(a), T##_to_f32(b))); \
    } \
    ASYNCRT_PTX_INLINE T max_##T(T a, T b) { \
        return f32_to_##T(extreme<true, false>(T##_to_f32(a), T##_to_f32(b))); \
    }
ASYNCRT_PTX_HALF(f16)
ASYNCRT_PTX_HALF(bf16)
#undef ASYNCRT_PTX_HALF

}  // namespace asyncrt::ptx
