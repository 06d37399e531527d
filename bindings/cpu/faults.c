/* Turns a worker's fatal signal into a fault record. The thread then parks for good: its kernel may
 * have damaged anything, so the program replaces the whole engine. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "worker.h"

static const int SIGNALS[] = {FAULT_SIGNALS, SIGABRT, SIGPROF, SAMPLE_SIGNAL};
enum { SIGNAL_COUNT = sizeof SIGNALS / sizeof *SIGNALS };

static struct asyncrt_host *host;
static char *core_dump_path;
static struct sigaction previous[NSIG];

static _Noreturn void park(void) {
    for (;;) pause();
}

static _Noreturn void report(struct asyncrt_fault *fault, const siginfo_t *info,
                             const ucontext_t *context) {
    const char *step = core_dump_path ? core_dump_write(core_dump_path, info, context) : NULL;
    if (step) {
        fault->dump_errno = errno;
        strncpy(fault->dump_step, step, sizeof fault->dump_step - 1);
    }
    host->report_fault(host, fault);
    park();
}

/* A hit on a guard might also be a stray pointer, or a local array overrun upwards. */
static bool overflowed(const struct worker *worker, uintptr_t address, const ucontext_t *context) {
    return worker_owns_stack_address(worker, address) &&
           (trace_stack_pointer(context) - (uintptr_t)worker->stacks) % STACK_BYTES < GUARD_BYTES + 4096;
}

static struct asyncrt_fault describe(const struct worker *worker, const siginfo_t *info,
                                     const ucontext_t *context) {
    struct asyncrt_fault fault = {
        .code = info->si_signo, .detail = worker->block.reason, .lane = worker->block.lane,
        .step = worker->block.step};
    if (fault.detail) {
        fault.has_address = fault.detail == ASYNCRT_CPU_MISALIGNED;
        fault.address = worker->block.address;
    } else if (fault.code == SIGFPE) {
        fault.detail = ASYNCRT_CPU_DIVISION;
    } else if (fault.code == SIGSEGV || fault.code == SIGBUS) {
        fault.has_address = info->si_code != SI_KERNEL;
        fault.address = (uintptr_t)info->si_addr;
        if (!fault.has_address) fault.detail = ASYNCRT_CPU_PROTECTION;
        else if (fault.code == SIGBUS && info->si_code == BUS_ADRALN)
            fault.detail = ASYNCRT_CPU_MISALIGNED;
        else if (overflowed(worker, fault.address, context))
            fault.detail = ASYNCRT_CPU_STACK_OVERFLOW;
    }
    return fault;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    struct worker *worker = worker_of_this_thread();
    if (number == SAMPLE_SIGNAL) {
        if (worker) trace_answer(worker, context);
        return;
    }
    /* A profiler's tick, or a signal that somebody sent, is no fault. If one displaced a real
     * fault's signal, the instruction runs again and raises that anew. */
    bool sent = info->si_code <= 0;
    if (number == SIGPROF || (sent && number != SIGABRT)) return;

    if (worker && worker->escape) siglongjmp(*worker->escape, 1);
    if (!worker || worker->activity == IDLE || (sent && info->si_pid != getpid())) {
        sigaction(number, &previous[number], NULL); /* the engine's own end, not a kernel's */
        raise(number);
        return;
    }
    if (!host->claim_fault(host)) park();

    struct asyncrt_fault fault = describe(worker, info, context);
    if (worker->activity != COPYING) trace_calls(worker, context, &fault);
    if (worker->activity == RUNNING_EXACT)
        worker_name_thread(worker, worker->kernel->current_thread(), &fault);
    if (worker->activity == RUNNING_FAST) replay_fault(&fault);
    report(&fault, info, context);
}

void faults_report_deadlock(struct worker *worker, const struct asyncrt_cpu_fiber *stuck) {
    if (!host->claim_fault(host)) park();
    trace_own_fiber(worker, stuck);
    struct asyncrt_fault fault = worker->sample;
    fault.code = SIGTRAP;
    fault.detail = ASYNCRT_CPU_DEADLOCK;
    fault.lane = worker->block.lane;
    fault.step = worker->block.step;
    worker_name_thread(worker, stuck->thread, &fault);
    ucontext_t context;
    getcontext(&context);
    report(&fault, &(siginfo_t){.si_signo = SIGTRAP}, &context);
}

int faults_install(struct asyncrt_host *to, const char *core_dump) {
    if (host) return EBUSY;
    if (core_dump && !(core_dump_path = strdup(core_dump))) return errno;
    host = to;
    struct sigaction action = {.sa_sigaction = on_signal,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    sigfillset(&action.sa_mask);
    for (const int *each = SIGNALS; each < SIGNALS + SIGNAL_COUNT; each++) {
        sigaction(*each, NULL, &previous[*each]);
        /* A profiler that is loaded keeps its handler. */
        if (*each != SIGPROF || previous[*each].sa_handler == SIG_DFL)
            sigaction(*each, &action, NULL);
    }
    return 0;
}

void faults_uninstall(void) {
    for (const int *each = SIGNALS; each < SIGNALS + SIGNAL_COUNT; each++)
        sigaction(*each, &previous[*each], NULL);
    free(core_dump_path);
    core_dump_path = NULL;
    host = NULL;
}
