// The warp instructions that cpu/execution_warp.h has no function for.
#pragma once

#include "access.h"

namespace asyncrt::ptx {

enum class shuffling { up, down, bfly, idx };

// `c` has the bits of a lane's number that name its segment, above the lane at which to stop.
template <shuffling Mode, class T> ASYNCRT_PTX_INLINE T shuffle(T a, u32 b, u32 c, u32 mask, pred& valid) {
    cpu::exchanged warp = cpu::exchange(mask, a);
    s32 lane = warp.lane, given = b % 32, segment = (c >> 8) % 32;
    s32 bound = (lane & segment) | (c % 32 & ~segment);
    s32 source = Mode == shuffling::up     ? lane - given
                 : Mode == shuffling::down ? lane + given
                 : Mode == shuffling::bfly ? lane ^ given
                                           : (lane & segment) | (given & ~segment);
    valid = Mode == shuffling::up ? source >= bound : source <= bound;
    return valid ? warp.from<T>(source) : a;
}

ASYNCRT_PTX_INLINE u32 ballot(bool vote, u32 mask) { return __ballot_sync(mask, vote); }

ASYNCRT_PTX_INLINE u32 elect(u32 mask, pred& is_elected) {
    cpu::exchanged warp = cpu::exchange(mask, 0);
    u32 leader = __builtin_ctz(warp.members);
    is_elected = warp.lane == leader;
    return leader;
}

}  // namespace asyncrt::ptx
