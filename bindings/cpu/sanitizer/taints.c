/* Carries shades between registers and memory, and reports the use of a tainted value.
 *
 * From the top, a taint has the low bits of the address that was read, the load's place, and the
 * size of its elements. */
#include <string.h>

#include "state.h"

enum { ELEMENT_SHIFT = 9, PLACE_SHIFT = 12, ADDRESS_SHIFT = 30 };
enum { MOST_PADDING = 64 }; /* bytes, after a struct's member */

/* It counts only while the bytes are as they were, since not every store is seen. */
struct local_shade {
    uint64_t address, bits;
    struct asyncrt_cpu_shade shade;
    unsigned size;
};
const size_t LOCAL_SHADE_BYTES = sizeof(struct local_shade);

static uint64_t bits_at(const unsigned char *at, unsigned size) {
    uint64_t bits = 0;
    memcpy(&bits, at, size < sizeof bits ? size : sizeof bits);
    return bits;
}

static word *shared_taint(const struct access *access, const unsigned char *at) {
    const struct checker *checker = checker_of(access->me);
    return &checker->shared_taints[(at - checker->shared.start) / 4];
}

static word fresh_taint(const struct access *access, const unsigned char *at) {
    const region *region = access->region;
    uint64_t offset = access->at - region->start,
             before = offset < MOST_PADDING ? offset : MOST_PADDING;
    bool follows_a_member =
        memchr(region->marks + offset - before, ASYNCRT_CPU_WRITTEN, before + access->size);
    word place =
        place_of(access->site) >> (ADDRESS_SHIFT - PLACE_SHIFT) ? 0 : place_of(access->site);
    word element = __builtin_ctz(access->site.element | 32) + 1;
    return (word)(uintptr_t)at << ADDRESS_SHIFT | place << PLACE_SHIFT | element << ELEMENT_SHIFT |
           follows_a_member * ASYNCRT_CPU_MAY_BE_PADDING;
}

/* An element that is wider than a taint can describe is sound if any of it is. */
static word taint_at(const struct access *access, const unsigned char *at, unsigned size) {
    const unsigned char *marks = access->region->marks + (at - access->region->start);
    unsigned sound = size < 8 ? ASYNCRT_CPU_SOUND_BYTES & -(1u << size) : 0, first = size;
    for (unsigned each = size; each--;) {
        if (marks[each] != ASYNCRT_CPU_WRITTEN) first = each;
        else sound |= size > 8 ? ASYNCRT_CPU_SOUND_BYTES : 1u << each;
    }
    if (sound == ASYNCRT_CPU_SOUND_BYTES) return 0;
    return sound | (marks[first] == ASYNCRT_CPU_TAINTED ? *shared_taint(access, at + first)
                                                        : fresh_taint(access, at));
}

void taints_load(const struct access *access) {
    struct checker *checker = checker_of(access->me);
    struct asyncrt_cpu_shade *shade = checker->quick.shades;
    const unsigned size = access->site.element;
    for (const unsigned char *at = access->at, *end = at + access->size; at < end;
         at += size, shade++) {
        *shade = (struct asyncrt_cpu_shade){0};
        if (access->region->marks) {
            shade->taint = taint_at(access, at, end - at < size ? end - at : size);
        } else if (access->region->space == ASYNCRT_CPU_LOCAL) {
            const struct local_shade *kept = table_find(&checker->locals, (uintptr_t)at);
            if (kept && kept->size == size && kept->bits == bits_at(at, size)) *shade = kept->shade;
        }
    }
}

static void store_local(const struct access *access) {
    struct checker *checker = checker_of(access->me);
    const struct asyncrt_cpu_shade *shade = checker->quick.shades;
    const unsigned size = access->site.element;
    for (unsigned offset = 0; access->value && offset < access->size; offset += size, shade++) {
        uintptr_t address = (uintptr_t)access->at + offset;
        struct local_shade *kept = shade->taint || shade->tag
                                       ? table_add(&checker->locals, address)
                                       : table_find(&checker->locals, address);
        checker->quick.has_local_shades |= kept != NULL;
        if (kept)
            *kept =
                (struct local_shade){address, bits_at(access->value + offset, size), *shade, size};
    }
}

