/* The CPU device's commands. Each runs to its end on the lane's own thread, so no lane ever waits
 * for another. Idle helpers join in on launches of several blocks. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "declarations.h"
#include "sanitizer/sanitizer.h"
#include "worker.h"

/* A claim is small enough to balance uneven blocks, and large enough for workers to stream through
 * memory of their own. */
enum { CLAIMS_PER_WORKER = 32, MAX_CLAIM = 512 };

/* Before sleeping until its helpers end their last claims, which is usually sooner than a wake. */
enum { JOIN_YIELDS = 50 };

/* On the stack of the lane's thread. */
struct job {
    const struct asyncrt_cpu_kernel *kernel;
    const struct asyncrt_launch *launch;
    const void *arguments;
    struct asyncrt_cpu_grid_barrier *grid_barrier;
    struct inspection *inspection; /* if the kernel is sanitized */
    uint32_t lane;
    uint64_t blocks, claim;
    /* Blocks start in order, so one may wait for an earlier one, as on a GPU. */
    atomic_uint_least64_t claimed;
    atomic_uint helpers; /* changes under the lock */
    struct job *next;
};

struct cpu {
    struct asyncrt_backend backend;
    struct asyncrt_host *host;
    pthread_mutex_t lock;
    pthread_cond_t posted, left;
    struct job *jobs;
    bool closing;
    uint32_t helper_count;
    pthread_t helpers[];
};

static void run_blocks(struct worker *worker, struct job *job) {
    const uint32_t *grid = job->launch->grid;
    struct asyncrt_cpu_block *block = &worker->block;
    for (;;) {
        uint64_t at = atomic_fetch_add_explicit(&job->claimed, job->claim, memory_order_relaxed);
        if (at >= job->blocks) return;
        uint64_t count = job->blocks - at < job->claim ? job->blocks - at : job->claim;
        struct asyncrt_cpu_index *index = &block->index;
        *index = (struct asyncrt_cpu_index){at % grid[0], at / grid[0] % grid[1],
                                            at / grid[0] / grid[1]};
        while (count) {
            uint32_t first_x = index->x;
            block->last_x = (first_x + count < grid[0] ? first_x + count : grid[0]) - 1;
            if (job->inspection && !inspection_begin_block(block)) return;
            block_run(worker, 0, job->kernel->fast && block->last_x < ASYNCRT_CPU_FAST_BLOCKS);
            count -= index->x - first_x + 1;
            if (++index->x < grid[0]) continue;
            index->x = 0;
            if (++index->y < grid[1]) continue;
            index->y = 0;
            index->z++;
        }
    }
}

static void work_on(struct worker *worker, struct job *job) {
    const uint32_t *grid = job->launch->grid;
    const uint16_t *size = job->launch->block;
    struct asyncrt_cpu_block *block = &worker->block;
    struct asyncrt_cpu_index shape = {size[0], size[1], size[2]};
    worker->numbered &= memcmp(&block->size, &shape, sizeof shape) == 0;
    worker->kernel = job->kernel;
    worker->threads = size[0] * size[1] * size[2];
    block->size = shape;
    block->grid = (struct asyncrt_cpu_index){grid[0], grid[1], grid[2]};
    block->lane = job->lane;
    block->step = job->launch->step;
    block->shared_bytes = job->launch->shared_bytes;
    block->arguments = job->arguments;
    block->grid_barrier = job->grid_barrier;
    /* A thread's first use of a module allocates its thread-locals, and glibc before 2.40 then
     * loses vector registers that it should keep. Here none holds anything of value. */
    job->kernel->current_thread();

    if (job->inspection) inspection_enter(job->inspection, block);
    run_blocks(worker, job);
    if (job->inspection) inspection_leave(block);
}

/* Of those with blocks unclaimed, the one with the least help. Under the lock. */
static struct job *neediest_job(struct cpu *cpu) {
    struct job *best = NULL;
    for (struct job *job = cpu->jobs; job; job = job->next)
        if (job->claimed < job->blocks && (!best || job->helpers <= best->helpers)) best = job;
    return best;
}

static void *help(void *self) {
    struct cpu *cpu = self;
    pthread_setname_np(pthread_self(), "asyncrt-helper");
    struct worker *worker = worker_create(cpu->host);
    if (!worker) return NULL; /* launches need no helper to finish */
    pthread_mutex_lock(&cpu->lock);
    while (!cpu->closing) {
        struct job *job = neediest_job(cpu);
        if (!job) {
            pthread_cond_wait(&cpu->posted, &cpu->lock);
            continue;
        }
        job->helpers++;
        pthread_mutex_unlock(&cpu->lock);
        work_on(worker, job);
        pthread_mutex_lock(&cpu->lock);
        /* Publishes the blocks' writes to the lane's thread, which may now let the job go. */
        if (--job->helpers == 0) pthread_cond_broadcast(&cpu->left);
    }
    pthread_mutex_unlock(&cpu->lock);
    worker_destroy(worker);
    return NULL;
}

