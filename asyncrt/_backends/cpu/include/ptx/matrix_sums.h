// The arithmetic of the tensor cores, on whole matrices.
//
// PTX leaves the order and rounding of narrow floats' sums open. Here products are added in f32,
// each sum rounded to nearest. An H100 adds several at once and truncates, so last bits can differ.
#pragma once

#include "floating.h"
#include "fragments.h"

namespace asyncrt::ptx {

// Each has a sum's `start` from C, its `step` for eight columns, and its `end`, which sees C again.
template <class T> struct plain_sums {
    using value = T;
    typedef T eight __attribute__((vector_size(8 * sizeof(T)), aligned(sizeof(T)), may_alias));
    static ASYNCRT_PTX_INLINE T start(T c) { return c; }
    static ASYNCRT_PTX_INLINE void step(eight& sums, T a, const eight& b) { sums += a * b; }
    static ASYNCRT_PTX_INLINE T end(T sum, T) { return sum; }
};

struct float_sums : plain_sums<f32> {
    static ASYNCRT_PTX_INLINE f32 start(f32 c) { return c + 0.0f; }  // no sum is -0 on a GPU
    static ASYNCRT_PTX_INLINE f32 end(f32 sum, f32) { return canonical(sum); }
};

template <bool Saturates> struct integer_sums : plain_sums<s32> {};

// The products alone cannot overflow.
template <> struct integer_sums<true> : plain_sums<s32> {
    static ASYNCRT_PTX_INLINE s32 start(s32) { return 0; }
    static ASYNCRT_PTX_INLINE s32 end(s32 sum, s32 c) { return clamp_to<s32>(s64(sum) + c); }
};

template <bool IsXor> struct bit_sums : plain_sums<s32> {
    static ASYNCRT_PTX_INLINE void step(eight& sums, s32 a, const eight& b) {
        for (int i = 0; i < 8; i++) sums[i] += __builtin_popcount(IsXor ? a ^ b[i] : a & b[i]);
    }
};

template <rounding Mode> struct double_sums : plain_sums<f64> {
    static ASYNCRT_PTX_INLINE void step(eight& sums, f64 a, const eight& b) {
        for (int i = 0; i < 8; i++) sums[i] = compute<arithmetic::fma, Mode>(a, b[i], sums[i]);
    }
};

// Gives every word's first field, then every word's second, and so on.
template <class Element, int Words>
ASYNCRT_PTX_FOR_WARP void widen_fields(const typename Element::word* __restrict words,
                                       typename Element::value* __restrict values) {
    for (int field = 0; field < Element::fields; field++)
        for (int i = 0; i < Words; i++) values[field * Words + i] = Element::get(words[i], field);
}

// A factor's values, by field, then as its words are: by rows, or else by columns.
template <class Factor, bool ByColumns> struct factor_values {
    using element = typename Factor::element;
    static constexpr int words = Factor::rows * Factor::tiling::runs;
    alignas(64) typename element::value at[element::fields * words];

    ASYNCRT_PTX_INLINE explicit factor_values(lanes from) {
        alignas(64) typename element::word packed[words];
        Factor::tiling::template gather<ByColumns>(from, packed);
        widen_fields<element, words>(packed, at);
    }
};

// Adds a product to `c`, of M x N. A row of `a` has `Words` words, and so has a column of `b`.
// If `a` is sparse, `terms` says where in `b` each of its values finds its row.
template <class Sums, int M, int N, int Fields, int Words, bool IsSparse, class T>
ASYNCRT_PTX_FOR_WARP void multiply(const T* a, const T* b, T* __restrict c, const u16* terms) {
    using eight = typename Sums::eight;
    alignas(64) T totals[M * N];
    for (int i = 0; i < M * N; i++) totals[i] = Sums::start(c[i]);
    for (int m = 0; m < M; m += 8)
        for (int n = 0; n < N; n += 8) {
            eight sums[8];
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) sums[i] = *(eight*)&totals[(m + i) * N + n];
            for (int word = 0; word < Words; word++)
                for (int field = 0; field < Fields; field++)
#pragma GCC unroll 8
                    for (int i = 0; i < 8; i++) {
                        int at = (field * M + m + i) * Words + word;
                        int row = IsSparse ? terms[at] : field * Words + word;
                        Sums::step(sums[i], a[at], *(const eight*)&b[row * N + n]);
                    }
#pragma GCC unroll 8
            for (int i = 0; i < 8; i++) *(eight*)&totals[(m + i) * N + n] = sums[i];
        }
    for (int i = 0; i < M * N; i++) c[i] = Sums::end(totals[i], c[i]);
}

template <class Accumulator, class T> ASYNCRT_PTX_FOR_WARP void read_sums(lanes from, T* sums) {
    if constexpr (Accumulator::element::bits == 16) {
        f16 halves[Accumulator::rows * Accumulator::columns];
        Accumulator::tiling::template gather<false>(from, halves);
        for (f16 each : halves) *sums++ = f16_format::widen(each);
    } else {
        Accumulator::tiling::template gather<false>(from, sums);
    }
}

template <class Accumulator, class T>
ASYNCRT_PTX_FOR_WARP void write_sums(lanes to, const T* sums) {
    if constexpr (Accumulator::element::bits == 16) {
        f16 halves[Accumulator::rows * Accumulator::columns];
        for (f16& each : halves) each = f16_format::nearest(*sums++);
        Accumulator::tiling::scatter(to, halves);
    } else {
        Accumulator::tiling::scatter(to, sums);
    }
}

}  // namespace asyncrt::ptx
