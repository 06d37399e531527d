/* Takes turns between lanes when more of them have work than the device has hardware queues.
 *
 * Given more streams than that, NVIDIA's driver puts some behind others, and soon every one of them
 * can be waiting for whichever kernel is longest. So there is one stream for each hardware queue,
 * called a slot. A lane needs one to hand over work that goes through those queues, and the others
 * wait in order of arrival for the first that comes free. */
#ifndef ASYNCRT_STREAM_SLOTS_H
#define ASYNCRT_STREAM_SLOTS_H

#include "backend.h"

/* For one dispatcher thread. It starts as zeros, but for the first three fields. */
struct asyncrt_stream_slots {
    uint32_t count;
    bool (*can_give_up)(void *owner, uint32_t lane);
    void *owner;
    uint32_t taken, holders[ASYNCRT_MOST_STREAM_SLOTS];
    uint32_t waiting, line[ASYNCRT_LANES];
    struct {
        bool has_slot, in_line, urgent;
        int32_t slot;
        uint64_t operations; /* since it got its slot */
    } lanes[ASYNCRT_LANES];
};

/* The lane's slot, if it may hand over an operation now. After ASYNCRT_NO_SLOT it must keep asking,
 * or stop waiting. An urgent lane waits ahead of all that are not. */
int32_t asyncrt_slots_admit(struct asyncrt_stream_slots *slots, uint32_t lane, bool urgent);
void asyncrt_slots_stop_waiting(struct asyncrt_stream_slots *slots, uint32_t lane);

#endif
