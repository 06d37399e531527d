// Cooperative groups, over the block's barrier and the warp functions.
#pragma once

#include "cpu/language.h"

namespace cooperative_groups {

namespace details {

inline unsigned rank_in_block() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
inline unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }
inline unsigned lane() { return rank_in_block() % 32; }
inline unsigned lowest_bits(unsigned count) { return count < 32 ? (1u << count) - 1 : ~0u; }

// Any plain value from another lane, eight bytes at a time.
template <class Value> inline Value from_lane(unsigned lanes, Value value, unsigned source) {
    unsigned long long words[(sizeof(Value) + 7) / 8] = {};
    __builtin_memcpy(words, static_cast<void*>(&value), sizeof(Value));
    for (auto& word : words) word = __shfl_sync(lanes, word, source);
    __builtin_memcpy(static_cast<void*>(&value), words, sizeof(Value));
    return value;
}

}  // namespace details

// Any group, for functions that take whichever they are given: the block, or lanes of one warp.
class thread_group {
  public:
    explicit thread_group(unsigned lanes) : lanes_(lanes) {}

    void sync() const { lanes_ ? __syncwarp(lanes_) : __syncthreads(); }
    unsigned long long num_threads() const {
        return lanes_ ? __popc(lanes_) : details::block_size();
    }
    unsigned long long size() const { return num_threads(); }
    unsigned long long thread_rank() const {
        return lanes_ ? __popc(lanes_ & details::lowest_bits(details::lane()))
                      : details::rank_in_block();
    }

    unsigned lanes_;  // zero stands for the whole block
};

class thread_block : public thread_group {
  public:
    thread_block() : thread_group(0) {}

    static void sync() { __syncthreads(); }
    static unsigned thread_rank() { return details::rank_in_block(); }
    static unsigned num_threads() { return details::block_size(); }
    static unsigned size() { return num_threads(); }
    static dim3 thread_index() { return dim3(threadIdx.x, threadIdx.y, threadIdx.z); }
    static dim3 group_index() { return dim3(blockIdx.x, blockIdx.y, blockIdx.z); }
    static dim3 dim_threads() { return dim3(blockDim.x, blockDim.y, blockDim.z); }
    static dim3 group_dim() { return dim_threads(); }
};

class grid_group {
  public:
    // Only a cooperative launch's blocks run at the same time. Otherwise this traps, as on a GPU.
    static bool is_valid() { return arrivals() || num_blocks() == 1; }
    static void sync() {
        if (!is_valid()) __trap();
        __syncthreads();
        if (details::rank_in_block() == 0 && num_blocks() > 1) meet_other_blocks();
        __syncthreads();
    }

    static unsigned* arrivals() {
#ifdef ASYNCRT_CPU
        if (auto barrier = asyncrt::cpu::running_block->grid_barrier) return &barrier->arrived;
#endif
        return nullptr;
    }

    // The arrivals of one round add up to 2^31, so the last one flips that bit.
    static void meet_other_blocks() {
        unsigned* arrived = arrivals();
        unsigned share = block_rank() ? 1 : (1u << 31) - unsigned(num_blocks() - 1);
        unsigned before = __atomic_fetch_add(arrived, share, __ATOMIC_ACQ_REL);
        while (!((__atomic_load_n(arrived, __ATOMIC_ACQUIRE) ^ before) >> 31)) __nanosleep(0);
    }

    static unsigned long long num_blocks() { return 1ULL * gridDim.x * gridDim.y * gridDim.z; }
    static unsigned long long block_rank() {
        return (1ULL * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    }
    static unsigned long long num_threads() { return num_blocks() * details::block_size(); }
    static unsigned long long size() { return num_threads(); }
    static unsigned long long thread_rank() {
        return block_rank() * details::block_size() + details::rank_in_block();
    }
    static dim3 block_index() { return thread_block::group_index(); }
    static dim3 dim_blocks() { return dim3(gridDim.x, gridDim.y, gridDim.z); }
    static dim3 group_dim() { return dim_blocks(); }
    static dim3 dim_threads() {
        return dim3(gridDim.x * blockDim.x, gridDim.y * blockDim.y, gridDim.z * blockDim.z);
    }
    static dim3 thread_index() {
        return dim3(blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y,
                    blockIdx.z * blockDim.z + threadIdx.z);
    }
};

namespace details {

// What tiles and coalesced groups share. `Group` maps between lanes and ranks.
template <class Group> class warp_group : public thread_group {
  public:
    warp_group(unsigned lanes, unsigned index, unsigned count)
        : thread_group(lanes), index_(index), count_(count) {}

    void sync() const { __syncwarp(lanes_); }
    unsigned meta_group_rank() const { return index_; }
    unsigned meta_group_size() const { return count_; }

    template <class Value> Value shfl(Value value, unsigned rank) const {
        return from_lane(lanes_, value, self().lane_of(rank % self().size()));
    }
    template <class Value> Value shfl_up(Value value, unsigned distance) const {
        unsigned rank = self().thread_rank();
        return shfl(value, distance <= rank ? rank - distance : rank);
    }
    template <class Value> Value shfl_down(Value value, unsigned distance) const {
        unsigned rank = self().thread_rank();
        return shfl(value, distance < self().size() - rank ? rank + distance : rank);
    }

    int any(int predicate) const { return __any_sync(lanes_, predicate); }
    int all(int predicate) const { return __all_sync(lanes_, predicate); }
    unsigned ballot(int predicate) const { return ranks_of(__ballot_sync(lanes_, predicate)); }
    template <class Value> unsigned match_any(Value value) const {
        return ranks_of(__match_any_sync(lanes_, value));
    }
    template <class Value> unsigned match_all(Value value, int& predicate) const {
        return ranks_of(__match_all_sync(lanes_, value, &predicate));
    }

  private:
    const Group& self() const { return static_cast<const Group&>(*this); }

    unsigned ranks_of(unsigned lanes) const {
        unsigned ranks = 0, rank = 0;
        for (unsigned rest = lanes_; rest; rest &= rest - 1, ++rank)
            ranks |= unsigned((lanes & rest & -rest) != 0) << rank;
        return ranks;
    }

    unsigned index_, count_;
};

}  // namespace details

class coalesced_group : public details::warp_group<coalesced_group> {
  public:
    using warp_group::warp_group;

