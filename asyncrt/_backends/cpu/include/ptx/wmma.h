// Loading and storing the fragments of `nvcuda::wmma`. Their products are in mma.h.
#pragma once

#include "mma.h"

namespace asyncrt::ptx {

// Every lane gives the same place.
struct matrix_place {
    byte* start;
    s64 pitch;  // in bytes
};

template <class Registers> struct fragment_transfer {
    matrix_place place;
    Registers registers;
};

// Moves a lane's share of a row in one piece, or of a column element by element.
template <bool Stores, class Tiling, int PieceBytes, bool ByColumns>
ASYNCRT_PTX_FOR_WARP void transfer_fragment(lanes all) {
    using piece = vec<byte, PieceBytes>;
    constexpr int pieces = sizeof(typename Tiling::run) / PieceBytes;
    const auto [start, pitch] = all.get<matrix_place>(0);
    const lanes registers = all.after(sizeof(matrix_place));
    for (int tile = 0; tile < Tiling::tiles; tile++)
        for (int lane = 0; lane < warpSize; lane++)
#pragma GCC unroll 4
            for (int i = 0; i < pieces; i++) {
                int row = Tiling::row(lane, tile), column = Tiling::column(lane, tile) * pieces + i;
                byte* at = start + (ByColumns ? column * pitch + row * PieceBytes
                                              : row * pitch + column * PieceBytes);
                if (Stores) store(at, registers.get<piece>(lane, tile * pieces + i));
                else registers.set(lane, tile * pieces + i, load<piece>(at));
            }
}

template <bool Stores, class Fragment, bool ByColumns, class Registers>
ASYNCRT_PTX_INLINE void transfer(fragment_transfer<Registers>& record, byte* start, u32 stride) {
    using tiling = typename Fragment::tiling;
    constexpr int bits = Fragment::element::bits;
    constexpr int piece = ByColumns ? bits / 8 : sizeof(typename tiling::run);
    record.place = {start, s64(s32(stride)) * bits / 8};
    collectively(transfer_fragment<Stores, tiling, piece, ByColumns>, record);
}

// A factor of halves has more registers than it needs, and the rest repeat the first.
template <class Registers, class Fragment, bool ByColumns>
ASYNCRT_PTX_INLINE Registers wmma_load(byte* start, u32 stride) {
    fragment_transfer<Registers> record;
    transfer<false, Fragment, ByColumns>(record, start, stride);
    Registers result;
    constexpr int size = sizeof result.at[0], count = sizeof result / size;
    constexpr int needed = Fragment::tiling::tiles * sizeof(typename Fragment::tiling::run) / size;
#pragma GCC unroll 8
    for (int i = 0; i < count; i++) result.at[i] = record.registers.at[i % needed];
    return result;
}

template <class Fragment, bool ByColumns, class Registers>
ASYNCRT_PTX_INLINE void wmma_store(byte* start, Registers registers, u32 stride) {
    fragment_transfer<Registers> record;
    record.registers = registers;
    transfer<true, Fragment, ByColumns>(record, start, stride);
}

}  // namespace asyncrt::ptx
