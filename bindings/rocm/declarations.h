/* What Python sees of the ROCm back end. */
#ifndef ASYNCRT_ROCM_DECLARATIONS_H
#define ASYNCRT_ROCM_DECLARATIONS_H

#include "core/backend.h"
#include "hsa.h"

/* Codes of faults and commands, beyond HSA's statuses. */
enum {
    ASYNCRT_ROCM_RESET = 0x10000, /* the detail is HSA's cause */
    ASYNCRT_ROCM_MEMORY_IN_USE = 0x10001,
    ASYNCRT_ROCM_OTHER_GPU_FAULTED = 0x10002,
    ASYNCRT_ROCM_FAULTED = 0x10003 /* the device, or this process, faulted earlier */
};

/* Where the hidden arguments that are not zero lie among a kernel's arguments, or -1. A code
 * object's metadata calls the member `x` hidden_x. */
struct asyncrt_rocm_hidden {
    int32_t block_count_x, block_count_y, block_count_z;
    int32_t group_size_x, group_size_y, group_size_z;
    int32_t grid_dims;
    int32_t dynamic_lds_size;
    int32_t private_base, shared_base, queue_ptr;
};

/* The `function` of a launch is the address of one of these. */
struct asyncrt_rocm_kernel {
    uint64_t object;
    uint32_t explicit_bytes; /* where the kernel's own parameters end */
    uint32_t argument_bytes; /* hidden ones included */
    uint32_t argument_alignment;
    uint32_t group_bytes;
    uint32_t private_bytes;
    struct asyncrt_rocm_hidden hidden;
};

/* The most that a kernel's argument_bytes and argument_alignment may be. */
/* The most that a kernel's parameters take, and the hidden ones behind them. */
enum { ASYNCRT_ROCM_ARGUMENT_BYTES = 32768 + 256, ASYNCRT_ROCM_ARGUMENT_ALIGNMENT = 8192 };

struct asyncrt_rocm_settings {
    struct asyncrt_host *host;
    uint64_t agent;
    uint64_t argument_pool;
    uint64_t tick; /* as in struct asyncrt_rocm_prefix */
    bool wants_core_dump;
    struct asyncrt_rocm_kernel copy, fill, stamp, store; /* of builtins.hip */
};

struct asyncrt_rocm_handles {
    uint32_t count;
    uint64_t handles[256];
};

struct asyncrt_rocm_device;

/* Python fills this in before anything else is called. */
extern struct asyncrt_hsa_functions asyncrt_hsa;

/* A visitor for HSA's iterators, which appends to a struct asyncrt_rocm_handles. */
int asyncrt_rocm_collect(uint64_t handle, void *handles);

/* Whether a memory fault or a reset has ended this process's use of AMD GPUs. */
bool asyncrt_rocm_process_faulted(void);

/* Unlike HSA's own function, this cannot abort the process. */
void asyncrt_rocm_free_host_memory(void *address);

int asyncrt_rocm_open(const struct asyncrt_rocm_settings *settings,
                      struct asyncrt_rocm_device **device);
struct asyncrt_backend *asyncrt_rocm_operations(struct asyncrt_rocm_device *device);

/* Runs outside any lane, and returns when the device has done the work. */
int asyncrt_rocm_write(struct asyncrt_rocm_device *device, uint64_t to, const char *data,
                       uint64_t bytes);

/* A fault stops only its own queue. This stops the others, so that memory can be taken away. */
void asyncrt_rocm_halt_if_faulted(struct asyncrt_rocm_device *device);
void asyncrt_rocm_close(struct asyncrt_rocm_device *device);

#endif
