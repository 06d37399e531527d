/* The memory that a launch may use: its module's variables, its buffers, and what stored pointers
 * lead to. Regions that overlap share one history. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

enum { STRAY_BYTES = 2 << 20 }; /* every slab is a multiple of this, and aligned to it */

struct stray {
    uint64_t key;
    region *region;
};

static struct asyncrt_cpu_history *add_history(struct inspection *inspection,
                                               const unsigned char *start, uint64_t size) {
    struct history *history = zeros_take(sizeof *history);
    *(struct history **)array_append(&inspection->histories, sizeof history) = history;
    history_begin(history, start, size, false);
    return &history->quick;
}

static int by_start(const void *a, const void *b) {
    const region *first = *(region *const *)a, *second = *(region *const *)b;
    return (first->start > second->start) - (first->start < second->start);
}

static void add_histories(struct inspection *inspection) {
    const size_t bytes = inspection->region_count * sizeof(region *);
    region **global = zeros_take(bytes);
    size_t count = 0;
    for (region *each = inspection->regions; each < inspection->regions + inspection->region_count;
         each++)
        if (each->space == ASYNCRT_CPU_GLOBAL && each->size) global[count++] = each;
    qsort(global, count, sizeof *global, by_start);
    for (size_t first = 0, next; first < count; first = next) {
        const unsigned char *start = global[first]->start, *end = start + 1;
        bool is_writable = false;
        for (next = first; next < count && global[next]->start < end; next++) {
            if (global[next]->start + global[next]->size > end)
                end = global[next]->start + global[next]->size;
            is_writable |= global[next]->is_writable;
        }
        struct asyncrt_cpu_history *history =
            is_writable ? add_history(inspection, start, end - start) : NULL;
        while (first < next) global[first++]->history = history;
    }
    zeros_give_back(global, bytes);
}

static size_t padded(size_t bytes) { return (bytes + 15) & -16; }

void regions_begin(struct inspection *inspection, const void *arguments) {
    const struct asyncrt_cpu_module *module = inspection->module;
    const struct asyncrt_launch *launch = inspection->launch;
    const size_t skipped =
        padded(launch->argument_bytes) + padded(launch->tensor_maps * sizeof(uint16_t));
    inspection->buffers = (const void *)((const char *)arguments + skipped);
    inspection->region_count = 1 + module->variable_count + launch->regions;
    for (inspection->region_room = 1; inspection->region_room < inspection->region_count;)
        inspection->region_room *= 2;
    inspection->regions = zeros_take(inspection->region_room * sizeof(region));
    inspection->strays.entry_bytes = sizeof(struct stray);

    word index = 1;
    for (const struct asyncrt_cpu_variable *each = module->variables;
         index <= module->variable_count; each++, index++)
        if (each->kernel < 0 || each->kernel == module->kernel)
            inspection->regions[index] =
                (region){ASYNCRT_CPU_TAG(index),
                         each->start,
                         each->size,
                         .space = each->space,
                         .is_writable = each->space != ASYNCRT_CPU_CONSTANT,
                         .elements = ASYNCRT_STRUCTS};
    for (const struct asyncrt_region *each = inspection->buffers; index < inspection->region_count;
         each++, index++) {
        const unsigned char *start = (const unsigned char *)each->address;
        inspection->regions[index] = (region){ASYNCRT_CPU_TAG(index),
                                              start,
                                              each->size,
                                              marks_of(start),
                                              .is_writable = each->is_writable,
                                              .elements = each->elements};
    }
    add_histories(inspection);
}

static void forget_stray(void *entry) {
    zeros_give_back(((struct stray *)entry)->region, sizeof(region));
}

void regions_end(struct inspection *inspection) {
    struct history **histories = inspection->histories.items;
    for (size_t each = 0; each < inspection->histories.count; each++) {
        history_end(histories[each]);
        zeros_give_back(histories[each], sizeof(struct history));
    }
    free(histories);
    free(inspection->echoes.items);
    table_clear(&inspection->strays, forget_stray);
    zeros_give_back(inspection->regions, inspection->region_room * sizeof(region));
}

static size_t shared_taint_bytes(const struct checker *checker) {
    return (checker->shared.size / 4 + 1) * sizeof(word);
}

