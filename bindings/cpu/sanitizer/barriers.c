/* Barriers and warp operations that CUDA forbids. A thread that has returned need not come to a
 * barrier, but one that goes on past it must. Once threads have been ended, nothing is told. */
#include "state.h"

static const struct party NOBODY;

static void report_waiting(thread *me, unsigned kind, unsigned place, struct party other,
                           unsigned mask) {
    struct finding *finding = *me->checker->is_ending ? NULL : report(me, kind, place);
    if (!finding) return;
    finding->other = other;
    finding->address = mask;
    post_finding(checker_of(me)->inspection);
}

void barriers_reach(thread *me, unsigned place) {
    struct checker *checker = checker_of(me);
    if (checker->quick.barrier_place == ASYNCRT_CPU_NO_BARRIER) {
        checker->quick.barrier_place = place;
        checker->first_at_barrier = rank_of(me);
        return;
    }
    /* The earlier line is the one that some threads went past. */
    thread *first = &checker->quick.threads[checker->first_at_barrier];
    bool is_earlier = place < checker->quick.barrier_place;
    struct party other = party_of_record(checker->inspection, stamp_of(is_earlier ? first : me));
    other.place = is_earlier ? checker->quick.barrier_place : place;
    report_waiting(is_earlier ? me : first, BARRIERS_DIFFER,
                   is_earlier ? place : checker->quick.barrier_place, other, 0);
}

void barriers_pass(thread *me, unsigned place, word barrier) {
    if (me->checker->barriers_behind & barrier)
        report_waiting(me, BARRIER_SKIPPED, place, NOBODY, 0);
    me->checker->barrier_place = ASYNCRT_CPU_NO_BARRIER;
    me->checker->barrier_round++;
    order_pass_barrier(checker_of(me));
}

void barriers_refuse_mask(thread *me, unsigned mask) {
    report_waiting(me, MASK_WITHOUT_CALLER, me->warp_place, NOBODY, mask);
}

void inspection_deadlock(struct asyncrt_cpu_block *block, unsigned rank) {
    thread *me = &block->checker->threads[rank];
    report_waiting(me, WARP_DEADLOCK, me->warp_place, NOBODY, 0);
    checker_of(me)->inspection->is_ending = true;
}
