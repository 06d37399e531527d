/* A lane keeps its slot until another needs it, so with few lanes there is never a line. */
#include "stream_slots.h"

#include <string.h>

/* Operations that a lane may hand over before it must let those in line have a turn. */
#define TURN 4

void asyncrt_slots_stop_waiting(struct asyncrt_stream_slots *slots, uint32_t lane) {
    if (!slots->lanes[lane].in_line) return;
    uint32_t *place = slots->line;
    while (*place != lane) place++;
    memmove(place, place + 1, (slots->line + --slots->waiting - place) * sizeof *place);
    slots->lanes[lane].in_line = false;
}

static void start_waiting(struct asyncrt_stream_slots *slots, uint32_t lane) {
    uint32_t place = slots->waiting++;
    for (; place && slots->lanes[lane].urgent && !slots->lanes[slots->line[place - 1]].urgent; place--)
        slots->line[place] = slots->line[place - 1];
    slots->line[place] = lane;
    slots->lanes[lane].in_line = true;
}

static bool vacate(struct asyncrt_stream_slots *slots, uint32_t slot) {
    uint32_t holder = slots->holders[slot];
    /* One that has only just got its slot is idle too. */
    if (!slots->lanes[holder].operations || !slots->can_give_up(slots->owner, holder)) return false;
    slots->lanes[holder].has_slot = false;
    return true;
}

static void assign_free_slots(struct asyncrt_stream_slots *slots) {
    for (uint32_t slot = slots->taken < slots->count ? slots->taken : 0;
         slot < slots->count && slots->waiting; slot++) {
        if (slot == slots->taken) slots->taken++;
        else if (!vacate(slots, slot)) continue;
        uint32_t lane = slots->holders[slot] = slots->line[0];
        asyncrt_slots_stop_waiting(slots, lane);
        slots->lanes[lane].has_slot = true;
        slots->lanes[lane].slot = (int32_t)slot;
        slots->lanes[lane].operations = 0;
    }
}

int32_t asyncrt_slots_admit(struct asyncrt_stream_slots *slots, uint32_t lane, bool urgent) {
    if (!slots->lanes[lane].has_slot) {
        slots->lanes[lane].urgent = urgent;
        if (!slots->lanes[lane].in_line) start_waiting(slots, lane);
        if (slots->line[0] == lane) assign_free_slots(slots);
        if (!slots->lanes[lane].has_slot) return ASYNCRT_NO_SLOT;
    }
    if (slots->lanes[lane].operations >= TURN && slots->waiting &&
        (!urgent || slots->lanes[slots->line[0]].urgent))
        return ASYNCRT_NO_SLOT;
    slots->lanes[lane].operations++;
    return slots->lanes[lane].slot;
}
