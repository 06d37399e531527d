/* Turns what the runtime says of faults into reports to the engine.
 *
 * These handlers run on the runtime's own threads, where a delay would hold up every signal
 * handler of the process. They only post a record. Counters need no catching up first, because
 * the device wrote each before it began the packet that failed. */
#include <errno.h>
#include <string.h>

#include "device.h"

/* Never held across a call that can raise an event. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct asyncrt_rocm_device *watched;
static bool handler_installed;
/* The runtime reports one memory fault or reset in a process's life. After that, the next would
 * leave its launch waiting for ever, so no device may stay open or be opened. */
static atomic_bool events_spent;
static _Thread_local bool freeing;

static void report(struct asyncrt_rocm_device *device, struct asyncrt_fault fault)
{
    struct asyncrt_host *host = device->settings.host;
    if (device->settings.wants_core_dump) {
        fault.dump_errno = EOPNOTSUPP;
        strcpy(fault.dump_step, "asking ROCm for a dump");
    }
    if (host)
        host->report_fault(host, &fault);
    /* Second, so that a command which sees this returns only after the fault was reported. */
    atomic_store(&device->faulted, true);
}

void asyncrt_rocm_on_queue_error(int status, struct asyncrt_hsa_queue *ring, void *data)
{
    struct queue *queue = data;
    uint64_t place = asyncrt_rocm_queue_finished(queue) % QUEUE_PACKETS;
    int lane = atomic_load(&queue->lanes[place]), step = atomic_load(&queue->steps[place]);
    pthread_mutex_lock(&lock);
    struct asyncrt_rocm_device *device = queue->device;
    if (device)
        report(device, (struct asyncrt_fault){.code = status, .lane = lane, .step = step});
    pthread_mutex_unlock(&lock);
}

/* Any result but success lets the runtime abort the process. That is left to happen for a GPU that
 * we do not have open, as it would without us. */
static int on_system_event(const struct asyncrt_hsa_amd_event *event, void *unused)
{
    struct asyncrt_fault fault = {.lane = NO_LANE};
    uint64_t agent;
    switch (event->event_type) {
    case ASYNCRT_HSA_AMD_GPU_MEMORY_FAULT_EVENT:
        agent = event->memory_fault.agent;
        fault.code = ASYNCRT_HSA_STATUS_ERROR_MEMORY_FAULT;
        fault.detail = event->memory_fault.fault_reason_mask;
        fault.address = event->memory_fault.virtual_address;
        fault.has_address = true;
        break;
    case ASYNCRT_HSA_AMD_GPU_HW_EXCEPTION_EVENT:
        agent = event->hw_exception.agent;
        fault.code = ASYNCRT_ROCM_RESET;
        fault.detail = event->hw_exception.reset_cause;
        break;
    case ASYNCRT_HSA_AMD_GPU_MEMORY_ERROR_EVENT:
        if (freeing)
            return ASYNCRT_HSA_STATUS_SUCCESS;
        agent = event->memory_error.agent;
        fault.code = ASYNCRT_ROCM_MEMORY_IN_USE;
        fault.address = event->memory_error.virtual_address;
        fault.has_address = true;
        break;
    default:
        return ASYNCRT_HSA_STATUS_ERROR;
    }

    bool last_of_its_kind = fault.code != ASYNCRT_ROCM_MEMORY_IN_USE;
    int verdict = ASYNCRT_HSA_STATUS_ERROR;
    pthread_mutex_lock(&lock);
    for (struct asyncrt_rocm_device *device = watched; device; device = device->next_watched) {
        if (device->settings.agent == agent) {
            report(device, fault);
            verdict = ASYNCRT_HSA_STATUS_SUCCESS;
        } else if (last_of_its_kind) {
            report(device, (struct asyncrt_fault){ASYNCRT_ROCM_OTHER_GPU_FAULTED, .lane = NO_LANE});
        }
    }
    if (last_of_its_kind) /* after the reports, as for a device's own flag */
        atomic_store(&events_spent, true);
    pthread_mutex_unlock(&lock);
    return verdict;
}

/* A refusal comes as an event on this thread, in the name of a CPU. It only leaks the memory. */
void asyncrt_rocm_free_host_memory(void *address)
{
    freeing = true;
    asyncrt_hsa.amd_memory_pool_free(address);
    freeing = false;
}

bool asyncrt_rocm_process_faulted(void) { return atomic_load(&events_spent); }

int asyncrt_rocm_watch(struct asyncrt_rocm_device *device)
{
    pthread_mutex_lock(&lock);
    int status = atomic_load(&events_spent) ? ASYNCRT_ROCM_FAULTED : 0;
    if (!status && !handler_installed) { /* for good: HSA cannot remove one */
        status = asyncrt_hsa.amd_register_system_event_handler(on_system_event, NULL);
        handler_installed = !status;
    }
    if (!status) {
        device->next_watched = watched;
        watched = device;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

/* After this the host is never called. A device that abandoned a queue stays on the list, to claim
 * a fault of that queue's which is still on its way. */
void asyncrt_rocm_unwatch(struct asyncrt_rocm_device *device)
{
    pthread_mutex_lock(&lock);
    device->settings.host = NULL;
    struct asyncrt_rocm_device **link = &watched;
    while (*link && *link != device)
        link = &(*link)->next_watched;
    if (*link && !device->abandoned_queue)
        *link = device->next_watched;
    pthread_mutex_unlock(&lock);
}
