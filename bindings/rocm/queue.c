/* One AQL queue: its packets, and the memory for their arguments. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../../asyncrt/_backends/rocm/include/rocm/prefix.h"
#include "device.h"

#define COUNTDOWN_START INT64_MAX

enum {
    DIMENSIONS = 3,
    CACHE_LINE = 64,
    HEADER = ASYNCRT_HSA_PACKET_TYPE_KERNEL_DISPATCH | 1 << ASYNCRT_HSA_PACKET_HEADER_BARRIER |
             ASYNCRT_HSA_FENCE_SCOPE_SYSTEM << ASYNCRT_HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
             ASYNCRT_HSA_FENCE_SCOPE_SYSTEM << ASYNCRT_HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE
};

/* No queue is ever destroyed. ROCm 6.3 keeps a pointer to one that was, and follows it when an
 * allocation fails. And after a memory violation, hsa_queue_destroy never returns. */
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static struct queue *spares;

/* Makes a new block the one being filled. */
static int add_block(struct queue *queue)
{
    const struct asyncrt_rocm_settings *settings = &queue->device->settings;
    struct block *block = calloc(1, sizeof *block);
    if (!block)
        return ASYNCRT_HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    int status = asyncrt_hsa.amd_memory_pool_allocate(settings->argument_pool, BLOCK_BYTES, 0,
                                                      (void **)&block->memory);
    if (!status)
        status = asyncrt_hsa.amd_agents_allow_access(1, &settings->agent, NULL, block->memory);
    if (status) {
        if (block->memory)
            asyncrt_rocm_free_host_memory(block->memory);
        free(block);
        return status;
    }
    block->next = queue->block ? queue->block->next : block;
    if (queue->block)
        queue->block->next = block;
    queue->block = block;
    return 0;
}

static int create(struct asyncrt_rocm_device *device, struct queue **created)
{
    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return ASYNCRT_HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    queue->device = device;
    queue->agent = device->settings.agent;
    queue->priority = ASYNCRT_HSA_AMD_QUEUE_PRIORITY_NORMAL;
    int status = asyncrt_hsa.amd_signal_create(
        COUNTDOWN_START, 0, NULL, ASYNCRT_HSA_AMD_SIGNAL_AMD_GPU_ONLY, &queue->countdown);
    if (!status)
        status = add_block(queue);
    /* Without a callback, the runtime aborts the process on an error. */
    if (!status)
        status = asyncrt_hsa.queue_create(
            queue->agent, QUEUE_PACKETS, ASYNCRT_HSA_QUEUE_TYPE_SINGLE,
            asyncrt_rocm_on_queue_error, queue, UINT32_MAX, UINT32_MAX, &queue->ring);
    if (!status) {
        *created = queue;
        return 0;
    }
    if (queue->countdown)
        asyncrt_hsa.signal_destroy(queue->countdown);
    if (queue->block)
        asyncrt_rocm_free_host_memory(queue->block->memory);
    free(queue->block);
    free(queue);
    return status;
}

int asyncrt_rocm_queue_acquire(struct asyncrt_rocm_device *device, struct queue **queue)
{
    int status = 0;
    pthread_mutex_lock(&spares_lock);
    struct queue **link = &spares;
    while (*link && (*link)->agent != device->settings.agent)
        link = &(*link)->next_spare;
    if (*link) {
        *queue = *link;
        *link = (*queue)->next_spare;
        (*queue)->device = device;
        (*queue)->taken_at = 0;
    } else {
        status = create(device, queue);
    }
    pthread_mutex_unlock(&spares_lock);
    return status;
}

void asyncrt_rocm_queue_release(struct queue *queue)
{
    if (atomic_load(&queue->device->faulted) ||
        asyncrt_rocm_queue_finished(queue) < queue->submitted) {
        asyncrt_hsa.queue_inactivate(queue->ring);
        queue->device->abandoned_queue = true;
        return;
    }
    asyncrt_rocm_queue_set_priority(queue, ASYNCRT_HSA_AMD_QUEUE_PRIORITY_NORMAL);
    pthread_mutex_lock(&spares_lock);
    queue->device = NULL;
    queue->next_spare = spares;
    spares = queue;
    pthread_mutex_unlock(&spares_lock);
}

/* A priority is only a hint, so work goes ahead even if the driver refuses it. */
void asyncrt_rocm_queue_set_priority(struct queue *queue, int priority)
{
    if (queue->priority != priority)
        asyncrt_hsa.amd_queue_set_priority(queue->ring, queue->priority = priority);
}

uint64_t asyncrt_rocm_queue_finished(const struct queue *queue)
{
    return COUNTDOWN_START - asyncrt_hsa.signal_load_scacquire(queue->countdown);
}

/* A packet that failed never signals, so every wait also looks for a fault. */
static int pause_unless_faulted(const struct queue *queue)
{
    nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
    return atomic_load(&queue->device->faulted) ? ASYNCRT_ROCM_FAULTED : 0;
}

int asyncrt_rocm_queue_wait(struct queue *queue, uint64_t packets)
{
    int status = 0;
    while (!status && asyncrt_rocm_queue_finished(queue) < packets)
        status = pause_unless_faulted(queue);
    return status;
}

static uint32_t offset_in_block(const struct queue *queue, uint32_t before, uint32_t alignment)
{
    uintptr_t start = (uintptr_t)queue->block->memory;
    return ((start + queue->block_used + before + alignment - 1) & -(uintptr_t)alignment) - start;
}

