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

// For memory that was there when the step was enqueued, and may have been freed since.
char* reach_or_fault(CUdeviceptr address, size_t bytes) {
    if (char* backing = reach(address, bytes)) return backing;
    throw CUDA_ERROR_ILLEGAL_ADDRESS;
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

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void**) {
    uint64_t block = uint64_t(block_x) * block_y * block_z;
    Launch launch{function, function->module->loaded, {grid_x, grid_y, grid_z},
                  {block_x, block_y, block_z}, block * grid_x * grid_y * grid_z, shared_bytes, {}};
    if (!launch.threads || block > 1024 || int(shared_bytes) > function->max_dynamic_shared_bytes)
        return CUDA_ERROR_INVALID_VALUE;
    for (auto& [position, parameter] : function->parameters)
        launch.arguments.emplace_back(static_cast<char*>(parameters[position]), parameter.bytes);
    static std::atomic<uint64_t> launches;
    launch.grid_id = ++launches;
    provide_for(function);
    TRY(enqueue(stream, Queue::compute, [=] { act_out(launch); }, true));
    return getenv("CUDA_LAUNCH_BLOCKING") ? wait_for_enqueued(stream) : CUDA_SUCCESS;
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream stream,
                                   void** parameters) {
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                          stream, parameters, nullptr);
}
