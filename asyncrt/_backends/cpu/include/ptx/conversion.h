// Conversions between integers and floating-point numbers.
#pragma once

#include "formats.h"

namespace asyncrt::ptx {

template <rounding Mode> ASYNCRT_PTX_INLINE f32 to_whole(f32 a) {
    if constexpr (Mode == rounding::rn) return __builtin_rintf(a);
    else if constexpr (Mode == rounding::rz) return __builtin_truncf(a);
    else return Mode == rounding::rm ? __builtin_floorf(a) : __builtin_ceilf(a);
}
template <rounding Mode> ASYNCRT_PTX_INLINE f64 to_whole(f64 a) {
    if constexpr (Mode == rounding::rn) return __builtin_rint(a);
    else if constexpr (Mode == rounding::rz) return __builtin_trunc(a);
    else return Mode == rounding::rm ? __builtin_floor(a) : __builtin_ceil(a);
}

// Truncates and saturates. A NaN gives the top bit alone if either type has 64 bits, or else zero.
template <class To, class From> ASYNCRT_PTX_INLINE To to_integer(From a) {
    constexpr To for_nan = To(u64(sizeof(From) == 8 || sizeof(To) == 8) << (width_of<To> - 1));
    bool is_over = a >= From(highest<To>);
    To within = To(is_over ? From(0) : greater(From(lowest<To>), a));
    return a != a ? for_nan : is_over ? highest<To> : within;
}

template <class To, class From> ASYNCRT_PTX_RARE To from_integer(From a, rounding mode) {
    To nearest = To(a);
    return as<To>(redirect(mode, as<bits_of<To>>(nearest), nearest < 0, a - __int128(nearest)));
}

template <rounding Mode> ASYNCRT_PTX_INLINE f32 round_flushing(f64 a) {
    return flush_result(round_to_f32<Mode>(a), round_to_f32<Mode>(a + a));
}

// Only from f64 does a NaN keep its sign and the top of its payload.
template <class Format> ASYNCRT_PTX_RARE u16 half_from_f64(f64 a, rounding mode) {
    f32 odd = round_to_f32<rounding::odd>(a);
    if (a == a) return u16(Format::directed(odd, mode));
    u32 bits = as<u32>(odd);
    return u16((bits >> Format::dropped & Format::nan) | (bits >> 16 & Format::sign));
}

// `cvt.rna`, whose ties go away from zero.
ASYNCRT_PTX_INLINE tf32 tf32_away(f32 a, bool stays_finite) {
    u32 bits = (as<u32>(a) + (__builtin_isfinite(a) ? 0x1000 : 0)) & ~0x1fffu;
    return stays_finite && !__builtin_isfinite(as<f32>(bits)) ? bits - 0x2000 : bits;
}

// `cvt.pack`: saturates `a` and `b` to `width` bits, and shifts them into `c` from below.
ASYNCRT_PTX_INLINE u32 pack_saturated(s32 a, s32 b, u32 c, u32 width, bool with_sign) {
    s32 mask = (1 << width) - 1, high = mask >> with_sign, low = high - mask;
    u32 upper = c << width | (lesser(greater(a, low), high) & mask);
    return upper << width | (lesser(greater(b, low), high) & mask);
}

}  // namespace asyncrt::ptx
