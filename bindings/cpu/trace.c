/* Where a worker's kernel is: the chain of calls that led to a fault, or to where it is stuck. */
#include <errno.h>
#include <time.h>
#include <ucontext.h>
#include <unwind.h>

#include "core/system.h"
#include "declarations.h"
#include "worker.h"

enum { NOT_ASKED, ASKED, ANSWERED };
enum { NAP_NS = 100000, PATIENCE_NS = 500000000 };

#ifdef __x86_64__
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.gregs[REG_RIP])
#define STACK_POINTER(context) ((context)->uc_mcontext.gregs[REG_RSP])
#define FRAME_POINTER(context) ((context)->uc_mcontext.gregs[REG_RBP])
enum { INSTRUCTION_ALIGNMENT = 1 };
#else
#define PROGRAM_COUNTER(context) ((context)->uc_mcontext.pc)
#define STACK_POINTER(context) ((context)->uc_mcontext.sp)
#define FRAME_POINTER(context) ((context)->uc_mcontext.regs[29])
enum { INSTRUCTION_ALIGNMENT = 4 };
#endif

uintptr_t trace_stack_pointer(const ucontext_t *context) { return STACK_POINTER(context); }

struct walk {
    int64_t *next, *end;
    uintptr_t origin, interrupted_at;
    bool past_handler;
};

static _Unwind_Reason_Code note_frame(struct _Unwind_Context *frame, void *given) {
    struct walk *walk = given;
    uintptr_t address = _Unwind_GetIP(frame);
    if (!address || walk->next == walk->end) return _URC_END_OF_STACK;
    /* A return address is just past its call, and may be on the next line. */
    if (walk->past_handler) *walk->next++ = address - 1 - walk->origin;
    else walk->past_handler = address == walk->interrupted_at;
    return _URC_NO_REASON;
}

/* After a call of a bad address, the only sign of the caller is the return address. */
static void return_to_caller(ucontext_t *context) {
#ifdef __x86_64__
    PROGRAM_COUNTER(context) = *(greg_t *)STACK_POINTER(context) - INSTRUCTION_ALIGNMENT;
    STACK_POINTER(context) += sizeof(greg_t);
#else
    PROGRAM_COUNTER(context) = context->uc_mcontext.regs[30] - INSTRUCTION_ALIGNMENT;
#endif
}

void trace_calls(struct worker *worker, ucontext_t *context, struct asyncrt_fault *fault) {
    const mcontext_t own = context->uc_mcontext;
    if (fault->has_address && fault->address == (uintptr_t)PROGRAM_COUNTER(context) &&
        worker_owns_stack_address(worker, STACK_POINTER(context)))
        return_to_caller(context);
    struct walk walk = {fault->trace + 1, fault->trace + ASYNCRT_TRACE_DEPTH,
                        (uintptr_t)worker->kernel, PROGRAM_COUNTER(context), false};
    fault->trace[0] = walk.interrupted_at - walk.origin;
    /* The kernel may have overwritten its stack, and the unwinder then faults in its turn. */
    sigjmp_buf escape;
    sigset_t faults, before;
    sigemptyset(&faults);
    for (const int *each = (int[]){FAULT_SIGNALS, 0}; *each; each++) sigaddset(&faults, *each);
    pthread_sigmask(SIG_UNBLOCK, &faults, &before);
    if (!sigsetjmp(escape, false)) {
        worker->escape = &escape;
        _Unwind_Backtrace(note_frame, &walk);
    }
    worker->escape = NULL;
    context->uc_mcontext = own;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* The unwinder reads the interrupted registers from the context, so it is lent the fiber's. */
static void trace_fiber(struct worker *worker, const struct asyncrt_cpu_fiber *fiber,
                        ucontext_t *context) {
    mcontext_t own = context->uc_mcontext;
    PROGRAM_COUNTER(context) = (uintptr_t)fiber->resume - INSTRUCTION_ALIGNMENT;
    STACK_POINTER(context) = (uintptr_t)fiber->stack;
    FRAME_POINTER(context) = (uintptr_t)fiber->frame;
    trace_calls(worker, context, &worker->sample);
    context->uc_mcontext = own;
    worker_name_thread(worker, fiber->thread, &worker->sample);
}

void trace_answer(struct worker *worker, ucontext_t *context) {
    if (worker->sampling != ASKED) return;
    int error = errno;
    worker->sample = (struct asyncrt_fault){.lane = worker->block.lane, .step = worker->block.step};
    if (worker->waiting) {
        trace_fiber(worker, worker->waiting, context);
    } else if (worker->activity >= RUNNING_EXACT &&
               worker_owns_stack_address(worker, STACK_POINTER(context))) {
        trace_calls(worker, context, &worker->sample);
        if (worker->activity == RUNNING_EXACT)
            worker_name_thread(worker, worker->kernel->current_thread(), &worker->sample);
    }
    worker->sampling = ANSWERED; /* which publishes the sample */
    errno = error;
}

static void ask(struct worker *worker) {
    worker->sampling = ASKED;
    pthread_kill(worker->thread, SAMPLE_SIGNAL);
}

void trace_own_fiber(struct worker *worker, const struct asyncrt_cpu_fiber *fiber) {
    worker->waiting = fiber;
    ask(worker); /* a thread takes its own signal before the call returns */
}

struct search {
    uint32_t lane;
    struct asyncrt_fault *found;
    uint64_t give_up_at;
};

/* False once the search has taken too long. */
static bool nap(const struct search *search) {
    nanosleep(&(struct timespec){0, NAP_NS}, NULL);
    return asyncrt_now() < search->give_up_at;
}

/* The worker's state changes as it is read. That only chooses whom to ask: the answer is exact. */
__attribute__((no_sanitize("thread"))) static bool may_run(const struct worker *worker, uint32_t lane) {
    return worker->activity >= RUNNING_EXACT && worker->block.lane == lane;
}

static bool sample(struct worker *worker, void *given) {
    struct search *search = given;
    if (!may_run(worker, search->lane)) return false;
    ask(worker);
    while (worker->sampling != ANSWERED)
        if (!nap(search)) return false;
    *search->found = worker->sample;
    return search->found->trace[0] && search->found->lane == (int32_t)search->lane;
}

bool asyncrt_cpu_sample(uint32_t lane, void *record) {
    struct search search = {lane, record, asyncrt_now() + PATIENCE_NS};
    /* A worker that is between two threads, or two blocks, has nothing to say. */
    for (int tries = 0; tries < 50; tries++) {
        if (worker_find(sample, &search)) return true;
        if (!nap(&search)) break;
    }
    return false;
}
