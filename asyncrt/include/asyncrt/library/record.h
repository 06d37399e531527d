// A record is a text (a format, or a hostcall's name) with arguments that carry their types.
// _messages/records.py reads it. Each part is padded to whole words:
//
//   u32 count, u32 bytes of text sent, u64 bytes of text cut off
//   u64 values[count], u8 kinds[count]
//   the text, then each string argument
#ifndef ASYNCRT_LIBRARY_RECORD_H
#define ASYNCRT_LIBRARY_RECORD_H

#include "asyncrt/library/post.h"

namespace asyncrt::detail {

enum : u32 { argument_limit = 128 };

enum class kind : char {
    none = 'v',  // void, or a class that is no number
    boolean = 'b',
    signed_integer = 'i',
    unsigned_integer = 'u',
    floating = 'f',  // the bits of a double
    pointer = 'p',
    char_pointer = 'c',  // not followed, so far
    byte_pointer = 'y',  // to signed or unsigned char: a string only where a format says so
    string = 's'         // sent as (its length << 16 | the bytes of it that follow)
};

template <class T> inline constexpr bool is_pointer = false;
template <class T> inline constexpr bool is_pointer<T*> = true;
template <class A, class B> inline constexpr bool is_same = false;
template <class A> inline constexpr bool is_same<A, A> = true;
template <class T, class To>
inline constexpr bool points_to = is_same<T, To*> || is_same<T, const To*> ||
                                  is_same<T, volatile To*> || is_same<T, const volatile To*>;

template <class T, bool = __is_class(T) || __is_union(T)> struct unless_class { using type = T; };
template <class T> struct unless_class<T, true> {};

// What a class converts to, by preference: one built-in type, float (as half does), or nothing.
template <class T>
__device__ auto converted(T* value, int) -> typename unless_class<decltype(+*value)>::type;
template <class T>
__device__ auto converted(T* value, long) -> decltype(static_cast<float>(*value));
__device__ void converted(void*, ...);

// The built-in value that `value` stands for.
template <class T>
__device__ inline auto as_builtin(T value) {
    if constexpr (__is_enum(T)) {
        return static_cast<__underlying_type(T)>(value);
    } else if constexpr (is_same<T, decltype(nullptr)>) {
        return static_cast<void*>(value);
    } else if constexpr (__is_class(T) || __is_union(T)) {
        return static_cast<decltype(converted(&value, 0))>(value);
    } else {
        return value;
    }
}

template <class T>
using builtin = decltype(as_builtin(*static_cast<T*>(nullptr)));

template <class T>
__device__ constexpr kind kind_of() {
    if constexpr (is_same<T, void>) return kind::none;
    else if constexpr (is_same<T, bool>) return kind::boolean;
    else if constexpr (points_to<T, char>) return kind::char_pointer;
    else if constexpr (points_to<T, signed char> || points_to<T, u8>) return kind::byte_pointer;
    else if constexpr (is_pointer<T>) return kind::pointer;
    else if constexpr (double(T(0.5)) > 0) return kind::floating;
    else if constexpr (double(T(-1)) < 0) return kind::signed_integer;
    else return kind::unsigned_integer;
}

template <class T>
__device__ inline u64 bits_of(T value) {
    constexpr kind which = kind_of<builtin<T>>();
    if constexpr (which == kind::none) {
        return 0;
    } else if constexpr (which == kind::floating) {
        return __builtin_bit_cast(u64, static_cast<double>(as_builtin(value)));
    } else {
        return (u64)as_builtin(value);
    }
}

__device__ inline u64 length_of(const char* text, u64 limit = ~0ull) {
    u64 length = 0;
    while (length < limit && text[length]) ++length;
    return length;
}

// Refers to arrays on the caller's stack, so that one copy of this code serves every call.
struct record {
    const char* text;
    u32 count;
    u64* values;
    u64* lengths;  // of strings, in the form that is sent
    kind* kinds;
    u64 text_length;
    u32 text_sent;
    u32 size;  // of the record so far
    bool cut;  // something did not fit

    // Starts the record, in a payload that has `prefix_bytes` before it.
    __device__ void begin(u32 prefix_bytes) {
        size = prefix_bytes + 16 + 8 * count + whole_words(count);
        text_length = text ? length_of(text) : 0;
        text_sent = make_room(text_length);
    }

    // Sends the characters behind a pointer argument, if it is not null.
    __device__ void follow(u32 index, u64 limit = ~0ull) {
        if (!values[index]) return;
        u64 length = length_of(reinterpret_cast<const char*>(values[index]), limit);
        kinds[index] = kind::string;
        lengths[index] = length << 16 | make_room(length);
    }

    __device__ void write(writer& out) const {
        out.halves(count, text_sent);
        out.word(text_length - text_sent);
        for (u32 i = 0; i < count; ++i) out.word(kinds[i] == kind::string ? lengths[i] : values[i]);
        out.bytes(reinterpret_cast<const char*>(kinds), count);
        out.bytes(text, text_sent);
        for (u32 i = 0; i < count; ++i) {
            if (kinds[i] == kind::string) {
                out.bytes(reinterpret_cast<const char*>(values[i]), lengths[i] & 0xffff);
            }
        }
    }

    __device__ u32 make_room(u64 wanted) {
        u32 room = payload_limit - size;
        u32 granted = wanted < room ? u32(wanted) : room;
        cut |= granted < wanted;
        size += whole_words(granted);
        return granted;
    }
};

// The arrays of a record. Each has a spare element, since C++ has no empty arrays.
template <u32 Count>
struct arguments {
    static_assert(Count <= argument_limit, "printf, raise and hostcall take 128 arguments at most");

    u64 values[Count + 1];
    kind kinds[Count + 1];
    u64 lengths[Count + 1];

    template <class... Types>
    __device__ explicit arguments(Types... given) {
        [[maybe_unused]] u32 i = 0;
        ((values[i] = bits_of(given), kinds[i++] = kind_of<builtin<Types>>()), ...);
    }

    __device__ record after(const char* text) {
        return {text, Count, values, lengths, kinds, 0, 0, 0, false};
    }
};

}  // namespace asyncrt::detail

#endif
