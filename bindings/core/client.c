/* The program's side of the lanes: retiring, dropping, and reading what kernels post. */
#include "client.h"

#include <stdlib.h>

#include "process.h"

/* A launch onto a sleeping dispatcher and an idle GPU finishes well within the long spin. After a
 * spin in vain the loop is spared: for a while, spins cover only a launch on the hot path. */
#define LONG_SPIN (350 * MICROSECONDS)
#define BRIEF_SPIN (30 * MICROSECONDS)
#define RESPITE (8 * MILLISECONDS)

struct asyncrt_client *asyncrt_client_new(struct asyncrt_control *control, int signal_descriptor,
                                          int exception_descriptor) {
    struct asyncrt_client *client = calloc(1, sizeof *client);
    if (!client) return NULL;
    client->control = control;
    client->signal_descriptor = signal_descriptor;
    client->exception_descriptor = exception_descriptor;
    client->may_spin = asyncrt_usable_cores() > 1;
    control->reports.canary = control->channel.canary = CANARY;
    errno = asyncrt_start_thread(&client->watcher, asyncrt_watch, client, "asyncrt-watcher");
    if (errno == 0) return client;
    free(client);
    return NULL;
}

void asyncrt_client_free(struct asyncrt_client *client) {
    STORE(client->stopping, 1);
    asyncrt_knock(&client->control->reports);
    pthread_join(client->watcher, NULL);
    free(client);
}

static void reset_lane(struct asyncrt_lane *lane) {
    STORE(lane->counter->completed, lane->submitted);
    STORE(lane->counter->canary, CANARY);
    STORE(lane->retired, lane->submitted);
    STORE(lane->due, lane->waiting_since = 0);
    STORE(lane->hurried, 0);
    lane->head = lane->tail = 0;
    STORE(lane->orders->head, 0);
    for (int i = 0; i < ASYNCRT_DEPTH; i++) STORE(lane->reports->claims[i], 0);
    STORE(lane->reports->accepted, 0);
    memset(lane->reports->refusals, 0, sizeof lane->reports->refusals);
    struct asyncrt_client *client = lane->client;
    memset(client->control->channel.statuses[lane - client->lanes], 0,
           sizeof client->control->channel.statuses[0]);
}

void asyncrt_client_reset(struct asyncrt_client *client, bool thread_per_lane) {
    struct asyncrt_channel *channel = &client->control->channel;
    struct asyncrt_reports *reports = &client->control->reports;
    STORE(client->thread_per_lane, thread_per_lane);
    for (uint32_t i = 0; i < client->lane_count; i++) reset_lane(&client->lanes[i]);
    memset(client->taken, 0, sizeof client->taken);
    memset(channel->stamps, 0, sizeof channel->stamps);
    memset(channel->mailboxes, 0, sizeof channel->mailboxes);
    STORE(channel->reserved, client->consumed);
    STORE(channel->consumed, client->consumed);
    STORE(channel->canary, CANARY);
    STORE(reports->canary, CANARY);
    STORE(reports->refusal_count, client->refusal_count);
    STORE(reports->fault_state, 0);
    STORE(client->control->orders.halted, 0);
    STORE(client->damaged, 0);
}

void asyncrt_halt(struct asyncrt_control *control, bool halted) {
    (void)SWAP(control->orders.halted, halted);
}

void asyncrt_client_write_off(struct asyncrt_client *client) {
    for (uint32_t i = 0; i < LOAD(client->lane_count); i++)
        STORE(client->lanes[i].retired, LOAD(client->lanes[i].submitted));
}

bool asyncrt_canaries_intact(struct asyncrt_lane *lane) {
    struct asyncrt_control *control = lane->client->control;
    return LOAD(lane->counter->canary) == CANARY && LOAD(control->channel.canary) == CANARY &&
           LOAD(control->reports.canary) == CANARY;
}

void asyncrt_report_damage(struct asyncrt_client *client) {
    if (!SWAP(client->damaged, 1)) asyncrt_ring_descriptor(client->exception_descriptor);
}

