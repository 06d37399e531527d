// How a matrix is spread over the registers of a warp.
//
// A matrix is cut into tiles of 8 rows and 4 runs, where a run is a few neighbours in a row: one
// register of a factor, or two elements of an accumulator. Lane 4 * r + i holds run i of row r of
// every tile. The second factor is kept as its transpose.
#pragma once

#include "formats.h"
#include "matrix.h"

namespace asyncrt::ptx {

namespace element {

// Each says how a register of a factor is read: as `fields` values, of which `get` gives one.
template <class Format, int Bits> struct floating {
    using word = b32;
    using value = ptx::f32;
    static constexpr int bits = Bits, fields = 32 / Bits;
    static ASYNCRT_PTX_INLINE value get(word from, int field) {
        constexpr int ignored = Bits - Format::width;
        return Format::widen(from >> (Bits * field + ignored) & ((1u << Format::width) - 1));
    }
};

template <int Bits, bool Signed> struct integer {
    using word = b32;
    using value = ptx::s32;
    static constexpr int bits = Bits, fields = 32 / Bits;
    static ASYNCRT_PTX_INLINE value get(word from, int field) {
        return element_of(from, Bits, field, Signed);
    }
};

template <class T, int Bits = width_of<T>> struct whole {
    using word = T;
    using value = T;
    static constexpr int bits = Bits, fields = 1;
    static ASYNCRT_PTX_INLINE value get(word from, int) { return from; }
};

using e4m3 = floating<e4m3_format, 8>;
using e5m2 = floating<e5m2_format, 8>;
using f16 = floating<f16_format, 16>;
using bf16 = floating<bf16_format, 16>;
using tf32 = floating<tf32_format, 32>;
using s4 = integer<4, true>;
using u4 = integer<4, false>;
using s8 = integer<8, true>;
using u8 = integer<8, false>;
using b1 = whole<ptx::s32, 1>;
using s32 = whole<ptx::s32>;
using f32 = whole<ptx::f32>;
using f64 = whole<ptx::f64>;

}  // namespace element

// A lane's registers go down a stack of tiles, then across, and then on to the next stack.
template <int RunBytes, int Rows, int Runs, int Stack> struct tiling {
    using run = vec<b32, RunBytes / 4>;
    static constexpr int rows = Rows, runs = Runs, tiles = Rows * Runs / warpSize;

    static constexpr int row(int lane, int tile) {
        return lane / 4 + 8 * (tile % Stack + tile / (Stack * Runs / 4) * Stack);
    }
    static constexpr int column(int lane, int tile) {
        return lane % 4 + 4 * (tile / Stack % (Runs / 4));
    }

    // Calls `visit(lane, tile, row, column)`, where columns count runs.
    template <class Visit> static ASYNCRT_PTX_INLINE void each(Visit visit) {
        for (int first = 0; first < warpSize; first += 4)
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++)
#pragma GCC unroll 8
                for (int tile = 0; tile < tiles; tile++)
                    visit(first + i, tile, row(0, tile) + first / 4, column(i, tile));
    }

    template <bool ByColumns> static ASYNCRT_PTX_FOR_WARP void gather(lanes from, void* matrix) {
        each([&](int lane, int tile, int row, int column) {
            int index = ByColumns ? column * Rows + row : row * Runs + column;
            static_cast<unaligned<run>*>(matrix)[index].value = from.get<run>(lane, tile);
        });
    }

    static ASYNCRT_PTX_FOR_WARP void scatter(lanes to, const void* matrix) {
        auto* from = static_cast<const unaligned<run>*>(matrix);
        each([&](int lane, int tile, int row, int column) {
            to.set(lane, tile, from[row * Runs + column].value);
        });
    }
};

template <class Element, int Rows, int Columns, int RunBytes, int Stack> struct fragment {
    using element = Element;
    using tiling = ptx::tiling<RunBytes, Rows, Columns * Element::bits / 8 / RunBytes, Stack>;
    static constexpr int rows = Rows, columns = Columns;
};

template <class Element, int Rows, int Columns, int Stack = (Rows > 8 ? 2 : 1)>
using factor = fragment<Element, Rows, Columns, sizeof(typename Element::word), Stack>;

template <class Element, int Rows, int Columns>
using accumulator = fragment<Element, Rows, Columns, Element::bits / 4, (Rows > 8 ? 2 : 1)>;

}  // namespace asyncrt::ptx
