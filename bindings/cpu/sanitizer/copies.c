/* Asynchronous copies. Each is made at once, but its write comes before nothing until it is
 * awaited. */
#include <stdlib.h>

#include "state.h"

struct copy {
    struct access write;
    word in_flight, stamp; /* its record, and its thread's stamp as it began */
    word until;            /* its group, or the meeting that it was entrusted to */
};

static bool is_bulk(const struct copy *copy) { return copy->write.site.how & ASYNCRT_CPU_BULK; }

void copies_issue(const struct access *access, word record) {
    struct knowledge *known = knowledge_of(access->me);
    struct copy *copy = array_append(&known->copies, sizeof *copy);
    *copy = (struct copy){*access, record, stamp_of(access->me), 0};
    copy->until = known->groups[is_bulk(copy)];
    checker_of(access->me)->has_copies = true;
}

void copies_commit(thread *me, int bulk) { knowledge_of(me)->groups[bulk]++; }

void copies_await(thread *me, int bulk, unsigned groups_left) {
    struct knowledge *known = knowledge_of(me);
    struct copy *all = known->copies.items;
    size_t kept = 0;
    for (size_t each = 0; each < known->copies.count; each++) {
        const struct copy *copy = &all[each];
        if (is_bulk(copy) != bulk || copy->until + groups_left >= known->groups[bulk])
            all[kept++] = *copy;
        else races_land(&copy->write, copy->in_flight, stamp_of(me) | copy->write.site.record);
    }
    known->copies.count = kept;
}

/* Of bulk copies, those into shared memory. The others belong to groups. */
void copies_entrust(thread *me, int bulk, word meeting) {
    struct knowledge *known = knowledge_of(me);
    struct copy *all = known->copies.items;
    size_t kept = 0;
    for (size_t each = 0; each < known->copies.count; each++) {
        if (is_bulk(&all[each]) != bulk || !is_shared(all[each].write.region)) {
            all[kept++] = all[each];
            continue;
        }
        struct copy *copy = array_append(&checker_of(me)->entrusted_copies, sizeof *copy);
        *copy = all[each];
        copy->until = meeting;
    }
    known->copies.count = kept;
    order_arrive(me, meeting);
}

/* Whoever departs has learnt of the stamps with which the copies began. */
void copies_depart(thread *me, word meeting) {
    struct array *entrusted = &checker_of(me)->entrusted_copies;
    struct copy *all = entrusted->items;
    size_t kept = 0;
    for (size_t each = 0; each < entrusted->count; each++) {
        const struct copy *copy = &all[each];
        if (copy->until != meeting) all[kept++] = *copy;
        else races_land(&copy->write, copy->in_flight, copy->stamp | copy->write.site.record);
    }
    entrusted->count = kept;
    order_depart(me, meeting);
}

static void forget(struct array *copies) {
    free(copies->items);
    *copies = (struct array){0};
}

void copies_end_block(struct checker *checker) {
    for (unsigned rank = 0; checker->has_copies && rank < checker->inspection->threads; rank++)
        forget(&checker->knowledge[rank].copies);
    forget(&checker->entrusted_copies);
    checker->has_copies = false;
}