bool asyncrt_client_damaged(struct asyncrt_client *client) {
    /* A kernel may fault right after its stray write, before the watcher has seen that. */
    struct asyncrt_control *control = client->control;
    if (LOAD(control->channel.canary) != CANARY || LOAD(control->reports.canary) != CANARY)
        asyncrt_report_damage(client);
    return LOAD(client->damaged);
}

void asyncrt_client_hurry(struct asyncrt_client *client) { asyncrt_hurry_watcher(client); }

/* Work that has finished, or that the watcher has left to the signal task because it soon will.
 * This runs without the GIL, so direct calls may meanwhile open lanes, submit and retire. */
static bool has_due_work(struct asyncrt_client *client) {
    for (uint32_t i = 0; i < LOAD(client->lane_count); i++) {
        struct asyncrt_lane *lane = &client->lanes[i];
        uint64_t retired = LOAD(lane->retired), due = LOAD(lane->due);
        if (LOAD(lane->submitted) == retired) continue;
        if (LOAD(lane->counter->completed) != retired || (due && due <= asyncrt_now() + NOTICE))
            return !LOAD(client->damaged);
    }
    return false;
}

/* News that came while a descriptor was disarmed has had its knock, so arming repeats that. */
void asyncrt_client_arm_signals(struct asyncrt_client *client) {
    (void)SWAP(client->signals_armed, 1);
    if (has_due_work(client) || LOAD(client->control->channel.signal_epoch) != client->signal_epoch)
        asyncrt_knock(&client->control->reports);
}

void asyncrt_client_arm_exceptions(struct asyncrt_client *client) {
    (void)SWAP(client->exceptions_armed, 1);
    if (asyncrt_needs_attention(client)) asyncrt_knock(&client->control->reports);
}

void asyncrt_client_set_deadline(struct asyncrt_client *client, uint64_t nanoseconds) {
    STORE(client->deadline, nanoseconds); /* the watcher polls while any work is unfinished */
}

void asyncrt_client_add_deadline(struct asyncrt_client *client, uint64_t nanoseconds) {
    if (client->deadline && client->deadline <= nanoseconds) return;
    STORE(client->deadline, nanoseconds);
    asyncrt_knock(&client->control->reports);
}

void asyncrt_client_hear_replays(struct asyncrt_client *client, bool hears) {
    STORE(client->hears_replays, hears);
    asyncrt_knock(&client->control->reports);
}

bool asyncrt_client_take_signals(struct asyncrt_client *client) {
    uint64_t epoch = LOAD(client->control->channel.signal_epoch);
    return SWAP(client->signal_epoch, epoch) != epoch;
}

bool asyncrt_client_take_refusals(struct asyncrt_client *client) {
    uint32_t count = LOAD(client->control->reports.refusal_count);
    return SWAP(client->refusal_count, count) != count;
}

/* Copies out the message that starts at `ticket`. Returns its slots, or 0 if it cannot be one. */
static uint32_t copy_message(struct asyncrt_channel *channel, uint64_t ticket, uint64_t room,
                             unsigned char *out) {
    struct asyncrt_message header;
    memcpy(&header, channel->slots[ticket % ASYNCRT_SLOTS], sizeof header);
    uint32_t slots = (header.size + ASYNCRT_SLOT_BYTES - 1) / ASYNCRT_SLOT_BYTES;
    if (header.size < sizeof header || header.size > ASYNCRT_MESSAGE_BYTES || slots > room) return 0;
    for (uint32_t i = 0; i < slots; i++)
        memcpy(out + i * ASYNCRT_SLOT_BYTES, channel->slots[(ticket + i) % ASYNCRT_SLOTS],
               ASYNCRT_SLOT_BYTES);
    memcpy(out, &header, sizeof header); /* the one that was checked, whatever the ring has now */
    return slots;
}