int asyncrt_rocm_queue_reserve(struct queue *queue, uint32_t before, uint32_t bytes,
                               uint32_t alignment, char **space)
{
    if (offset_in_block(queue, before, alignment) + bytes > BLOCK_BYTES) {
        struct block *oldest = queue->block->next;
        if (oldest->needed_until <= asyncrt_rocm_queue_finished(queue)) {
            queue->block = oldest;
        } else {
            int status = add_block(queue);
            if (status)
                return status;
        }
        queue->block_used = 0;
    }
    uint32_t offset = offset_in_block(queue, before, alignment);
    queue->block_used = offset + bytes;
    queue->block->needed_until = queue->submitted + 1;
    *space = queue->block->memory + offset;
    return 0;
}

static void fill_hidden(char *arguments, const struct asyncrt_rocm_hidden *offsets,
                        const struct asyncrt_launch *launch, const struct asyncrt_hsa_queue *ring)
{
#define PUT(name, type, value)                                                                     \
    if (offsets->name >= 0)                                                                        \
    memcpy(arguments + offsets->name, &(type){value}, sizeof(type))

    const struct asyncrt_amd_queue *amd = (const struct asyncrt_amd_queue *)ring;
    PUT(block_count_x, uint32_t, launch->grid[0]);
    PUT(block_count_y, uint32_t, launch->grid[1]);
    PUT(block_count_z, uint32_t, launch->grid[2]);
    PUT(group_size_x, uint16_t, launch->block[0]);
    PUT(group_size_y, uint16_t, launch->block[1]);
    PUT(group_size_z, uint16_t, launch->block[2]);
    PUT(grid_dims, uint16_t, DIMENSIONS);
    PUT(dynamic_lds_size, uint32_t, launch->shared_bytes);
    PUT(private_base, uint32_t, amd->private_segment_aperture_base_hi);
    PUT(shared_base, uint32_t, amd->group_segment_aperture_base_hi);
    PUT(queue_ptr, uint64_t, (uintptr_t)ring);
#undef PUT
}

/* A slot is free once the hardware has read past it and its kernel, which may read its own
 * packet at any time, has finished. Only a long replay, or more than LANES_PER_QUEUE lanes, fill a
 * queue. */
static int wait_for_slot(struct queue *queue)
{
    if (queue->submitted < QUEUE_PACKETS)
        return 0;
    uint64_t needed = queue->submitted - QUEUE_PACKETS + 1;
    int status = asyncrt_rocm_queue_wait(queue, needed);
    while (!status && asyncrt_hsa.queue_load_read_index_scacquire(queue->ring) < needed)
        status = pause_unless_faulted(queue);
    return status;
}

int asyncrt_rocm_queue_dispatch(struct queue *queue, int lane,
                                const struct asyncrt_rocm_kernel *kernel,
                                const struct asyncrt_launch *launch, const void *arguments)
{
    struct asyncrt_rocm_prefix prefix = {
        .lane = lane, .step = launch->step, .tick = queue->device->settings.tick};
    uint32_t alignment = kernel->argument_alignment;
    char *space;
    int status = wait_for_slot(queue);
    if (!status)
        status = asyncrt_rocm_queue_reserve(queue, sizeof prefix, kernel->argument_bytes,
                                            alignment > CACHE_LINE ? alignment : CACHE_LINE, &space);
    if (status)
        return status;
    memcpy(space - sizeof prefix, &prefix, sizeof prefix);
    memset(space, 0, kernel->argument_bytes);
    /* The caller's struct may end in padding, where the hidden arguments begin. */
    uint32_t given = launch->argument_bytes;
    memcpy(space, arguments, given < kernel->explicit_bytes ? given : kernel->explicit_bytes);
    fill_hidden(space, &kernel->hidden, launch, queue->ring);

    const struct asyncrt_hsa_kernel_dispatch_packet packet = {
        .workgroup_size_x = launch->block[0],
        .workgroup_size_y = launch->block[1],
        .workgroup_size_z = launch->block[2],
        /* In work-items. _geometry.py refuses a launch whose count would not fit. */
        .grid_size_x = launch->grid[0] * launch->block[0],
        .grid_size_y = launch->grid[1] * launch->block[1],
        .grid_size_z = launch->grid[2] * launch->block[2],
        .private_segment_size = kernel->private_bytes,
        .group_segment_size = kernel->group_bytes + launch->shared_bytes,
        .kernel_object = kernel->object,
        .kernarg_address = space,
        .completion_signal = queue->countdown,
    };
    uint64_t index = queue->submitted++;
    uint32_t *slot = (uint32_t *)((char *)queue->ring->base_address +
                                  index % QUEUE_PACKETS * sizeof packet);
    atomic_store(&queue->lanes[index % QUEUE_PACKETS], lane);
    atomic_store(&queue->steps[index % QUEUE_PACKETS], launch->step);
    asyncrt_hsa.queue_store_write_index_screlease(queue->ring, index + 1);
    memcpy(slot + 1, (const char *)&packet + sizeof *slot, sizeof packet - sizeof *slot);
    /* The hardware may take the packet as soon as its header is valid, so the header and setup go
     * last, as one word, and release the rest of the packet and the arguments. */
    __atomic_store_n(slot, HEADER | DIMENSIONS << 16, __ATOMIC_RELEASE);
    asyncrt_hsa.signal_store_screlease(queue->ring->doorbell_signal, index);
    return 0;
}
