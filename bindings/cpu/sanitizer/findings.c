/* A launch has one finding: the first of its gravest kind, so that the order of its threads does
 * not decide the kind. Each may cause those that are less grave. A thread that goes around a
 * barrier races, and one that races may read memory before its writer has had a turn. */
#include <sched.h>
#include <string.h>

#include "state.h"

enum { LONGEST_NAME = 1024 };

static unsigned gravity(unsigned kind) {
    return kind >= OUT_OF_BOUNDS ? OUT_OF_BOUNDS : kind >= BARRIER_SKIPPED ? BARRIER_SKIPPED : kind;
}

bool may_report(const struct inspection *inspection, unsigned kind) {
    return gravity(kind) > gravity(inspection->finding.kind);
}

static struct asyncrt_cpu_index index_at(uint64_t rank, uint64_t width, uint64_t height) {
    return (struct asyncrt_cpu_index){rank % width, rank / width % height, rank / width / height};
}

struct party party_of_record(const struct inspection *inspection, word record) {
    const struct asyncrt_launch *launch = inspection->launch;
    word rank = (record & ((1ull << inspection->time_shift) - 1)) >> inspection->rank_shift;
    return (struct party){
        .place = (record & ((1ull << inspection->rank_shift) - 1)) >> ASYNCRT_CPU_FLAG_BITS,
        .block =
            index_at((record >> inspection->block_shift) - 1, launch->grid[0], launch->grid[1]),
        .thread = index_at(rank, launch->block[0], launch->block[1])};
}

struct finding *report(thread *me, unsigned kind, unsigned place) {
    struct inspection *inspection = checker_of(me)->inspection;
    const struct asyncrt_cpu_block *block = checker_of(me)->block;
    /* Of several overruns, a GPU's warps would come first to the earliest in the code. */
    bool is_earlier = kind >= OUT_OF_BOUNDS && place < inspection->finding.own.place;
    if (!may_report(inspection, kind) && !is_earlier) return NULL;
    inspection->variable = NULL;
    inspection->finding = (struct finding){
        .kind = kind,
        .buffer = -1,
        .own = {place, 0, block->index, index_at(rank_of(me), block->size.x, block->size.y)}};
    return &inspection->finding;
}

struct finding *report_access(const struct access *access, unsigned kind) {
    struct inspection *inspection = checker_of(access->me)->inspection;
    struct finding *finding = report(access->me, kind, place_of(access->site));
    if (!finding) return NULL;
    finding->own.how = access->site.how;
    finding->address = (uintptr_t)access->at;
    finding->element = access->site.element;
    if (!access->region) return finding;
    finding->space = access->region->space;
    finding->start = (uintptr_t)access->region->start;
    finding->size = access->region->size;
    unsigned index = access->region->tag % ASYNCRT_CPU_REGIONS,
             variables = inspection->module->variable_count;
    if (index > variables) finding->buffer = index - variables - 1;
    else if (index) inspection->variable = inspection->module->variables[index - 1].name;
    return finding;
}

/* As a kernel would: see asyncrt/channel.h. It does not wait for the launch's end, which a trap or
 * a hang may prevent, so the program takes a launch's last. */
void post_finding(const struct inspection *inspection) {
    const uint32_t lane = inspection->lane;
    struct asyncrt_channel *channel = inspection->host->channel;
    const struct party *own = &inspection->finding.own;
    struct {
        struct asyncrt_message header;
        struct finding finding;
        char name[LONGEST_NAME];
    } message = {
        {.size = sizeof message,
         .kind = ASYNCRT_MESSAGE_FINDING,
         .lane = lane,
         .sequence = __atomic_load_n(&channel->counters[lane].completed, __ATOMIC_RELAXED) + 1,
         .block = {own->block.x, own->block.y, own->block.z},
         .thread = {own->thread.x, own->thread.y, own->thread.z},
         .step = inspection->launch->step},
        inspection->finding,
        ""};
    if (inspection->variable) strncpy(message.name, inspection->variable, LONGEST_NAME - 1);

    const size_t slots = (sizeof message + ASYNCRT_SLOT_BYTES - 1) / ASYNCRT_SLOT_BYTES;
    uint64_t ticket = __atomic_fetch_add(&channel->reserved, slots, __ATOMIC_RELAXED);
    /* The program has finished with the slots that it has consumed. */
    while (ticket + slots > __atomic_load_n(&channel->consumed, __ATOMIC_ACQUIRE) + ASYNCRT_SLOTS)
        sched_yield();
    for (size_t at = 0; at < sizeof message; at++)
        channel
            ->slots[(ticket + at / ASYNCRT_SLOT_BYTES) % ASYNCRT_SLOTS][at % ASYNCRT_SLOT_BYTES] =
            ((const unsigned char *)&message)[at];
    /* Whoever sees the stamp sees the message. */
    __atomic_store_n(&channel->stamps[ticket % ASYNCRT_SLOTS], ticket + 1, __ATOMIC_RELEASE);
    inspection->host->notify(inspection->host);
}
