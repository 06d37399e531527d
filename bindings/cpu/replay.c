/* A vectorised loop does not know which of its threads faulted, and its instructions are of no one
 * line. To find out, a forked copy of the engine runs the block again, thread by thread, until one
 * faults in the same way and place.
 *
 * The copy must leave no trace. Its private memory is its own already. Shared memory, which holds
 * the buffers, is made read-only, and a page is swapped for a private one as it is first written.
 * Threads that ran before now see their own results and may act differently; so if nothing
 * matches, the thread is reported as unknown. */
#include <errno.h>
#include <setjmp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "worker.h"

enum {
    VECTOR_BYTES = 64,    /* a vector's fault may name any address in it */
    PATIENCE_US = 500000, /* the fault waits no longer than this for its thread's name */
};

static struct {
    struct asyncrt_fault fault;    /* the one to look for */
    struct asyncrt_fault *finding; /* shared with the engine; its code is 0 until it is found */
    const struct mapping *mappings;
    size_t mapping_count, page_bytes;
    sigjmp_buf next_thread;
    unsigned rank;
} replay;

static bool holds_buffers(const struct mapping *mapping) {
    return mapping->permissions[1] == 'w' && mapping->permissions[3] == 's';
}

static bool make_private(uintptr_t address) {
    static char content[GUARD_BYTES];
    for (size_t each = 0; each < replay.mapping_count; each++) {
        const struct mapping *mapping = &replay.mappings[each];
        if (!holds_buffers(mapping) || address < mapping->start || address >= mapping->end)
            continue;
        void *page = (void *)(address & -replay.page_bytes);
        memcpy(content, page, replay.page_bytes);
        if (mmap(page, replay.page_bytes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
            _exit(1);
        memcpy(page, content, replay.page_bytes);
        return true;
    }
    return false;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    uintptr_t address = (uintptr_t)info->si_addr;
    if (number == SIGSEGV && info->si_code == SEGV_ACCERR && make_private(address)) return;

    struct worker *worker = worker_of_this_thread();
    if (worker->escape) siglongjmp(*worker->escape, 1);
    struct asyncrt_fault found = replay.fault;
    struct asyncrt_cpu_index thread = worker->kernel->current_thread();
    bool by_address = number == SIGSEGV || number == SIGBUS;
    bool near = address - found.address + VECTOR_BYTES < 2 * VECTOR_BYTES ||
                (worker_owns_stack_address(worker, address) &&
                 worker_owns_stack_address(worker, found.address));
    if (number == found.code && (!by_address || near)) {
        if (by_address) found.address = address;
        worker_name_thread(worker, thread, &found);
        memset(found.trace, 0, sizeof found.trace);
        trace_calls(worker, context, &found);
        /* The engine reads this once the copy has exited. */
        if (mprotect(replay.finding, replay.page_bytes, PROT_READ | PROT_WRITE) == 0)
            *replay.finding = found;
        _exit(0);
    }
    replay.rank = block_rank(&worker->block, thread) + 1;
    siglongjmp(replay.next_thread, 1);
}

static void notify_nobody(struct asyncrt_host *host) {}

static void run_again(struct asyncrt_cpu_fiber *unused) {
    signal(SIGALRM, SIG_DFL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = PATIENCE_US}, NULL);

    if (!(replay.mappings = mappings_read(&replay.mapping_count))) _exit(1);
    for (size_t each = 0; each < replay.mapping_count; each++) {
        const struct mapping *mapping = &replay.mappings[each];
        if (holds_buffers(mapping) &&
            mprotect((void *)mapping->start, mapping->end - mapping->start, PROT_READ))
            _exit(1);
    }

    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGALRM);
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (const int *each = (int[]){FAULT_SIGNALS, 0}; *each; each++) {
        sigaction(*each, &action, NULL);
        sigdelset(&blocked, *each);
    }
    sigprocmask(SIG_SETMASK, &blocked, NULL);

    worker_of_this_thread()->block.notify = notify_nobody;
    sigsetjmp(replay.next_thread, true);
    block_run(worker_of_this_thread(), replay.rank, false);
    _exit(0);
}

void replay_fault(struct asyncrt_fault *fault) {
    replay.fault = *fault;
    replay.page_bytes = getpagesize();
    replay.finding = mmap(NULL, replay.page_bytes, PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (replay.finding == MAP_FAILED) return;

    /* Not fork(), whose handlers take locks. With no exit signal, nobody else reaps the copy. */
    pid_t copy = syscall(SYS_clone, 0, NULL, NULL, NULL, NULL);
    if (copy == 0) {
        /* Off the signal stack, which the copy's own faults will need. */
        static char stack[256 << 10] __attribute__((aligned(16)));
        struct asyncrt_cpu_fiber here, there = {.stack = stack_top(stack + sizeof stack),
                                                .resume = run_again};
        asyncrt_cpu_switch(&here, &there);
    }
    if (copy > 0) TEMP_FAILURE_RETRY(waitpid(copy, NULL, __WALL));
    if (replay.finding->code) *fault = *replay.finding;
}
