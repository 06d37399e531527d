/* Empties the device for a driver call that waits for every running kernel.
 *
 * Such a call (loading a module, freeing memory) holds up all launches while it waits. So its
 * thread waits here instead, with the other lanes still running, until no lane has a long kernel.
 * Only then are all lanes paused, for as long as the call takes on an idle device.
 *
 * A lane is held by lowering its capacity, which the dispatcher looks at anyway. */
#ifndef ASYNCRT_THROTTLE_H
#define ASYNCRT_THROTTLE_H

#include "declarations.h"
#include "system.h"

/* An engine has one. It starts as zeros, but for the first two fields. */
struct asyncrt_throttle {
    struct asyncrt_control *control;
    const uint32_t *faulted;
    uint64_t context;
    uint32_t full_capacity;
    /* The dispatcher echoes `asked` between packets: it has then seen every earlier change. */
    uint32_t asked, answered;
    struct asyncrt_throttled_lane {
        uint64_t dispatched; /* the last sequence number, or 0; the dispatcher writes it */
        uint32_t capacity;   /* commands that may be unfinished; 0 while the lane is held */
        uint32_t allowance;  /* its capacity when it is not held; lowered if it is slow to drain */
        uint64_t completed_when_held;
    } lanes[ASYNCRT_LANES];
    bool attached;
    struct asyncrt_throttle *next;
};

/* Before the dispatcher starts, and as it stops. */
void asyncrt_throttle_attach(struct asyncrt_throttle *throttle, const struct asyncrt_backend *backend);
void asyncrt_throttle_detach(struct asyncrt_throttle *throttle);
/* As asyncrt_pause_begin. `own` may be NULL. */
bool asyncrt_throttle_pause(struct asyncrt_pause *pause, struct asyncrt_throttle *own);

static inline void asyncrt_throttle_answer(struct asyncrt_throttle *throttle) {
    /* Acquire for the capacities, and release for what has been dispatched. */
    uint32_t asked = LOAD(throttle->asked);
    if (asked != LOAD(throttle->answered)) STORE(throttle->answered, asked);
}

#endif
