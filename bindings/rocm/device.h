/* How the ROCm back end runs lanes.
 *
 * Every command is one kernel dispatch on an AQL queue, with the barrier bit and system-wide
 * fences. Copies, fills, timestamps and the write to a lane's counter are small kernels of our
 * own. So the hardware keeps a lane in order, a packet that fails holds back the counter behind it,
 * and no host thread takes part in a completion. HSA's own copies are not used: they share one
 * ordered engine, where a copy that waits for one lane would hold up those of all others.
 *
 * There are more lanes than a process may have queues, so a lane has a queue only while it has
 * unfinished packets. Each queue has one signal, which counts its packets down. Nobody sleeps on
 * it, so it takes none of the process's 4,096 events. */
#ifndef ASYNCRT_ROCM_DEVICE_H
#define ASYNCRT_ROCM_DEVICE_H

#include <pthread.h>
#include <stdatomic.h>

#include "declarations.h"

enum {
    MAX_QUEUES = 128, /* what HSA reports for every AMD GPU */
    LANE_CAPACITY = 512,
    LANES_PER_QUEUE = ASYNCRT_LANES / MAX_QUEUES,
    QUEUE_PACKETS = LANES_PER_QUEUE * LANE_CAPACITY,
    BLOCK_BYTES = 65536,
    NO_LANE = -1
};

/* Memory for kernels' arguments. */
struct block {
    struct block *next;
    char *memory;
    uint64_t needed_until; /* this many of the queue's packets have finished */
};

/* One thread at a time submits to a queue. */
struct queue {
    struct asyncrt_rocm_device *_Atomic device; /* NULL while the queue is a spare */
    struct queue *next_spare;
    uint64_t agent;
    struct asyncrt_hsa_queue *ring;
    uint64_t countdown; /* the signal */
    uint64_t submitted;
    uint64_t taken_at; /* the device's `takings` when a lane last found the queue idle */
    int priority;
    struct block *block; /* being filled; the blocks form a circle, so the next is the oldest */
    uint32_t block_used;
    _Atomic int16_t lanes[QUEUE_PACKETS]; /* whose each packet is */
    _Atomic uint16_t steps[QUEUE_PACKETS];
};

struct lane {
    struct queue *queue;
    uint64_t busy_until; /* this many of the queue's packets have finished */
    int priority;
};

struct asyncrt_rocm_device {
    struct asyncrt_rocm_settings settings;
    struct asyncrt_backend operations;
    struct asyncrt_rocm_device *next_watched;
    atomic_bool faulted;

    pthread_mutex_t service_lock;
    struct queue *service; /* for work outside any lane */

    /* Only the dispatcher changes what follows. It locks to add or remove a queue. */
    pthread_mutex_t queues_lock;
    struct queue *queues[MAX_QUEUES];
    uint32_t queue_count;
    uint32_t queue_limit;
    bool abandoned_queue; /* which still points here */
    uint64_t takings;
    struct lane lanes[ASYNCRT_LANES];
};

/* queue.c */
int asyncrt_rocm_queue_acquire(struct asyncrt_rocm_device *device, struct queue **queue);
/* Keeps a sound, idle queue for the GPU's next device. Any other is stopped and abandoned. */
void asyncrt_rocm_queue_release(struct queue *queue);
void asyncrt_rocm_queue_set_priority(struct queue *queue, int priority);
uint64_t asyncrt_rocm_queue_finished(const struct queue *queue);
int asyncrt_rocm_queue_wait(struct queue *queue, uint64_t packets);
/* Space that lasts until the queue's next packet has finished, with `before` bytes ahead of it. */
int asyncrt_rocm_queue_reserve(struct queue *queue, uint32_t before, uint32_t bytes,
                               uint32_t alignment, char **space);
int asyncrt_rocm_queue_dispatch(struct queue *queue, int lane,
                                const struct asyncrt_rocm_kernel *kernel,
                                const struct asyncrt_launch *launch, const void *arguments);

/* lanes.c */
int asyncrt_rocm_add_queue(struct asyncrt_rocm_device *device);
int asyncrt_rocm_open_lane(void *device, uint32_t lane, int32_t priority);
void asyncrt_rocm_close_lanes(void *device, uint32_t lane);
int asyncrt_rocm_lane_dispatch(struct asyncrt_rocm_device *device, uint32_t lane,
                               const struct asyncrt_rocm_kernel *kernel,
                               const struct asyncrt_launch *launch, const void *arguments);

/* events.c */
int asyncrt_rocm_watch(struct asyncrt_rocm_device *device);
void asyncrt_rocm_unwatch(struct asyncrt_rocm_device *device);
void asyncrt_rocm_on_queue_error(int status, struct asyncrt_hsa_queue *ring, void *queue);

#endif
