/* Tells the program which grid id each kernel of a new executable has.
 *
 * A kernel cannot tell which step of a graph it is, but it can read its grid's id. A node gets that
 * as it is instantiated, from a count that all launches share, and keeps it through patches. So a
 * probe is launched on each side of the instantiation, and posts its own id.
 *
 * How the ids between them are dealt is not documented. On an H100 with driver 580, each node that
 * runs as a kernel takes the next, and a run of three or more such nodes takes one first. The program
 * checks the total against the two ids, so another thread's launch only makes it less sure.
 *
 * Probes in place of the nodes themselves would need no rule, but patching every node slows later
 * launches of an executable by a tenth. */
#include "backend.h"

enum { LONG_RUN = 3, SMALL_FILL = 4096 };

static bool runs_as_kernel(struct asyncrt_cuda *cuda, const struct asyncrt_command *command) {
    const struct asyncrt_operands *with = &command->operands;
    if (command->kind == ASYNCRT_LAUNCH) return true;
    if (command->kind == ASYNCRT_FILL) return with->count * with->width > SMALL_FILL;
    return !asyncrt_cuda_is_on_host(cuda, with->to) && !asyncrt_cuda_is_on_host(cuda, with->from);
}

/* See asyncrt/_resources/grid_ids.py for what the two numbers mean. */
static int probe(struct asyncrt_cuda *cuda, uint64_t lane, uint64_t step, uint64_t offset) {
    return cuda->api.cuLaunchKernel(cuda->probe_function, 1, 1, 1, 1, 1, 1, 0, cuda->lanes[lane].stream,
                                    (void *[]){&cuda->host->channel, &lane, &step, &offset}, NULL);
}

/* Returns how many ids the script takes. With `code`, it posts each launch whose id does not
 * follow from that of the launch before, until the driver refuses one. */
static uint64_t deal(struct asyncrt_cuda *cuda, uint32_t lane, const struct asyncrt_script *script, int *code) {
    const struct asyncrt_command *command = first_command(script), *end = end_of(script);
    uint64_t taken = 0;
    int64_t lead = INT64_MAX; /* of the last launch's offset over its step */
    while (command < end) {
        const struct asyncrt_command *last = command;
        uint64_t length = 0;
        for (; last < end && runs_as_kernel(cuda, last); last = next_command(last)) length++;
        for (taken += length >= LONG_RUN; command < last; command = next_command(command)) {
            taken++;
            if (command->kind != ASYNCRT_LAUNCH || lead == (int64_t)taken - command->launch.step) continue;
            lead = (int64_t)taken - command->launch.step;
            if (code && !*code) *code = probe(cuda, lane, command->launch.step, taken);
        }
        if (command < end) command = next_command(command);
    }
    return taken;
}

int asyncrt_cuda_instantiate(struct asyncrt_cuda *cuda, uint32_t lane, const struct asyncrt_script *script,
                             void *graph, void **executable) {
    if (!cuda->probe_function || count_launches(script) < 2)
        return cuda->api.cuGraphInstantiateWithFlags(executable, graph, 0);
    uint64_t taken = deal(cuda, lane, script, NULL);
    int code = probe(cuda, lane, 0, 0);
    if (!code) code = cuda->api.cuGraphInstantiateWithFlags(executable, graph, 0);
    if (!code) code = probe(cuda, lane, 0, taken + 1);
    deal(cuda, lane, script, &code);
    return code;
}
