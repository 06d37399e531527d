// Integer arithmetic and bit fields.
#pragma once

#include "numbers.h"

namespace asyncrt::ptx {

template <class T> ASYNCRT_PTX_INLINE T mul_lo(T a, T b) { return T(a * b); }
template <class T> ASYNCRT_PTX_INLINE twice<T> mul_wide(T a, T b) { return twice<T>(a) * b; }
template <class T> ASYNCRT_PTX_INLINE T mul_hi(T a, T b) {
    return T(mul_wide(a, b) >> width_of<T>);
}

template <class T> ASYNCRT_PTX_INLINE twice<T> mul24_wide(T a, T b) {
    return mul_wide(T(u32(a) << 8) >> 8, T(u32(b) << 8) >> 8);
}
template <class T> ASYNCRT_PTX_INLINE T mul24_lo(T a, T b) { return T(mul24_wide(a, b)); }
template <class T> ASYNCRT_PTX_INLINE T mul24_hi(T a, T b) { return T(mul24_wide(a, b) >> 16); }

// Gives a + b + in, and with `Sets` leaves the carry in `out`.
template <bool Sets, class T> ASYNCRT_PTX_INLINE T add_carrying(T a, T b, pred in, pred& out) {
    bits_of<T> partial = bits_of<T>(a) + bits_of<T>(b), sum = partial + in;
    if constexpr (Sets) out = (partial < bits_of<T>(a)) | (sum < partial);
    return T(sum);
}

// The host would trap on a divisor of zero, and on the lowest number over -1.
template <class T> ASYNCRT_PTX_INLINE T safe_divisor(T a, T b) {
    return (b == 0) | (is_signed<T> & (a == lowest<T>) & (b == T(-1))) ? T(1) : b;
}
template <class T> ASYNCRT_PTX_INLINE T integer_quotient(T a, T b) {
    return T(a / safe_divisor(a, b)) | T(-T(b == 0));
}
template <class T> ASYNCRT_PTX_INLINE T integer_remainder(T a, T b) {
    return T(a % safe_divisor(a, b)) | T(-T(b == 0));
}

template <class T> ASYNCRT_PTX_INLINE u32 leading_zeros(T a) {
    if constexpr (sizeof(T) == 4) return a ? __builtin_clz(a) : 32;
    return a ? __builtin_clzll(a) : 64;
}

template <class T> ASYNCRT_PTX_INLINE u32 find_top_bit(T a, bool as_shift) {
    u32 zeros = leading_zeros(bits_of<T>(is_signed<T> && a >> (width_of<T> - 1) ? ~a : a));
    return zeros == width_of<T> ? ~0u : as_shift ? zeros : width_of<T> - 1 - zeros;
}

ASYNCRT_PTX_RARE u32 find_nth_set(u32 mask, u32 base, s32 offset) {
    if (offset == lowest<s32>) return 0;  // as on a GPU
    if (offset == 0) return base < 32 && mask >> base & 1 ? base : ~0u;
    u32 left = offset < 0 ? -u32(offset) : offset;
    for (u32 at = base; at < 32; at += offset < 0 ? -1 : 1) {
        if (mask >> at & 1 && --left == 0) return at;
    }
    return ~0u;
}

template <class T> ASYNCRT_PTX_INLINE T reverse_bits(T a) {
    constexpr T nibbles = highest<T> / 17, pairs = highest<T> / 5, singles = highest<T> / 3;
    a = (a >> 4 & nibbles) | (a & nibbles) << 4;
    a = (a >> 2 & pairs) | (a & pairs) << 2;
    a = (a >> 1 & singles) | (a & singles) << 1;
    return sizeof(T) == 4 ? __builtin_bswap32(u32(a)) : T(__builtin_bswap64(a));
}

template <class T> ASYNCRT_PTX_INLINE T low_bits(u32 count) {
    return count < width_of<T> ? (T(1) << count) - 1 : ~T(0);
}

// PTX wants `start` and `length` below 256. A GPU ignores their upper bits only for 32-bit types.
template <class T> ASYNCRT_PTX_INLINE T extract_field(T a, u32 start, u32 length) {
    constexpr u32 last = width_of<T> - 1;
    if constexpr (sizeof(T) == 4) start &= 0xff, length &= 0xff;
    T shifted = is_signed<T> || start <= last ? a >> lesser(start, last) : 0;
    T mask = T(low_bits<bits_of<T>>(length));
    bool is_negative = is_signed<T> && length && shifted >> lesser(length - 1, last) & 1;
    return is_negative ? shifted | ~mask : shifted & mask;
}

template <class T> ASYNCRT_PTX_INLINE T insert_field(T field, T into, u32 start, u32 length) {
    if constexpr (sizeof(T) == 4) start &= 0xff, length &= 0xff;
    if (start >= width_of<T>) return into;
    T mask = low_bits<T>(length) << start;
    return (into & ~mask) | (field << start & mask);
}

ASYNCRT_PTX_INLINE u32 field_mask(u32 start, u32 length) {
    return start < 32 ? low_bits<u32>(length) << start : 0;
}

// dp4a and dp2a: the elements of `a`, each by a byte of `b` from the byte `first` on.
template <u32 Count, class A, class B> ASYNCRT_PTX_INLINE s32 dot_product(A a, B b, u32 first) {
    s32 sum = 0;
#pragma GCC unroll 4
    for (u32 at = 0; at < Count; ++at) {
        sum += element_of(u32(a), 32 / Count, at, is_signed<A>) *
               element_of(u32(b), 8, first + at, is_signed<B>);
    }
    return sum;
}

}  // namespace asyncrt::ptx
