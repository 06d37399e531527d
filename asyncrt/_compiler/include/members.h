// Takes structs apart, for probe.h. Like that, it follows the user's source and uses no library.
//
// A structured binding gives the type and the address of each member. But it is an error, not a
// substitution failure, unless the number of names is right and the struct is a plain one. Only
// initialisers can find those things out without risk, so only aggregates are taken apart.
#ifdef __clang__  // the user may have asked for -Wall -Werror
#pragma clang diagnostic ignored "-Weverything"
#endif

namespace asyncrt_probe {

template <bool> struct asyncrt_plainness { using asyncrt_plain = int; };
template <> struct asyncrt_plainness<false> { using asyncrt_odd = long; };

// Initialises any member but a base class or a union, which may be an anonymous one.
template <class asyncrt_T> struct asyncrt_plain_member {
    template <class asyncrt_M> using asyncrt_kind =
        asyncrt_plainness<!__is_union(asyncrt_M) && !__is_base_of(asyncrt_M, asyncrt_T)>;
    template <class asyncrt_M, typename asyncrt_kind<asyncrt_M>::asyncrt_plain = 0>
    __device__ operator asyncrt_M() const;

#ifdef __clang__  // which passes over a deleted one, and initialises the member's own first member
private:
    template <class asyncrt_M, typename asyncrt_kind<asyncrt_M>::asyncrt_odd = 0>
    __device__ operator asyncrt_M() const;
#else
    template <class asyncrt_M, typename asyncrt_kind<asyncrt_M>::asyncrt_odd = 0>
    __device__ operator asyncrt_M() const = delete;
#endif
};

// What can be asked about the member with this number, counting from 1. probe.py has the macro
// below specialise it for each number up to its limit. Beyond that, no member counts as plain.
template <unsigned asyncrt_n> struct asyncrt_nth {
    template <class asyncrt_T> __device__ static char asyncrt_exists(int);
    template <class asyncrt_T> __device__ static long asyncrt_is_plain(int);
};

#define ASYNCRT_LIST(...) __VA_ARGS__
// `earlier` has `{},` for each earlier member: an empty list initialises one, even an array.
#define ASYNCRT_MEMBER(number, earlier, ...)                                                       \
    template <> struct asyncrt_probe::asyncrt_nth<number> {                                        \
        template <class asyncrt_T, class = decltype(asyncrt_T{ASYNCRT_LIST earlier{}})>            \
        __device__ static char asyncrt_exists(int);                                                \
        template <class asyncrt_T> __device__ static long asyncrt_exists(long);                    \
        template <class asyncrt_T, class = decltype(asyncrt_T{                                     \
                                       ASYNCRT_LIST earlier asyncrt_plain_member<asyncrt_T>()})>   \
        __device__ static char asyncrt_is_plain(int);                                              \
        template <class asyncrt_T> __device__ static long asyncrt_is_plain(long);                  \
        template <class asyncrt_T, class asyncrt_V>                                                \
        __device__ static constexpr auto asyncrt_bind(const asyncrt_T& asyncrt_value,              \
                                                      asyncrt_V asyncrt_visitor) {                 \
            const auto& [__VA_ARGS__] = asyncrt_value;                                             \
            return asyncrt_visitor(__VA_ARGS__);                                                   \
        }                                                                                          \
    };

// Zero unless the struct can be bound. Its first `asyncrt_n` members are known to be plain.
template <class asyncrt_T, unsigned asyncrt_n = 0> __device__ constexpr unsigned asyncrt_count() {
    if constexpr (!__is_class(asyncrt_T)) {
        return 0;
    } else if constexpr (!__is_aggregate(asyncrt_T) || !__is_trivially_copyable(asyncrt_T)) {
        return 0;
    } else {
        using asyncrt_next = asyncrt_nth<asyncrt_n + 1>;
        if constexpr (sizeof(asyncrt_next::template asyncrt_exists<asyncrt_T>(0)) > 1)
            return asyncrt_n;
        else if constexpr (sizeof(asyncrt_next::template asyncrt_is_plain<asyncrt_T>(0)) > 1)
            return 0;
        else
            return asyncrt_count<asyncrt_T, asyncrt_n + 1>();
    }
}

template <class... asyncrt_M> struct asyncrt_types {};

struct asyncrt_type_finder {
    template <class... asyncrt_M>
    __device__ constexpr asyncrt_types<asyncrt_M...> operator()(const asyncrt_M&...) const {
        return {};
    }
};

template <unsigned asyncrt_n> struct asyncrt_offsets {
    unsigned long asyncrt_of[asyncrt_n + 1];
    bool asyncrt_found;
};

// A constant expression cannot subtract the addresses of unrelated objects, but it can compare them
// for equality. So each member is sought among bytes that overlay the struct. A bit-field is never
// found, since a reference to one binds to a copy.
template <class asyncrt_T> union asyncrt_overlay {
    char asyncrt_nothing;
    char asyncrt_bytes[sizeof(asyncrt_T)];
    asyncrt_T asyncrt_value;
    __device__ constexpr asyncrt_overlay() : asyncrt_nothing() {}
};

struct asyncrt_offset_finder {
    const char* asyncrt_bytes;
    unsigned long asyncrt_size;

