/* What the dispatcher asks of a back end, and what it offers one. */
#ifndef ASYNCRT_BACKEND_H
#define ASYNCRT_BACKEND_H

#include <stdbool.h>
#include <stdint.h>

#include "asyncrt/channel.h"
#include "commands.h"

/* The launches, copies and fills of one replay. It lasts until the replay has ended. */
struct asyncrt_script {
    uint32_t graph; /* an index. Its next script is probably the same, or nearly */
    const char *commands;
    uint64_t bytes;
    const uint64_t *functions; /* their handles, by index */
};

enum { ASYNCRT_TRACE_DEPTH = 16 };

/* What a back end knows of a hardware fault. */
struct asyncrt_fault {
    int32_t code;   /* the back end's own; its faults.py turns this record into an error */
    int32_t detail; /* likewise */
    int32_t lane;   /* the culprit's, or -1 if the hardware does not say */
    uint16_t step;  /* of the culprit's launch, or 0 */
    uint8_t has_address;
    uint8_t has_thread; /* covers block too */
    uint64_t address;
    uint32_t block[3];
    uint32_t thread[3];
    int32_t dump_errno;
    char dump_step[28]; /* the step at which a core dump failed; empty if none did */
    /* The faulting instruction, then each call that led to it, and 0 after the last. They are
     * counted from the function's handle, which ties them to its image. */
    int64_t trace[ASYNCRT_TRACE_DEPTH];
};

/* The functions of `host` are async-signal-safe, and any thread may call them. */
struct asyncrt_host {
    struct asyncrt_channel *channel;
    /* Says that the engine is doomed, so that a slow core dump is not taken for a hang. True for
     * the first caller only, who must go on to report_fault. Calling it first is optional. */
    bool (*claim_fault)(struct asyncrt_host *host);
    /* Wakes the exception task. Only an engine's first report is kept. Dispatching stops. */
    void (*report_fault)(struct asyncrt_host *host, const struct asyncrt_fault *fault);
    /* Tells the program's watcher, which otherwise polls, that the channel has changed. */
    void (*notify)(struct asyncrt_host *host);
};

enum { ASYNCRT_NO_SLOT = -1, ASYNCRT_MOST_STREAM_SLOTS = 32 };
/* The kinds of hardware queue, as flags. Kernels go through compute queues. */
enum { ASYNCRT_COMPUTE_QUEUE = 1, ASYNCRT_COPY_QUEUE = 2 };

/* Each command goes to the end of a lane, and must run after all of that lane's earlier ones.
 * It returns 0, or a code of the back end: the operation then fails with DriverError, and its
 * remaining commands but `complete` are skipped. After a fault, report it before returning. */
struct asyncrt_backend {
    void *self;
    /* True: each lane gets a dispatcher thread, and commands may run before they return.
     * False: one thread serves all lanes, and commands must only enqueue. */
    bool thread_per_lane;
    /* The driver has been told to make `launch` wait for its kernel after all. */
    bool launch_blocks;
    /* Commands (`complete` included) that may be unfinished on a lane before the dispatcher
     * holds the next operation back. One operation has at most 300, but for a replay. */
    uint32_t lane_capacity;
    /* If not 0, lanes take turns at this many compute queues: see stream_slots.h. */
    uint32_t stream_slots;
    /* Which kinds of hardware queue a copy may go through. NULL if there are no stream slots. */
    uint32_t (*queues_for_copy)(void *self, uint64_t to, uint64_t from, uint64_t bytes);
    /* If not 0, the engines of a process that have the same number pause together: see throttle.h. */
    uint64_t context;
    /* On the lane's dispatcher thread, before its first command, and again, with the lane idle,
     * when a queue of another priority takes it over. Higher is more urgent. */
    int (*open_lane)(void *self, uint32_t lane, int32_t priority);
    /* On that thread as it stops, for each lane that it opened. May be NULL. */
    void (*close_lane)(void *self, uint32_t lane);
    /* Before each operation's commands. `slot` may be ASYNCRT_NO_SLOT, and differs from the lane's
     * last only when the lane is idle. A failure ends the engine. May be NULL. */
    int (*begin)(void *self, uint32_t lane, int32_t slot);
    /* `function` is a handle from Driver.load. `arguments` are laid out as a C struct of the
     * kernel's parameters, aligned to 16 and read-only. */
    int (*launch)(void *self, uint32_t lane, uint64_t function, const struct asyncrt_launch *launch,
                  const void *arguments);
    /* Between any two of: device memory, pinned memory, module variables. Never empty. */
    int (*copy)(void *self, uint32_t lane, uint64_t to, uint64_t from, uint64_t bytes);
    /* `count` > 0 elements of `width` 1, 2 or 4 bytes, at an address aligned to that. */
    int (*fill)(void *self, uint32_t lane, uint64_t to, uint32_t pattern, uint32_t width,
                uint64_t count);
    /* Writes the device's clock, 64 bits of nanoseconds from any origin, to pinned memory. */
    int (*stamp)(void *self, uint32_t lane, uint64_t to);
    /* Holds the lane until another library's event has happened. May be NULL. */
    int (*wait)(void *self, uint32_t lane, uint64_t event);
    /* Runs a script in one go. If it is NULL, the dispatcher gives the commands one by one. */
    int (*replay)(void *self, uint32_t lane, const struct asyncrt_script *script);
    /* Sets channel->counters[lane].completed, once everything that the lane's earlier commands
     * wrote is visible to the host. The counter must never pass a command that faulted. */
    int (*complete)(void *self, uint32_t lane, uint64_t sequence);
    /* Every few milliseconds, for one lane with unfinished work: look for a fault. The lane is
     * ASYNCRT_LANES if the work is on another library's stream. May be NULL. */
    void (*check)(void *self, uint32_t lane);

    /* The last two are for another library's stream, from any thread of the program. They report no
     * fault, and are NULL if the back end shares no streams.
     *
     * `identity` is never that of another stream, and 0 while this one is being captured into a
     * graph. Asking whether it is `idle` is then an error. Either may be NULL. */
    int (*look_at_stream)(void *self, void *stream, uint64_t *identity, bool *idle);
    /* `launch`, and then `complete` unless `counter` is NULL. */
    int (*launch_on)(void *self, void *stream, uint32_t lane, uint64_t function,
                     const struct asyncrt_launch *launch, const void *arguments, uint64_t *counter,
                     uint64_t sequence);
};

#endif
