// The tensor cores' products: D = A B + C.
#pragma once

#include "matrix_sums.h"

namespace asyncrt::ptx {

// Which elements of a sparse A are there, and the lanes of each four that say so.
struct sparsity {
    b32 metadata;
    u32 selector;
};

// A lane's registers. Only a sparse product sets the last member.
template <class D, class A, class B, class C> struct product_operands {
    union {
        C c;
        D d;
    };
    A a;
    B b;
    sparsity sparse;

    static ASYNCRT_PTX_INLINE lanes a_of(lanes all) {
        return all.after(__builtin_offsetof(product_operands, a));
    }
    static ASYNCRT_PTX_INLINE lanes b_of(lanes all) {
        return all.after(__builtin_offsetof(product_operands, b));
    }
    static ASYNCRT_PTX_INLINE lanes sparsity_of(lanes all) {
        return all.after(__builtin_offsetof(product_operands, sparse));
    }
};

// A sparse row keeps two of every four units, and the metadata has two bits for the place of each.
// A unit is 16 bits of a wide element, or else a byte.
template <int Bits, int Words> ASYNCRT_PTX_FOR_WARP void find_terms(lanes from, u16* terms) {
    constexpr int unit = Bits > 8 ? 16 : 8, fields = 32 / Bits, holders = Words * 4 / unit;
    const int first = from.get<sparsity>(0).selector * holders % 4;
    for (int row = 0; row < 16; row++)
        for (int kept = 0; kept < Words * fields; kept++) {
            // Rows r and r + 8 take turns in the metadata of four lanes, by halves or by words.
            int index = kept * Bits / unit, turn = unit == 16 ? 8 : 16;
            int entry = (index / turn * 2 + row / 8) * turn + index % turn;
            b32 metadata = from.get<sparsity>(row % 8 * 4 + first + entry / 16).metadata;
            int place = index / 2 * 4 + (metadata >> entry % 16 * 2 & 3);
            int k = (place * unit + kept * Bits % unit) / Bits;
            terms[(kept % fields * 16 + row) * Words + kept / fields] =
                k % fields * 2 * Words + k / fields;
        }
}

template <class Operands, class Sums, class D, class A, class B, class C>
ASYNCRT_PTX_FOR_WARP void multiply_fragments(lanes all) {
    constexpr int fields = A::element::fields, words = A::tiling::runs;
    constexpr bool is_sparse = A::columns < B::columns;
    factor_values<A, false> a(Operands::a_of(all));
    factor_values<B, true> b(Operands::b_of(all));
    alignas(64) typename Sums::value sums[A::rows * B::rows];
    u16 terms[is_sparse ? A::rows * A::columns : 1];
    if constexpr (is_sparse) find_terms<A::element::bits, words>(Operands::sparsity_of(all), terms);
    read_sums<C>(all, sums);
    multiply<Sums, A::rows, B::rows, fields, words, is_sparse>(a.at, b.at, sums,
                                                               is_sparse ? terms : nullptr);
    write_sums<D>(all, sums);
}

// `Result` is the registers of D, which is the first of the fragments D, A, B and C.
template <class Result, class Sums, class... Fragments, class A, class B, class C, class... More>
ASYNCRT_PTX_INLINE Result mma(A a, B b, C c, More... sparse) {
    product_operands<Result, A, B, C> operands;
    operands.a = a, operands.b = b, operands.c = c;
    if constexpr (sizeof...(sparse) != 0) operands.sparse = {sparse...};
    collectively(multiply_fragments<decltype(operands), Sums, Fragments...>, operands);
    return operands.d;
}

// Volta's m8n8k4 is four products. Each has four lanes of the warp's first half, which hold the
// first four rows or columns, and the same four lanes of its second half.
template <class Operands> ASYNCRT_PTX_FOR_WARP void multiply_quarters(lanes all, bool a_by_columns,
                                                                     bool b_by_rows) {
    constexpr bool c_is_f32 = sizeof(Operands::c) == 32, d_is_f32 = sizeof(Operands::d) == 32;
    for (int first = 0; first < 16; first += 4) {
        f32 a[8][4], b[8][4], sums[8][8];
        auto lane_of = [&](int holder) { return first + holder % 4 + holder / 4 * 16; };
        auto sum_of = [&](int holder, int i, bool is_f32) -> f32& {
            return is_f32 ? sums[(holder & 5) + (i & 2)][(i & 5) + (holder & 2)] : sums[holder][i];
        };
        for (int holder = 0; holder < 8; holder++) {
            int lane = lane_of(holder);
            for (int i = 0; i < 4; i++) {
                int across = (holder & 4) + i;
                (a_by_columns ? a[across][holder % 4] : a[holder][i]) =
                    f16_format::widen(Operands::a_of(all).template get<f16>(lane, i));
                (b_by_rows ? b[across][holder % 4] : b[holder][i]) =
                    f16_format::widen(Operands::b_of(all).template get<f16>(lane, i));
            }
            for (int i = 0; i < 8; i++)
                sum_of(holder, i, c_is_f32) =
                    c_is_f32 ? all.get<f32>(lane, i) : f16_format::widen(all.get<f16>(lane, i));
        }
        for (int m = 0; m < 8; m++)
            for (int n = 0; n < 8; n++)
                for (int k = 0; k < 4; k++) sums[m][n] += a[m][k] * b[n][k];
        for (int holder = 0; holder < 8; holder++)
            for (int i = 0; i < 8; i++) {
                f32 sum = sum_of(holder, i, d_is_f32);
                if (d_is_f32) all.set(lane_of(holder), i, canonical(sum + 0.0f));  // never -0
                else all.set(lane_of(holder), i, f16(f16_format::nearest(sum)));
            }
    }
}

template <class Result, bool AByColumns, bool BByRows, class A, class B, class C>
ASYNCRT_PTX_INLINE Result mma_in_quarters(A a, B b, C c) {
    using Operands = product_operands<Result, A, B, C>;
    Operands operands;
    operands.a = a, operands.b = b, operands.c = c;
    auto work = [](lanes all) { multiply_quarters<Operands>(all, AByColumns, BByRows); };
    collectively(work, operands);
    return operands.d;
}

}  // namespace asyncrt::ptx
