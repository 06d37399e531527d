/* The beginning and the end of a sanitized launch, of a worker's part in it, and of a block. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "state.h"

enum { LEAST_TIME_BITS = 4 };

/* They may overrun on an earlier line. But a grid that is far too large should fail quickly. */
enum { BLOCKS_AFTER_A_FAULT = 256 };

static const struct asyncrt_cpu_checks CHECKS = {
    .access = check_access,
    .reach = check_reach,
    .use = taints_use,
    .reach_barrier = barriers_reach,
    .pass_barrier = barriers_pass,
    .sync_warp = order_sync_warp,
    .refuse_mask = barriers_refuse_mask,
    .fence = order_fence,
    .arrive = order_arrive,
    .depart = copies_depart,
    .commit_copies = copies_commit,
    .await_copies = copies_await,
    .entrust_copies = copies_entrust,
};

static unsigned bits_for(uint64_t number) { return 64 - __builtin_clzll(number | 1); }

struct inspection *inspection_begin(struct asyncrt_host *host,
                                    const struct asyncrt_cpu_kernel *kernel,
                                    const struct asyncrt_launch *launch, const void *arguments,
                                    uint32_t lane) {
    uint64_t blocks = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    struct inspection *inspection = zeros_take(sizeof *inspection);
    *inspection = (struct inspection){
        .host = host,
        .module = kernel->sanitized,
        .launch = launch,
        .lane = lane,
        .threads = launch->block[0] * launch->block[1] * launch->block[2],
        .rank_shift = ASYNCRT_CPU_FLAG_BITS + bits_for(kernel->sanitized->place_count),
        .block_shift = 64 - bits_for(blocks), /* they count from 1, so that no record is 0 */
        .flags = {.entry_bytes = FLAG_BYTES},
        .workers = launch->cooperative ? blocks : 1};
    inspection->time_shift = inspection->rank_shift + bits_for(inspection->threads - 1);
    inspection->has_time = inspection->block_shift >= inspection->time_shift + LEAST_TIME_BITS;
    inspection->turns = zeros_take(inspection->workers * sizeof(struct turn));
    for (unsigned each = 0; each < inspection->workers; each++)
        sem_init(&inspection->turns[each].come, 0, each == 0);
    regions_begin(inspection, arguments);
    return inspection;
}

void inspection_end(struct inspection *inspection) {
    order_end(inspection);
    regions_end(inspection);
    for (unsigned each = 0; each < inspection->workers; each++)
        sem_destroy(&inspection->turns[each].come);
    zeros_give_back(inspection->turns, inspection->workers * sizeof(struct turn));
    zeros_give_back(inspection, sizeof *inspection);
}

/* The semaphores also order the workers' accesses to all of the sanitizer's state. */
static void await_turn(const struct checker *checker) {
    TEMP_FAILURE_RETRY(sem_wait(&checker->inspection->turns[checker->turn].come));
}

static bool pass_turn(const struct checker *checker) {
    const struct inspection *inspection = checker->inspection;
    for (unsigned ahead = 1; ahead < inspection->workers; ahead++) {
        struct turn *next = &inspection->turns[(checker->turn + ahead) % inspection->workers];
        if (!next->is_over) return !sem_post(&next->come);
    }
    return false;
}

bool inspection_yield(struct asyncrt_cpu_block *block) {
    const struct checker *checker = (struct checker *)block->checker;
    if (!pass_turn(checker)) return false;
    await_turn(checker);
    return true;
}

void inspection_enter(struct inspection *inspection, struct asyncrt_cpu_block *block) {
    const word below_rank = (1ull << inspection->rank_shift) - 1;
    const word time_bits = (1ull << inspection->block_shift) - (1ull << inspection->time_shift);
    struct checker *checker = zeros_take(sizeof *checker);
    checker->quick.thread_bits = ~below_rank & ~time_bits;
    checker->quick.stamp_bits = ~below_rank;
    checker->quick.is_ending = &inspection->is_ending;
    checker->quick.checks = &CHECKS;
    checker->inspection = inspection;
    checker->block = block;
    checker->turn = inspection->entered++;
    checker->knowledge = zeros_take(inspection->threads * sizeof(struct knowledge));
    checker->meetings.entry_bytes = FLAG_BYTES;
    checker->locals.entry_bytes = LOCAL_SHADE_BYTES;
    for (word rank = 0; rank < inspection->threads; rank++)
        checker->quick.threads[rank] =
            (thread){.checker = &checker->quick, .rank = rank << inspection->rank_shift};
    block->checker = &checker->quick;
    await_turn(checker);
    regions_enter(checker);
}

static void end_block(struct checker *checker) {
    order_end_block(checker);
    copies_end_block(checker);
    table_clear(&checker->locals, NULL);
    checker->quick.has_local_shades = false;
}

void inspection_leave(struct asyncrt_cpu_block *block) {
    struct checker *checker = (struct checker *)block->checker;
    const struct inspection *inspection = checker->inspection;
    end_block(checker);
    regions_leave(checker);
    zeros_give_back(checker->knowledge, inspection->threads * sizeof(struct knowledge));
    inspection->turns[checker->turn].is_over = true;
    pass_turn(checker);
    zeros_give_back(checker, sizeof *checker);
    block->checker = NULL;
}

bool inspection_begin_block(struct asyncrt_cpu_block *block) {
    struct checker *checker = (struct checker *)block->checker;
    struct inspection *inspection = checker->inspection;
    inspection->late_blocks += !may_report(inspection, OUT_OF_BOUNDS) && !block->grid_barrier;
    if (inspection->late_blocks > BLOCKS_AFTER_A_FAULT) return false;
    end_block(checker);
    word number =
        ((word)block->index.z * block->grid.y + block->index.y) * block->grid.x + block->index.x;
    checker->now = (number + 1) << inspection->block_shift;
    checker->quick.block_began = checker->quick.barrier_passed = checker->now;
    checker->quick.barrier_place = ASYNCRT_CPU_NO_BARRIER;
    checker->quick.barriers_behind = 0;
    memset(block->barriers, 0, sizeof block->barriers); /* a round is read before its first wait */
    size_t reserved = inspection->module->reserved_shared;
    memset(checker->shared.marks + reserved, ASYNCRT_CPU_UNWRITTEN,
           checker->shared.size - reserved);
    return true;
}
