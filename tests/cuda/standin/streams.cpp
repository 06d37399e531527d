// A stream is a thread that works through a queue of steps.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <thread>
#include <utility>

#include "standin.h"

struct CUstream_st {
    std::deque<std::function<void()>> steps;  // the first is running
    bool destroyed = false, had_kernel = false, used_compute_queue = false;
    std::atomic<int> kernels = 0;  // that have not ended
    int priority = 0;
};

struct CUevent_st {
    std::shared_ptr<bool> happened = std::make_shared<bool>(true);  // of the latest record
};

// For tests.
int standin_last_priority;   // of the stream that was last given work
int standin_kernel_streams;  // that have ever been given a kernel
int standin_live_streams;
std::atomic<int> standin_compute_streams;        // that have ever used a compute queue
std::atomic<int> standin_copies_behind_kernels;  // that have waited for one in a copy queue
std::atomic<int> standin_stalling_calls;         // that are now waiting for all streams

namespace {

constexpr size_t STREAM_ENTRIES = 1020;

std::recursive_mutex stall;
std::mutex lock;
auto& changed = immortal<std::condition_variable>();
auto& streams = immortal<std::set<CUstream>>();

// Gives up when a fault comes to light, which nothing announces.
template <class Condition> CUresult wait_until(std::unique_lock<std::mutex>& held, Condition met) {
    while (has_faulted() || !met()) {
        TRY(usable());
        changed.wait_for(held, std::chrono::milliseconds(5));
    }
    return usable();
}

void run(CUstream stream) {
    std::unique_lock held(lock);
    for (;;) {
        changed.wait(held, [&] { return !stream->steps.empty() || stream->destroyed; });
        if (has_faulted()) return;
        if (stream->steps.empty()) break;
        auto step = stream->steps.front();
        held.unlock();
        try {
            step();
        } catch (CUresult code) {
            return fault(code);
        }
        held.lock();
        stream->steps.pop_front();
        changed.notify_all();
    }
    streams.erase(stream);
    delete stream;
}

CUresult enqueue(CUstream stream, std::function<void()> step) {
    stall.lock();
    std::unique_lock held(lock);
    stall.unlock();
    TRY(usable());
    if (!streams.count(stream) || stream->destroyed) return CUDA_ERROR_INVALID_HANDLE;
    if (stream->steps.size() >= STREAM_ENTRIES)
        TRY(wait_until(held, [&] { return stream->steps.size() < STREAM_ENTRIES; }));
    standin_last_priority = stream->priority;
    stream->steps.push_back(std::move(step));
    changed.notify_all();
    return CUDA_SUCCESS;
}

// For memory that was there when the step was enqueued, and may have been freed since.
char* reach_or_fault(CUdeviceptr address, size_t bytes) {
    if (char* backing = reach(address, bytes)) return backing;
    throw CUDA_ERROR_ILLEGAL_ADDRESS;
}

void use_compute_queue(CUstream stream) {
    standin_compute_streams += !std::exchange(stream->used_compute_queue, true);
}

template <class T> CUresult fill(CUdeviceptr to, T value, size_t count, CUstream stream) {
    if (to % sizeof(T) || !reach(to, count * sizeof(T))) return CUDA_ERROR_INVALID_VALUE;
    use_compute_queue(stream);
    return enqueue(stream, [=] {
        std::fill_n(reinterpret_cast<T*>(reach_or_fault(to, count * sizeof(T))), count, value);
    });
}

}  // namespace

std::unique_lock<std::recursive_mutex> quiesce() {
    std::unique_lock stalled(stall);
    standin_stalling_calls++;
    cuCtxSynchronize();
    standin_stalling_calls--;
    return stalled;
}

CUresult cuCtxSynchronize() {
    std::unique_lock held(lock);
    return wait_until(held, [] {
        for (CUstream stream : streams)
            if (!stream->steps.empty()) return false;
        return true;
    });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int priority) {
    TRY(usable());
    static long capacity = 35;  // the real driver waits for running kernels to make more room
    std::unique_lock held(lock);
    if (standin_live_streams == capacity) {
        held.unlock();
        quiesce();
        held.lock();
        capacity += 32;
    }
    streams.insert(*stream = new CUstream_st);
    (*stream)->priority = priority;
    standin_live_streams++;
    std::thread(run, *stream).detach();
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    TRY(usable());
    std::lock_guard guard(lock);
    if (!streams.count(stream) || stream->destroyed) return CUDA_ERROR_INVALID_HANDLE;
    stream->destroyed = true;
    standin_live_streams--;
    changed.notify_all();
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    TRY(usable());
    std::lock_guard guard(lock);
    if (!streams.count(stream)) return CUDA_ERROR_INVALID_HANDLE;
    return stream->steps.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
    std::unique_lock held(lock);
    if (!streams.count(stream)) return CUDA_ERROR_INVALID_HANDLE;
    return wait_until(held, [&] { return stream->steps.empty(); });
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned) {
    if (!reach(address, 8)) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, [=] {
        auto* word = reinterpret_cast<uint64_t*>(reach_or_fault(address, 8));
        __atomic_store_n(word, value, __ATOMIC_RELEASE);
    });
}

// The real driver takes memory that is not pinned too, but then blocks its caller.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    if (!reach(to, bytes) || !reach(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
    if (is_on_device(to) && (is_on_device(from) || bytes <= 16 << 10)) use_compute_queue(stream);
    else if (stream->kernels) standin_copies_behind_kernels++;
    return enqueue(stream, [=] {
        std::memmove(reach_or_fault(to, bytes), reach_or_fault(from, bytes), bytes);
    });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    if (!reach(to, bytes)) return CUDA_ERROR_INVALID_VALUE;
    std::string staged(static_cast<const char*>(from), bytes);
    return enqueue(stream, [=] { staged.copy(reach_or_fault(to, bytes), bytes); });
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
    Launch launch{function, block * grid_x * grid_y * grid_z, shared_bytes, {}};
    if (!launch.threads || block > 1024 || int(shared_bytes) > function->max_dynamic_shared_bytes)
        return CUDA_ERROR_INVALID_VALUE;
    for (auto& [position, parameter] : function->parameters)
        launch.arguments.emplace_back(static_cast<char*>(parameters[position]), parameter.bytes);
    provide_for(function);
    use_compute_queue(stream);
    stream->kernels++;
    TRY(enqueue(stream, [=] {
        act_out(launch);
        stream->kernels--;
    }));
    standin_kernel_streams += !std::exchange(stream->had_kernel, true);
    return getenv("CUDA_LAUNCH_BLOCKING") ? cuStreamSynchronize(stream) : CUDA_SUCCESS;
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream stream,
                                   void** parameters) {
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                          stream, parameters, nullptr);
}

CUresult cuEventCreate(CUevent* event, unsigned) {
    TRY(usable());
    *event = new CUevent_st;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    delete event;
    return usable();
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return enqueue(stream, [happened = event->happened = std::make_shared<bool>(false)] {
        std::lock_guard guard(lock);
        *happened = true;
    });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    return enqueue(stream, [happened = event->happened] {
        std::unique_lock held(lock);
        changed.wait(held, [&] { return *happened; });
    });
}
