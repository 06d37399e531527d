#include "throttle.h"

/* A lane that takes longer than this to drain is slow, and no quick lane is held for it. */
#define BRIEF (5 * MILLISECONDS)
#define SHORTEST_NAP (50 * MICROSECONDS)
#define LONGEST_NAP (8 * MILLISECONDS)
/* For the last work of a halted engine. It may have to wait for other processes' time slices. */
#define GRACE (250 * MILLISECONDS)

/* It guards the two lists and each throttle's own fields, and is dropped for every wait. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t pause_ended = PTHREAD_COND_INITIALIZER;
static struct asyncrt_throttle *throttles;
static struct asyncrt_pause *pauses; /* begun or being prepared: at most one for each context */

static void nap(uint64_t since) {
    uint64_t length = asyncrt_clamp((asyncrt_now() - since) / 16, SHORTEST_NAP, LONGEST_NAP);
    pthread_mutex_unlock(&lock);
    nanosleep(&(struct timespec){0, (long)length}, NULL);
    pthread_mutex_lock(&lock);
}

static bool has_pause(uint64_t context) {
    struct asyncrt_pause *pause = pauses;
    while (pause && pause->context != context) pause = pause->next;
    return pause;
}

/* Of any other engine, nothing says that its counters will move again. */
static bool is_running(struct asyncrt_throttle *throttle) {
    return throttle->attached && !LOAD(*throttle->faulted) && !LOAD(throttle->control->orders.halted);
}

static uint64_t completed(struct asyncrt_throttle *throttle, uint32_t index) {
    return LOAD(throttle->control->channel.counters[index].completed);
}

static bool is_busy(struct asyncrt_throttle *throttle, uint32_t index) {
    uint64_t dispatched = LOAD(throttle->lanes[index].dispatched);
    return dispatched && completed(throttle, index) < dispatched;
}

/* Each of these is applied to every lane of a context. True means "count this one". */
typedef bool visitor(struct asyncrt_throttle *throttle, uint32_t index);

static bool is_draining(struct asyncrt_throttle *throttle, uint32_t index) {
    return !LOAD(throttle->lanes[index].capacity) && is_busy(throttle, index) && is_running(throttle);
}

static bool hold(struct asyncrt_throttle *throttle, uint32_t index) {
    STORE(throttle->lanes[index].capacity, 0);
    return true;
}

static bool hold_if_slow(struct asyncrt_throttle *throttle, uint32_t index) {
    return throttle->lanes[index].allowance < throttle->full_capacity && hold(throttle, index);
}

static bool hold_if_busy(struct asyncrt_throttle *throttle, uint32_t index) {
    if (!is_busy(throttle, index)) return false;
    throttle->lanes[index].completed_when_held = completed(throttle, index);
    return hold(throttle, index);
}

static bool release_if_idle(struct asyncrt_throttle *throttle, uint32_t index) {
    struct asyncrt_throttled_lane *lane = &throttle->lanes[index];
    if (LOAD(lane->capacity) || is_busy(throttle, index)) return false;
    STORE(lane->capacity, lane->allowance);
    return true;
}

/* From now on it may queue only what it finished in BRIEF, so that it drains sooner next time. */
static bool mark_as_slow(struct asyncrt_throttle *throttle, uint32_t index) {
    struct asyncrt_throttled_lane *lane = &throttle->lanes[index];
    if (!is_draining(throttle, index)) return false;
    uint64_t finished = completed(throttle, index) - lane->completed_when_held;
    lane->allowance = (uint32_t)asyncrt_clamp(finished, 1, throttle->full_capacity - 1);
    return true;
}

static bool restore(struct asyncrt_throttle *throttle, uint32_t index) {
    struct asyncrt_throttled_lane *lane = &throttle->lanes[index];
    STORE(lane->capacity, lane->allowance = throttle->full_capacity);
    return true;
}

static uint32_t visit(uint64_t context, visitor *each) {
    uint32_t count = 0;
    for (struct asyncrt_throttle *throttle = throttles; throttle; throttle = throttle->next)
        for (uint32_t i = 0; i < ASYNCRT_LANES && throttle->context == context; i++)
            count += each(throttle, i);
    return count;
}

static void wake_dispatchers(uint64_t context) {
    for (struct asyncrt_throttle *throttle = throttles; throttle; throttle = throttle->next) {
        if (throttle->context != context) continue;
        INCREMENT(throttle->asked); /* after the capacities, and before the bell */
        asyncrt_ring_bell(&throttle->control->reports.bell);
    }
}

