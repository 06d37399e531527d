/* Compares an access with those that its bytes remember. A history has one cell for each access of
 * the smallest size that it has seen. */
#include <limits.h>
#include <string.h>

#include "state.h"

enum { WIDEST_CELL = 16 };

/* An earlier store of the value that a cell holds. The links are indices, plus 1. */
struct echo {
    word record, next;
};

struct cell {
    const struct access *access;
    struct history *history;
    uint64_t index;
    word record;
};

void history_begin(struct history *history, const unsigned char *start, uint64_t size,
                   bool is_shared) {
    unsigned lead = (uintptr_t)start % WIDEST_CELL;
    *history = (struct history){
        {.start = start - lead, .own = is_shared ? 0 : -1ull, .least_bytes = UINT_MAX},
        .size = (lead + size + WIDEST_CELL - 1) & -WIDEST_CELL};
}

void history_end(struct history *history) {
    zeros_give_back(history->quick.writes, KINDS * history->cells * sizeof(word));
}

static word *slot(const struct history *history, unsigned kind, uint64_t index) {
    return &history->quick.writes[kind * history->cells + index];
}

/* Pages that stay empty are left untouched. */
static void refine(struct history *history, unsigned shift) {
    struct history old = *history;
    history->quick.shift = shift;
    history->cells = history->size >> shift;
    history->quick.writes = zeros_take(KINDS * history->cells * sizeof(word));
    history->quick.reads = slot(history, READ, 0);
    history->quick.second_reads = slot(history, SECOND_READ, 0);
    for (unsigned kind = 0; old.cells && kind < (old.has_strong ? KINDS : STRONG_WRITE); kind++)
        for (uint64_t index = 0; index < old.cells; index++)
            for (unsigned part = 0;
                 *slot(&old, kind, index) && part < 1u << (old.quick.shift - shift); part++)
                *slot(history, kind, index << (old.quick.shift - shift) | part) =
                    *slot(&old, kind, index);
    history_end(&old);
}

static word *at(const struct cell *cell, unsigned kind) {
    return slot(cell->history, kind, cell->index);
}

static const unsigned char *start_of(const struct cell *cell) {
    return cell->history->quick.start + (cell->index << cell->history->quick.shift);
}

static struct inspection *inspection_of(const struct cell *cell) {
    return checker_of(cell->access->me)->inspection;
}

static struct echo *echo_at(const struct cell *cell, word link) {
    return link ? (struct echo *)inspection_of(cell)->echoes.items + link - 1 : NULL;
}

static struct echo *first_echo(const struct cell *cell) {
    return *at(cell, WRITE) & ASYNCRT_CPU_ECHOED ? echo_at(cell, *at(cell, ECHOES)) : NULL;
}

static bool follows(const struct cell *cell, word record) {
    return is_before(cell->access->me, cell->history, record);
}

static void report_race(const struct cell *cell, word record, unsigned kind) {
    struct finding *finding = report_access(cell->access, RACE);
    if (!finding) return;
    finding->address = (uintptr_t)start_of(cell);
    finding->other = party_of_record(inspection_of(cell), record);
    bool writes = kind == WRITE || kind == STRONG_WRITE || kind == SECOND_STRONG_WRITE;
    finding->other.how = (writes ? ASYNCRT_CPU_WRITES : ASYNCRT_CPU_READS) |
                         (record & ASYNCRT_CPU_IN_FLIGHT ? ASYNCRT_CPU_ASYNCHRONOUS : 0);
    post_finding(inspection_of(cell));
}

/* Whether two strong accesses, in no order, are as they should be. Volatile ones are meant for
 * flags: data needs order all the same. The library's own is in memory that has no tag. */
static bool may_meet(const struct cell *cell, word record, bool is_write) {
    const word own = cell->record, block_bits = -1ull << inspection_of(cell)->block_shift;
    bool one_reads = !is_write || !(cell->access->site.how & ASYNCRT_CPU_WRITES);
    if (own & record & ASYNCRT_CPU_VOLATILE && one_reads && cell->access->region->tag) return false;
    return !((own | record) & ASYNCRT_CPU_BLOCK_ONLY && (own ^ record) & block_bits);
}

static void compare_pair(const struct cell *cell, unsigned first) {
    bool are_strong = cell->access->site.how & ASYNCRT_CPU_STRONG && first >= STRONG_WRITE;
    for (unsigned kind = first; kind < first + 2; kind++) {
        word record = *at(cell, kind);
        if (record && !(are_strong && may_meet(cell, record, first == STRONG_WRITE)) &&
            !follows(cell, record))
            report_race(cell, record, kind);
    }
}

static void remember(const struct cell *cell, unsigned kind) {
    word *first = at(cell, kind), *second = at(cell, kind + 1);
    if (follows(cell, *first)) {
        *first = cell->record;
    } else if (follows(cell, *second) ||
               asyncrt_cpu_is_farther(cell->access->me->checker, *first, *second, cell->record)) {
        *second = cell->record;
        cell->history->quick.has_second_reads |= kind == READ;
    }
}

