// Rounding modes, and the modifiers `ftz` and `sat`.
#pragma once

#include "numbers.h"

namespace asyncrt::ptx {

// With `odd`, the last bit says whether anything was lost. Rounding that result again, to a
// narrower format, gives what a single rounding would have.
enum class rounding { rn, rz, rm, rp, odd, rni = rn, rzi = rz, rmi = rm, rpi = rp };

template <class T> inline constexpr bits_of<T> sign_bit = bits_of<T>(1) << (width_of<T> - 1);
inline constexpr u32 f32_infinity = 0x7f800000, f32_nan = 0x7fffffff;

ASYNCRT_PTX_INLINE f32 magnitude(f32 a) { return __builtin_fabsf(a); }
ASYNCRT_PTX_INLINE f64 magnitude(f64 a) { return __builtin_fabs(a); }
ASYNCRT_PTX_INLINE f32 with_sign_of(f32 sign, f32 a) { return __builtin_copysignf(a, sign); }
ASYNCRT_PTX_INLINE f64 with_sign_of(f64 sign, f64 a) { return __builtin_copysign(a, sign); }

// A NaN as a GPU's instructions leave it: there is only one for f32, and an f64 is made quiet.
ASYNCRT_PTX_INLINE f32 canonical(f32 a) { return a != a ? as<f32>(f32_nan) : a; }
ASYNCRT_PTX_INLINE f64 canonical(f64 a) { return a != a ? as<f64>(as<u64>(a) | 1ULL << 51) : a; }

// For numbers below 2^31. Outside vectorised loops GCC turns `?:` into a branch, which data with
// many zeros would keep mispredicting.
ASYNCRT_PTX_INLINE u32 ones_if_below(u32 a, u32 b) { return u32(s32(a - b) >> 31); }

// `a`, or only its sign if `tested` is nearer to zero than `limit`. Where `tested` is zero, `a`
// must be too: that common case then goes the way of all the others.
ASYNCRT_PTX_INLINE f32 zero_if_below(f32 a, f32 tested, f32 limit) {
    bool is_tiny = 2 * as<u32>(tested) - 1 < 2 * as<u32>(limit) - 1;
    return __builtin_expect(is_tiny, false) ? with_sign_of(a, 0.0f) : a;
}

ASYNCRT_PTX_INLINE f32 flush(f32 a) { return zero_if_below(a, a, 0x1p-126f); }
ASYNCRT_PTX_INLINE f64 flush(f64 a) { return magnitude(a) < 0x1p-1022 ? with_sign_of(a, 0.0) : a; }

// `ftz` on a result. A GPU flushes what would be subnormal if it kept all 24 digits, even where it
// rounds to the smallest normal number. `doubled` is the same operation on twice the value.
ASYNCRT_PTX_INLINE f32 flush_result(f32 result, f32 doubled) {
    return zero_if_below(result, doubled, 0x1p-125f);
}

// To [0, 1], where a NaN gives zero.
template <class T> ASYNCRT_PTX_INLINE T saturate(T a) { return lesser(greater(T(0), a), T(1)); }

// Takes the bits of either neighbour of a number, and the number less that neighbour, and gives
// the neighbour that `mode` wants. A float is a sign and a magnitude, so the other one is one
// step away, even at zero or infinity.
template <class Bits, class Error>
ASYNCRT_PTX_INLINE Bits redirect(rounding mode, Bits bits, bool is_negative, Error error) {
    bool is_inexact = (error < 0) | (error > 0);
    Bits inward = bits - (is_inexact & ((error < 0) != is_negative));
    if (mode == rounding::odd) return inward | is_inexact;
    bool goes_out = mode == (is_negative ? rounding::rm : rounding::rp);
    return inward + (is_inexact & goes_out);
}

// Rounds `a + rest`, where `rest` is below a's last place. `rn` does not look at it.
template <rounding Mode> ASYNCRT_PTX_INLINE f32 round_to_f32(f64 a, f64 rest = 0) {
    f32 nearest = f32(a);
    if constexpr (Mode == rounding::rn) return nearest;
    u32 bits = as<u32>(nearest);
    return as<f32>(redirect(Mode, bits, bits >> 31, (a - nearest) + rest));
}

// Rounds the exact sum. CUDA's expf and roundf have directed roundings, so these must be quick.
template <rounding Mode> ASYNCRT_PTX_INLINE f32 round_sum_to_f32(f64 a, f64 b) {
    f64 sum = a + b, from_b = sum - a;
    f64 lost = (a - (sum - from_b)) + (b - from_b);
    // Rounding down, terms that cancel give -0.
    if constexpr (Mode == rounding::rm) {
        sum = sum == 0 ? as<f64>((as<u64>(a) | as<u64>(b)) & sign_bit<f64>) : sum;
    }
    return round_to_f32<Mode>(sum, lost);
}

}  // namespace asyncrt::ptx
