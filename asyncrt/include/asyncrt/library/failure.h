// The ways in which a thread ends early. assert itself is in assert.h.
#ifndef ASYNCRT_LIBRARY_FAILURE_H
#define ASYNCRT_LIBRARY_FAILURE_H

#include "asyncrt/library/print.h"

// Ends the thread as an assert of `expression`, a string literal, would.
#define ASYNCRT_FAIL(expression) ASYNCRT_FAIL_WITH(__FILE__ "\0" expression)
#define ASYNCRT_FAIL_WITH(text) ::asyncrt_detail::fail_assert(text, sizeof(text) - 1, __LINE__)

namespace asyncrt {
namespace detail {

// The payload is u32 line, u32 size, then the file and the expression with a zero between them.
//
// A kernel is given the registers and stack of the hungriest function that it can call, so this one
// takes a single string, of known size, and keeps nothing in memory.
ASYNCRT_OUT_OF_LINE void report_assert(const char* text, u32 size, u32 line) {
    if (count_in(status().asserted)) {
        if (size > payload_limit - 8) size = payload_limit - 8;
        post(ASYNCRT_MESSAGE_ASSERT, 8 + whole_words(size), [&](writer& out) {
            out.halves(line, size);
            out.bytes(text, size);
        });
    }
}

[[noreturn]] ASYNCRT_IN_KERNEL void fail_assert(const char* text, u32 size, u32 line) {
    report_assert(text, size, line);
    platform::exit_thread();
}

// Whether cancellation was asked for. Once a thread knows, the launch counts as cancelled.
__device__ inline bool see_cancellation(asyncrt_status& launch) {
    if (!load(launch.cancel_requested)) return false;
    store(launch.cancel_seen, 1);
    return true;
}

}  // namespace detail

// Ends this thread, and fails the launch with KernelRaisedError. The message is made as by printf.
template <class... Types>
[[noreturn]] ASYNCRT_IN_KERNEL void raise(long long code, const char* format = "", Types... given) {
    if (detail::count_in(detail::status().raised)) {
        detail::arguments<sizeof...(Types)> arguments(given...);
        detail::post_formatted(ASYNCRT_MESSAGE_RAISE, code, arguments.after(format));
    }
    platform::exit_thread();
}

// Ends this thread, from any depth of calls. That is no failure.
[[noreturn]] ASYNCRT_IN_KERNEL void exit() { platform::exit_thread(); }

// Whether the launch's cancel() was called. If so, the launch raises OperationCancelledError.
__device__ inline bool cancelled() { return detail::see_cancellation(detail::status()); }

}  // namespace asyncrt

namespace asyncrt_detail = asyncrt::detail;  // a name that is safe from users' macros

#endif
