// How a warp runs a matrix instruction, and the instructions that move tiles of 8 x 8 halves.
#pragma once

#include "access.h"

// What is done once for a warp stays out of line, since a kernel may have hundreds of these.
#define ASYNCRT_PTX_FOR_WARP inline __attribute__((noinline))

namespace asyncrt::ptx {

// Where each lane keeps its operands, or one of them.
struct lanes {
    const u64* records;
    u64 offset;

    template <class T> ASYNCRT_PTX_INLINE T get(int lane, int index = 0) const {
        return at<T>(lane, index)->value;
    }
    template <class T> ASYNCRT_PTX_INLINE void set(int lane, int index, T value) const {
        at<T>(lane, index)->value = value;
    }
    ASYNCRT_PTX_INLINE lanes after(u64 bytes) const { return {records, offset + bytes}; }

  private:
    template <class T> ASYNCRT_PTX_INLINE unaligned<T>* at(int lane, int index) const {
        return reinterpret_cast<unaligned<T>*>(records[lane] + offset) + index;
    }
};

// PTX leaves the result open when lanes have exited. Here they repeat the first lane's operands.
ASYNCRT_PTX_FOR_WARP void run_for_warp(void (*work)(lanes), const u64* offers, u32 members,
                                       u64 bytes) {
    if (members == ~0u) return work({offers, 0});
    u64 records[warpSize];
    void* spare = __builtin_alloca(bytes);
    __builtin_memcpy(spare, (const void*)offers[__builtin_ctz(members)], bytes);
    for (int lane = 0; lane < warpSize; lane++)
        records[lane] = members >> lane & 1 ? offers[lane] : u64(spare);
    work({records, 0});
}

static __attribute__((noinline)) asyncrt_cpu_fiber* offer_record(void* record) {
    cpu::offer(~0u, u64(record));
    __builtin_prefetch(cpu::running_fiber[ASYNCRT_CPU_LOOKAHEAD].stack);
    return cpu::running_fiber;
}

static __attribute__((noinline)) void resume_with_records(asyncrt_cpu_fiber* fiber,
                                                          void (*work)(lanes), u64 bytes) {
    cpu::become(fiber);
    cpu::exchanged warp = cpu::offered_to(fiber);
    if (warp.lane == u32(__builtin_ctz(warp.members)))
        run_for_warp(work, warp.offers, warp.members, bytes);
}

// One exchange for an instruction: each lane offers the address of its record. The lanes resume in
// order, so the first can read every record and write every result while the others still wait.
// No lane's later store can come before another's load, either.
//
// Only the switch is inlined, since a return across it would be mispredicted. With all of
// cpu::exchange inlined, Triton's products took GCC nearly twice as long, and ran no faster.
template <class Record> ASYNCRT_PTX_INLINE void collectively(void (*work)(lanes), Record& record) {
    asyncrt_cpu_fiber* fiber = offer_record(&record);
    resume_with_records(asyncrt_cpu_switch(fiber, fiber->next), work, sizeof record);
}

// Lane 8 * t + r has the address of row r of tile t. Lane l holds word l of each tile.
template <int Count> struct tile_transfer {
    byte* row;
    vec<b32, Count> words;
};

struct tile {
    using row = vec<b32, 4>;
    union {
        row rows[8];
        b32 words[warpSize];
    };

    // Transposes each block of 2 x 2 halves, and then the blocks.
    ASYNCRT_PTX_INLINE void transpose() {
        const tile old = *this;
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++)
#pragma GCC unroll 4
            for (int j = 0; j < 4; j++) {
                b32 upper = old.words[8 * j + i], lower = old.words[8 * j + 4 + i];
                words[8 * i + j] = (upper & 0xffff) | lower << 16;
                words[8 * i + 4 + j] = upper >> 16 | (lower & 0xffff0000);
            }
    }
};

template <int Count, bool Transposed> ASYNCRT_PTX_FOR_WARP void load_tiles(lanes all) {
    tile tiles[Count];
    for (int t = 0; t < Count; t++) {
        for (int r = 0; r < 8; r++) tiles[t].rows[r] = load<tile::row>(all.get<byte*>(8 * t + r));
        if (Transposed) tiles[t].transpose();
    }
    // Whole, since a lane that loads a vector from several recent stores has to wait for them.
    for (int lane = 0; lane < warpSize; lane++) {
        vec<b32, Count> words;
#pragma GCC unroll 4
        for (int t = 0; t < Count; t++) words.at[t] = tiles[t].words[lane];
        all.after(sizeof(byte*)).set(lane, 0, words);
    }
}

template <int Count, bool Transposed> ASYNCRT_PTX_FOR_WARP void store_tiles(lanes all) {
    for (int t = 0; t < Count; t++) {
        tile each;
        for (int lane = 0; lane < warpSize; lane++)
            each.words[lane] = all.after(sizeof(byte*)).get<b32>(lane, t);
        if (Transposed) each.transpose();
        for (int r = 0; r < 8; r++) store(all.get<byte*>(8 * t + r), each.rows[r]);
    }
}

ASYNCRT_PTX_FOR_WARP void transpose_tile(lanes all) {
    tile each;
    for (int lane = 0; lane < warpSize; lane++) each.words[lane] = all.get<b32>(lane);
    each.transpose();
    for (int lane = 0; lane < warpSize; lane++) all.set(lane, 0, each.words[lane]);
}

// So that the fault names the lane that gave the address, and not the one that does the work.
template <int Count> ASYNCRT_PTX_INLINE void check_row(const byte* row) {
    if (cpu::warp_lane() < 8 * Count) check_alignment(row, sizeof(tile::row));
}

template <int Count, bool Transposed> ASYNCRT_PTX_INLINE vec<b32, Count> ldmatrix(byte* row) {
    check_row<Count>(row);
    tile_transfer<Count> transfer;
    transfer.row = row;
    collectively(load_tiles<Count, Transposed>, transfer);
    return transfer.words;
}

template <int Count, bool Transposed>
ASYNCRT_PTX_INLINE void stmatrix(byte* row, vec<b32, Count> words) {
    check_row<Count>(row);
    tile_transfer<Count> transfer{row, words};
    collectively(store_tiles<Count, Transposed>, transfer);
}

ASYNCRT_PTX_INLINE b32 movmatrix(b32 word) {
    collectively(transpose_tile, word);
    return word;
}

}  // namespace asyncrt::ptx
