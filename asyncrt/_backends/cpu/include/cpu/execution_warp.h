// Warp operations. Part of cpu/execution.h.
#ifndef ASYNCRT_CPU_EXECUTION_WARP_H
#define ASYNCRT_CPU_EXECUTION_WARP_H

namespace asyncrt::cpu {

// What the lanes of a warp offered each other. Valid until the caller next gives way.
struct exchanged {
    unsigned members;  // the lanes of the mask that have not exited
    unsigned lane;     // the caller's
    const unsigned long long* offers;

    ASYNCRT_CPU_INLINE bool has(unsigned other) const { return members >> other & 1; }

    // A lane that took no part gives zero.
    template <class T> ASYNCRT_CPU_INLINE T from(unsigned other) const {
        unsigned long long bits = has(other) ? offers[other] : 0;
        T value;
        __builtin_memcpy((void*)&value, &bits, sizeof value);
        return value;
    }

    unsigned lanes_offering(unsigned long long bits) const {
        unsigned lanes = 0;
        for (unsigned other = 0; other < warpSize; other++)
            lanes |= unsigned(offers[other] == bits) << other;
        return lanes & members;
    }

    template <class T, class Combine> T reduce(T result, Combine combine) const {
        for (unsigned rest = members; rest; rest &= rest - 1)
            result = combine(result, from<T>(__builtin_ctz(rest)));
        return result;
    }
};

// What an exchange does before it gives way, and after.
ASYNCRT_CPU_INLINE void offer(unsigned mask, unsigned long long bits) {
    running_fiber->mask = mask;
    running_fiber->value = bits;
    running_fiber->state = ASYNCRT_CPU_AT_EXCHANGE;
    running_block->irregular = 1;
}
ASYNCRT_CPU_INLINE exchanged offered_to(const asyncrt_cpu_fiber* fiber) {
    unsigned lane = fiber->rank % warpSize;
    return {fiber->mask, lane, running_block->offers + (fiber->rank - lane)};
}

// Waits for the lanes in `mask`. Every warp operation is made of this.
template <class T> ASYNCRT_CPU_INLINE exchanged exchange(unsigned mask, T value) {
    static_assert(sizeof(T) <= 8, "a warp operation takes a value of at most 8 bytes");
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, (const void*)&value, sizeof value);
    offer(mask, bits);
    return offered_to(give_way());
}

// Those at the same `place`, or if that is 0, at the same machine instruction.
ASYNCRT_CPU_INLINE unsigned active_lanes(unsigned long long place) {
    running_fiber->value = place;
    return give_way(ASYNCRT_CPU_AT_CENSUS)->mask;
}

}  // namespace asyncrt::cpu

ASYNCRT_CPU_INLINE void __syncwarp(unsigned mask = ~0u) { asyncrt::cpu::exchange(mask, 0); }

ASYNCRT_CPU_INLINE unsigned __activemask() { return asyncrt::cpu::active_lanes(0); }

// The shuffles take any type of up to 8 bytes, so halves and their pairs need no overloads.
template <class T>
ASYNCRT_CPU_INLINE T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
    auto warp = asyncrt::cpu::exchange(mask, value);
    return warp.template from<T>(((warp.lane & -width) | (source & (width - 1))) % warpSize);
}

template <class T>
ASYNCRT_CPU_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    auto warp = asyncrt::cpu::exchange(mask, value);
    delta %= warpSize;
    return delta > (warp.lane & (width - 1)) ? value : warp.template from<T>(warp.lane - delta);
}

template <class T>
ASYNCRT_CPU_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned delta,
                                      int width = warpSize) {
    auto warp = asyncrt::cpu::exchange(mask, value);
    unsigned source = warp.lane + delta % warpSize;
    return source > (warp.lane | (width - 1)) % warpSize ? value : warp.template from<T>(source);
}

template <class T>
ASYNCRT_CPU_INLINE T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = warpSize) {
    auto warp = asyncrt::cpu::exchange(mask, value);
    unsigned source = (warp.lane ^ flipped) % warpSize;
    return source > (warp.lane | (width - 1)) % warpSize ? value : warp.template from<T>(source);
}

ASYNCRT_CPU_INLINE unsigned __ballot_sync(unsigned mask, int predicate) {
    return asyncrt::cpu::exchange(mask, predicate != 0).lanes_offering(1);
}
ASYNCRT_CPU_INLINE int __any_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, predicate) != 0;
}
ASYNCRT_CPU_INLINE int __all_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, !predicate) == 0;
}

template <class T> ASYNCRT_CPU_INLINE unsigned __match_any_sync(unsigned mask, T value) {
    auto warp = asyncrt::cpu::exchange(mask, value);
    return warp.lanes_offering(warp.offers[warp.lane]);
}

template <class T> ASYNCRT_CPU_INLINE unsigned __match_all_sync(unsigned mask, T value, int* same) {
    auto warp = asyncrt::cpu::exchange(mask, value);
    *same = warp.lanes_offering(warp.offers[warp.lane]) == warp.members;
    return *same ? warp.members : 0;
}

ASYNCRT_CPU_INLINE int __uni_sync(unsigned mask, int predicate) {
    int same;
    __match_all_sync(mask, predicate != 0, &same);
    return same;
}

#define ASYNCRT_CPU_REDUCTION(name, T, start, expression)                                          \
    ASYNCRT_CPU_INLINE T name(unsigned mask, T value) {                                            \
        return asyncrt::cpu::exchange(mask, value).reduce<T>(                                      \
            start, [](T a, T b) -> T { return expression; });                                      \
    }
ASYNCRT_CPU_REDUCTION(__reduce_add_sync, unsigned, 0, a + b)
ASYNCRT_CPU_REDUCTION(__reduce_add_sync, int, 0, unsigned(a) + b)
ASYNCRT_CPU_REDUCTION(__reduce_min_sync, unsigned, value, a < b ? a : b)
ASYNCRT_CPU_REDUCTION(__reduce_min_sync, int, value, a < b ? a : b)
ASYNCRT_CPU_REDUCTION(__reduce_max_sync, unsigned, value, a < b ? b : a)
ASYNCRT_CPU_REDUCTION(__reduce_max_sync, int, value, a < b ? b : a)
ASYNCRT_CPU_REDUCTION(__reduce_and_sync, unsigned, value, a & b)
ASYNCRT_CPU_REDUCTION(__reduce_or_sync, unsigned, value, a | b)
ASYNCRT_CPU_REDUCTION(__reduce_xor_sync, unsigned, 0, a ^ b)
#undef ASYNCRT_CPU_REDUCTION

#endif
