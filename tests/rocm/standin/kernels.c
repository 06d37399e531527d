/* Runs a dispatch packet: as a twin on the CPU device's scheduler, or as a request for a fault. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "../../../asyncrt/_backends/cpu/include/cpu/execution_abi.h"
#include "../../../asyncrt/_backends/rocm/include/rocm/prefix.h"
#include "core/backend.h"
#include "cpu/declarations.h"
#include "standin.h"

enum { MAX_THREADS = 1024, MAX_GROUP_BYTES = 64 << 10, MAX_ARGUMENT_BYTES = 33 << 10 };

/* The start of a kernel's descriptor. */
struct descriptor {
    uint32_t group_bytes, private_bytes, argument_bytes;
};

static const struct asyncrt_backend *cpu;

static bool claim_fault(struct asyncrt_host *host)
{
    queue_set_preemptible(false);
    return true;
}

/* What an AMD GPU would have made of the twin's fault. It names a page, and never a thread. */
static void report_fault(struct asyncrt_host *host, const struct asyncrt_fault *fault)
{
    if (fault->detail == ASYNCRT_CPU_PROTECTION)
        queue_raise_exception(WAVE_APERTURE_VIOLATION);
    else if (fault->detail == ASYNCRT_CPU_DIVISION)
        queue_raise_exception(WAVE_MATH_ERROR);
    else if (fault->code == SIGSEGV || fault->code == SIGBUS)
        queue_raise_memory_fault((struct kfd_hsa_memory_exception_data){
            .failure.NotPresent = 1, .va = fault->address & -PAGE});
    else if (fault->code == SIGILL && !fault->detail)
        queue_raise_exception(WAVE_ILLEGAL_INSTRUCTION);
    else
        queue_raise_exception(WAVE_TRAP);
    queue_park();
}

static void notify(struct asyncrt_host *host) {}

/* With no helpers, a kernel runs and faults on its queue's own thread. */
static void open_cpu(void)
{
    static struct asyncrt_host host = {NULL, claim_fault, report_fault, notify};
    if (!(cpu = asyncrt_cpu_open(&host, 0, NULL)))
        give_up("the CPU device does not open: %m");
}

void kernel_leave_thread(void)
{
    if (cpu)
        cpu->close_lane(cpu->self, 0);
}

/* A test asks for a fault by launching a kernel of one of these names, with 64-bit parameters. */
static bool inject_fault(const char *name, const uint64_t *with)
{
    if (!strcmp(name, "standin_exception.kd")) {
        queue_raise_exception(with[0]);
    } else if (!strcmp(name, "standin_firmware_error.kd")) {
        queue_ask_runtime(with[0]);
    } else if (!strcmp(name, "standin_memory_fault.kd")) {
        struct kfd_memory_exception_failure why = {with[1] & 1, with[1] >> 1 & 1, with[1] >> 2 & 1,
                                                   with[1] >> 3 & 1};
        queue_raise_memory_fault((struct kfd_hsa_memory_exception_data){
            .va = with[0], .failure = why, .ErrorType = with[2]});
    } else if (!strcmp(name, "standin_reset.kd")) {
        queue_raise_reset((struct kfd_hsa_hw_exception_data){.reset_cause = with[0],
                                                             .memory_lost = 1});
    } else if (!strcmp(name, "standin_refuse_scratch.kd")) {
        memory_refuse_scratch();
    } else {
        return false;
    }
    return true;
}

static void print_bytes(FILE *file, const void *bytes, size_t count)
{
    fputc(' ', file);
    for (size_t i = 0; i < count; i++)
        fprintf(file, "%02x", ((const unsigned char *)bytes)[i]);
}

/* One line: the kernel, and the bytes of the packet and of the arguments. */
static void record(const char *path, const char *name, const hsa_kernel_dispatch_packet_t *packet)
{
    const struct descriptor *descriptor = (const void *)packet->kernel_object;
    FILE *file = fopen(path, "ae");
    fputs(name, file);
    print_bytes(file, packet, sizeof *packet);
    print_bytes(file, packet->kernarg_address, descriptor->argument_bytes);
    fputc('\n', file);
    fclose(file);
}

