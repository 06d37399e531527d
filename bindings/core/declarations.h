/* What Python may call in the core. Functions that can fail return NULL or an errno. */
#ifndef ASYNCRT_DECLARATIONS_H
#define ASYNCRT_DECLARATIONS_H

#include "layout.h"

/* memfd_create, which conda's Pythons lack. */
int asyncrt_memory_file(const char *name);
/* Maps part of a memfd at exactly `address`, so that it can be at one address in every process. */
int asyncrt_map(uint64_t address, uint64_t size, int descriptor, uint64_t offset);
int asyncrt_protect(uint64_t address, uint64_t size);
void asyncrt_unmap(uint64_t address, uint64_t size, bool discard_contents);

/* Returns whether it became readable in that time. `shares_gil` is with the writer. */
bool asyncrt_spin_until_readable(int descriptor, uint64_t nanoseconds, bool shares_gil);
/* Blocks until the other end of the socket has closed, then kills this whole process group. */
void asyncrt_end_with_peer(int descriptor);
/* From now on, a fatal signal writes two 64-bit words there, 0 and its thread's `pthread_t`, before
 * it goes to its present handler. */
void asyncrt_note_crashes(int descriptor);

/* The engine's side: dispatcher threads. */

struct asyncrt_engine;
struct asyncrt_engine *asyncrt_engine_new(struct asyncrt_control *control, int exception_descriptor);
struct asyncrt_host *asyncrt_engine_host(struct asyncrt_engine *engine);
void asyncrt_engine_bind(struct asyncrt_engine *engine, uint32_t index, uint64_t function);
/* What was bound, by index. */
const uint64_t *asyncrt_engine_functions(struct asyncrt_engine *engine);
int asyncrt_engine_start(struct asyncrt_engine *engine, const struct asyncrt_backend *backend);
void asyncrt_engine_stop(struct asyncrt_engine *engine);
void asyncrt_engine_free(struct asyncrt_engine *engine);

/* A time in which the engines of a context have no work on the device: see throttle.h. The caller
 * sets `context`, and keeps the struct until the pause has ended. */
struct asyncrt_pause {
    uint64_t context;
    struct asyncrt_pause *next;
};
/* Blocks until the pause has begun. `host` is that of the engine which asks, or NULL once that has
 * been freed. False, with no pause, if that engine was halted or stopped and left work running. */
bool asyncrt_pause_begin(struct asyncrt_pause *pause, struct asyncrt_host *host);
void asyncrt_pause_end(struct asyncrt_pause *pause);

/* The program's side: lanes, and the watcher thread. Call these from one thread at a time. */

enum {
    ASYNCRT_ATTENTION = 0x10000 /* messages or refusals wait: see to them before retiring */
};

/* While it is halted, dispatchers take no more packets. */
void asyncrt_halt(struct asyncrt_control *control, bool halted);

struct asyncrt_client;
struct asyncrt_lane;
struct asyncrt_client *asyncrt_client_new(struct asyncrt_control *control, int signal_descriptor,
                                          int exception_descriptor);
void asyncrt_client_free(struct asyncrt_client *client);
/* Readies the control area for a new engine, forgetting all unfinished work. */
void asyncrt_client_reset(struct asyncrt_client *client, bool thread_per_lane);
/* Forgets all unfinished work of a device that will never run again. */
void asyncrt_client_write_off(struct asyncrt_client *client);
bool asyncrt_client_damaged(struct asyncrt_client *client);
/* Each descriptor is rung once for each time that it is armed. */
void asyncrt_client_arm_signals(struct asyncrt_client *client);
void asyncrt_client_arm_exceptions(struct asyncrt_client *client);
/* Makes the watcher poll at its fastest, because a kernel is likely to speak again soon. */
void asyncrt_client_hurry(struct asyncrt_client *client);
/* Whether another library's graph may run a kernel, and so post a message, at any time. */
void asyncrt_client_hear_replays(struct asyncrt_client *client, bool hears);
/* The exception descriptor is rung once CLOCK_MONOTONIC has passed this; 0 means never. */
void asyncrt_client_set_deadline(struct asyncrt_client *client, uint64_t nanoseconds);
/* Likewise unless it is set sooner, for work that is in no ring, while the watcher may be asleep. */
void asyncrt_client_add_deadline(struct asyncrt_client *client, uint64_t nanoseconds);
/* When the wait for which the signal descriptor was last rung early is expected to end. */
uint64_t asyncrt_client_forecast(struct asyncrt_client *client);
/* These two say whether something happened since they were last asked. */
bool asyncrt_client_take_signals(struct asyncrt_client *client);
bool asyncrt_client_take_refusals(struct asyncrt_client *client);
/* Moves the finished messages to `out`, which is as large as the ring. Each starts at a multiple
 * of ASYNCRT_SLOT_BYTES. Returns the bytes used, and stops once those are `enough`. */
uint64_t asyncrt_client_take_messages(struct asyncrt_client *client, unsigned char *out,
                                      uint64_t enough);
void asyncrt_client_answer(struct asyncrt_client *client, uint32_t mailbox, uint64_t token,
                           bool failed, uint64_t value);
void asyncrt_client_set_signal(struct asyncrt_client *client, uint32_t index, uint64_t value);

struct asyncrt_lane *asyncrt_lane_open(struct asyncrt_client *client, uint32_t index,
                                       int32_t priority);
/* Waits briefly for the operation `sequence`, and hardly at all if it `is_long`. Returns 0 if that
 * has finished, or else when the wait began. Another thread may submit and collect meanwhile. */
uint64_t asyncrt_lane_spin(struct asyncrt_lane *lane, uint64_t sequence, bool is_long);
/* Retires what has finished. Returns how many operations that is, perhaps | ASYNCRT_ATTENTION. */
uint32_t asyncrt_lane_collect(struct asyncrt_lane *lane);
/* True if the dispatcher had not taken the operation, and now never will. */
bool asyncrt_lane_drop(struct asyncrt_lane *lane, uint64_t sequence);
bool asyncrt_lane_was_taken(struct asyncrt_lane *lane, uint64_t sequence);
/* For the lane's oldest unfinished operation: the time at which the driver accepted it, or the
 * present if it still waits for that. Its timeout counts from then. 0 if no wait is to be excused,
 * as while the engine's process is stopped. */
uint64_t asyncrt_lane_held_back_until(struct asyncrt_lane *lane, uint64_t sequence);

#endif
