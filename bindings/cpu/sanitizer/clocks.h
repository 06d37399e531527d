/* Vector clocks: for each thread or block that is known of, the time before which it is known.
 *
 * A million threads may each hold a clock with a million entries. So a clock is a Patricia trie
 * that never changes, and shares its branches with those that it was made from. NULL is the empty
 * one. */
#ifndef ASYNCRT_CPU_CLOCKS_H
#define ASYNCRT_CPU_CLOCKS_H

#include <stdint.h>

#pragma GCC visibility push(hidden)

struct clock;

uint64_t clock_time(const struct clock *clock, uint64_t key); /* or 0 */
/* These replace the caller's reference. */
void clock_advance(struct clock **clock, uint64_t key, uint64_t time);
void clock_join(struct clock **clock, struct clock *other);
void clock_clear(struct clock **clock);

#pragma GCC visibility pop

#endif
