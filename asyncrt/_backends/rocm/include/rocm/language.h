// Where hiprtc's language falls short of CUDA's, or differs from it.
//
// compiler.py renames what is defined anew here, so that HIP's version is out of the way. Whatever
// can be written in plain C++ is borrowed from the CPU device, so that the two agree. The pragma
// makes all of that device code.
#pragma once

#pragma clang force_cuda_host_device begin

#include "../../../cpu/include/cpu/basics.h"

struct uint3 {
    unsigned x, y, z;
};

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    constexpr dim3(uint3 all) : dim3(all.x, all.y, all.z) {}
    constexpr operator uint3() const { return {x, y, z}; }
};

#define ASYNCRT_AXIS(name, axis) \
    __declspec(property(get = get_##axis)) unsigned axis; \
    __forceinline__ static unsigned get_##axis() { return hip_##name.axis; }
#define ASYNCRT_INDEX(name) \
    struct asyncrt_##name { \
        ASYNCRT_AXIS(name, x) ASYNCRT_AXIS(name, y) ASYNCRT_AXIS(name, z) \
        operator uint3() const { return {x, y, z}; } \
        operator dim3() const { return {x, y, z}; } \
    }; \
    static constexpr asyncrt_##name name{};
ASYNCRT_INDEX(threadIdx) ASYNCRT_INDEX(blockIdx) ASYNCRT_INDEX(blockDim) ASYNCRT_INDEX(gridDim)
#undef ASYNCRT_AXIS
#undef ASYNCRT_INDEX

// A section is the only trace that a code object keeps of `__constant__`. Each variable has its own,
// since those that are `const` cannot share one with those that are not.
#undef __constant__
#define ASYNCRT_QUOTE(number) #number
#define ASYNCRT_CONSTANT(number) __section__(".asyncrt.constant." ASYNCRT_QUOTE(number))
#define __constant__ __attribute__((__constant__, __used__, ASYNCRT_CONSTANT(__COUNTER__)))

#define __grid_constant__
#define __inline_hint__ inline
#define __maxnreg__(count)
#define __builtin_align__(bytes) __align__(bytes)
#define __assume(condition) __builtin_assume(condition)

[[noreturn]] inline void __trap() { __builtin_trap(); }
[[noreturn]] inline void __brkpt() { __builtin_trap(); }

// HIP's are unsigned.
inline int __popc(unsigned bits) { return hip___popc(bits); }
inline int __popcll(unsigned long long bits) { return hip___popcll(bits); }
inline int __ffs(int bits) { return hip___ffs(bits); }
inline int __ffsll(long long bits) { return hip___ffsll(bits); }
inline unsigned __fns(unsigned bits, unsigned base, int offset) {
    return __fns32(bits, base, offset);
}

// HIP would compute these in double, and return that.
#define ASYNCRT_MIXED(A, B) \
    inline auto min(A a, B b) { return min<decltype(a + b)>(a, b); } \
    inline auto max(A a, B b) { return max<decltype(a + b)>(a, b); } \
    inline auto min(B b, A a) { return min(a, b); } \
    inline auto max(B b, A a) { return max(a, b); }
ASYNCRT_MIXED(int, unsigned)
ASYNCRT_MIXED(long, unsigned long)
ASYNCRT_MIXED(long long, unsigned long long)
#undef ASYNCRT_MIXED

#define ASYNCRT_EXTREMES(prefix, T) \
    inline T prefix##min(T a, T b) { return min(a, b); } \
    inline T prefix##max(T a, T b) { return max(a, b); }
ASYNCRT_EXTREMES(u, unsigned)
ASYNCRT_EXTREMES(ll, long long)
ASYNCRT_EXTREMES(ull, unsigned long long)
#undef ASYNCRT_EXTREMES

// Cache hints are dropped, but kernels poll with the two loads that bypass the nearest cache.
#define ASYNCRT_LOAD(name, before) \
    template <class T> inline T name(const T* address) { \
        before; \
        return *address; \
    }
#define ASYNCRT_STORE(name) \
    template <class T> inline void name(T* address, asyncrt::language::converted_to<T> value) { \
        *address = value; \
    }
ASYNCRT_LOAD(__ldg, ) ASYNCRT_LOAD(__ldca, ) ASYNCRT_LOAD(__ldcs, ) ASYNCRT_LOAD(__ldlu, )
ASYNCRT_LOAD(__ldcg, __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent"))
ASYNCRT_LOAD(__ldcv, __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, ""))
ASYNCRT_STORE(__stwb) ASYNCRT_STORE(__stcg) ASYNCRT_STORE(__stcs) ASYNCRT_STORE(__stwt)
#undef ASYNCRT_LOAD
#undef ASYNCRT_STORE

// The CPU device's `__fadd_rd` and its kin switch the processor's rounding mode with this.
namespace asyncrt::language {
__attribute__((error("on an AMD GPU, arithmetic rounds only to nearest: use the _rn function")))
int set_rounding(int) noexcept __asm__("fesetround");
}

#include "atomics.h"
#include "warp.h"

#include "../../../cpu/include/cpu/language.h"

#pragma clang force_cuda_host_device end

// hiprtc has no `new` or `delete`. These rest on plain malloc, from asyncrt/library/memory.h.
__device__ inline void* asyncrt_malloc(size_t bytes);
__device__ inline void asyncrt_free(void* pointer);
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Winline-new-delete"
#define ASYNCRT_NEW(brackets) \
    __device__ inline void* operator new brackets(size_t bytes) { return asyncrt_malloc(bytes); } \
    __device__ inline void* operator new brackets(size_t, void* place) noexcept { return place; } \
    __device__ inline void operator delete brackets(void* at) noexcept { asyncrt_free(at); } \
    __device__ inline void operator delete brackets(void* at, size_t) noexcept { asyncrt_free(at); }
ASYNCRT_NEW() ASYNCRT_NEW([])
#undef ASYNCRT_NEW
#pragma clang diagnostic pop
