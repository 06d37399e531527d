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
    static constexpr u32 normal_in_f32 = rebias + (1u << 23);

    // Keeps a NaN's payload.
    static ASYNCRT_PTX_INLINE f32 widen(u32 bits) {
        if constexpr (Exponent == 8) return as<f32>(bits << dropped);
        u32 size = bits & nan;
        // Read as if it were normal, a subnormal gains a leading 1. Only then is the second less.
        f32 normal = as<f32>((size << dropped) + rebias);
        u32 finite = as<u32>(lesser(normal, normal + normal - as<f32>(normal_in_f32)));
        u32 special = ones_if_below(largest, size) & f32_infinity;
        return as<f32>(finite | special | (bits & sign) << (32 - width));
    }

    static ASYNCRT_PTX_INLINE u32 nearest(f32 a) {
        u32 bits = as<u32>(a), size = bits & ~sign_bit<f32>, rounded;
        if constexpr (Exponent == 8) {
            rounded = (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
        } else {
            // The host rounds, by adding a power of two whose last place is the result's.
            u32 bounded = lesser(size, ((largest + 1) << dropped) + rebias);
            u32 exponent = greater(bounded & f32_infinity, normal_in_f32);
            u32 power = exponent + (dropped << 23);
            u32 steps = as<u32>(as<f32>(bounded) + as<f32>(power)) - power;
            rounded = (((exponent - normal_in_f32) >> dropped) + steps) | bits >> 31 << (width - 1);
        }
        u32 is_nan = ones_if_below(f32_infinity, size);
        return (rounded & ~is_nan) | (nan & is_nan);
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
        return bits & (sign | ones_if_below(smallest_normal - 1, bits & nan));
    }

    // As `flush_result`, on what is about to be rounded to nearest.
    static ASYNCRT_PTX_INLINE f32 unless_tiny(f32 a) {
        constexpr f32 limit = as<f32>(normal_in_f32) * (1 - 0.25f / smallest_normal);
        return zero_if_below(a, a, limit);
    }
};

using f16_format = float_format<5, 10, 0x7bff>;
using bf16_format = float_format<8, 7, 0x7f7f>;
using tf32_format = float_format<8, 10, 0x3fbff>;
using e5m2_format = float_format<5, 2, 0x7b>;
using e4m3_format = float_format<4, 3, 0x7e>;

// f16 as one thread's instructions convert it. The processor's own conversions are quicker, but
// keep a loop from being vectorised, so they are for modules in which no kernel can be.
struct f16_register_format : f16_format {
#if defined(__F16C__) && ASYNCRT_PTX_IS_SCALAR
    static ASYNCRT_PTX_INLINE f32 widen(u32 bits) {
        f32 result;
        __asm__("vcvtph2ps %1, %0" : "=x"(result) : "x"(as<f32>(bits)));
        return result;
    }

    static ASYNCRT_PTX_INLINE u32 nearest(f32 a) {
        f32 result;
        __asm__("vcvtps2ph $0, %1, %0" : "=x"(result) : "x"(canonical(a)));
        return u16(as<u32>(result));
    }
#endif
};

// The modifier `relu`. A NaN stays one.
ASYNCRT_PTX_INLINE f32 rectify(f32 a) { return a <= 0 ? 0.0f : a; }

}  // namespace asyncrt::ptx
