// The floating-point formats that are narrower than f32, in software and free of branches, so
// that loops vectorise.
#pragma once

#include "rounding.h"

namespace asyncrt::ptx {

// `Largest` is the bits of the largest finite number. Above it are infinity, if the format has
// one, and then the NaNs.
template <u32 Exponent, u32 Fraction, u32 Largest> struct float_format {
    static constexpr u32 width = 1 + Exponent + Fraction, sign = 1u << (width - 1), nan = sign - 1;
    static constexpr u32 largest = Largest, smallest_normal = 1u << Fraction;
    static constexpr u32 dropped = 23 - Fraction;
    // What the exponent's bias adds to the bits of an f32.
    static constexpr u32 rebias = (128 - (1u << (Exponent - 1))) << 23;
    // An f32 whose last place is the step between this format's subnormals.
    static constexpr f32 aligner = as<f32>(rebias + ((dropped + 1) << 23));

    // Keeps a NaN's payload.
    static ASYNCRT_PTX_INLINE f32 widen(u32 bits) {
        if constexpr (Exponent == 8) return as<f32>(bits << dropped);
        u32 size = bits & nan;
        u32 normal = ((size << dropped) + rebias) | (size > largest ? f32_infinity : 0);
        u32 tiny = as<u32>(as<f32>(as<u32>(aligner) + size) - aligner);
        return as<f32>((size < smallest_normal ? tiny : normal) | (bits & sign) << (32 - width));
    }

    static ASYNCRT_PTX_INLINE u32 nearest(f32 a) {
        constexpr u32 below_half = (1u << (dropped - 1)) - 1;
        u32 bits = as<u32>(a), size = bits & ~sign_bit<f32>, is_odd = bits >> dropped & 1;
        if constexpr (Exponent == 8) return a != a ? nan : (bits + below_half + is_odd) >> dropped;
        u32 normal = lesser((size - rebias + below_half + is_odd) >> dropped, largest + 1);
        u32 tiny = as<u32>(as<f32>(size) + aligner) - as<u32>(aligner);
        u32 finite = size < rebias + (1u << 23) ? tiny : normal;
        return a != a ? nan : finite | (bits >> (32 - width) & sign);
    }

    static ASYNCRT_PTX_RARE u32 directed(f32 a, rounding mode) {
        u32 bits = nearest(a);
        if (mode == rounding::rn) return bits;
        return redirect(mode, bits, bits & sign, f64(a) - widen(bits));
    }

    // The modifier `satfinite`, on what is about to be rounded.
    static ASYNCRT_PTX_INLINE f32 finite(f32 a) {
        constexpr f32 limit = as<f32>((largest << dropped) + rebias);
        return lesser(greater(a, -limit), limit);
    }

    static ASYNCRT_PTX_INLINE u32 flushed(u32 bits) {
        return (bits & nan) < smallest_normal ? bits & sign : bits;
    }

    // As `flush_result`, on what is about to be rounded to nearest.
    static ASYNCRT_PTX_INLINE f32 unless_tiny(f32 a) {
        constexpr f32 limit = as<f32>(rebias + (1u << 23)) * (1 - 0.25f / smallest_normal);
        return magnitude(a) < limit ? with_sign_of(a, 0.0f) : a;
    }
};

using f16_format = float_format<5, 10, 0x7bff>;
using bf16_format = float_format<8, 7, 0x7f7f>;
using tf32_format = float_format<8, 10, 0x3fbff>;
using e5m2_format = float_format<5, 2, 0x7b>;
using e4m3_format = float_format<4, 3, 0x7e>;

// The modifier `relu`. A NaN stays one.
ASYNCRT_PTX_INLINE f32 rectify(f32 a) { return a <= 0 ? 0.0f : a; }

}  // namespace asyncrt::ptx
