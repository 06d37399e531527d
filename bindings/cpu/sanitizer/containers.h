/* The sanitizer's memory. It cannot go on without, so a shortage aborts, which fails the launch. */
#ifndef ASYNCRT_CPU_CONTAINERS_H
#define ASYNCRT_CPU_CONTAINERS_H

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* Zeros, of which only the pages that are touched take memory. */
void *zeros_take(size_t bytes);
void zeros_give_back(void *zeros, size_t bytes);

/* Items of one size, which every call is told. They move as it grows. */
struct array {
    void *items;
    size_t count, room;
};

void *array_append(struct array *array, size_t item_bytes); /* which is zeros */

/* A hash table whose entries begin with their key, which is never 0. */
struct table {
    struct array slots;
    size_t entry_bytes;
};

void *table_find(const struct table *table, uint64_t key); /* or NULL */
void *table_add(struct table *table, uint64_t key);        /* or finds */
void table_clear(struct table *table, void (*forget)(void *entry));

#pragma GCC visibility pop

#endif
