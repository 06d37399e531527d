#include "containers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LEAST_MAPPED = 64 << 10, LEAST_HUGE = 32 << 20 };

static void *or_abort(void *memory) {
    if (memory && memory != MAP_FAILED) return memory;
    fputs("asyncrt: the sanitizer ran out of memory\n", stderr);
    abort();
}

void *zeros_take(size_t bytes) {
    if (bytes < LEAST_MAPPED) return or_abort(calloc(1, bytes + !bytes));
    void *zeros = or_abort(mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    /* On an AMD EPYC, first touching 160 MiB takes 15 ms in huge pages and 145 ms in small ones. */
    if (bytes >= LEAST_HUGE) madvise(zeros, bytes, MADV_HUGEPAGE);
    return zeros;
}

void zeros_give_back(void *zeros, size_t bytes) {
    if (bytes < LEAST_MAPPED) free(zeros);
    else munmap(zeros, bytes);
}

void *array_append(struct array *array, size_t item_bytes) {
    if (array->count == array->room) {
        array->room = 2 * array->room + 8;
        array->items = or_abort(reallocarray(array->items, array->room, item_bytes));
    }
    return memset((char *)array->items + array->count++ * item_bytes, 0, item_bytes);
}

static uint64_t *entry_at(const struct table *table, size_t index) {
    return (uint64_t *)((char *)table->slots.items + index * table->entry_bytes);
}

/* The key's entry, or else the empty one where it belongs. */
static uint64_t *probe(const struct table *table, uint64_t key) {
    for (size_t at = key * 0x9e3779b97f4a7c15 >> 24;; at++) {
        uint64_t *entry = entry_at(table, at & (table->slots.room - 1));
        if (!*entry || *entry == key) return entry;
    }
}

void *table_find(const struct table *table, uint64_t key) {
    uint64_t *entry = table->slots.count ? probe(table, key) : NULL;
    return entry && *entry ? entry : NULL;
}

static void grow(struct table *table) {
    struct table old = *table;
    table->slots.room = old.slots.room ? 2 * old.slots.room : 16;
    table->slots.items = or_abort(calloc(table->slots.room, table->entry_bytes));
    for (size_t at = 0; at < old.slots.room; at++) {
        const uint64_t *entry = entry_at(&old, at);
        if (*entry) memcpy(probe(table, *entry), entry, table->entry_bytes);
    }
    free(old.slots.items);
}

void *table_add(struct table *table, uint64_t key) {
    if (2 * table->slots.count >= table->slots.room) grow(table);
    uint64_t *entry = probe(table, key);
    table->slots.count += !*entry;
    *entry = key;
    return entry;
}

void table_clear(struct table *table, void (*forget)(void *entry)) {
    for (size_t at = 0; forget && at < table->slots.room; at++)
        if (*entry_at(table, at)) forget(entry_at(table, at));
    free(table->slots.items);
    table->slots = (struct array){0};
}
