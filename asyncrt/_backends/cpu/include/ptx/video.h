// The video instructions, on parts of words.
//
// No recent GPU has the scalar ones, and what ptxas puts in their place for sm_90 departs from
// PTX's description: in saturating, in ordering for `min` and `max`, in merging into `.h1`, and in
// the signs of vmad's factors. These give what the GPU gives.
#pragma once

#include "numbers.h"

namespace asyncrt::ptx::video {

enum class operation : u8 {
    none, add, sub, absdiff, min, max, avrg, shl, shr, eq, ne, lt, le, gt, ge
};

inline s64 apply(operation which, s64 a, s64 b) {
    switch (which) {
        case operation::none: break;
        case operation::add: return a + b;
        case operation::sub: return a - b;
        case operation::absdiff: return greater(a, b) - lesser(a, b);
        case operation::min: return lesser(a, b);
        case operation::max: return greater(a, b);
        case operation::avrg: return (a + b + (a + b >= 0)) >> 1;
        case operation::shl: return s64(u64(a) << b);
        case operation::shr: return a >> b;
        case operation::eq: return a == b;
        case operation::ne: return a != b;
        case operation::lt: return a < b;
        case operation::le: return a <= b;
        case operation::gt: return a > b;
        case operation::ge: return a >= b;
    }
    return a;
}

inline s64 clamp(s64 a, u32 width, bool with_sign) {
    s64 mask = (1LL << width) - 1, high = mask >> with_sign;
    return lesser(greater(a, high - mask), high);
}

// `width` and `index` are the part of `c` that the result replaces.
ASYNCRT_PTX_RARE u32 scalar(operation first, operation second, bool with_sign, bool saturates,
                            u32 width, u32 index, s64 a, s64 b, u32 c) {
    s64 result = apply(first, a, b);
    bool is_sum = first == operation::add || first == operation::sub;
    if (saturates && (first == operation::shl || first == operation::shr)) {
        result = s32(clamp(s64(u64(result) << 30) >> 30, 32, with_sign));  // from 34 bits
    } else if (saturates && width < 32) {
        result = lesser<u64>(result, ~0u >> (32 - width + with_sign));
    } else if (saturates && !with_sign && (is_sum || first == operation::absdiff)) {
        result = greater<s64>(result, 0);
    } else if (saturates) {
        result = clamp(result, 32, with_sign);
    }
    if (is_sum) result = s32(result);
    s64 unsigned_order = with_sign ? 0 : lowest<s64>;
    result = apply(second, result ^ unsigned_order, (with_sign ? s32(c) : s64(c)) ^ unsigned_order);
    u32 mask = ~0u >> (32 - width) << width * index;
    return (u32(result) << (width == 8 ? 8 * index : 0) & mask) | (c & ~mask);
}

ASYNCRT_PTX_RARE u32 multiply_add(bool with_sign, bool saturates, u32 shift, s64 a, s64 b, s64 c) {
    s64 sum = a * b + c, result = with_sign ? sum >> shift : s64(u64(sum) >> shift);
    return u32(saturates ? clamp(result, 32, with_sign) : result);
}

struct lanes {
    operation which;
    u8 width, mask;  // a bit of the mask for each lane that is written
    bool d_signed, a_signed, b_signed, saturates, accumulates;
    u16 from_a, from_b;  // a hexadecimal digit for each lane: its element of the pair b:a
};

ASYNCRT_PTX_RARE u32 simd(lanes how, u32 a, u32 b, u32 c) {
    u64 both = u64(b) << 32 | a;
    for (u32 lane = 0; lane < 32u / how.width; ++lane) {
        if (!(how.mask >> lane & 1)) continue;
        s32 x = element_of(both, how.width, how.from_a >> 4 * lane & 7, how.a_signed);
        s32 y = element_of(both, how.width, how.from_b >> 4 * lane & 7, how.b_signed);
        s64 result = apply(how.which, x, y);
        if (how.saturates) result = clamp(result, how.width, how.d_signed);
        u32 start = how.width * lane, mask = ((1u << how.width) - 1) << start;
        c = how.accumulates ? c + u32(result) : (c & ~mask) | (u32(result) << start & mask);
    }
    return c;
}

}  // namespace asyncrt::ptx::video