static bool is_tainted(const struct access *access, unsigned offset) {
    word taint = access->me->checker->shades[offset / access->site.element].taint;
    return taint && !(taint >> offset % access->site.element % 8 & 1);
}

/* A struct is copied with its padding, and a vector with its spare lanes. Those stay unwritten. */
static void check_result(const struct access *access) {
    word first = 0;
    bool is_all_tainted = true;
    const bool has_padding = access->region->elements == ASYNCRT_STRUCTS || access->size < 8;
    for (unsigned offset = 0; offset < access->size; offset++) {
        word taint = is_tainted(access, offset)
                         ? access->me->checker->shades[offset / access->site.element].taint
                         : 0;
        is_all_tainted &= taint && !(has_padding && taint & ASYNCRT_CPU_MAY_BE_PADDING);
        first = first ? first : taint;
    }
    if (first && (is_all_tainted || access->region->elements == ASYNCRT_NUMBERS))
        taints_use(access->me, first, place_of(access->site), ASYNCRT_CPU_USED_AS_DATA);
}

void taints_store(const struct access *access) {
    const region *region = access->region;
    const struct asyncrt_cpu_shade *shades = access->me->checker->shades;
    if (region->space == ASYNCRT_CPU_LOCAL) return store_local(access);
    unsigned char *marks = region->marks ? region->marks + (access->at - region->start) : NULL;
    word any = 0;
    for (unsigned each = 0; each * access->site.element < access->size; each++)
        any |= shades[each].taint;
    if (marks) memset(marks, ASYNCRT_CPU_WRITTEN, access->size);
    if (!any) return;
    if (!is_shared(region)) check_result(access);
    for (unsigned offset = 0; marks && offset < access->size; offset++) {
        if (!is_tainted(access, offset)) continue;
        marks[offset] = is_shared(region) ? ASYNCRT_CPU_TAINTED : ASYNCRT_CPU_UNWRITTEN;
        if (is_shared(region))
            *shared_taint(access, access->at + offset) =
                shades[offset / access->site.element].taint & ~(word)ASYNCRT_CPU_SOUND_BYTES;
    }
}

/* Makes the load's address whole again, if it was in one of the launch's own regions. */
static void find_source(const struct checker *checker, struct access *load, word taint) {
    const region *regions = checker->quick.regions;
    for (const region *each = regions + checker->inspection->region_count; each-- > regions;) {
        uint64_t offset =
            ((taint >> ADDRESS_SHIFT) - (uintptr_t)each->start) << ADDRESS_SHIFT >> ADDRESS_SHIFT;
        if (each->marks && offset < each->size)
            load->region = each, load->at = each->start + offset;
    }
}

int taints_use(thread *me, word taint, unsigned place, unsigned how) {
    struct checker *checker = checker_of(me);
    struct inspection *inspection = checker->inspection;
    if (may_report(inspection, UNWRITTEN)) {
        unsigned loaded_at = (taint & ((1u << ADDRESS_SHIFT) - 1)) >> PLACE_SHIFT;
        unsigned element = 1 << ((taint >> ELEMENT_SHIFT & 7) - 1);
        struct access load = {
            me, .site = {loaded_at << ASYNCRT_CPU_FLAG_BITS, ASYNCRT_CPU_READS, element, 1}};
        find_source(checker, &load, taint);
        report_access(&load, UNWRITTEN)->other = (struct party){.place = place, .how = how};
        post_finding(inspection);
    }
    /* A loop with such a bound might never end. */
    inspection->is_ending |= how != ASYNCRT_CPU_USED_AS_DATA;
    return how == ASYNCRT_CPU_USED_AS_DATA;
}