/* Shared memory is the worker's own, so each has a table of its own. */
void regions_enter(struct checker *checker) {
    const struct inspection *inspection = checker->inspection;
    const struct asyncrt_cpu_block *block = checker->block;
    const size_t size = inspection->module->dynamic_shared + block->shared_bytes;
    history_begin(&checker->shared_history, block->shared_window, size, true);
    /* An access has this region only in the part that cooperative groups keep, whose order is
     * theirs. */
    checker->shared = (region){0,
                               block->shared_window,
                               size,
                               zeros_take(size),
                               .is_writable = true,
                               .space = ASYNCRT_CPU_SHARED};
    memset(checker->shared.marks, ASYNCRT_CPU_WRITTEN, inspection->module->reserved_shared);
    checker->shared_taints = zeros_take(shared_taint_bytes(checker));

    region *regions = checker->quick.regions = zeros_take(inspection->region_room * sizeof(region));
    memcpy(regions, inspection->regions, inspection->region_count * sizeof(region));
    checker->quick.region_mask = inspection->region_room - 1;
    checker->last_found = regions;
    for (unsigned each = 0; each < inspection->launch->regions; each++) {
        uint32_t at = inspection->buffers[each].argument / sizeof(word);
        if (at < ASYNCRT_CPU_ARGUMENT_WORDS)
            checker->quick.argument_tags[at] =
                regions[1 + inspection->module->variable_count + each].tag;
    }
    for (region *each = regions; each < regions + inspection->region_count; each++) {
        if (!is_shared(each)) continue;
        if (each->space == ASYNCRT_CPU_DYNAMIC_SHARED) each->size = block->shared_bytes;
        each->marks = checker->shared.marks + (uintptr_t)each->start;
        each->start = block->shared_window + (uintptr_t)each->start;
        each->history = &checker->shared_history.quick;
    }
}

void regions_leave(struct checker *checker) {
    zeros_give_back(checker->quick.regions, checker->inspection->region_room * sizeof(region));
    zeros_give_back(checker->shared_taints, shared_taint_bytes(checker));
    zeros_give_back(checker->shared.marks, checker->shared.size);
    history_end(&checker->shared_history);
}

static region *add_stray(struct inspection *inspection, region like) {
    struct stray *stray = table_add(&inspection->strays, (uintptr_t)like.start);
    if (!stray->region) stray->region = zeros_take(sizeof like);
    like.is_writable = true;
    *stray->region = like;
    return stray->region;
}

/* A part of a slab. Or else a page of something that is not watched, such as `malloc`'s memory. */
static const region *stray_at(struct inspection *inspection, const unsigned char *at) {
    const uintptr_t page_bytes = getpagesize();
    unsigned char *part = (unsigned char *)((uintptr_t)at & -(uintptr_t)STRAY_BYTES), *marks;
    unsigned char *page = (unsigned char *)((uintptr_t)at & -page_bytes);
    for (int is_part = 0; is_part < 2; is_part++) {
        const struct stray *known =
            table_find(&inspection->strays, (uintptr_t)(is_part ? part : page));
        if (known && holds(known->region, at, 1)) return known->region;
    }
    if ((marks = marks_of(part))) {
        region of_slab = {.start = part, .size = STRAY_BYTES, .marks = marks};
        of_slab.history = add_history(inspection, part, STRAY_BYTES);
        return add_stray(inspection, of_slab);
    }
    bool is_mapped = page && !msync(page, page_bytes, MS_ASYNC);
    if (!is_mapped || marks_lie_at(at)) return NULL;
    return add_stray(inspection, (region){.start = page, .size = page_bytes});
}

const region *region_at(struct checker *checker, const unsigned char *at, unsigned size) {
    struct inspection *inspection = checker->inspection;
    const region *found = checker->last_found, *regions = checker->quick.regions;
    if (found->is_writable && holds(found, at, size)) return found;
    found = NULL;
    for (const region *each = regions; each < regions + inspection->region_count; each++)
        if (each->space != ASYNCRT_CPU_LOCAL && holds(each, at, size) &&
            !(found && found->is_writable))
            found = each;
    if (found) return checker->last_found = found;
    uint64_t in_window = (uintptr_t)at - (uintptr_t)checker->shared.start;
    if (in_window < ASYNCRT_CPU_SHARED_WINDOW)
        return in_window + size <= inspection->module->reserved_shared ? &checker->shared : NULL;
    return stray_at(inspection, at);
}
