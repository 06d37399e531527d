/* On a sanitized device, the second half of each slab has a mark for every byte of the first. */
#include <stdlib.h>

#include "cpu/declarations.h"
#include "state.h"

struct slab {
    uintptr_t start, size;
};

static struct array slabs;
static atomic_bool is_sanitized;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void asyncrt_cpu_add_slab(uint64_t address, uint64_t bytes) {
    pthread_mutex_lock(&lock);
    *(struct slab *)array_append(&slabs, sizeof(struct slab)) = (struct slab){address, bytes / 2};
    is_sanitized = true;
    pthread_mutex_unlock(&lock);
}

void asyncrt_cpu_remove_slab(uint64_t address) {
    pthread_mutex_lock(&lock);
    struct slab *all = slabs.items;
    for (size_t at = 0; at < slabs.count; at++)
        if (all[at].start == address) all[at] = all[--slabs.count];
    pthread_mutex_unlock(&lock);
}

/* The size of the slab that has the address in this half, or 0. */
static uintptr_t size_of_slab(const void *at, unsigned half) {
    uintptr_t size = 0;
    if (!is_sanitized) return 0;
    pthread_mutex_lock(&lock);
    const struct slab *all = slabs.items;
    for (size_t each = 0; each < slabs.count && !size; each++)
        if (((uintptr_t)at - all[each].start) / all[each].size == half) size = all[each].size;
    pthread_mutex_unlock(&lock);
    return size;
}

unsigned char *marks_of(const void *at) {
    uintptr_t size = size_of_slab(at, 0);
    return size ? (unsigned char *)at + size : NULL;
}

bool marks_lie_at(const void *at) { return size_of_slab(at, 1); }

/* Guards are copied and filled too, and stay outside. */
static unsigned char overwritten(unsigned char old, bool is_written) {
    return old == ASYNCRT_CPU_OUTSIDE ? old
           : is_written               ? ASYNCRT_CPU_WRITTEN
                                      : ASYNCRT_CPU_UNWRITTEN;
}

void marks_fill(uint64_t to, uint64_t bytes) {
    unsigned char *marks = marks_of((void *)to);
    for (uint64_t at = 0; marks && at < bytes; at++) marks[at] = overwritten(marks[at], true);
}

void marks_copy(uint64_t to, uint64_t from, uint64_t bytes) {
    unsigned char *marks = marks_of((void *)to), *source = marks_of((void *)from);
    if (!source) return marks_fill(to, bytes);
    for (uint64_t at = 0; marks && at < bytes; at++)
        marks[at] = overwritten(marks[at], source[at] != ASYNCRT_CPU_UNWRITTEN);
}
