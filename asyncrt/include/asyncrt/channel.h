/* The channel: host memory that kernels and the program share, at one address on both sides.
 *
 * This header is read by C, by cffi and by every kernel compiler, so it includes nothing.
 *
 * A GPU's atomics on host memory are atomic only among its own threads. So at any one time each
 * word here has one writing side, which its comment names.
 *
 * A queue occupies a lane. Its operations are numbered 1, 2, 3... and run one at a time, so the
 * sequence number of a running kernel is its lane's counter plus one. A lane's numbers keep
 * growing when another queue takes the lane over, and across a recovery. */
#ifndef ASYNCRT_CHANNEL_H
#define ASYNCRT_CHANNEL_H

enum {
    ASYNCRT_LANES = 1024,
    ASYNCRT_LOW_LANES = 128, /* those that CUDA can name with no shared memory to spare */
    ASYNCRT_DEPTH = 512, /* operations of one lane that are submitted and not yet retired */
    ASYNCRT_SLOTS = 32768,
    ASYNCRT_SLOT_BYTES = 128,
    ASYNCRT_MESSAGE_BYTES = 65536, /* the longest message, header included */
    ASYNCRT_MAILBOXES = 4096,
    ASYNCRT_SIGNALS = 262144
};

struct asyncrt_counter {
    unsigned long long completed; /* device, after each operation */
    unsigned long long canary;    /* program, once; a stray write is likely to change it */
    unsigned long long padding[6];
};

/* Of one operation, at statuses[lane][sequence % ASYNCRT_DEPTH]. The program zeroes it when it
 * retires an operation that posted a message or that it had written to. The thread that finds a
 * count at zero as it adds to it posts that kind's message; the others post nothing. */
struct asyncrt_status {
    unsigned int asserted;          /* device: threads that failed an assert */
    unsigned int raised;            /* device: threads that called raise */
    unsigned int stranded;          /* device: threads that a broken signal ended */
    unsigned char cancel_requested; /* program */
    unsigned char cancel_seen;      /* device, only after it read cancel_requested as set */
    unsigned char hostcall_failed;  /* program */
    unsigned char padding;
};

enum {
    ASYNCRT_MESSAGE_ASSERT = 1,
    ASYNCRT_MESSAGE_RAISE = 2,
    ASYNCRT_MESSAGE_STRANDED = 3,
    ASYNCRT_MESSAGE_PRINT = 4,
    ASYNCRT_MESSAGE_HOSTCALL = 5,
    ASYNCRT_MESSAGE_GRID_ID = 6,
    ASYNCRT_MESSAGE_FINDING = 7 /* of the CPU's sanitizer */
};

enum { ASYNCRT_GRID_IDS = 0x40000000 }; /* so many of CUDA's are told apart */

/* A message is this header and a payload, in consecutive slots, which may wrap around the ring.
 * To post one of n slots, a thread:
 *   1. takes tickets t to t+n-1 by adding n to `reserved`;
 *   2. waits until t+n <= consumed + ASYNCRT_SLOTS;
 *   3. fills the slots, fences, and sets stamps[t % ASYNCRT_SLOTS] to t+1.
 * The program takes stamped messages in ticket order and passes over those still being written. */
struct asyncrt_message {
    unsigned int size; /* in bytes, this header included */
    unsigned short kind;
    unsigned short lane;
    unsigned long long sequence;
    unsigned int block[3];
    unsigned short thread[3];
    unsigned short padding;
    /* Of a graph, counted from 1, or 0. On CUDA it is the grid's id, with ASYNCRT_GRID_IDS set. */
    unsigned int step;
};

/* Where the answer to a hostcall goes. */
struct asyncrt_mailbox {
    unsigned long long owner;    /* device: nonzero while a thread has claimed the mailbox */
    unsigned long long answered; /* program, last: the token that the hostcall's message carried */
    unsigned long long failed;   /* program: nonzero ends the calling thread */
    unsigned long long value;    /* program */
};

/* A kernel's asyncrt::signal parameter is a pointer to one of these. */
struct asyncrt_signal_cell {
    unsigned long long value;  /* either side, one at a time */
    unsigned long long broken; /* program: nonzero ends the threads whose wait is unmet */
};

struct asyncrt_channel {
    unsigned long long canary;       /* program, once */
    unsigned long long heap_address; /* program: device memory for asyncrt::malloc, zero-filled */
    unsigned long long heap_bytes;   /* program */
    unsigned long long consumed;     /* program: every ticket below this has been taken */
    unsigned long long all_shared;   /* CUDA's engine: a block's most shared memory, once one has it */
    unsigned long long padding_of_program[11];
    unsigned long long reserved;     /* device */
    unsigned long long signal_epoch; /* device: changes after any signal's value did */
    unsigned long long padding_of_device[14];
    struct asyncrt_counter counters[ASYNCRT_LANES];
    unsigned long long stamps[ASYNCRT_SLOTS]; /* device */
    unsigned char slots[ASYNCRT_SLOTS][ASYNCRT_SLOT_BYTES];
    struct asyncrt_mailbox mailboxes[ASYNCRT_MAILBOXES];
    struct asyncrt_status statuses[ASYNCRT_LANES][ASYNCRT_DEPTH];
    struct asyncrt_signal_cell signals[ASYNCRT_SIGNALS];
};

#endif
