/* A lane keeps its seat until another needs it, so a program with few queues never waits. */
#include "seats.h"

/* Operations that a lane may hand over before it must let those in line have a turn. */
#define TURN 4

static bool vacate(struct asyncrt_seats *seats, uint32_t place) {
    uint32_t holder = seats->holders[place];
    /* One that has only just sat down is idle too. */
    if (!seats->lanes[holder].operations || !seats->can_give_up(seats->owner, holder)) return false;
    seats->lanes[holder].seated = false;
    return true;
}

static void seat_the_line(struct asyncrt_seats *seats) {
    for (uint32_t place = seats->taken < seats->count ? seats->taken : 0;
         place < seats->count && asyncrt_seats_are_wanted(seats); place++) {
        if (place == seats->taken) seats->taken++;
        else if (!vacate(seats, place)) continue;
        uint32_t lane = seats->holders[place] = seats->line[seats->first++ % ASYNCRT_LANES];
        seats->lanes[lane].seated = true;
        seats->lanes[lane].seat = (int32_t)place;
        seats->lanes[lane].in_line = false;
        seats->lanes[lane].operations = 0;
    }
}

int32_t asyncrt_seats_admit(struct asyncrt_seats *seats, uint32_t lane) {
    if (!seats->lanes[lane].seated) {
        if (!seats->lanes[lane].in_line) seats->line[seats->last++ % ASYNCRT_LANES] = lane;
        seats->lanes[lane].in_line = true;
        if (seats->line[seats->first % ASYNCRT_LANES] == lane) seat_the_line(seats);
        if (!seats->lanes[lane].seated) return ASYNCRT_NO_SEAT;
    }
    if (seats->lanes[lane].operations >= TURN && asyncrt_seats_are_wanted(seats))
        return ASYNCRT_NO_SEAT;
    seats->lanes[lane].operations++;
    return seats->lanes[lane].seat;
}
