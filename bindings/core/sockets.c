/* Waits on the sockets between the program and an engine, which must go on without the GIL. */
#include <poll.h>

#include "declarations.h"
#include "system.h"

/* For the engine's main thread to tidy up in, if it can get the GIL. */
#define GRACE (200 * MILLISECONDS)

bool asyncrt_spin_until_readable(int descriptor, uint64_t nanoseconds) {
    struct pollfd watched = {descriptor, POLLIN, 0};
    for (uint64_t start = asyncrt_now(); poll(&watched, 1, 0) <= 0; sched_yield())
        if (asyncrt_now() - start > nanoseconds) return false;
    return true;
}

void asyncrt_end_with_peer(int descriptor) {
    struct pollfd watched = {descriptor, POLLRDHUP, 0};
    while (poll(&watched, 1, -1) <= 0) {
    }
    nanosleep(&(struct timespec){0, GRACE}, NULL);
    kill(0, SIGKILL);
}
