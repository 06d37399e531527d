// What the kernels of kernels.cu do, and those of the PTX that the package and the tests load.
#include <chrono>
#include <thread>

#include "asyncrt/channel.h"
#include "standin.h"

using namespace std::chrono;

namespace {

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
        std::this_thread::sleep_for(500us);
    }
}

// A GPU polls host memory with plain loads, which are no concern of ThreadSanitizer's.
template <class T> [[gnu::no_sanitize_thread]] T peek(const volatile T& place) { return place; }

void saxpy(const Launch& launch) {
    for (size_t i = 0; i < launch.threads && int(i) < launch.argument<int>(3); i++)
        through<float>(launch, 2, i) += launch.argument<float>(0) * through<float>(launch, 1, i);
}

void mixed(const Launch& launch) {
    struct Pair {
        short a;
        double b;
    } c = launch.argument<Pair>(2);
    through<double>(launch, 4) = launch.argument<signed char>(0) + launch.argument<double>(1) +
                                 c.a + c.b + launch.argument<bool>(3);
}

void count(const Launch& launch) { through<int>(launch, 0) += 1; }

void scale(const Launch& launch) {
    at<int>(through<CUdeviceptr>(launch, 0)) *= variable<int>(launch, "factor");
}

void tally(const Launch& launch) {
    through<int>(launch, 0) =
        1000 * ++variable<int>(launch, "asyncrt_calls") + (variable<int>(launch, "asyncrt_total") += 2);
}

void store(const Launch& launch) {
    at<int>(launch.argument<CUdeviceptr>(0) + launch.argument<long>(1)) = 1;
}

void illegal(const Launch&) { throw CUDA_ERROR_ILLEGAL_INSTRUCTION; }

void trap(const Launch&) { throw CUDA_ERROR_LAUNCH_FAILED; }

void endless(const Launch&) {
    spin_until([end = steady_clock::now() + 20s] { return steady_clock::now() > end; });
}

// It finds its own launch as the device library does, so that it sees a request to cancel.
void hold(const Launch& launch) {
    volatile auto& channel = at<asyncrt_channel>(variable<CUdeviceptr>(launch, CHANNEL_SYMBOL));
    unsigned lane = launch.shared_bytes % ASYNCRT_LANES;
    auto& status = channel.statuses[lane][(channel.counters[lane].completed + 1) % ASYNCRT_DEPTH];
    __atomic_add_fetch(&through<asyncrt_signal_cell>(launch, 0).value, 1, __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&channel.signal_epoch, 1, __ATOMIC_SEQ_CST);
    volatile auto& gate = through<asyncrt_signal_cell>(launch, 1);
    spin_until([&] { return peek(gate.value) >= 1 || peek(status.cancel_requested); });
    if (peek(gate.value) < 1) status.cancel_seen = 1;
}

void nap(const Launch& launch) {
    auto end = steady_clock::now() + nanoseconds(launch.argument<long>(0));
    spin_until([=] { return steady_clock::now() > end; });
}

// All that these have to do is to need stack, the heap or printf.
void demanding(const Launch& launch) { through<int>(launch, 0) = launch.argument<int>(1); }
void asyncrt_use_malloc(const Launch&) {}
void asyncrt_use_vprintf(const Launch&) {}

void add_hidden(const Launch& launch) {
    through<uint64_t>(launch, 0) =
        launch.argument<uint64_t>(1) + launch.argument<uint64_t>(2) + launch.argument<uint64_t>(3);
}

void asyncrt_stamp(const Launch& launch) {
    through<uint64_t>(launch, 0) = nanoseconds(system_clock::now().time_since_epoch()).count();
}

#define ACT(name) {#name, name}
const auto& acts = *new std::map<std::string, void (*)(const Launch&)>{
    ACT(saxpy), ACT(mixed),   ACT(count), ACT(scale),      ACT(store),         ACT(illegal),
    ACT(trap),  ACT(endless), ACT(hold),  ACT(add_hidden), ACT(asyncrt_stamp), ACT(tally),
    ACT(nap),   ACT(demanding), ACT(asyncrt_use_malloc), ACT(asyncrt_use_vprintf),
};

}  // namespace

void act_out(const Launch& launch) { acts.at(launch.function->name)(launch); }