/* A ticket that no running kernel can stamp would hold the ring up for ever. */
static bool is_orphan(struct asyncrt_client *client, uint64_t ticket) {
    if (LOAD(client->hears_replays)) return false;
    for (uint32_t i = 0; i < LOAD(client->lane_count); i++)
        if (LOAD(client->lanes[i].counter->completed) != LOAD(client->lanes[i].submitted)) return false;
    /* After the counters: a kernel stamps its messages before it ends. */
    return LOAD(client->control->channel.stamps[ticket % ASYNCRT_SLOTS]) != ticket + 1;
}

uint64_t asyncrt_client_take_messages(struct asyncrt_client *client, unsigned char *out,
                                      uint64_t enough) {
    struct asyncrt_channel *channel = &client->control->channel;
    /* A thread stamps one message before it reserves the next. So with `reserved` read first, a
     * thread's messages are taken in order even though unfinished ones are passed over. */
    uint64_t waiting = LOAD(channel->reserved) - client->consumed, used = 0;
    uint64_t consumed = client->consumed, end = consumed + asyncrt_clamp(waiting, 0, ASYNCRT_SLOTS);
    if (waiting > UINT32_MAX) asyncrt_report_damage(client); /* more than any device's threads */
    for (uint64_t ticket = consumed; ticket < end && used < enough;) {
        uint16_t *taken = &client->taken[ticket % ASYNCRT_SLOTS];
        /* Acquire: the slots were filled before the stamp was set. */
        if (!*taken && LOAD(channel->stamps[ticket % ASYNCRT_SLOTS]) == ticket + 1) {
            *taken = copy_message(channel, ticket, end - ticket, out + used);
            if (!*taken) asyncrt_report_damage(client);
            used += (uint64_t)*taken * ASYNCRT_SLOT_BYTES;
        }
        uint32_t slots = *taken;
        if (slots && ticket == consumed) {
            consumed += slots;
            *taken = 0;
        }
        ticket += slots ? slots : 1;
    }
    if (consumed < end && is_orphan(client, consumed)) asyncrt_report_damage(client);
    STORE(client->consumed, consumed);
    STORE(channel->consumed, consumed); /* release: the slots were read before they are reused */
    return used;
}

void asyncrt_client_answer(struct asyncrt_client *client, uint32_t index, uint64_t token,
                           bool failed, uint64_t value) {
    struct asyncrt_mailbox *mailbox = &client->control->channel.mailboxes[index % ASYNCRT_MAILBOXES];
    mailbox->failed = failed;
    mailbox->value = value;
    STORE(mailbox->answered, token); /* the kernel reads the other two once it has seen this */
}

void asyncrt_client_set_signal(struct asyncrt_client *client, uint32_t index, uint64_t value) {
    /* A kernel that sees the value must see what the host wrote before it. */
    STORE(client->control->channel.signals[index % ASYNCRT_SIGNALS].value, value);
}

struct asyncrt_lane *asyncrt_lane_open(struct asyncrt_client *client, uint32_t index,
                                       int32_t priority) {
    struct asyncrt_control *control = client->control;
    struct asyncrt_lane *lane = &client->lanes[index];
    STORE(control->orders.lanes[index].priority, priority);
    STORE(lane->direct, 0);
    if (index < client->lane_count) return lane;
    lane->client = client;
    lane->orders = &control->orders.lanes[index];
    lane->reports = &control->reports.lanes[index];
    lane->counter = &control->channel.counters[index];
    lane->ring = control->orders.rings[index];
    reset_lane(lane);
    /* The watcher and the dispatcher see a finished lane before they see it counted. */
    STORE(client->lane_count, index + 1);
    STORE(control->orders.lane_count, index + 1);
    FENCE();
    asyncrt_ring_bell(&control->reports.bell);
    return lane;
}

