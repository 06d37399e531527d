// How shades follow values through arithmetic. cpu/sanitizer_abi.h explains them.
#pragma once

#include "../module.h"

#define ASYNCRT_PTX_RARE static __attribute__((noinline, cold, unused))

namespace asyncrt::ptx::sanitizer {

using thread = asyncrt_cpu_thread;
using shade = asyncrt_cpu_shade;

ASYNCRT_PTX_INLINE void go_on_if(int is_allowed) {
    if (!is_allowed) platform::exit_thread();
}

ASYNCRT_PTX_RARE void report_use(thread* me, u64 taint, u32 place, u32 how) {
    go_on_if(cpu::checker->checks->use(me, taint, place, how));
}

ASYNCRT_PTX_INLINE void use(thread* me, u64 taint, u32 place, u32 how) {
    if (taint) report_use(me, taint, place, how);
}

// Any one of them, or none.
template <class... Taints> ASYNCRT_PTX_INLINE u64 any_of(u64 first, Taints... rest) {
    ((first = first > u64(rest) ? first : rest), ...);
    return first;
}

// Of a result whose every byte depends on the tainted ones.
ASYNCRT_PTX_INLINE u64 spread(u64 taint) {
    return taint & ~u64(ASYNCRT_CPU_SOUND_BYTES | ASYNCRT_CPU_MAY_BE_PADDING);
}

// With a bit for each tainted byte.
ASYNCRT_PTX_INLINE u32 bytes_of(u64 taint) { return taint ? ~taint & ASYNCRT_CPU_SOUND_BYTES : 0; }
ASYNCRT_PTX_INLINE u64 with_bytes(u64 taint, u32 bytes) {
    return bytes ? (taint | ASYNCRT_CPU_SOUND_BYTES) & ~u64(bytes) : 0;
}

template <int Bytes> ASYNCRT_PTX_INLINE u64 narrowed(u64 taint) {
    return ~taint & ((1 << Bytes) - 1) ? taint : 0;
}

// An instruction that only moves bits is run on these too, to see where the tainted ones go.
ASYNCRT_PTX_RARE __attribute__((const)) u64 tainted_bits(u64 taint) {
    u64 bits = 0;
    for (int at = 0; at < 8; at++) bits |= u64(bytes_of(taint) >> at & 1) * 0xff << 8 * at;
    return bits;
}

ASYNCRT_PTX_RARE __attribute__((const)) u64 with_bits(u64 taint, u64 bits) {
    u32 bytes = 0;
    for (int at = 0; at < 8; at++) bytes |= u32(u8(bits >> 8 * at) != 0) << at;
    return with_bytes(taint, bytes);
}

template <class... Taints> ASYNCRT_PTX_INLINE u64 bytewise(Taints... taints) {
    return with_bytes(any_of(taints...), (bytes_of(taints) | ...));
}

template <class... Taints> ASYNCRT_PTX_INLINE u64 halfwise(Taints... taints) {
    u32 bytes = (bytes_of(taints) | ...);
    return with_bytes(spread(any_of(taints...)), (bytes & 3 ? 3 : 0) | (bytes & 12 ? 12 : 0));
}

template <int Bytes> ASYNCRT_PTX_INLINE u64 paired(u64 high, u64 low) {
    constexpr u32 half = (1 << Bytes) - 1;
    return with_bytes(spread(any_of(high, low)), (high ? half << Bytes : 0) | (low ? half : 0));
}

// A sound zero decides an `and`. A mask that only clears one run of bits is making room for a
// bit-field, and a byte is as fine as taints go, so then the bytes that it touches count as sound.
ASYNCRT_PTX_RARE __attribute__((const)) u64 of_masked(u64 taint, u64 mask, u64 all) {
    u64 bits = tainted_bits(taint) & mask;
    const u64 cleared = ~mask & all;
    const bool is_field = mask > all / 2 && !(cleared & (cleared + (cleared & -cleared)));
    for (int at = 0; at < 64 && is_field; at += 8)
        if (u8(mask >> at) != 0xff) bits &= ~(0xffull << at);
    return with_bits(taint, bits);
}

template <class T> ASYNCRT_PTX_INLINE u64 of_and(u64 first, T a, u64 second, T b) {
    if constexpr (__is_same(T, pred))
        return (first || a) && (second || b) ? any_of(first, second) : 0;
    if (!first && !second) return 0;
    if (first && second) return bytewise(first, second);
    return of_masked(first | second, first ? b : a, T(-1));
}

template <class T> ASYNCRT_PTX_INLINE u64 of_or(u64 first, T a, u64 second, T b) {
    if constexpr (__is_same(T, pred)) return of_and(first, !a, second, !b);
    else return of_and(first, T(~a), second, T(~b));
}

// Rounding a pointer down keeps its tag, and taking its low bits does not.
template <class T> ASYNCRT_PTX_INLINE u64 tag_under(u64 tag, T mask) {
    return mask > T(-1) / 2 ? tag : 0;
}

ASYNCRT_PTX_INLINE u64 local_tag(u64 tag, const byte* array) {
    return tag | u64(array - local_base()) << 32;
}

}  // namespace asyncrt::ptx::sanitizer
