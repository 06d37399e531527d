// The instructions marked `approx`. These are within PTX's bounds, but are not a GPU's bits.
// The polynomials are Taylor series, which vectorise where calls to the C library would not.
#pragma once

#include "rounding.h"

namespace asyncrt::ptx {

// The coefficients start with the constant term.
template <class... Rest> ASYNCRT_PTX_INLINE f32 polynomial(f32 a, f32 first, Rest... rest) {
    if constexpr (sizeof...(rest) == 0) return first;
#if defined(__FMA__) || defined(__aarch64__)
    else return __builtin_fmaf(a, polynomial(a, rest...), first);
#else
    else return a * polynomial(a, rest...) + first;
#endif
}

// (2^a - 1) / a, for |a| <= 1/2.
ASYNCRT_PTX_INLINE f32 ex2_slope(f32 a) {
    return polynomial(a, 0.693147181f, 0.240226507f, 0.0555041087f, 0.00961812911f, 0.00133335581f,
                      0.000154035304f, 0.0000152527338f);
}

// Adding this leaves the nearest integer in a float's low bits.
inline constexpr f32 integer_finder = 0x1.8p23f;

// Nothing here underflows: the host is slow at that, and a softmax's masked elements all would.
ASYNCRT_PTX_INLINE f32 approximate_ex2_flushing(f32 a) {
    f32 shifted = a + integer_finder, fraction = a - (shifted - integer_finder);
    u32 bits = as<u32>(polynomial(fraction, 1, ex2_slope(fraction))) + (as<u32>(shifted) << 23);
    return a < 128 ? as<f32>(bits & -u32(a >= -126)) : a + as<f32>(f32_infinity);
}

ASYNCRT_PTX_INLINE f32 approximate_ex2(f32 a) {
    u32 raised = -u32(a < -126);
    f32 scale = as<f32>(as<u32>(1.0f) - (raised & 24 << 23));
    return approximate_ex2_flushing(a + as<f32>(raised & as<u32>(24.0f))) * scale;
}

ASYNCRT_PTX_INLINE f32 approximate_lg2(f32 a) {
    constexpr s32 root_of_half = 0x3f3504f3;
    bool is_tiny = a < 0x1p-126f;
    s32 bits = as<s32>(a * (is_tiny ? 0x1p24f : 1.0f)), whole = (bits - root_of_half) >> 23;
    f32 rest = as<f32>(bits - whole * 0x800000), ratio = (rest - 1) / (rest + 1);
    f32 slope = polynomial(ratio * ratio, 2.88539008f, 0.961796694f, 0.577078016f, 0.412198583f,
                           0.320598898f);
    f32 result = f32(whole - (is_tiny ? 24 : 0)) + ratio * slope;
    f32 special = a == 0 ? -as<f32>(f32_infinity) : a > 0 ? a : as<f32>(f32_nan);
    return a > 0 && a < as<f32>(f32_infinity) ? result : special;
}

// tanh(a) is g / (g + 2), where g = e^2a - 1 is found without cancellation.
ASYNCRT_PTX_INLINE f32 approximate_tanh(f32 a) {
    f32 exponent = lesser(magnitude(a), 10.0f) * 2.88539008f, shifted = exponent + integer_finder;
    f32 fraction = exponent - (shifted - integer_finder);
    f32 scale = as<f32>(as<u32>(1.0f) + (as<u32>(shifted) << 23));
    f32 grown = scale * fraction * ex2_slope(fraction) + (scale - 1);
    return magnitude(a) < 0x1p-12f ? a : with_sign_of(a, grown / (grown + 2));
}

ASYNCRT_PTX_INLINE f32 approximate_sin(f32 a) { return __builtin_sinf(flush(a)); }
ASYNCRT_PTX_INLINE f32 approximate_cos(f32 a) { return __builtin_cosf(a); }
ASYNCRT_PTX_INLINE f32 approximate_rcp(f32 a) { return 1 / a; }
ASYNCRT_PTX_INLINE f32 approximate_sqrt(f32 a) { return __builtin_sqrtf(a); }
ASYNCRT_PTX_INLINE f32 approximate_rsqrt(f32 a) { return 1 / __builtin_sqrtf(a); }

// A GPU multiplies by the reciprocal, which is zero if it would be subnormal.
ASYNCRT_PTX_INLINE f32 approximate_div(f32 a, f32 b) {
    return a / (magnitude(b) > 0x1p126f ? with_sign_of(b, as<f32>(f32_infinity)) : b);
}

// The `ftz` forms for f64 read and write only the upper word.
ASYNCRT_PTX_INLINE f64 upper_word(f64 a) {
    return flush(as<f64>(as<u64>(a) & 0xffffffff00000000));
}

}  // namespace asyncrt::ptx