static void post(struct cpu *cpu, struct job *job) {
    pthread_mutex_lock(&cpu->lock);
    job->next = cpu->jobs;
    cpu->jobs = job;
    pthread_mutex_unlock(&cpu->lock);
    if (job->blocks > cpu->helper_count) pthread_cond_broadcast(&cpu->posted);
    else for (uint64_t each = 1; each < job->blocks; each++) pthread_cond_signal(&cpu->posted);
}

/* A helper that faulted never leaves, so the lane's counter stays short of this launch. */
static void withdraw(struct cpu *cpu, struct job *job) {
    for (int tries = 0; tries < JOIN_YIELDS && job->helpers; tries++) sched_yield();
    pthread_mutex_lock(&cpu->lock);
    struct job **link = &cpu->jobs;
    while (*link != job) link = &(*link)->next;
    *link = job->next;
    while (job->helpers) pthread_cond_wait(&cpu->left, &cpu->lock);
    pthread_mutex_unlock(&cpu->lock);
}

/* A lane's thread gets its worker with its first command, which is the one to fail without it. */
static struct worker *lane_worker(struct cpu *cpu) {
    struct worker *worker = worker_of_this_thread();
    return worker ? worker : worker_create(cpu->host);
}

/* The threads of a cooperative launch. None begins until all are known to have started. */
struct team {
    struct cpu *cpu;
    struct job *job;
    pthread_mutex_t gate;
    sem_t ready;
    atomic_int error;
};

static void *cooperate(void *given) {
    struct team *team = given;
    pthread_setname_np(pthread_self(), "asyncrt-block");
    struct worker *worker = worker_create(team->cpu->host);
    if (!worker) team->error = errno;
    sem_post(&team->ready);
    pthread_mutex_lock(&team->gate);
    pthread_mutex_unlock(&team->gate);
    if (!team->error) work_on(worker, team->job);
    if (worker) worker_destroy(worker);
    return NULL;
}

/* With a thread for each block, any block may wait for any other. */
static int launch_cooperatively(struct cpu *cpu, struct worker *worker, struct job *job) {
    struct asyncrt_cpu_grid_barrier barrier = {.size = sizeof barrier};
    struct team team = {.cpu = cpu, .job = job, .gate = PTHREAD_MUTEX_INITIALIZER};
    pthread_t threads[job->blocks];
    uint32_t started = 0;
    job->grid_barrier = &barrier;
    job->claim = 1;
    sem_init(&team.ready, 0, 0);
    pthread_mutex_lock(&team.gate);
    while (started < job->blocks - 1 && !team.error) {
        int error = pthread_create(&threads[started], NULL, cooperate, &team);
        if (error) team.error = error;
        else started++;
    }
    for (uint32_t each = 0; each < started; each++) TEMP_FAILURE_RETRY(sem_wait(&team.ready));
    pthread_mutex_unlock(&team.gate);
    if (!team.error) work_on(worker, job);
    while (started) pthread_join(threads[--started], NULL);
    sem_destroy(&team.ready);
    return team.error;
}

/* A sanitized launch takes no help, so that its blocks run in order. */
static int launch_with_helpers(struct cpu *cpu, struct worker *worker, struct job *job) {
    job->claim = job->blocks / (CLAIMS_PER_WORKER * (cpu->helper_count + 1)) + 1;
    if (job->claim > MAX_CLAIM) job->claim = MAX_CLAIM;

    bool shared = job->blocks > 1 && cpu->helper_count && !job->inspection;
    if (shared) post(cpu, job);
    work_on(worker, job);
    if (shared) withdraw(cpu, job);
    return 0;
}

static int open_lane(void *self, uint32_t lane, int32_t priority) { return 0; }

static void close_lane(void *self, uint32_t lane) {
    struct worker *worker = worker_of_this_thread();
    if (worker) worker_destroy(worker);
}

