/* The control area: shared memory between the program and its engine.
 *
 * It has three parts. The program writes the orders, which an isolated engine maps read-only. The
 * engine writes the reports, and kernels the channel. A CPU kernel can scribble on those two, so
 * the program keeps its own state elsewhere and checks whatever it reads from them. */
#ifndef ASYNCRT_LAYOUT_H
#define ASYNCRT_LAYOUT_H

#include "backend.h"

enum {
    ASYNCRT_RING_BYTES = 131072,
    ASYNCRT_SCRIPT_BYTES = 134217728,
    ASYNCRT_FUNCTIONS = 262144,
    ASYNCRT_PAGE_BYTES = 65536 /* the largest page size of the supported machines */
};

/* One operation in a ring: this header, then its commands. Every size is a multiple of 16. */
struct asyncrt_packet {
    uint64_t size; /* header included; 0 means that the next packet is at the start of the ring */
    uint64_t sequence;
};

struct asyncrt_lane_orders {
    uint64_t head; /* bytes ever written to the ring; it restarts from 0 with each engine */
    int32_t priority;
    uint32_t padding[13];
};

struct asyncrt_orders {
    uint32_t lane_count; /* lanes that have ever been opened */
    uint32_t halted;     /* nothing more may be dispatched */
    uint64_t lull_until; /* the program expects to sleep until then, so spinning gains nothing */
    int32_t core;        /* where the loop last spun */
    uint32_t padding[11];
    struct asyncrt_lane_orders lanes[ASYNCRT_LANES];
    unsigned char page_padding[65472];
    unsigned char rings[ASYNCRT_LANES][ASYNCRT_RING_BYTES];
    unsigned char scripts[ASYNCRT_SCRIPT_BYTES];
};

/* A futex word, 1 while a dispatcher sleeps on it. */
struct asyncrt_bell {
    uint32_t sleeping;
    int32_t core; /* where the dispatcher last spun */
    uint32_t padding[14];
};

struct asyncrt_lane_reports {
    struct asyncrt_bell bell;
    uint64_t accepted; /* the last operation that the driver has accepted; its time is set first */
    uint64_t padding[7];
    /* The dispatcher, to run an operation, and the program, to drop it, each swap in a mark made
     * from its sequence number. Whoever comes first wins. */
    uint64_t claims[ASYNCRT_DEPTH];
    int32_t refusals[ASYNCRT_DEPTH]; /* the back end's code for a command that it refused */
    uint64_t accepted_at[ASYNCRT_DEPTH];
};

enum { ASYNCRT_FAULT_CLAIMED = 0x434c4149, ASYNCRT_FAULT_POSTED = 0x504f5354 };

struct asyncrt_reports {
    uint64_t canary;
    uint32_t fault_state;
    uint32_t refusal_count;
    uint64_t process; /* the engine's number under /proc, or 0 */
    uint64_t padding[5];
    uint32_t knocks;    /* the futex word on which the watcher sleeps */
    uint32_t listening; /* the watcher wants to be woken by a knock */
    uint32_t check_wanted; /* the watcher asks for a look for a fault */
    uint32_t knock_padding[13];
    struct asyncrt_bell bell;
    struct asyncrt_lane_reports lanes[ASYNCRT_LANES];
    struct asyncrt_fault fault;
    unsigned char page_padding[65136];
};

struct asyncrt_control {
    struct asyncrt_orders orders;
    struct asyncrt_reports reports;
    struct asyncrt_channel channel;
};

#endif