static void end_wait(struct asyncrt_lane *lane, uint64_t sequence, bool more_to_come) {
    /* If the time that the loop takes to wake counted, each late forecast would make the next later. */
    uint64_t now = asyncrt_now(), seen = LOAD(lane->finished_at);
    uint64_t wait = (seen > lane->waiting_since ? seen : now) - lane->waiting_since;
    asyncrt_learn(&lane->forecast, lane->shapes[sequence % ASYNCRT_DEPTH], wait);
    bool had_forecast = lane->due;
    asyncrt_begin_wait(lane, more_to_come ? now : 0);
    /* The watcher rests during a forecast, which says nothing of the work behind. */
    if (more_to_come && had_forecast && !lane->due) asyncrt_hurry_watcher(lane->client);
    /* The dispatcher may be holding a copy until it sees the kernel before it end. */
    struct asyncrt_bell *bell = asyncrt_lane_bell(lane);
    if (more_to_come && LOAD(bell->sleeping) && !asyncrt_lane_was_taken(lane, lane->retired + 1))
        asyncrt_ring_bell(bell);
}

uint64_t asyncrt_client_forecast(struct asyncrt_client *client) { return LOAD(client->forecast); }

uint32_t asyncrt_lane_collect(struct asyncrt_lane *lane) {
    /* Acquire, and before the look at the messages: a failure is posted before the counter moves,
     * so whoever has seen the counter sees the failure. */
    uint64_t completed = LOAD(lane->counter->completed), count = completed - lane->retired;
    if (count == 0) return 0;
    if (count > lane->submitted - lane->retired || !asyncrt_canaries_intact(lane))
        asyncrt_report_damage(lane->client);
    if (LOAD(lane->client->damaged)) return 0;
    lane->tail = lane->ends[completed % ASYNCRT_DEPTH];
    STORE(lane->retired, completed);
    if (completed == lane->submitted) STORE(lane->hurried, 0);
    if (lane->waiting_since) end_wait(lane, completed - count + 1, completed != lane->submitted);
    return (uint32_t)count | (asyncrt_needs_attention(lane->client) ? ASYNCRT_ATTENTION : 0);
}

uint64_t asyncrt_lane_spin(struct asyncrt_lane *lane, uint64_t sequence, bool is_long) {
    struct asyncrt_client *client = lane->client;
    uint64_t start = asyncrt_now(), now = start;
    uint64_t limit = is_long ? 0 : start < client->spin_briefly_until ? BRIEF_SPIN : LONG_SPIN;
    bool crowded = asyncrt_shares_core(&client->control->orders.core, &asyncrt_lane_bell(lane)->core);
    for (uint32_t turn = 1; LOAD(lane->counter->completed) < sequence; turn++) {
        asyncrt_relax();
        /* The thread that would end the wait may need this very core. */
        if (crowded || !client->may_spin || now - start > BRIEF_SPIN) sched_yield();
        else if (turn % 16) continue;
        now = asyncrt_now();
        if (now - start > limit || asyncrt_needs_attention(client)) {
            if (limit == LONG_SPIN) client->spin_briefly_until = now + RESPITE;
            return start;
        }
    }
    return 0;
}

bool asyncrt_lane_drop(struct asyncrt_lane *lane, uint64_t sequence) {
    uint64_t *claim = &lane->reports->claims[sequence % ASYNCRT_DEPTH], found = LOAD(*claim);
    return found != TAKEN_MARK(sequence) &&
           __atomic_compare_exchange_n(claim, &found, DROPPED_MARK(sequence), false,
                                       __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

bool asyncrt_lane_was_taken(struct asyncrt_lane *lane, uint64_t sequence) {
    return LOAD(lane->reports->claims[sequence % ASYNCRT_DEPTH]) == TAKEN_MARK(sequence);
}

uint64_t asyncrt_lane_held_back_until(struct asyncrt_lane *lane, uint64_t sequence) {
    struct asyncrt_client *client = lane->client;
    if (LOAD(client->thread_per_lane)) return 0; /* a lane's own thread waits for no other */
    /* Acquire: the time was written before the sequence number. */
    if (LOAD(lane->reports->accepted) >= sequence) {
        uint64_t at = LOAD(lane->reports->accepted_at[sequence % ASYNCRT_DEPTH]);
        return at <= asyncrt_now() ? at : 0;
    }
    /* A stopped engine would hold it back for ever, and only a timeout can end that. */
    return asyncrt_process_is_stopped(LOAD(client->control->reports.process)) ? 0 : asyncrt_now();
}