    unsigned num_threads() const { return __popc(lanes_); }
    unsigned size() const { return num_threads(); }
    unsigned thread_rank() const { return __popc(lanes_ & details::lowest_bits(details::lane())); }
    unsigned lane_of(unsigned rank) const { return __fns(lanes_, 0, rank + 1); }
};

template <unsigned Size, class Parent = void> class thread_block_tile;

template <unsigned Size>
class thread_block_tile<Size, void> : public details::warp_group<thread_block_tile<Size>> {
    static_assert(Size && !(Size & (Size - 1)), "the size of a tile must be a power of two");
    static_assert(Size <= 32, "the CPU device cannot run tiles of more than 32 threads");

  public:
    thread_block_tile(unsigned parent_rank, unsigned parent_size)
        : thread_block_tile::warp_group(details::lowest_bits(Size) << lane_of(0),
                                        parent_rank / Size, (parent_size + Size - 1) / Size) {}

    static constexpr unsigned num_threads() { return Size; }
    static constexpr unsigned size() { return Size; }
    static unsigned thread_rank() { return details::lane() % Size; }
    static unsigned lane_of(unsigned rank) { return details::lane() / Size * Size + rank; }

    template <class Value> Value shfl_xor(Value value, unsigned bits) const {
        return this->shfl(value, thread_rank() ^ bits);
    }
};

template <unsigned Size, class Parent> class thread_block_tile : public thread_block_tile<Size> {
  public:
    using thread_block_tile<Size>::thread_block_tile;
};

template <unsigned MaxBlockSize = 1024> struct block_tile_memory {};

inline thread_block this_thread_block() { return {}; }
template <unsigned Size> inline thread_block this_thread_block(block_tile_memory<Size>&) {
    return {};
}
inline grid_group this_grid() { return {}; }
inline thread_block_tile<1> this_thread() { return {0, 1}; }

// Inlined, since `__activemask()` asks which lanes are at the same place in the machine code.
__forceinline__ coalesced_group coalesced_threads() { return {__activemask(), 0, 1}; }

template <unsigned Size, class Parent>
inline thread_block_tile<Size, Parent> tiled_partition(const Parent& parent) {
    return {unsigned(parent.thread_rank()), unsigned(parent.size())};
}

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
    unsigned rank = parent.thread_rank(), total = parent.size(), first = rank / size * size;
    unsigned lanes = 0;
    for (unsigned member = first; member < first + size && member < total; ++member)
        lanes |= 1u << (parent.lanes_ ? __fns(parent.lanes_, 0, member + 1) : member % 32);
    return {lanes, rank / size, (total + size - 1) / size};
}

template <class Group, class Label>
inline coalesced_group labeled_partition(const Group& parent, Label label) {
    unsigned lanes = __match_any_sync(parent.lanes_, (unsigned long long)label);
    unsigned first = __ffs(lanes) - 1;
    unsigned leaders = __ballot_sync(parent.lanes_, details::lane() == first);
    return {lanes, unsigned(__popc(leaders & details::lowest_bits(first))), unsigned(__popc(leaders))};
}

template <class Group> inline coalesced_group binary_partition(const Group& parent, bool side) {
    unsigned chosen = __ballot_sync(parent.lanes_, side), others = parent.lanes_ & ~chosen;
    bool split = chosen && others;
    return {side ? chosen : others, unsigned(split && side), split ? 2u : 1u};
}

template <class Group> inline void sync(const Group& group) { group.sync(); }
template <class Group> inline void synchronize(const Group& group) { group.sync(); }
template <class Group> inline auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group> inline auto group_size(const Group& group) { return group.size(); }

template <class Group, class Function, class... Arguments>
inline void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
    if (group.thread_rank() == 0) function(static_cast<Arguments&&>(arguments)...);
}

template <class Group, class Function, class... Arguments>
inline auto invoke_one_broadcast(const Group& group, Function&& function, Arguments&&... arguments) {
    decltype(function(static_cast<Arguments&&>(arguments)...)) result{};
    if (group.thread_rank() == 0) result = function(static_cast<Arguments&&>(arguments)...);
    return group.shfl(result, 0);
}

}  // namespace cooperative_groups
