/* Takes turns between lanes when more of them have work than the device has hardware queues.
 *
 * Given more streams than that, NVIDIA's driver puts some behind others, and soon every one of them
 * can be waiting for whichever kernel is longest. So a lane needs a slot to hand work over, and the
 * others wait in line, where they can take the first that comes free. */
#ifndef ASYNCRT_STREAM_SLOTS_H
#define ASYNCRT_STREAM_SLOTS_H

#include "declarations.h"

/* For one dispatcher thread. It starts as zeros, but for the first four fields. */
struct asyncrt_stream_slots {
    uint32_t count;
    bool (*can_give_up)(void *owner, uint32_t lane);
    void *owner;
    struct asyncrt_lane_reports *reports;
    uint32_t taken, holders[ASYNCRT_MOST_STREAM_SLOTS];
    uint32_t waiting, line[ASYNCRT_LANES];
    struct {
        bool has_slot, in_line;
        int32_t slot;
        uint64_t operations; /* since it got its slot */
    } lanes[ASYNCRT_LANES];
};

/* Only kernels and fills do. For copies, the device has other hardware queues. */
bool asyncrt_needs_slot(const struct asyncrt_packet *packet);
/* The lane's slot, if it may hand over an operation now. After ASYNCRT_NO_SLOT it must keep asking,
 * or leave the line. */
int32_t asyncrt_slots_admit(struct asyncrt_stream_slots *slots, uint32_t lane);
void asyncrt_slots_stop_waiting(struct asyncrt_stream_slots *slots, uint32_t lane);

#endif
