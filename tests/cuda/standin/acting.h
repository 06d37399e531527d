// What an acted-out kernel has in place of a GPU and the device library.
#pragma once

#include <chrono>
#include <thread>

#include "asyncrt/channel.h"
#include "standin.h"

template <class T> T& at(CUdeviceptr address, size_t index = 0) {
    char* backing = reach(address + index * sizeof(T), sizeof(T));
    if (!backing) throw CUDA_ERROR_ILLEGAL_ADDRESS;
    if (address % alignof(T)) throw CUDA_ERROR_MISALIGNED_ADDRESS;
    return *reinterpret_cast<T*>(backing);
}

template <class T> T& through(const Launch& launch, size_t position, size_t index = 0) {
    return at<T>(launch.argument<CUdeviceptr>(position), index);
}

template <class T> T& variable(const Launch& launch, const char* name) {
    return at<T>(launch.function->module->variables.at(name).address);
}

// Like the real ones, these kernels die when one on another stream faults.
template <class Condition> void spin_until(Condition met) {
    while (!met()) {
        if (has_faulted()) throw CUDA_ERROR_LAUNCH_FAILED;
        std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
}

// A GPU polls host memory with plain loads, which are no concern of ThreadSanitizer's.
template <class T> [[gnu::no_sanitize_thread]] T peek(const volatile T& place) { return place; }

// messages.cpp
asyncrt_channel& channel_of(const Launch& launch);
asyncrt_status& status_of(const Launch& launch);
void asyncrt_probe(const Launch& launch);
// In these two, every thread of the launch takes part.
void fail_assert(const Launch& launch, const char* expression, uint32_t line);
void print(const Launch& launch, const std::string& format, int value);
