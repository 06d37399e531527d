/* Every check of an access. A module makes the commonest by itself: see ptx/sanitizer/accesses.h.
 */
#include <string.h>

#include "state.h"

static int refuse(const struct access *access, unsigned kind) {
    struct inspection *inspection = checker_of(access->me)->inspection;
    if (report_access(access, kind)) post_finding(inspection);
    inspection->is_ending = true;
    return 0;
}

/* Finds the region. A local array has none that lasts, so it is described in `local`. */
static int locate(struct access *access, word tag, region *local) {
    struct checker *checker = checker_of(access->me);
    const struct asyncrt_cpu_block *block = checker->block;
    const region *found = &checker->quick.regions[tag & checker->quick.region_mask];
    bool is_tagged =
        found->tag && found->tag == (found->space == ASYNCRT_CPU_LOCAL ? (uint32_t)tag : tag);
    if (is_tagged && found->space == ASYNCRT_CPU_LOCAL) {
        *local = *found;
        local->start = block->stacks + (tag >> 32);
        found = local;
    } else if (!is_tagged &&
               (uintptr_t)access->at - (uintptr_t)block->stacks < block->stacks_bytes) {
        *local = (region){0, block->stacks, block->stacks_bytes, .is_writable = true,
                          .space = ASYNCRT_CPU_LOCAL};
        found = local;
    } else if (!is_tagged && !(found = region_at(checker, access->at, access->size))) {
        bool is_in_window =
            (uintptr_t)access->at - (uintptr_t)block->shared_window < ASYNCRT_CPU_SHARED_WINDOW;
        access->region = is_in_window ? &checker->shared : NULL;
        return refuse(access, OUT_OF_BOUNDS);
    }
    access->region = found;
    uint64_t offset = (uintptr_t)access->at - (uintptr_t)found->start;
    /* A region with no tag ends where nothing else does, so only its marks can tell. */
    if (found->tag
            ? !holds(found, access->at, access->size)
            : found->marks && memchr(found->marks + offset, ASYNCRT_CPU_OUTSIDE, access->size))
        return refuse(access, OUT_OF_BOUNDS);
    if ((uintptr_t)access->at & (access->site.alignment - 1)) return refuse(access, MISALIGNED);
    if (access->site.how & ASYNCRT_CPU_WRITES && !found->is_writable)
        return refuse(access, READ_ONLY);
    return 1;
}

int check_reach(thread *me, const unsigned char *at, word tag, site site, unsigned size) {
    region local;
    return locate(&(struct access){me, NULL, at, size, site, NULL}, tag, &local);
}

/* The library's own flags are in no such memory. It must finish what it has begun there. */
static bool may_wait_for_another_thread(const struct access *access) {
    const void *grid_barrier = checker_of(access->me)->block->grid_barrier;
    bool is_grid_barrier =
        (uintptr_t)access->at - (uintptr_t)grid_barrier < sizeof(struct asyncrt_cpu_grid_barrier);
    return access->site.how & ASYNCRT_CPU_STRONG &&
           (access->region->tag || is_shared(access->region) || is_grid_barrier);
}

int check_access(thread *me, const unsigned char *at, word tag, site site, unsigned size,
                 const void *value) {
    const struct inspection *inspection = checker_of(me)->inspection;
    struct access access = {me, NULL, at, size, site, value};
    region local;
    if (!locate(&access, tag, &local)) return 0;
    if (inspection->is_ending && may_wait_for_another_thread(&access)) return 0;

    bool is_recorded = access.region->history && !(site.how & ASYNCRT_CPU_UNRECORDED);
    if (is_recorded && inspection->has_time && may_report(inspection, RACE)) {
        word record = races_check(&access);
        if (record & ASYNCRT_CPU_IN_FLIGHT) copies_issue(&access, record);
    }
    if (site.how & ASYNCRT_CPU_STRONG) order_access(&access);

    struct asyncrt_cpu_shade *shades = me->checker->shades, old[ASYNCRT_CPU_MOST_SHADES];
    if (!(site.how & ASYNCRT_CPU_READS)) return taints_store(&access), 1;
    taints_load(&access);
    if (!(site.how & ASYNCRT_CPU_WRITES)) return 1;
    memcpy(old, shades, sizeof old);
    for (unsigned each = 0; each < size / site.element && !(site.how & ASYNCRT_CPU_REPLACES);
         each++)
        if (old[each].taint)
            taints_use(me, old[each].taint, place_of(site), ASYNCRT_CPU_USED_AS_DATA);
    memset(shades, 0, sizeof old);
    taints_store(&access);
    memcpy(shades, old, sizeof old);
    return 1;
}
