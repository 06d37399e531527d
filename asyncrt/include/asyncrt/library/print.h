// printf. The device sends the format and the arguments; _messages/formatting.py makes the text.
#ifndef ASYNCRT_LIBRARY_PRINT_H
#define ASYNCRT_LIBRARY_PRINT_H

#include "asyncrt/library/record.h"

#ifdef ASYNCRT_CPU
#include <cstdio>  // now, since it would undefine the macro below
#endif

namespace asyncrt::detail {

__device__ inline bool is_among(char wanted, const char* set) {
    while (*set && *set != wanted) ++set;
    return *set != 0;
}

// Reads a width or a precision. A negative one, from an argument, comes back as no limit at all.
__device__ inline u64 read_amount(const record& call, const char*& at, u32& next) {
    if (*at == '*') {
        ++at;
        int amount = next < call.count ? int(call.values[next]) : -1;
        ++next;
        return amount < 0 ? ~0ull : amount;
    }
    u64 amount = 0;
    for (; *at >= '0' && *at <= '9'; ++at) {
        if (amount >> 32 == 0) amount = amount * 10 + (*at - '0');
    }
    return amount;
}

// Follows a pointer only where both its type and the format say that it is a string, and no
// further than the precision, since such a string needs no terminator. The grammar is that of
// _CONVERSION in formatting.py.
__device__ inline void follow_strings(record& call) {
    const char* at = call.text;
    for (u32 next = 0; next < call.count && at < call.text + call.text_sent;) {
        if (*at++ != '%') continue;
        while (is_among(*at, "-+ #0'")) ++at;
        read_amount(call, at, next);
        u64 precision = *at == '.' ? read_amount(call, ++at, next) : ~0ull;
        while (is_among(*at, "hlLqjzt")) ++at;
        char conversion = *at++;
        if (conversion == '%') continue;
        if (conversion == 's' && next < call.count &&
            (call.kinds[next] == kind::char_pointer || call.kinds[next] == kind::byte_pointer)) {
            call.follow(next, precision);
        }
        ++next;
    }
}

// The payload is a word for raise's code, which printf leaves at zero, then the record.
ASYNCRT_OUT_OF_LINE void post_formatted(u32 message_kind, long long code, record call) {
    call.begin(8);
    follow_strings(call);
    post(message_kind, call.size, [&](writer& out) {
        out.word(code);
        call.write(out);
    });
}

}  // namespace asyncrt::detail

// Returns the number of arguments, or -1 for a null format, as CUDA's does.
template <class... Types>
__device__ inline int asyncrt_printf(const char* format, Types... given) {
    if (!format) return -1;
    asyncrt::detail::arguments<sizeof...(Types)> arguments(given...);
    asyncrt::detail::post_formatted(ASYNCRT_MESSAGE_PRINT, 0, arguments.after(format));
    return sizeof...(Types);
}

namespace std {
using ::asyncrt_printf;
}

// An overload would lose to the compiler's own printf when there is only a format.
#undef printf
#define printf(...) asyncrt_printf(__VA_ARGS__)

#endif
