/* Turns a launch's command into what the driver takes, for a stream or for a graph's node. */
#include <string.h>

#include "backend.h"

static int encode(struct asyncrt_cuda *cuda, struct asyncrt_cuda_tensor_map *map, const void *argument) {
    static const uint32_t ones[] = {1, 1, 1, 1, 1};
    struct asyncrt_tensor_map given;
    memcpy(&given, argument, sizeof given);
    uint64_t strides[5];
    for (uint32_t axis = 0; axis < given.rank; axis++)
        strides[axis] = (axis ? strides[axis - 1] : given.itemsize) * given.shape[axis];
    return cuda->api.cuTensorMapEncodeTiled(map, given.type, given.rank, (void *)given.address, given.shape,
                                            strides, given.box, ones, 0, given.swizzle,
                                            ASYNCRT_CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 0);
}

/* Device code reads its lane back from the size of its dynamic shared memory: see
 * asyncrt::platform::lane. A GPU gives out whole granules, so a size may shrink within its own.
 * The last granule has room only for the low lanes, and the others keep out of it. */
static bool spell_lane(struct asyncrt_cuda *cuda, const struct asyncrt_cuda_function *function, uint32_t lane,
                       uint32_t *bytes) {
    uint32_t asked = *bytes, room = cuda->max_shared_bytes - function->static_shared_bytes;
    *bytes += (lane - asked) % ASYNCRT_LANES;
    if (*bytes + cuda->shared_granule <= room) return true;
    if (lane >= ASYNCRT_LOW_LANES) {
        *bytes -= ASYNCRT_LANES;
        return asked + ASYNCRT_LANES <= room;
    }
    __atomic_store_n(&cuda->host->channel->all_shared, cuda->max_shared_bytes, __ATOMIC_RELEASE);
    *bytes = room - (room - lane) % ASYNCRT_LOW_LANES;
    return true;
}

int asyncrt_cuda_with_call(struct asyncrt_cuda *cuda, uint32_t lane, uint64_t handle,
                           const struct asyncrt_launch *launch, const void *arguments,
                           asyncrt_cuda_use *use, void *data) {
    /* For the pointers that a compiler such as Triton's adds behind the declared ones. */
    static const void *const null;
    const struct asyncrt_cuda_function *function = (const void *)handle;
    const char *bytes = arguments;
    const uint16_t *map_offsets = (const void *)(bytes + (launch->argument_bytes + 15) / 16 * 16);
    _Alignas(128) struct asyncrt_cuda_tensor_map maps[launch->tensor_maps + 1];
    void *parameters[function->parameter_count + 1];
    for (uint32_t i = 0, map = 0; i < function->parameter_count; i++) {
        uint32_t offset = function->offsets[i];
        parameters[i] = offset < launch->argument_bytes ? (void *)(bytes + offset) : (void *)&null;
        if (map == launch->tensor_maps || offset != map_offsets[map]) continue;
        int code = encode(cuda, parameters[i] = &maps[map++], bytes + offset);
        if (code) return code;
    }

    uint32_t shared = launch->shared_bytes;
    if (function->needs_lane && !spell_lane(cuda, function, lane, &shared)) return ASYNCRT_NO_ROOM_FOR_LANE;

    const uint32_t *grid = launch->grid;
    const uint16_t *block = launch->block;
    const uint8_t *cluster = launch->cluster;
    struct asyncrt_cuda_attribute attributes[2];
    unsigned count = 0;
    if (launch->cooperative)
        attributes[count++] = (struct asyncrt_cuda_attribute){ASYNCRT_CU_LAUNCH_ATTRIBUTE_COOPERATIVE, {0}, {{1}}};
    if (cluster[0])
        attributes[count++] = (struct asyncrt_cuda_attribute){
            ASYNCRT_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {0}, {{cluster[0], cluster[1], cluster[2]}}};
    struct asyncrt_cuda_call call = {
        function->function, parameters,
        {grid[0], grid[1], grid[2], block[0], block[1], block[2], shared, NULL, attributes, count}};
    return use(cuda, &call, data);
}

static int enqueue(struct asyncrt_cuda *cuda, struct asyncrt_cuda_call *call, void *stream) {
    struct asyncrt_cuda_configuration *with = &call->configuration;
    with->hStream = stream;
    if (with->numAttrs) return cuda->api.cuLaunchKernelEx(with, call->function, call->parameters, NULL);
    return cuda->api.cuLaunchKernel(call->function, with->gridDimX, with->gridDimY, with->gridDimZ,
                                    with->blockDimX, with->blockDimY, with->blockDimZ, with->sharedMemBytes,
                                    stream, call->parameters, NULL);
}

int asyncrt_cuda_launch(struct asyncrt_cuda *cuda, void *stream, uint32_t lane, uint64_t function,
                        const struct asyncrt_launch *launch, const void *arguments) {
    return asyncrt_cuda_with_call(cuda, lane, function, launch, arguments, enqueue, stream);
}
