// Arithmetic on f32 and f64.
//
// Where sums, products, quotients and roots give a NaN, it is the host's. Making it the GPU's
// would double the cost of the commonest instructions, and PTX does not say which f32 NaN it is.
#pragma once

#include "approximate.h"
#include "rounding.h"

namespace asyncrt::ptx {

enum class arithmetic { add, sub, mul, fma, div, sqrt };

template <arithmetic Operation, class T> ASYNCRT_PTX_INLINE T to_nearest(T a, T b, T c) {
    constexpr bool is_f32 = sizeof(T) == 4;
    if constexpr (Operation == arithmetic::add) return a + b;
    else if constexpr (Operation == arithmetic::sub) return a - b;
    else if constexpr (Operation == arithmetic::mul) return a * b;
    else if constexpr (Operation == arithmetic::div) return a / b;
    else if constexpr (Operation == arithmetic::fma && is_f32) return __builtin_fmaf(a, b, c);
    else if constexpr (Operation == arithmetic::fma) return __builtin_fma(a, b, c);
    else if constexpr (is_f32) return __builtin_sqrtf(a);
    else return __builtin_sqrt(a);
}

// In f64 a product of two f32 is exact, and a quotient or root is an f32 only if it is exact.
template <arithmetic Operation, rounding Mode>
ASYNCRT_PTX_INLINE f32 compute(f32 a, f32 b = 0, f32 c = 0) {
    if constexpr (Mode == rounding::rn) return to_nearest<Operation>(a, b, c);
    else if constexpr (Operation == arithmetic::add) return round_sum_to_f32<Mode>(a, b);
    else if constexpr (Operation == arithmetic::sub) return round_sum_to_f32<Mode>(a, -b);
    else if constexpr (Operation == arithmetic::fma) return round_sum_to_f32<Mode>(f64(a) * b, c);
    else return round_to_f32<Mode>(to_nearest<Operation, f64>(a, b, c));
}

template <arithmetic Operation, rounding Mode>
ASYNCRT_PTX_INLINE f32 compute_flushing(f32 a, f32 b = 0, f32 c = 0) {
    a = flush(a), b = flush(b), c = flush(c);
    f32 result = compute<Operation, Mode>(a, b, c);
    // A tiny sum is exact, and no root is tiny.
    constexpr bool is_sum = Operation == arithmetic::add || Operation == arithmetic::sub;
    if constexpr (is_sum) return flush(result);
    else if constexpr (Operation == arithmetic::sqrt) return result;
    else return flush_result(result, compute<Operation, Mode>(a + a, b, c + c));
}

// From <fenv.h>, in the order of `rounding`.
int set_host_rounding(int) noexcept __asm__("fesetround");
#if defined(__x86_64__)
inline constexpr int host_roundings[] = {0, 0xc00, 0x400, 0x800};
#elif defined(__aarch64__)
inline constexpr int host_roundings[] = {0, 0xc00000, 0x800000, 0x400000};
#endif

// Compilers assume one rounding mode. Volatile accesses keep the arithmetic between the switches.
template <arithmetic Operation>
__attribute__((noinline)) f64 compute_in_mode(rounding mode, f64 a, f64 b, f64 c) {
    volatile f64 first = a, second = b, third = c;
    set_host_rounding(host_roundings[int(mode)]);
    volatile f64 result = to_nearest<Operation, f64>(first, second, third);
    set_host_rounding(host_roundings[int(rounding::rn)]);
    return result;
}

template <arithmetic Operation, rounding Mode>
ASYNCRT_PTX_INLINE f64 compute(f64 a, f64 b = 0, f64 c = 0) {
    if constexpr (Mode == rounding::rn) return to_nearest<Operation>(a, b, c);
    else return compute_in_mode<Operation>(Mode, a, b, c);
}

// -0 is below +0. A NaN gives way to a number, unless `KeepsNan`.
template <bool IsMax, bool KeepsNan, class T> ASYNCRT_PTX_INLINE T extreme(T a, T b) {
    // These differ only where the operands are equal or unordered.
    auto one = as<bits_of<T>>(IsMax ? greater(a, b) : lesser(a, b));
    auto other = as<bits_of<T>>(IsMax ? greater(b, a) : lesser(b, a));
    T ordered = as<T>(IsMax ? one & other : one | other);
    if constexpr (KeepsNan) return __builtin_isunordered(a, b) ? as<T>(f32_nan) : ordered;
    else return a != a ? canonical(b) : b != b ? a : ordered;
}

template <bool IsMax, bool KeepsNan> ASYNCRT_PTX_INLINE f32 extreme_magnitude(f32 a, f32 b) {
    f32 size = extreme<IsMax, KeepsNan>(magnitude(a), magnitude(b));
    return size != size ? size : with_sign_of(as<f32>(as<u32>(a) ^ as<u32>(b)), size);
}

}  // namespace asyncrt::ptx
