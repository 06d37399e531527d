// What the arithmetic families share about integer types.
#pragma once

#include "types.h"

// For rare instructions, whose modifiers are arguments. One copy keeps big kernels quick to build.
#define ASYNCRT_PTX_RARE inline __attribute__((noinline, const))

namespace asyncrt::ptx {

template <class T> inline constexpr u32 width_of = 8 * sizeof(T);
template <class T> inline constexpr bool is_signed = T(-1) < T(0);
template <class T> inline constexpr T lowest = is_signed<T> ? T(1ULL << (width_of<T> - 1)) : T(0);
template <class T> inline constexpr T highest = T(~lowest<T>);

template <int Bytes, bool Signed> struct sized_integer;
template <> struct sized_integer<2, false> { using type = u16; };
template <> struct sized_integer<4, false> { using type = u32; };
template <> struct sized_integer<8, false> { using type = u64; };
template <> struct sized_integer<16, false> { using type = unsigned __int128; };
template <> struct sized_integer<4, true> { using type = s32; };
template <> struct sized_integer<8, true> { using type = s64; };
template <> struct sized_integer<16, true> { using type = __int128; };

template <class T> using bits_of = typename sized_integer<sizeof(T), false>::type;
template <class T> using twice = typename sized_integer<2 * sizeof(T), is_signed<T>>::type;

template <class T> ASYNCRT_PTX_INLINE constexpr T lesser(T a, T b) { return b < a ? b : a; }
template <class T> ASYNCRT_PTX_INLINE constexpr T greater(T a, T b) { return b > a ? b : a; }

// The value of `To` that is nearest to an integer.
template <class To, class From> ASYNCRT_PTX_INLINE To clamp_to(From a) {
    constexpr From low = From(greater<s64>(lowest<To>, lowest<From>));
    constexpr From high = From(lesser<u64>(highest<To>, highest<From>));
    return To(lesser(greater(a, low), high));
}

ASYNCRT_PTX_INLINE u32 pair_of(u16 low, u16 high) { return low | u32(high) << 16; }

// Element `index` of a word that holds bytes or halves.
ASYNCRT_PTX_INLINE s32 element_of(u64 word, u32 width, u32 index, bool with_sign) {
    u32 top = u32(word >> width * index) << (32 - width);
    return with_sign ? s32(top) >> (32 - width) : s32(top >> (32 - width));
}

}  // namespace asyncrt::ptx