/* It is enough to follow any one of the stores of a value. */
static void compare_read(const struct cell *cell) {
    if (follows(cell, *at(cell, WRITE))) return;
    for (const struct echo *each = first_echo(cell); each; each = echo_at(cell, each->next))
        if (follows(cell, each->record)) return;
    report_race(cell, *at(cell, WRITE), WRITE);
}

static void compare_write(const struct cell *cell) {
    if (!follows(cell, *at(cell, WRITE))) report_race(cell, *at(cell, WRITE), WRITE);
    for (const struct echo *each = first_echo(cell); each; each = echo_at(cell, each->next))
        if (!follows(cell, each->record)) return report_race(cell, each->record, WRITE);
    compare_pair(cell, READ);
}

/* True if the store only repeats what another thread stored, and may have come before that. */
static bool echo(const struct cell *cell) {
    const struct asyncrt_cpu_checker *checker = cell->access->me->checker;
    word *write = at(cell, WRITE), *echoes = at(cell, ECHOES);
    bool is_echoed = *write & ASYNCRT_CPU_ECHOED;
    if ((*write | cell->record) & ASYNCRT_CPU_DEPENDENT) return false;
    /* In shared memory a barrier is after them all. */
    if ((!is_echoed || (!cell->history->quick.own && *write < checker->barrier_passed)) &&
        follows(cell, *write))
        return false;
    if (!asyncrt_cpu_is_own(checker, *write, cell->record)) {
        struct array *all = &inspection_of(cell)->echoes;
        *(struct echo *)array_append(all, sizeof(struct echo)) =
            (struct echo){*write, is_echoed ? *echoes : 0};
        *echoes = all->count;
    }
    *write = cell->record | ASYNCRT_CPU_ECHOED;
    return true;
}

static void check_cell(const struct cell *cell, bool changes_nothing) {
    const unsigned how = cell->access->site.how;
    const bool writes = how & ASYNCRT_CPU_WRITES;
    if (cell->history->has_strong) {
        if (how & ASYNCRT_CPU_STRONG ||
            !order_has_observed(cell->access->me, start_of(cell), *at(cell, VERSION)))
            compare_pair(cell, STRONG_WRITE);
        if (writes) compare_pair(cell, STRONG_READ);
    }
    if (!writes) {
        compare_read(cell);
        remember(cell, how & ASYNCRT_CPU_STRONG ? STRONG_READ : READ);
    } else if (how & ASYNCRT_CPU_STRONG) {
        compare_write(cell);
        remember(cell, STRONG_WRITE);
        ++*at(cell, VERSION);
    } else if (!(changes_nothing && echo(cell))) {
        compare_write(cell);
        word *write = at(cell, WRITE);
        *write = asyncrt_cpu_flagged(cell->access->me->checker, cell->record, *write,
                                     *at(cell, READ), changes_nothing);
    }
    if (how & ASYNCRT_CPU_OBSERVES)
        order_observe(cell->access->me, start_of(cell), *at(cell, VERSION));
}

static struct cell first_cell(const struct access *access, word record) {
    struct history *history = (struct history *)access->region->history;
    return (struct cell){access, history,
                         (access->at - history->quick.start) >> history->quick.shift, record};
}

word races_check(const struct access *access) {
    struct history *history = (struct history *)access->region->history;
    const unsigned how = access->site.how,
                   fitting = __builtin_ctz((uintptr_t)access->at | access->size | WIDEST_CELL);
    if (!history->cells || fitting < history->quick.shift) refine(history, fitting);
    const unsigned width = 1 << history->quick.shift;
    history->has_strong |= how & ASYNCRT_CPU_STRONG;
    history->quick.least_bytes = history->has_strong ? UINT_MAX : width;

    word record = stamp_of(access->me) | access->site.record;
    /* The end of time, which no barrier comes after. */
    if (how & ASYNCRT_CPU_ASYNCHRONOUS)
        record |= (access->me->checker->stamp_bits & ~access->me->checker->thread_bits) |
                  ASYNCRT_CPU_IN_FLIGHT;
    struct cell cell = first_cell(access, record);
    for (unsigned offset = 0; offset < access->size; offset += width, cell.index++)
        check_cell(&cell,
                   access->value && !memcmp(access->at + offset, access->value + offset, width));
    history->quick.simple_bytes =
        history->has_strong || history->quick.has_second_reads ? 0 : width;
    return record;
}

static bool land(word *record, word in_flight, word landed) {
    const word kept = ASYNCRT_CPU_ECHOED | ASYNCRT_CPU_DEPENDENT;
    if ((*record & ~kept) != in_flight) return false;
    *record = landed | (*record & kept);
    return true;
}

void races_land(const struct access *copy, word in_flight, word landed) {
    struct cell cell = first_cell(copy, in_flight);
    for (uint64_t end = cell.index + (copy->size >> cell.history->quick.shift); cell.index < end;
         cell.index++) {
        land(at(&cell, WRITE), in_flight, landed);
        for (struct echo *each = first_echo(&cell); each; each = echo_at(&cell, each->next))
            land(&each->record, in_flight, landed);
    }
}
