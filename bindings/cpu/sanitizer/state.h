/* What the sanitizer's files share. */
#ifndef ASYNCRT_CPU_SANITIZER_STATE_H
#define ASYNCRT_CPU_SANITIZER_STATE_H

#include <semaphore.h>

#include "../../../asyncrt/_backends/cpu/include/cpu/sanitizer_abi.h"
#include "clocks.h"
#include "containers.h"
#include "sanitizer.h"

#pragma GCC visibility push(hidden)

typedef asyncrt_cpu_word word;
typedef struct asyncrt_cpu_thread thread;
typedef struct asyncrt_cpu_region region;
typedef struct asyncrt_cpu_site site;

/* The gravest last. asyncrt/_messages/findings.py has the same list, and reads the struct. */
enum {
    NOTHING,
    UNWRITTEN,
    RACE,
    BARRIER_SKIPPED,
    BARRIERS_DIFFER,
    MASK_WITHOUT_CALLER,
    WARP_DEADLOCK,
    OUT_OF_BOUNDS,
    READ_ONLY,
    MISALIGNED
};

struct party {
    uint32_t place, how; /* of an access, or of a use */
    struct asyncrt_cpu_index block, thread;
};

/* A variable's name follows it. */
struct finding {
    uint32_t kind, space;
    int32_t buffer; /* its index among the launch's, or -1 */
    uint32_t element;
    uint64_t address, start, size; /* the last two are the region's; or `address` is a mask */
    struct party own, other;
};

/* The kinds of record that a history has. Those of plain accesses come first. */
enum {
    WRITE,
    READ,
    SECOND_READ,
    ECHOES,
    STRONG_WRITE,
    SECOND_STRONG_WRITE,
    STRONG_READ,
    SECOND_STRONG_READ,
    VERSION, /* no record, but a count of the strong writes */
    KINDS
};

struct history {
    struct asyncrt_cpu_history quick;
    uint64_t size, cells; /* of which there are none before the first access */
    bool has_strong;
};

struct inspection {
    struct asyncrt_host *host;
    const struct asyncrt_cpu_module *module;
    const struct asyncrt_launch *launch;
    unsigned lane, threads, rank_shift, time_shift, block_shift;
    bool has_time; /* the records' bits have not run out, so races can be told */
    unsigned is_ending, late_blocks;
    struct finding finding;
    const char *variable;
    /* regions.c */
    const struct asyncrt_region *buffers;
    region *regions;
    unsigned region_count, region_room;
    struct array histories; /* of pointers */
    struct table strays;    /* regions for memory that the launch does not name */
    /* races.c and order.c */
    struct array echoes;
    struct table flags;
    uint64_t flag_count;
    /* A cooperative launch's workers take turns. */
    struct turn {
        sem_t come;
        bool is_over;
    } *turns;
    unsigned workers;
    atomic_uint entered;
};

/* What a thread knows, and what it has left undone. */
struct knowledge {
    word lanes[ASYNCRT_CPU_WARP];        /* from __syncwarp: a stamp for each */
    struct clock *acquired;              /* since the last barrier */
    struct clock *fenced, *block_fenced; /* what its next strong write hands on */
    struct array copies;
    unsigned groups[2]; /* committed so far: ordinary ones, and bulk ones */
};

struct checker {
    struct asyncrt_cpu_checker quick;
    struct inspection *inspection;
    struct asyncrt_cpu_block *block;
    unsigned turn;
    word now; /* as a stamp */
    struct knowledge *knowledge;
    struct clock *acquired; /* by any of the block's threads, before the last barrier */
    bool has_clocks, has_copies;
    unsigned first_at_barrier;
    struct table meetings; /* and flags in shared memory */
    struct array entrusted_copies;
    struct table locals;
    const region *last_found;
    /* All of the block's shared memory, with the taint of every four bytes that are tainted. */
    region shared;
    struct history shared_history;
    word *shared_taints;
};

static inline struct checker *checker_of(const thread *me) { return (struct checker *)me->checker; }
static inline unsigned rank_of(const thread *me) { return me - me->checker->threads; }
static inline struct knowledge *knowledge_of(const thread *me) {
    return &checker_of(me)->knowledge[rank_of(me)];
}
static inline word stamp_of(const thread *me) { return asyncrt_cpu_stamp(me->checker, me); }
static inline unsigned place_of(site site) { return site.record >> ASYNCRT_CPU_FLAG_BITS; }
static inline bool is_shared(const region *region) {
    return region->space == ASYNCRT_CPU_SHARED || region->space == ASYNCRT_CPU_DYNAMIC_SHARED;
}
static inline bool holds(const region *region, const unsigned char *at, unsigned size) {
    uint64_t offset = (uintptr_t)at - (uintptr_t)region->start;
    return offset < region->size && region->size - offset >= size;
}

/* One access that is in bounds. */
struct access {
    thread *me;
    const region *region;
    const unsigned char *at;
    unsigned size;
    site site;
    const unsigned char *value;
};

/* findings.c. The first two return NULL if the launch has a finding that stands. Otherwise the
 * caller fills in the rest, and posts it. */
struct finding *report(thread *me, unsigned kind, unsigned place);
struct finding *report_access(const struct access *access, unsigned kind);
struct party party_of_record(const struct inspection *inspection, word record);
bool may_report(const struct inspection *inspection, unsigned kind);
void post_finding(const struct inspection *inspection);

/* regions.c */
void regions_begin(struct inspection *inspection, const void *arguments);
void regions_end(struct inspection *inspection);
void regions_enter(struct checker *checker);
void regions_leave(struct checker *checker);
const region *region_at(struct checker *checker, const unsigned char *at,
                        unsigned size); /* or NULL */

/* marks.c */
unsigned char *marks_of(const void *at); /* or NULL */
bool marks_lie_at(const void *at);

/* accesses.c */
int check_access(thread *me, const unsigned char *at, word tag, site site, unsigned size,
                 const void *value);
int check_reach(thread *me, const unsigned char *at, word tag, site site, unsigned size);

/* taints.c. The first two pass shades between the checker and memory. */
void taints_load(const struct access *access);
void taints_store(const struct access *access);
int taints_use(thread *me, word taint, unsigned place, unsigned how);
extern const size_t LOCAL_SHADE_BYTES;

/* races.c */
void history_begin(struct history *history, const unsigned char *start, uint64_t size,
                   bool is_shared);
void history_end(struct history *history);
word races_check(const struct access *access); /* returns the record that it left */
void races_land(const struct access *copy, word in_flight, word landed);

/* order.c */
bool is_before(thread *me, const struct history *history, word record);
void order_access(const struct access *access);
void order_observe(thread *me, const void *at, word version);
bool order_has_observed(const thread *me, const void *at, word version);
void order_pass_barrier(struct checker *checker);
void order_sync_warp(thread *me, unsigned mask);
void order_fence(thread *me, int is_block_only);
void order_arrive(thread *me, word meeting);
void order_depart(thread *me, word meeting);
void order_end_block(struct checker *checker);
void order_end(struct inspection *inspection);
extern const size_t FLAG_BYTES;

/* copies.c */
void copies_issue(const struct access *access, word record);
void copies_commit(thread *me, int bulk);
void copies_await(thread *me, int bulk, unsigned groups_left);
void copies_entrust(thread *me, int bulk, word meeting);
void copies_depart(thread *me, word meeting);
void copies_end_block(struct checker *checker);

/* barriers.c */
void barriers_reach(thread *me, unsigned place);
void barriers_pass(thread *me, unsigned place, word barrier);
void barriers_refuse_mask(thread *me, unsigned mask);

#pragma GCC visibility pop

#endif