/* The hardware starts the packet's work-items, but the kernel believes its hidden arguments. */
static struct asyncrt_launch read_geometry(const hsa_kernel_dispatch_packet_t *packet,
                                           const struct twin_kernel *kernel)
{
    const struct descriptor *descriptor = (const void *)packet->kernel_object;
    const char *arguments = packet->kernarg_address;
    const uint16_t *block = &packet->workgroup_size_x;
    const uint32_t *items = &packet->grid_size_x;
    struct asyncrt_launch launch = {
        .shared_bytes = packet->group_segment_size - descriptor->group_bytes};
    for (int axis = 0; axis < 3; axis++) {
        launch.block[axis] = block[axis];
        launch.grid[axis] = items[axis] / block[axis];
        if (!launch.grid[axis] || items[axis] % block[axis])
            give_up("%s has a grid that is not made of whole blocks", kernel->name);
    }
    if ((kernel->block_count_at >= 0 &&
         memcmp(arguments + kernel->block_count_at, launch.grid, sizeof launch.grid)) ||
        (kernel->group_size_at >= 0 &&
         memcmp(arguments + kernel->group_size_at, block, 3 * sizeof *block)))
        give_up("%s has hidden arguments that contradict its packet", kernel->name);
    if (packet->group_segment_size < descriptor->group_bytes ||
        packet->private_segment_size < descriptor->private_bytes || (uintptr_t)arguments % 16)
        give_up("%s has too small a segment, or misaligned arguments", kernel->name);
    return launch;
}

static void run_twin(const hsa_kernel_dispatch_packet_t *packet, const struct twin_kernel *kernel)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_cpu);

    struct asyncrt_launch launch = read_geometry(packet, kernel);
    _Alignas(256) char arguments[MAX_ARGUMENT_BYTES];
    for (unsigned i = 0; i < kernel->parameter_count; i++) {
        const struct parameter *parameter = &kernel->parameters[i];
        char *value = arguments + parameter->twin_offset;
        memcpy(value, (char *)packet->kernarg_address + parameter->offset, parameter->size);
        if (parameter->size == sizeof(uint64_t)) {
            uint64_t address;
            memcpy(&address, value, sizeof address);
            memcpy(value, &(uint64_t){image_translate(address)}, sizeof address);
        }
    }
    const struct asyncrt_rocm_prefix *prefix = packet->kernarg_address;
    if (prefix[-1].tick != (UINT64_C(1000000) << 32) / CLOCK_KHZ)
        give_up("%s was told the wrong rate of the clock", kernel->name);
    launch.step = prefix[-1].step;
    queue_set_preemptible(true);
    int error = cpu->launch(cpu->self, prefix[-1].lane, (uintptr_t)kernel->handle, &launch, arguments);
    queue_set_preemptible(false);
    if (error)
        give_up("%s does not run: %s", kernel->name, strerror(error));
}

/* The runtime loads code with a copy kernel of its own. Its arguments are pairs of a source and a
 * destination, the first for the start of the copy and the last for its end. */
static void run_runtimes_copy(const hsa_kernel_dispatch_packet_t *packet)
{
    const uint64_t *words = packet->kernarg_address;
    uint64_t from = words[0], to = words[1];
    bool aligned = from % 4 == to % 4;
    memcpy((void *)to, (const void *)from, words[aligned ? 8 : 4] - from);
}

void kernel_run(const hsa_kernel_dispatch_packet_t *packet)
{
    const char *name = image_kernel_name(packet->kernel_object), *trace = getenv("STANDIN_TRACE");
    if (!name)
        return run_runtimes_copy(packet);
    if ((uint64_t)packet->workgroup_size_x * packet->workgroup_size_y * packet->workgroup_size_z -
            1 >= MAX_THREADS)
        return queue_raise_exception(WORK_GROUP_INVALID);
    if (packet->group_segment_size > MAX_GROUP_BYTES)
        return queue_raise_exception(GROUP_SEGMENT_INVALID);
    if (inject_fault(name, packet->kernarg_address))
        return;
    const struct twin_kernel *kernel = image_twin_kernel(packet->kernel_object);
    if (trace)
        record(trace, name, packet);
    if (kernel)
        run_twin(packet, kernel);
    else if (!trace)
        give_up("%s has no twin: it was not compiled in a process with the hook", name);
}
