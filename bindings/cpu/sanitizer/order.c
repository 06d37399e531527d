/* Which accesses come before a thread's next, by CUDA's memory model.
 *
 * A barrier and __syncwarp only note a time. All other order goes through clocks: a fence takes a
 * copy of what the thread knows, its next strong write leaves that at a flag, and a strong read of
 * the flag adds it to what the reader knows. The reader needs no fence of its own, since CUDA's
 * manual has none in its last-block reduction. */
#include <stddef.h>

#include "state.h"

enum {
    WHOLE_BLOCK = 1,
    NEWS = 2,
    OBSERVATION = 3,
    KEY_STEP = 4
}; /* the low bits of a clock's keys */

/* What has been left at a flag. Its clock has an entry for itself, which spares most joins: a clock
 * that has the latest version has all the rest. */
struct news {
    struct clock *clock;
    uint64_t key, version;
};

struct flag {
    uint64_t key;
    struct news for_all, for_block;
    word block;
};
const size_t FLAG_BYTES = sizeof(struct flag);

static word time_of(const struct checker *checker, word record) {
    return record & -1ull << checker->inspection->time_shift;
}

static bool knows(const struct checker *checker, const struct clock *clock, word record) {
    word block = record & -1ull << checker->inspection->block_shift,
         time = time_of(checker, record);
    return clock && (time < clock_time(clock, block | WHOLE_BLOCK) ||
                     time < clock_time(clock, record & checker->quick.thread_bits));
}

bool is_before(thread *me, const struct history *history, word record) {
    const struct checker *checker = checker_of(me);
    const word stamp = stamp_of(me);
    if (asyncrt_cpu_is_plainly_before(&checker->quick, &history->quick, record, stamp)) return true;
    if (!checker->quick.has_finer_order) return false;
    const struct knowledge *known = knowledge_of(me);
    word apart = ((record ^ stamp) & checker->quick.thread_bits) >> checker->inspection->rank_shift;
    bool is_of_warp =
        apart < ASYNCRT_CPU_WARP && !((record ^ stamp) >> checker->inspection->block_shift);
    return (is_of_warp &&
            time_of(checker, record) < known->lanes[(rank_of(me) ^ apart) % ASYNCRT_CPU_WARP]) ||
           knows(checker, known->acquired, record) || knows(checker, checker->acquired, record);
}

static word tick(struct checker *checker) {
    struct inspection *inspection = checker->inspection;
    const word step = 1ull << inspection->time_shift;
    /* The last time is for copies in flight. */
    inspection->has_time &=
        !((checker->now ^ (checker->now + 2 * step)) >> inspection->block_shift);
    return inspection->has_time ? checker->now += step : checker->now;
}

void order_pass_barrier(struct checker *checker) {
    checker->quick.barrier_passed = tick(checker);
    for (unsigned rank = 0; checker->has_clocks && rank < checker->inspection->threads; rank++) {
        clock_join(&checker->acquired, checker->knowledge[rank].acquired);
        clock_clear(&checker->knowledge[rank].acquired);
    }
    checker->quick.has_finer_order = checker->acquired != NULL;
}

void order_sync_warp(thread *me, unsigned mask) {
    struct checker *checker = checker_of(me);
    const unsigned base = rank_of(me) & -ASYNCRT_CPU_WARP,
                   width = checker->inspection->threads - base;
    const unsigned present = width < ASYNCRT_CPU_WARP ? (1u << width) - 1 : ~0u;
    struct knowledge *warp = &checker->knowledge[base];
    word lanes[ASYNCRT_CPU_WARP], now = tick(checker);
    struct clock *acquired = NULL;
    for (unsigned lane = 0; lane < ASYNCRT_CPU_WARP; lane++) {
        lanes[lane] = mask >> lane & 1 ? now : 0;
        for (unsigned rest = lanes[lane] ? 0 : mask & present; rest; rest &= rest - 1)
            if (warp[__builtin_ctz(rest)].lanes[lane] > lanes[lane])
                lanes[lane] = warp[__builtin_ctz(rest)].lanes[lane];
    }
    for (unsigned rest = checker->has_clocks ? mask & present : 0; rest; rest &= rest - 1)
        clock_join(&acquired, warp[__builtin_ctz(rest)].acquired);
    for (unsigned rest = mask & present; rest; rest &= rest - 1) {
        thread *member = &checker->quick.threads[base + __builtin_ctz(rest)];
        member->stamp = now | member->rank;
        __builtin_memcpy(knowledge_of(member)->lanes, lanes, sizeof lanes);
        if (acquired) clock_join(&knowledge_of(member)->acquired, acquired);
    }
    clock_clear(&acquired);
    checker->quick.has_finer_order = true;
}

/* Adds all that the thread has done or knows of. */
static void hand_on(thread *me, struct clock **to) {
    struct checker *checker = checker_of(me);
    const struct knowledge *known = knowledge_of(me);
    const word block = checker->quick.block_began, barrier = checker->quick.barrier_passed,
               now = tick(checker);
    clock_join(to, checker->acquired);
    clock_join(to, known->acquired);
    if (barrier > block) clock_advance(to, block | WHOLE_BLOCK, barrier);
    const thread *warp = me - rank_of(me) % ASYNCRT_CPU_WARP;
    for (unsigned lane = 0; lane < ASYNCRT_CPU_WARP &&
                            warp + lane < checker->quick.threads + checker->inspection->threads;
         lane++)
        if (known->lanes[lane] > barrier)
            clock_advance(to, block | warp[lane].rank, known->lanes[lane]);
    clock_advance(to, block | me->rank, now);
    me->stamp = now | me->rank;
    checker->has_clocks = true;
}

