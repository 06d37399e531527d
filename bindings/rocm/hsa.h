/* The part of the HSA runtime that we use, so that building needs no ROCm.
 *
 * Each name is HSA's own behind our prefix. HSA's handles are structs of one 64-bit word, which
 * x86-64 and aarch64 pass as they pass that word. */
#ifndef ASYNCRT_HSA_H
#define ASYNCRT_HSA_H

#include <stddef.h>
#include <stdint.h>

enum {
    ASYNCRT_HSA_STATUS_SUCCESS = 0,
    ASYNCRT_HSA_STATUS_ERROR_MEMORY_FAULT = 0x2b,
    ASYNCRT_HSA_STATUS_ERROR = 0x1000,
    ASYNCRT_HSA_STATUS_ERROR_INVALID_ALLOCATION = 0x1003,
    ASYNCRT_HSA_STATUS_ERROR_OUT_OF_RESOURCES = 0x1008,

    ASYNCRT_HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED = 0x205,

    ASYNCRT_HSA_AGENT_INFO_NAME = 0,
    ASYNCRT_HSA_AGENT_INFO_WORKGROUP_MAX_DIM = 7,
    ASYNCRT_HSA_AGENT_INFO_WORKGROUP_MAX_SIZE = 8,
    ASYNCRT_HSA_AGENT_INFO_DEVICE = 17,
    ASYNCRT_HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT = 0xa002,
    ASYNCRT_HSA_AMD_AGENT_INFO_PRODUCT_NAME = 0xa009,
    ASYNCRT_HSA_AMD_AGENT_INFO_MEMORY_AVAIL = 0xa015,
    ASYNCRT_HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY = 0xa016,
    ASYNCRT_HSA_AMD_AGENT_INFO_NEAREST_CPU = 0xa113,
    ASYNCRT_HSA_DEVICE_TYPE_GPU = 1,

    ASYNCRT_HSA_AMD_MEMORY_POOL_INFO_SEGMENT = 0,
    ASYNCRT_HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS = 1,
    ASYNCRT_HSA_AMD_MEMORY_POOL_INFO_SIZE = 2,
    ASYNCRT_HSA_AMD_SEGMENT_GLOBAL = 0,
    ASYNCRT_HSA_AMD_SEGMENT_GROUP = 3,
    ASYNCRT_HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT = 1,
    ASYNCRT_HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED = 2,
    ASYNCRT_HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED = 4,
    ASYNCRT_MEMORY_TYPE_PINNED = 1,
    ASYNCRT_HSA_ACCESS_PERMISSION_RW = 3,

    ASYNCRT_HSA_PROFILE_FULL = 1,
    ASYNCRT_HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT = 0,
    ASYNCRT_HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS = 21,
    ASYNCRT_HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT = 22,

    ASYNCRT_HSA_QUEUE_TYPE_SINGLE = 1,
    ASYNCRT_HSA_AMD_QUEUE_PRIORITY_LOW = 0,
    ASYNCRT_HSA_AMD_QUEUE_PRIORITY_NORMAL = 1,
    ASYNCRT_HSA_AMD_QUEUE_PRIORITY_HIGH = 2,
    ASYNCRT_HSA_AMD_SIGNAL_AMD_GPU_ONLY = 1,

    ASYNCRT_HSA_PACKET_TYPE_KERNEL_DISPATCH = 2,
    ASYNCRT_HSA_PACKET_HEADER_BARRIER = 8,
    ASYNCRT_HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE = 9,
    ASYNCRT_HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE = 11,
    ASYNCRT_HSA_FENCE_SCOPE_SYSTEM = 2,

    ASYNCRT_HSA_AMD_GPU_MEMORY_FAULT_EVENT = 0,
    ASYNCRT_HSA_AMD_GPU_HW_EXCEPTION_EVENT = 1,
    ASYNCRT_HSA_AMD_GPU_MEMORY_ERROR_EVENT = 2
};

struct asyncrt_hsa_queue {
    uint32_t type;
    uint32_t features;
    void *base_address;
    uint64_t doorbell_signal;
    uint32_t size;
    uint32_t reserved1;
    uint64_t id;
};

/* What AMD's runtime keeps behind every hsa_queue_t, as far as we read it. */
struct asyncrt_amd_queue {
    struct asyncrt_hsa_queue hsa_queue;
    uint32_t unread[6];
    uint32_t group_segment_aperture_base_hi;
    uint32_t private_segment_aperture_base_hi;
};

struct asyncrt_hsa_kernel_dispatch_packet {
    uint16_t header;
    uint16_t setup;
    uint16_t workgroup_size_x;
    uint16_t workgroup_size_y;
    uint16_t workgroup_size_z;
    uint16_t reserved0;
    uint32_t grid_size_x;
    uint32_t grid_size_y;
    uint32_t grid_size_z;
    uint32_t private_segment_size;
    uint32_t group_segment_size;
    uint64_t kernel_object;
    void *kernarg_address;
    uint64_t reserved2;
    uint64_t completion_signal;
};

