#include "clocks.h"

#include "containers.h"

struct clock {
    uint64_t references;
    uint64_t prefix, bit; /* its keys agree above that bit. A leaf has none, and one key */
    union {
        uint64_t time;
        struct clock *sides[2];
    };
};

static struct clock *hold(struct clock *clock) {
    if (clock) clock->references++;
    return clock;
}

static void drop(struct clock *clock) {
    if (!clock || --clock->references) return;
    if (clock->bit) drop(clock->sides[0]), drop(clock->sides[1]);
    zeros_give_back(clock, sizeof *clock);
}

static struct clock *create(struct clock like) {
    struct clock *clock = zeros_take(sizeof *clock);
    *clock = like;
    return hold(clock);
}

static uint64_t above(uint64_t key, uint64_t bit) { return key & ~(2 * bit - 1); }

uint64_t clock_time(const struct clock *clock, uint64_t key) {
    while (clock && clock->bit) clock = clock->sides[!!(key & clock->bit)];
    return clock && clock->prefix == key ? clock->time : 0;
}

static int has_sides(const struct clock *clock, struct clock *const sides[2]) {
    return clock->sides[0] == sides[0] && clock->sides[1] == sides[1];
}

/* Of two equal branches the lower is kept, so that clocks come to share it and joins can skip it.
 */
static struct clock *joined(struct clock *a, struct clock *b) {
    if (!a || !b || a == b) return hold(a ? a : b);
    if (a->bit < b->bit || (a->bit == b->bit && (uintptr_t)a > (uintptr_t)b)) return joined(b, a);
    if (!a->bit && a->prefix == b->prefix) return hold(a->time < b->time ? b : a);
    if (!a->bit || above(b->prefix, a->bit) != a->prefix) {
        uint64_t bit = UINT64_C(1) << (63 - __builtin_clzll(a->prefix ^ b->prefix));
        struct clock *low = a->prefix & bit ? b : a, *high = low == a ? b : a;
        return create(
            (struct clock){0, above(a->prefix, bit), bit, .sides = {hold(low), hold(high)}});
    }
    struct clock *sides[2];
    for (int side = 0; side < 2; side++) {
        struct clock *within = !!(b->prefix & a->bit) == side ? b : NULL;
        sides[side] = joined(a->sides[side], a->bit == b->bit ? b->sides[side] : within);
    }
    struct clock *same = has_sides(a, sides)                       ? a
                         : a->bit == b->bit && has_sides(b, sides) ? b
                                                                   : NULL;
    if (!same) return create((struct clock){0, a->prefix, a->bit, .sides = {sides[0], sides[1]}});
    drop(sides[0]), drop(sides[1]);
    return hold(same);
}

void clock_join(struct clock **clock, struct clock *other) {
    struct clock *old = *clock;
    *clock = joined(old, other);
    drop(old);
}

void clock_advance(struct clock **clock, uint64_t key, uint64_t time) {
    if (clock_time(*clock, key) >= time) return;
    struct clock *leaf = create((struct clock){.prefix = key, .time = time});
    clock_join(clock, leaf);
    drop(leaf);
}

void clock_clear(struct clock **clock) {
    drop(*clock);
    *clock = NULL;
}
