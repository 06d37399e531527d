// The driver's printf, for PTX that was compiled elsewhere, by way of the library's.
#pragma once

#define ASYNCRT_CPU 1

#include "access.h"

#include "asyncrt/library/print.h"

// The library's own pointer to the channel, which is a function's static.
extern "C" unsigned char library_channel[] __asm__("_ZZN7asyncrt6detail7channelEvE7address");

namespace asyncrt::ptx::system {

// Only the format says what the arguments are. Each is aligned to its size.
inline void vprintf_(byte* result, byte* format, byte* arguments) {
    using detail::is_among, detail::kind;
    u64 values[detail::argument_limit], lengths[detail::argument_limit];
    kind kinds[detail::argument_limit];
    detail::record call{load<char*>(format), 0, values, lengths, kinds, 0, 0, 0, false};
    if (!call.text) return store(result, -1);
    u64 next = load<u64>(arguments);
    auto take = [&](kind which, bool is_wide) {
        if (call.count == detail::argument_limit || !next) return;
        next += is_wide ? next % 8 : 0;
        values[call.count] = is_wide ? load<u64>((byte*)next) : load<s32>((byte*)next);
        kinds[call.count++] = which;
        next += is_wide ? 8 : 4;
    };
    for (const char* at = call.text; *at;) {
        if (*at++ != '%') continue;
        bool is_long = false;
        for (; is_among(*at, "-+ #0'123456789.*hlLqjzt"); at++) {
            if (*at == '*') take(kind::signed_integer, false);
            is_long |= is_among(*at, "lLqjzt");
        }
        if (is_among(*at, "diouxXc")) take(kind::signed_integer, is_long && *at != 'c');
        else if (is_among(*at, "aAeEfFgG")) take(kind::floating, true);
        else if (is_among(*at, "sp")) take(*at == 's' ? kind::char_pointer : kind::pointer, true);
        if (*at) at++;
    }
    detail::post_formatted(ASYNCRT_MESSAGE_PRINT, 0, call);
    store(result, call.count);
}

}  // namespace asyncrt::ptx::system