static bool all_have_answered(uint64_t context) {
    for (struct asyncrt_throttle *throttle = throttles; throttle; throttle = throttle->next)
        if (throttle->context == context && is_running(throttle) &&
            LOAD(throttle->answered) != LOAD(throttle->asked))
            return false;
    return true;
}

/* Holds some more lanes. True if all that are held then drain within `patience`. */
static bool drains(uint64_t context, visitor *hold_some, uint64_t patience) {
    if (!visit(context, hold_some)) return true;
    wake_dispatchers(context);
    uint64_t start = asyncrt_now();
    while (!all_have_answered(context)) nap(start);
    for (start = asyncrt_now(); visit(context, is_draining); nap(start))
        if (asyncrt_now() - start > patience) return false;
    return true;
}

/* Holds each busy lane until it has drained, which costs it nothing: its next operation would have
 * waited as long. The last to drain stays held, or it could go on to another long kernel. */
static void outlast_present_work(uint64_t context) {
    bool marked = false;
    visit(context, hold_if_busy);
    for (uint64_t start = asyncrt_now(); visit(context, is_draining); nap(start)) {
        if (visit(context, release_if_idle)) wake_dispatchers(context);
        if (!marked && asyncrt_now() - start > BRIEF) marked = visit(context, mark_as_slow);
    }
}

static void empty_the_device(uint64_t context) {
    /* Slow lanes whose kernels overlap are never idle together, unless they wait for each other. */
    for (uint64_t patience = BRIEF;;) {
        outlast_present_work(context);
        if (!drains(context, hold_if_slow, patience)) patience *= 2;
        else if (drains(context, hold, BRIEF)) return;
    }
}

static void end(struct asyncrt_pause *pause) {
    struct asyncrt_pause **link = &pauses;
    while (*link != pause) link = &(*link)->next;
    *link = pause->next;
    visit(pause->context, restore);
    wake_dispatchers(pause->context);
    pthread_cond_broadcast(&pause_ended);
}

/* After a fault nothing runs, and the driver says so at once. */
static bool left_work_running(struct asyncrt_throttle *own) {
    if (!own || is_running(own) || LOAD(*own->faulted)) return false;
    for (uint32_t i = 0; i < ASYNCRT_LANES; i++)
        if (is_busy(own, i)) return true;
    return false;
}

bool asyncrt_throttle_pause(struct asyncrt_pause *pause, struct asyncrt_throttle *own) {
    bool begun = false;
    pthread_mutex_lock(&lock);
    while (!begun) {
        uint64_t start = asyncrt_now();
        while (left_work_running(own) && asyncrt_now() - start < GRACE) nap(start);
        if (left_work_running(own)) break;
        while (has_pause(pause->context)) pthread_cond_wait(&pause_ended, &lock);
        pause->next = pauses;
        pauses = pause;
        empty_the_device(pause->context);
        begun = !left_work_running(own);
        if (!begun) end(pause);
    }
    pthread_mutex_unlock(&lock);
    return begun;
}

void asyncrt_pause_end(struct asyncrt_pause *pause) {
    pthread_mutex_lock(&lock);
    end(pause);
    pthread_mutex_unlock(&lock);
}

void asyncrt_throttle_attach(struct asyncrt_throttle *throttle, const struct asyncrt_backend *backend) {
    throttle->full_capacity = backend->lane_capacity;
    for (uint32_t i = 0; i < ASYNCRT_LANES; i++) restore(throttle, i);
    if (!backend->context) return;
    pthread_mutex_lock(&lock);
    throttle->context = backend->context;
    throttle->attached = true;
    throttle->next = throttles;
    throttles = throttle;
    if (has_pause(throttle->context))
        for (uint32_t i = 0; i < ASYNCRT_LANES; i++) hold(throttle, i);
    pthread_mutex_unlock(&lock);
}

void asyncrt_throttle_detach(struct asyncrt_throttle *throttle) {
    if (!throttle->context) return;
    pthread_mutex_lock(&lock);
    struct asyncrt_throttle **link = &throttles;
    while (*link != throttle) link = &(*link)->next;
    *link = throttle->next;
    throttle->attached = false;
    pthread_mutex_unlock(&lock);
}