static int launch(void *self, uint32_t lane, uint64_t function, const struct asyncrt_launch *launch,
                  const void *arguments) {
    struct cpu *cpu = self;
    struct worker *worker = lane_worker(cpu);
    if (!worker) return errno;
    struct job job = {
        .kernel = (const void *)function, .launch = launch, .arguments = arguments, .lane = lane};
    job.blocks = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    /* An image for load() may end with parameters that its signature leaves out. */
    bool is_short = job.kernel->argument_bytes > launch->argument_bytes;
    char padded[is_short ? job.kernel->argument_bytes : 1];
    if (is_short) {
        memset(padded, 0, sizeof padded);
        job.arguments = memcpy(padded, arguments, launch->argument_bytes);
    }
    if (job.kernel->sanitized) job.inspection = inspection_begin(cpu->host, job.kernel, launch, arguments, lane);
    int error = (launch->cooperative ? launch_cooperatively : launch_with_helpers)(cpu, worker, &job);
    if (job.inspection) inspection_end(job.inspection);
    return error;
}

/* Memory that the system cannot back faults even here, and that is the lane's fault to report. */
static struct worker *begin_copying(struct cpu *cpu, uint32_t lane) {
    struct worker *worker = lane_worker(cpu);
    if (worker) {
        worker->block.lane = lane;
        worker->block.step = 0;
        worker->activity = COPYING;
        atomic_signal_fence(memory_order_seq_cst);
    }
    return worker;
}

static int end_copying(struct worker *worker) {
    atomic_signal_fence(memory_order_seq_cst);
    worker->activity = IDLE;
    return 0;
}

static int copy(void *self, uint32_t lane, uint64_t to, uint64_t from, uint64_t bytes) {
    struct worker *worker = begin_copying(self, lane);
    if (!worker) return errno;
    memmove((void *)to, (const void *)from, bytes);
    marks_copy(to, from, bytes);
    return end_copying(worker);
}

static int fill(void *self, uint32_t lane, uint64_t to, uint32_t pattern, uint32_t width,
                uint64_t count) {
    struct worker *worker = begin_copying(self, lane);
    if (!worker) return errno;
    uint32_t run[64];
    for (size_t at = 0; at < sizeof run; at += width) memcpy((char *)run + at, &pattern, width);
    char *at = (char *)to, *end = at + count * width;
    for (; (size_t)(end - at) >= sizeof run; at += sizeof run) memcpy(at, run, sizeof run);
    memcpy(at, run, end - at);
    marks_fill(to, count * width);
    return end_copying(worker);
}

static int stamp(void *self, uint32_t lane, uint64_t to) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *(uint64_t *)to = now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
    return 0;
}

static int complete(void *self, uint32_t lane, uint64_t sequence) {
    struct asyncrt_host *host = ((struct cpu *)self)->host;
    /* Whoever sees the counter sees what the lane's commands wrote, on any thread. */
    __atomic_store_n(&host->channel->counters[lane].completed, sequence, __ATOMIC_RELEASE);
    return 0;
}

void *asyncrt_cpu_open(void *host, uint32_t helpers, const char *core_dump) {
    struct cpu *cpu = calloc(1, sizeof *cpu + helpers * sizeof(pthread_t));
    if (!cpu) return NULL;
    *cpu = (struct cpu){
        .backend = {.self = cpu, .thread_per_lane = true, .lane_capacity = UINT32_MAX / 2,
                    .open_lane = open_lane, .close_lane = close_lane, .launch = launch,
                    .copy = copy, .fill = fill, .stamp = stamp, .complete = complete},
        .host = host,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .posted = PTHREAD_COND_INITIALIZER,
        .left = PTHREAD_COND_INITIALIZER,
    };
    int error = faults_install(host, core_dump);
    if (error) {
        free(cpu);
        errno = error;
        return NULL;
    }
    /* Where threads are rationed, fewer helpers do. */
    while (cpu->helper_count < helpers &&
           pthread_create(&cpu->helpers[cpu->helper_count], NULL, help, cpu) == 0)
        cpu->helper_count++;
    return &cpu->backend;
}

void asyncrt_cpu_close(void *backend) {
    struct cpu *cpu = ((struct asyncrt_backend *)backend)->self;
    pthread_mutex_lock(&cpu->lock);
    cpu->closing = true;
    pthread_mutex_unlock(&cpu->lock);
    pthread_cond_broadcast(&cpu->posted);
    for (uint32_t each = 0; each < cpu->helper_count; each++)
        pthread_join(cpu->helpers[each], NULL);
    faults_uninstall();
    free(cpu);
}

uint32_t asyncrt_cpu_static_shared_bytes(const void *kernel) {
    return ((const struct asyncrt_cpu_kernel *)kernel)->static_shared_bytes;
}
