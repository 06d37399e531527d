// Follows the user's source, and has the compiler write each kernel's parameters down as text.
// A parameter has these fields: size, alignment, alignment of what it points at, type, and then the
// layout of what it is or points at. A layout has: its size, the size and the type of an element,
// the integer type behind an enumeration, how many members, and the offset and layout of each.
//
// The user's macros are in force here, which is why every name has a prefix. No library is used,
// since NVRTC and hiprtc have none.
namespace asyncrt_probe {

// Zero for void, functions and incomplete types.
template <class asyncrt_T, class = char[sizeof(asyncrt_T)], class = asyncrt_T[1]>
__device__ constexpr unsigned asyncrt_alignment(int) { return alignof(asyncrt_T); }
template <class asyncrt_T>
__device__ constexpr unsigned asyncrt_alignment(long) { return 0; }

template <class asyncrt_T, class = char[sizeof(asyncrt_T)], class = asyncrt_T[1]>
__device__ constexpr bool asyncrt_has_size(int) { return sizeof(asyncrt_T); }
template <class asyncrt_T> __device__ constexpr bool asyncrt_has_size(long) { return false; }

// Compilers disagree on the sign of a plain enum's underlying type, but not on its promoted type.
template <class asyncrt_T, class = char[sizeof(asyncrt_T) == sizeof(int) ? 1 : -1]>
__device__ auto asyncrt_integer(int) -> decltype(+asyncrt_T());
template <class asyncrt_T> __device__ auto asyncrt_integer(long) -> __underlying_type(asyncrt_T);

template <class asyncrt_T, bool = __is_enum(asyncrt_T)>
struct asyncrt_underlying { using asyncrt_type = void; };
template <class asyncrt_T> struct asyncrt_underlying<asyncrt_T, true> {
    using asyncrt_type = decltype(asyncrt_integer<asyncrt_T>(0));
};

template <class asyncrt_T> struct asyncrt_parameter {
    using asyncrt_passed = asyncrt_T;
    using asyncrt_target = asyncrt_T;
};
template <class asyncrt_T> struct asyncrt_parameter<asyncrt_T*> {
    using asyncrt_passed = asyncrt_T*;
    using asyncrt_target = asyncrt_T;
};
template <class asyncrt_T>
struct asyncrt_parameter<asyncrt_T* __restrict__> : asyncrt_parameter<asyncrt_T*> {};
template <class asyncrt_T> struct asyncrt_parameter<asyncrt_T&> : asyncrt_parameter<asyncrt_T*> {};

// An array of any rank is so many of its innermost elements.
template <class asyncrt_T> struct asyncrt_element { using asyncrt_type = asyncrt_T; };
template <class asyncrt_T, decltype(sizeof 0) asyncrt_n>
struct asyncrt_element<asyncrt_T[asyncrt_n]> : asyncrt_element<asyncrt_T> {};

// `asyncrt_out` is one of the two writers below.
#define ASYNCRT_WRITES template <class asyncrt_W> __device__ __forceinline__ static constexpr void

template <class asyncrt_T, class asyncrt_List = decltype(asyncrt_member_types<asyncrt_T>())>
struct asyncrt_members;

template <class asyncrt_T, bool = asyncrt_has_size<asyncrt_T>(0)> struct asyncrt_layout {
    ASYNCRT_WRITES asyncrt_write(asyncrt_W& asyncrt_out) {
        using asyncrt_E = typename asyncrt_element<asyncrt_T>::asyncrt_type;
        asyncrt_out.template asyncrt_number<sizeof(asyncrt_T)>();
        asyncrt_out.template asyncrt_number<sizeof(asyncrt_E)>();
        asyncrt_out.template asyncrt_spell<asyncrt_E>();
        asyncrt_out.template asyncrt_spell<typename asyncrt_underlying<asyncrt_E>::asyncrt_type>();
        asyncrt_members<asyncrt_E>::asyncrt_write(asyncrt_out);
    }
};
// Of what has no size, nothing more is written.
template <class asyncrt_T> struct asyncrt_layout<asyncrt_T, false> {
    ASYNCRT_WRITES asyncrt_write(asyncrt_W& asyncrt_out) {
        asyncrt_out.template asyncrt_number<0>();
    }
};

template <class asyncrt_T, class... asyncrt_M>
struct asyncrt_members<asyncrt_T, asyncrt_types<asyncrt_M...>> {
    ASYNCRT_WRITES asyncrt_write(asyncrt_W& asyncrt_out) {
        asyncrt_out.template asyncrt_number<sizeof...(asyncrt_M)>();
        if constexpr (sizeof...(asyncrt_M) != 0) asyncrt_write_from<0, asyncrt_M...>(asyncrt_out);
    }