struct asyncrt_hsa_amd_memory_access_desc {
    uint32_t permissions;
    uint64_t agent_handle;
};

struct asyncrt_hsa_amd_gpu_memory_fault_info {
    uint64_t agent;
    uint64_t virtual_address;
    uint32_t fault_reason_mask;
};

struct asyncrt_hsa_amd_gpu_hw_exception_info {
    uint64_t agent;
    uint32_t reset_type;
    uint32_t reset_cause;
};

struct asyncrt_hsa_amd_gpu_memory_error_info {
    uint64_t agent;
    uint64_t virtual_address;
    uint32_t error_reason_mask;
};

struct asyncrt_hsa_amd_event {
    uint32_t event_type;
    union {
        struct asyncrt_hsa_amd_gpu_memory_fault_info memory_fault;
        struct asyncrt_hsa_amd_gpu_hw_exception_info hw_exception;
        struct asyncrt_hsa_amd_gpu_memory_error_info memory_error;
    };
};

/* The member `x` is the function hsa_x. */
struct asyncrt_hsa_functions {
    int (*init)(void);
    int (*status_string)(int status, const char **text);
    int (*system_get_info)(int attribute, void *value);
    int (*amd_register_system_event_handler)(
        int (*handler)(const struct asyncrt_hsa_amd_event *event, void *data), void *data);

    int (*iterate_agents)(int (*visit)(uint64_t agent, void *data), void *data);
    int (*agent_get_info)(uint64_t agent, int attribute, void *value);

    int (*amd_agent_iterate_memory_pools)(uint64_t agent, int (*visit)(uint64_t pool, void *data),
                                          void *data);
    int (*amd_memory_pool_get_info)(uint64_t pool, int attribute, void *value);
    int (*amd_memory_pool_allocate)(uint64_t pool, size_t size, uint32_t flags, void **address);
    int (*amd_memory_pool_free)(void *address);
    int (*amd_agents_allow_access)(uint32_t count, const uint64_t *agents, const uint32_t *flags,
                                   const void *address);
    int (*amd_memory_lock_to_pool)(void *address, size_t size, uint64_t *agents, int count,
                                   uint64_t pool, uint32_t flags, void **device_address);
    int (*amd_memory_unlock)(void *address);

    int (*amd_vmem_address_reserve)(void **address, size_t size, uint64_t wanted, uint64_t flags);
    int (*amd_vmem_address_free)(void *address, size_t size);
    int (*amd_vmem_handle_create)(uint64_t pool, size_t size, int type, uint64_t flags,
                                  uint64_t *memory);
    int (*amd_vmem_handle_release)(uint64_t memory);
    int (*amd_vmem_map)(void *address, size_t size, size_t offset, uint64_t memory, uint64_t flags);
    int (*amd_vmem_unmap)(void *address, size_t size);
    int (*amd_vmem_set_access)(void *address, size_t size,
                               const struct asyncrt_hsa_amd_memory_access_desc *access,
                               size_t count);

    int (*code_object_reader_create_from_memory)(const void *binary, size_t size, uint64_t *reader);
    int (*code_object_reader_destroy)(uint64_t reader);
    int (*executable_create_alt)(int profile, int rounding, const char *options,
                                 uint64_t *executable);
    int (*executable_load_agent_code_object)(uint64_t executable, uint64_t agent, uint64_t reader,
                                             const char *options, uint64_t *loaded);
    int (*executable_freeze)(uint64_t executable, const char *options);
    int (*executable_get_symbol_by_name)(uint64_t executable, const char *name,
                                         const uint64_t *agent, uint64_t *symbol);
    int (*executable_symbol_get_info)(uint64_t symbol, int attribute, void *value);
    int (*executable_destroy)(uint64_t executable);

    int (*amd_signal_create)(int64_t value, uint32_t count, const uint64_t *consumers,
                             uint64_t attributes, uint64_t *signal);
    int64_t (*signal_load_scacquire)(uint64_t signal);
    void (*signal_store_screlease)(uint64_t signal, int64_t value);
    int (*signal_destroy)(uint64_t signal);

    int (*queue_create)(uint64_t agent, uint32_t size, uint32_t type,
                        void (*on_error)(int status, struct asyncrt_hsa_queue *queue, void *data),
                        void *data, uint32_t private_bytes, uint32_t group_bytes,
                        struct asyncrt_hsa_queue **queue);
    int (*amd_queue_set_priority)(struct asyncrt_hsa_queue *queue, int priority);
    uint64_t (*queue_load_read_index_scacquire)(const struct asyncrt_hsa_queue *queue);
    void (*queue_store_write_index_screlease)(const struct asyncrt_hsa_queue *queue,
                                              uint64_t index);
    int (*queue_inactivate)(struct asyncrt_hsa_queue *queue);
};

#endif
