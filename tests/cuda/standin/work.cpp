// What can be put on a stream: kernels, copies, fills and writes.
#include <algorithm>
#include <atomic>
#include <utility>

#include "streams.h"

// For tests. Captured work does not count.
int standin_kernel_streams;                      // that have ever been given a kernel
std::atomic<int> standin_compute_streams;        // that have ever used a compute queue
std::atomic<int> standin_copies_behind_kernels;  // that have waited for one in a copy queue

namespace {

enum class Queue { none, compute, copy };

void tally(CUstream stream, Queue queue, bool is_kernel) {
    auto& steps = stream->steps;
    if (is_kernel) standin_kernel_streams += !std::exchange(stream->had_kernel, true);
    if (queue == Queue::compute)
        standin_compute_streams += !std::exchange(stream->used_compute_queue, true);
    if (queue == Queue::copy)
        standin_copies_behind_kernels +=
            std::any_of(steps.begin(), steps.end(), [](auto& step) { return step.is_kernel; });
}

CUresult enqueue(CUstream stream, Queue queue, std::function<void()> action, bool is_kernel = false) {
    return with_room(stream, [&](CUstream resolved) {
        if (!is_capturing(resolved->point)) tally(resolved, queue, is_kernel);
        return append(resolved, {std::move(action), is_kernel});
    });
}

template <class T> CUresult fill(CUdeviceptr to, T value, size_t count, CUstream stream) {
    if (to % sizeof(T) || !reach(to, count * sizeof(T))) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, Queue::compute, [=] {
        std::fill_n(reinterpret_cast<T*>(reach_or_fault(to, count * sizeof(T))), count, value);
    });
}

// Captured work has nothing to wait for.
CUresult wait_for_enqueued(CUstream stream) {
    std::unique_lock held(streams_lock);
    TRY(resolve(stream));
    if (is_capturing(stream->point) || stream->steps.empty()) return CUDA_SUCCESS;
    return wait_until(held, [ended = stream->steps.back().ended] { return *ended; });
}

}  // namespace

char* reach_or_fault(CUdeviceptr address, size_t bytes) {
    if (char* backing = reach(address, bytes)) return backing;
    throw CUDA_ERROR_ILLEGAL_ADDRESS;
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned) {
    if (!reach(address, 8)) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, Queue::none, [=] {
        auto* word = reinterpret_cast<uint64_t*>(reach_or_fault(address, 8));
        __atomic_store_n(word, value, __ATOMIC_RELEASE);
    });
}

// The real driver takes memory that is not pinned too, but then blocks its caller.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    if (!reach(to, bytes) || !reach(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
    bool computes = is_on_device(to) && (is_on_device(from) || bytes <= 16 << 10);
    return enqueue(stream, computes ? Queue::compute : Queue::copy, [=] {
        std::memmove(reach_or_fault(to, bytes), reach_or_fault(from, bytes), bytes);
    });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    if (!reach(to, bytes)) return CUDA_ERROR_INVALID_VALUE;
    std::string staged(static_cast<const char*>(from), bytes);
    return enqueue(stream, Queue::none, [=] { staged.copy(reach_or_fault(to, bytes), bytes); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    if (!reach(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
    TRY(enqueue(stream, Queue::none, [=] { std::memcpy(to, reach_or_fault(from, bytes), bytes); }));
    bool pinned = reach(CUdeviceptr(to), bytes);
    return pinned ? CUDA_SUCCESS : wait_for_enqueued(stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    return fill(to, value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
    return fill(to, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return fill(to, value, count, stream);
}

uint64_t take_grid_id() {
    static std::atomic<uint64_t> taken = (1ull << 32) - 20;  // so that the low half soon wraps
    return ++taken;
}

CUresult describe_launch(const CUDA_KERNEL_NODE_PARAMS& given, Launch& launch) {
    uint64_t block = uint64_t(given.blockDimX) * given.blockDimY * given.blockDimZ;
    CUfunction function = given.func;
    launch = {function, function->module->loaded, {given.gridDimX, given.gridDimY, given.gridDimZ},
              {given.blockDimX, given.blockDimY, given.blockDimZ},
              block * given.gridDimX * given.gridDimY * given.gridDimZ, given.sharedMemBytes, {}};
    if (!launch.threads || block > 1024 || int(launch.shared_bytes) > function->max_dynamic_shared_bytes)
        return CUDA_ERROR_INVALID_VALUE;
    for (auto& [position, parameter] : function->parameters)
        launch.arguments.emplace_back(static_cast<char*>(given.kernelParams[position]), parameter.bytes);
    launch.grid_id = take_grid_id();
    provide_for(function);
    return CUDA_SUCCESS;
}

CUresult set_attribute(Launch& launch, CUlaunchAttributeID id, const CUlaunchAttributeValue& value) {
    if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) return CUDA_SUCCESS;
    if (id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) return CUDA_ERROR_INVALID_VALUE;
    auto [x, y, z] = value.clusterDim;
    if (int(x * y * z) > launch.function->max_cluster_blocks || launch.grid[0] % x || launch.grid[1] % y ||
        launch.grid[2] % z)
        return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    launch.cluster[0] = x, launch.cluster[1] = y, launch.cluster[2] = z;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* with, CUfunction function, void** parameters, void**) {
    Launch launch;
    TRY(describe_launch({function, with->gridDimX, with->gridDimY, with->gridDimZ, with->blockDimX, with->blockDimY,
                         with->blockDimZ, with->sharedMemBytes, parameters, nullptr, nullptr, nullptr}, launch));
    for (unsigned i = 0; i < with->numAttrs; i++) TRY(set_attribute(launch, with->attrs[i].id, with->attrs[i].value));
    TRY(enqueue(with->hStream, Queue::compute, [=] { act_out(launch); }, true));
    return getenv("CUDA_LAUNCH_BLOCKING") ? wait_for_enqueued(with->hStream) : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void**) {
    CUlaunchConfig with{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, nullptr, 0};
    return cuLaunchKernelEx(&with, function, parameters, nullptr);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* shape, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
    if (type != CU_TENSOR_MAP_DATA_TYPE_FLOAT32 || rank != 2 || swizzle) return CUDA_ERROR_NOT_SUPPORTED;
    if (uintptr_t(map) % 64 || uintptr_t(address) % 16 || strides[0] % 16) return CUDA_ERROR_INVALID_VALUE;
    TiledMap tiled{CUdeviceptr(address), {shape[0], shape[1]}, strides[0], {box[0], box[1]}};
    std::memcpy(map, &tiled, sizeof tiled);
    return usable();
}