    template <unsigned asyncrt_i, class asyncrt_First, class... asyncrt_Rest, class asyncrt_W>
    __device__ __forceinline__ static constexpr void asyncrt_write_from(asyncrt_W& asyncrt_out) {
        constexpr unsigned long asyncrt_at = asyncrt_offsets_in<asyncrt_T>.asyncrt_of[asyncrt_i];
        asyncrt_out.template asyncrt_number<asyncrt_at>();
        asyncrt_layout<asyncrt_First>::asyncrt_write(asyncrt_out);
        if constexpr (sizeof...(asyncrt_Rest) != 0)
            asyncrt_write_from<asyncrt_i + 1, asyncrt_Rest...>(asyncrt_out);
    }
};

template <class asyncrt_P> struct asyncrt_description {
    ASYNCRT_WRITES asyncrt_write(asyncrt_W& asyncrt_out) {
        using asyncrt_passed = typename asyncrt_parameter<asyncrt_P>::asyncrt_passed;
        using asyncrt_target = typename asyncrt_parameter<asyncrt_P>::asyncrt_target;
        asyncrt_out.template asyncrt_number<sizeof(asyncrt_passed)>();
        asyncrt_out.template asyncrt_number<alignof(asyncrt_passed)>();
        asyncrt_out.template asyncrt_number<asyncrt_alignment<asyncrt_target>(0)>();
        asyncrt_out.template asyncrt_spell<asyncrt_passed>();
        asyncrt_layout<asyncrt_target>::asyncrt_write(asyncrt_out);
    }
};

// A variable would take a slot in a cubin's table of addresses, and so shift the slots that kernels
// read. Comments in the PTX leave the machine code as it is, and NVRTC can write them since 12.5.
#if defined(__CUDACC_RTC__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1205

struct asyncrt_comments {
    template <class asyncrt_T> __device__ __forceinline__ static void asyncrt_spell() {
        asm volatile("/*asyncrt_field %0*/" ::"C"(__PRETTY_FUNCTION__));
    }

    template <unsigned long asyncrt_n> __device__ __forceinline__ static void asyncrt_number() {
        asm volatile("/*asyncrt_field %0*/" ::"n"(asyncrt_n));
    }
};

template <class... asyncrt_P>
__device__ __forceinline__ void asyncrt_comment(void (*)(asyncrt_P...)) {
    asyncrt_comments asyncrt_out;
    (asyncrt_description<asyncrt_P>::asyncrt_write(asyncrt_out), ...);
}

#define ASYNCRT_PROBE(index, ...)                                                    \
    __attribute__((__used__)) __device__ void asyncrt_signature_##index() {          \
        asm volatile("/*asyncrt_kernel " #index "*/");                               \
        asyncrt_probe::asyncrt_comment(static_cast<decltype(__VA_ARGS__)>(nullptr)); \
    }

#else

template <class asyncrt_T>
__device__ constexpr const char* asyncrt_spelling() {
    return __PRETTY_FUNCTION__;  // each compiler ends this with "= TYPE]"
}

// Counts what does not fit, so that a first pass with no room finds the size for the second.
template <unsigned asyncrt_room> struct asyncrt_text {
    unsigned asyncrt_length;
    char asyncrt_characters[asyncrt_room + 1];

    __device__ constexpr void asyncrt_put(char asyncrt_c) {
        if (asyncrt_length + 1 <= asyncrt_room) asyncrt_characters[asyncrt_length] = asyncrt_c;
        ++asyncrt_length;
    }

    template <unsigned long asyncrt_n> __device__ constexpr void asyncrt_number() {
        unsigned long asyncrt_unit = 1;
        while (asyncrt_n / asyncrt_unit >= 10) asyncrt_unit *= 10;
        for (; asyncrt_unit; asyncrt_unit /= 10) asyncrt_put('0' + asyncrt_n / asyncrt_unit % 10);
        asyncrt_put('\t');
    }

    template <class asyncrt_T> __device__ constexpr void asyncrt_spell() {
        constexpr unsigned asyncrt_start = [] {
            unsigned asyncrt_at = 0;
            while (asyncrt_spelling<asyncrt_T>()[asyncrt_at] != '=') ++asyncrt_at;
            return asyncrt_at + 1;
        }();
        const char* asyncrt_at = asyncrt_spelling<asyncrt_T>() + asyncrt_start;
        while (asyncrt_at[1]) asyncrt_put(*asyncrt_at++);
        asyncrt_put('\t');
    }
};

template <unsigned asyncrt_room, class... asyncrt_P>
__device__ constexpr asyncrt_text<asyncrt_room> asyncrt_write() {
    asyncrt_text<asyncrt_room> asyncrt_result{};
    (asyncrt_description<asyncrt_P>::asyncrt_write(asyncrt_result), ...);
    asyncrt_result.asyncrt_put('.');  // an object of zeros would not be stored in the file
    return asyncrt_result;
}

template <class... asyncrt_P>
__device__ constexpr auto asyncrt_describe(void (*)(asyncrt_P...)) {
    constexpr unsigned asyncrt_room = asyncrt_write<0, asyncrt_P...>().asyncrt_length;
    return asyncrt_write<asyncrt_room, asyncrt_P...>();
}

#define ASYNCRT_PROBE(index, ...)                                                     \
    extern "C" {                                                                      \
    __attribute__((__used__)) __device__ auto asyncrt_signature_##index =             \
        asyncrt_probe::asyncrt_describe(static_cast<decltype(__VA_ARGS__)>(nullptr)); \
    }

#endif

}  // namespace asyncrt_probe
