/* A stream for each slot, and one for each lane that has work without a slot.
 *
 * It is not enough that only a few streams are busy at once. The driver keeps them on separate
 * hardware queues only if they are the same few, so a slot's stream stays with the slot, until a
 * lane of another priority takes that.
 *
 * Now and then, creating a stream waits for every running kernel: on driver 580, the 36th did. That
 * would hold up all lanes. So streams are made ahead, and when those are gone, idle lanes give up
 * theirs. */
#include "declarations.h"

static int create(struct asyncrt_cuda *cuda, void **stream, int32_t priority) {
    /* To the driver a lower number is more urgent. It clamps the number to its own range. */
    return cuda->api.cuStreamCreateWithPriority(stream, ASYNCRT_CU_STREAM_NON_BLOCKING, -priority);
}

int asyncrt_cuda_stock_streams(struct asyncrt_cuda *cuda) {
    for (uint32_t slot = 0; slot < cuda->operations.stream_slots; slot++) {
        int code = create(cuda, &cuda->slots[slot].stream, 0);
        if (code) return code;
    }
    for (int code; cuda->spare_count < ASYNCRT_SPARE_STREAMS; cuda->spare_count++)
        if ((code = create(cuda, &cuda->spares[cuda->spare_count], 0))) return code;
    return 0;
}

void asyncrt_cuda_destroy_stock(struct asyncrt_cuda *cuda) {
    for (uint32_t slot = 0; slot < cuda->operations.stream_slots; slot++) {
        if (cuda->slots[slot].stream) cuda->api.cuStreamDestroy_v2(cuda->slots[slot].stream);
        cuda->slots[slot].stream = NULL;
    }
    while (cuda->spare_count) cuda->api.cuStreamDestroy_v2(cuda->spares[--cuda->spare_count]);
}

static struct asyncrt_cuda_lane *find_idle_lane(struct asyncrt_cuda *cuda) {
    for (uint32_t turn = 0; turn < ASYNCRT_LANES; turn++) {
        uint32_t index = cuda->next_lender++ % ASYNCRT_LANES;
        struct asyncrt_counter *counter = &cuda->host->channel->counters[index];
        struct asyncrt_cuda_lane *lane = &cuda->lanes[index];
        if (lane->own &&
            __atomic_load_n(&counter->completed, __ATOMIC_ACQUIRE) >= lane->last_sequence)
            return lane;
    }
    return NULL;
}

int asyncrt_cuda_lend_stream(struct asyncrt_cuda *cuda, struct asyncrt_cuda_lane *lane) {
    struct asyncrt_cuda_lane found = {0}, *lender;
    if (cuda->spare_count) {
        found.own = cuda->spares[--cuda->spare_count];
    } else if ((lender = find_idle_lane(cuda))) {
        found = *lender;
        lender->own = NULL;
    }
    if (found.own && found.priority == lane->priority) {
        lane->own = found.own;
        return 0;
    }
    if (found.own) cuda->api.cuStreamDestroy_v2(found.own); /* which makes room for one */
    return create(cuda, &lane->own, lane->priority);
}

int asyncrt_cuda_renew_slot(struct asyncrt_cuda *cuda, struct asyncrt_cuda_slot *slot,
                            int32_t priority) {
    /* Destroyed first, to free its hardware queue and its room. The driver frees those only once it
     * has seen the stream finish, which is a little after the counter has moved. */
    cuda->api.cuStreamSynchronize(slot->stream);
    cuda->api.cuStreamDestroy_v2(slot->stream);
    *slot = (struct asyncrt_cuda_slot){NULL, priority};
    return create(cuda, &slot->stream, priority);
}
