/* Waits on the sockets between the program and an engine, which must go on without the GIL. */
#include <poll.h>

#include "declarations.h"
#include "system.h"

/* For the engine's main thread to tidy up in, if it can get the GIL. */
#define GRACE (200 * MILLISECONDS)
/* A thread that finds the GIL taken sleeps, which costs more than the writer needs to let it go. */
#define HANDOVER (40 * MICROSECONDS)

static uint32_t spins; /* that have begun. Only a hint, so it orders nothing */

bool asyncrt_spin_until_readable(int descriptor, uint64_t nanoseconds, bool shares_gil) {
    struct pollfd watched = {descriptor, POLLIN, 0};
    uint32_t own = INCREMENT(spins);
    bool waited = false;
    for (uint64_t start = asyncrt_now(); poll(&watched, 1, 0) <= 0; sched_yield(), waited = true)
        if (asyncrt_now() - start > nanoseconds) return false;
    for (uint64_t start = asyncrt_now(); shares_gil && waited && LOAD(spins) == own; asyncrt_relax())
        if (asyncrt_now() - start > HANDOVER) break;
    return true;
}

void asyncrt_end_with_peer(int descriptor) {
    struct pollfd watched = {descriptor, POLLRDHUP, 0};
    while (poll(&watched, 1, -1) <= 0) {
    }
    nanosleep(&(struct timespec){0, GRACE}, NULL);
    kill(0, SIGKILL);
}