    template <class... asyncrt_M>
    __device__ constexpr auto operator()(const asyncrt_M&... asyncrt_members) const {
        const volatile void* asyncrt_places[] = {__builtin_addressof(asyncrt_members)..., nullptr};
        const unsigned long asyncrt_sizes[] = {sizeof(asyncrt_M)..., 0};
        asyncrt_offsets<sizeof...(asyncrt_M)> asyncrt_result{};
        unsigned long asyncrt_at = 0;
        for (unsigned asyncrt_i = 0; asyncrt_i != sizeof...(asyncrt_M); ++asyncrt_i) {
            while (asyncrt_at < asyncrt_size &&
                   asyncrt_places[asyncrt_i] != asyncrt_bytes + asyncrt_at)
                ++asyncrt_at;
            if (asyncrt_at >= asyncrt_size) return asyncrt_result;
            asyncrt_result.asyncrt_of[asyncrt_i] = asyncrt_at;
            asyncrt_at += asyncrt_sizes[asyncrt_i];
        }
        asyncrt_result.asyncrt_found = true;
        return asyncrt_result;
    }
};

template <class asyncrt_T> __device__ constexpr auto asyncrt_find_offsets() {
    const asyncrt_overlay<asyncrt_T> asyncrt_both;
    return asyncrt_nth<asyncrt_count<asyncrt_T>()>::asyncrt_bind(
        asyncrt_both.asyncrt_value,
        asyncrt_offset_finder{asyncrt_both.asyncrt_bytes, sizeof(asyncrt_T)});
}

template <class asyncrt_T, bool asyncrt_found = asyncrt_find_offsets<asyncrt_T>().asyncrt_found>
__device__ constexpr bool asyncrt_has_offsets(int) { return asyncrt_found; }
template <class asyncrt_T> __device__ constexpr bool asyncrt_has_offsets(long) { return false; }

template <class asyncrt_T> constexpr auto asyncrt_offsets_in = asyncrt_find_offsets<asyncrt_T>();

// None where the struct cannot be taken apart.
template <class asyncrt_T> __device__ constexpr auto asyncrt_member_types() {
    if constexpr (asyncrt_count<asyncrt_T>() == 0)
        return asyncrt_types<>();
    else if constexpr (!asyncrt_has_offsets<asyncrt_T>(0))
        return asyncrt_types<>();
    else
        return decltype(asyncrt_nth<asyncrt_count<asyncrt_T>()>::asyncrt_bind(
            *static_cast<const asyncrt_T*>(nullptr), asyncrt_type_finder()))();
}

}  // namespace asyncrt_probe
