// PTX's types, under their own names. Translated code and its helpers are in this namespace.
//
// Every translation parses the headers of the families that it uses, so none includes the C++
// library. Translated code is compiled with -ffp-contract=off and -fwrapv.
#pragma once

#define ASYNCRT_PTX_INLINE inline __attribute__((always_inline))

namespace asyncrt::ptx {

using pred = bool;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using b8 = u8;
using b16 = u16;
using b32 = u32;
using b64 = u64;
using b128 = unsigned __int128;
using f32 = float;
using f64 = double;

// These are only bits.
using f16 = u16;
using bf16 = u16;
using e4m3x2 = u16;
using e5m2x2 = u16;
using tf32 = u32;
using f16x2 = u32;
using bf16x2 = u32;
using s16x2 = u32;
using u16x2 = u32;

using byte = unsigned char;

// An operand in braces.
template <class T, int Count> struct vec {
    T at[Count];
};

template <class To, class From> ASYNCRT_PTX_INLINE constexpr To as(From value) {
    return __builtin_bit_cast(To, value);
}

}  // namespace asyncrt::ptx
