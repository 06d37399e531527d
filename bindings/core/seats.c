/* A lane keeps its seat until another needs it, so with few lanes there is never a line. */
#include "seats.h"

#include <string.h>

#include "system.h"

/* Operations that a lane may hand over before it must let those in line have a turn. */
#define TURN 4

bool asyncrt_needs_seat(const struct asyncrt_packet *packet) {
    const char *end = (const char *)packet + packet->size;
    for (const char *at = (const char *)(packet + 1); at < end;) {
        const struct asyncrt_command *command = (const void *)at;
        if (command->kind == ASYNCRT_LAUNCH || command->kind == ASYNCRT_FILL) return true;
        at += command->size;
    }
    return false;
}

void asyncrt_seats_leave_line(struct asyncrt_seats *seats, uint32_t lane) {
    if (!seats->lanes[lane].in_line) return;
    uint32_t *place = seats->line;
    while (*place != lane) place++;
    memmove(place, place + 1, (seats->line + --seats->waiting - place) * sizeof *place);
    seats->lanes[lane].in_line = false;
    STORE(seats->reports[lane].in_line_until, asyncrt_now());
}

static void join_line(struct asyncrt_seats *seats, uint32_t lane) {
    seats->line[seats->waiting++] = lane;
    seats->lanes[lane].in_line = true;
    STORE(seats->reports[lane].in_line_until, UINT64_MAX);
}

static bool vacate(struct asyncrt_seats *seats, uint32_t seat) {
    uint32_t holder = seats->holders[seat];
    /* One that has only just sat down is idle too. */
    if (!seats->lanes[holder].operations || !seats->can_give_up(seats->owner, holder)) return false;
    seats->lanes[holder].seated = false;
    return true;
}

static void seat_the_line(struct asyncrt_seats *seats) {
    for (uint32_t seat = seats->taken < seats->count ? seats->taken : 0;
         seat < seats->count && seats->waiting; seat++) {
        if (seat == seats->taken) seats->taken++;
        else if (!vacate(seats, seat)) continue;
        uint32_t lane = seats->holders[seat] = seats->line[0];
        asyncrt_seats_leave_line(seats, lane);
        seats->lanes[lane].seated = true;
        seats->lanes[lane].seat = (int32_t)seat;
        seats->lanes[lane].operations = 0;
    }
}

int32_t asyncrt_seats_admit(struct asyncrt_seats *seats, uint32_t lane) {
    if (!seats->lanes[lane].seated) {
        if (!seats->lanes[lane].in_line) join_line(seats, lane);
        if (seats->line[0] == lane) seat_the_line(seats);
        if (!seats->lanes[lane].seated) return ASYNCRT_NO_SEAT;
    }
    if (seats->lanes[lane].operations >= TURN && seats->waiting) return ASYNCRT_NO_SEAT;
    seats->lanes[lane].operations++;
    return seats->lanes[lane].seat;
}