void order_fence(thread *me, int is_block_only) {
    hand_on(me, is_block_only ? &knowledge_of(me)->block_fenced : &knowledge_of(me)->fenced);
}

static bool has_heard(const struct clock *clock, const struct news *news) {
    return !news->clock || clock_time(clock, news->key) == news->version;
}

static void release(thread *me, struct clock *clock, struct news *news) {
    if (!clock) return;
    if (has_heard(clock, news)) clock_clear(&news->clock);
    clock_join(&news->clock, clock);
    if (!news->key) news->key = NEWS + KEY_STEP * checker_of(me)->inspection->flag_count++;
    clock_advance(&news->clock, news->key, ++news->version);
}

static void acquire(thread *me, const struct news *news) {
    if (has_heard(knowledge_of(me)->acquired, news) || has_heard(checker_of(me)->acquired, news))
        return;
    clock_join(&knowledge_of(me)->acquired, news->clock);
    checker_of(me)->has_clocks = true;
    me->checker->has_finer_order = true;
}

/* Even with no fence, a thread that has seen a flag's value comes after the writes to that flag. So
 * the last block to count itself in may reset the count. */
void order_observe(thread *me, const void *at, word version) {
    if (order_has_observed(me, at, version)) return;
    clock_advance(&knowledge_of(me)->acquired, OBSERVATION + KEY_STEP * (uintptr_t)at, version);
    checker_of(me)->has_clocks = true;
}

bool order_has_observed(const thread *me, const void *at, word version) {
    const uint64_t key = OBSERVATION + KEY_STEP * (uintptr_t)at;
    return clock_time(knowledge_of(me)->acquired, key) == version ||
           clock_time(checker_of(me)->acquired, key) == version;
}

/* Printing and hostcalls go through the channel too, and promise no order. */
static bool is_a_message(const struct access *access) {
    const struct asyncrt_channel *channel = checker_of(access->me)->inspection->host->channel;
    return (uintptr_t)access->at - (uintptr_t)channel < offsetof(struct asyncrt_channel, signals);
}

/* A grid's sync counts arrivals in one word, whose top bit changes with the last of them. Its
 * rounds are kept apart, or a block that is slow to leave one would learn what others did in the
 * next. */
static uint64_t key_of(const struct access *access, bool writes) {
    const struct asyncrt_cpu_grid_barrier *barrier = checker_of(access->me)->block->grid_barrier;
    bool is_barrier = barrier && access->at == (const unsigned char *)&barrier->arrived;
    return (uintptr_t)access->at + (is_barrier && barrier->arrived >> 31 == writes);
}

void order_access(const struct access *access) {
    struct checker *checker = checker_of(access->me);
    const struct knowledge *known = knowledge_of(access->me);
    const bool is_block_only = access->site.record & ASYNCRT_CPU_BLOCK_ONLY;
    struct table *flags =
        is_shared(access->region) ? &checker->meetings : &checker->inspection->flags;
    if (!checker->inspection->module->has_acquires || is_a_message(access)) return;
    if (access->site.how & ASYNCRT_CPU_RELEASES) order_fence(access->me, is_block_only);

    struct flag *flag = table_find(flags, key_of(access, false));
    if (flag && (access->site.how & ASYNCRT_CPU_OBSERVES || !(access->site.how & ASYNCRT_CPU_WRITES))) {
        acquire(access->me, &flag->for_all);
        if (flag->block == checker->quick.block_began) acquire(access->me, &flag->for_block);
    }
    if (!(access->site.how & ASYNCRT_CPU_WRITES) || !(known->fenced || known->block_fenced)) return;
    flag = table_add(flags, key_of(access, true));
    if (is_block_only || known->block_fenced) {
        if (flag->block != checker->quick.block_began) clock_clear(&flag->for_block.clock);
        flag->block = checker->quick.block_began;
        release(access->me, known->block_fenced, &flag->for_block);
    }
    release(access->me, known->fenced, is_block_only ? &flag->for_block : &flag->for_all);
}

void order_arrive(thread *me, word meeting) {
    struct clock *own = NULL;
    hand_on(me, &own);
    release(me, own, &((struct flag *)table_add(&checker_of(me)->meetings, meeting))->for_all);
    clock_clear(&own);
}

void order_depart(thread *me, word meeting) {
    const struct flag *flag = table_find(&checker_of(me)->meetings, meeting);
    if (flag) acquire(me, &flag->for_all);
}

static void forget_flag(void *entry) {
    clock_clear(&((struct flag *)entry)->for_all.clock);
    clock_clear(&((struct flag *)entry)->for_block.clock);
}

/* Stamps need no clearing, since a later block's are greater. */
void order_end_block(struct checker *checker) {
    for (unsigned rank = 0; checker->has_clocks && rank < checker->inspection->threads; rank++) {
        clock_clear(&checker->knowledge[rank].acquired);
        clock_clear(&checker->knowledge[rank].fenced);
        clock_clear(&checker->knowledge[rank].block_fenced);
    }
    clock_clear(&checker->acquired);
    table_clear(&checker->meetings, forget_flag);
    checker->has_clocks = false;
    checker->quick.has_finer_order = false;
}

void order_end(struct inspection *inspection) { table_clear(&inspection->flags, forget_flag); }
