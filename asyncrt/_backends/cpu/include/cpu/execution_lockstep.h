// Keeps a warp's lanes in step across `volatile` accesses, as code written before __syncwarp
// expects:  if (t < 32) { s[t] += s[t + 32]; s[t] += s[t + 16]; ... }
//
// GCC's instrumentation for ThreadSanitizer is the one way to hook those accesses. It hooks all
// others as well, and replaces atomics, so direct.py asks for it only for a source that has both
// `volatile` and `__shared__`. These are the functions that it calls.
#ifndef ASYNCRT_CPU_EXECUTION_LOCKSTEP_H
#define ASYNCRT_CPU_EXECUTION_LOCKSTEP_H

namespace asyncrt::cpu::hooks {

#define ASYNCRT_CPU_HOOK(Result, name, ...)                                                        \
    __attribute__((used, no_sanitize("thread", "undefined"))) Result name(__VA_ARGS__)             \
        __asm__("__tsan_" #name);                                                                  \
    Result name(__VA_ARGS__)

ASYNCRT_CPU_HOOK(void, init) {}
ASYNCRT_CPU_HOOK(void, vptr_update) {}
ASYNCRT_CPU_HOOK(void, read_range) {}
ASYNCRT_CPU_HOOK(void, write_range) {}
ASYNCRT_CPU_HOOK(void, atomic_signal_fence) {}
ASYNCRT_CPU_HOOK(void, atomic_thread_fence) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

ASYNCRT_CPU_HOOK(void, step) {
    if (running_fiber) give_way(ASYNCRT_CPU_AT_STEP);  // a variable's constructor has no fiber
}

#define ASYNCRT_CPU_ACCESS_HOOKS(bytes)                                                            \
    ASYNCRT_CPU_HOOK(void, read##bytes) {}                                                         \
    ASYNCRT_CPU_HOOK(void, write##bytes) {}                                                        \
    ASYNCRT_CPU_HOOK(void, volatile_read##bytes) { step(); }                                       \
    ASYNCRT_CPU_HOOK(void, volatile_write##bytes) { step(); }
ASYNCRT_CPU_ACCESS_HOOKS(1)
ASYNCRT_CPU_ACCESS_HOOKS(2)
ASYNCRT_CPU_ACCESS_HOOKS(4)
ASYNCRT_CPU_ACCESS_HOOKS(8)
ASYNCRT_CPU_ACCESS_HOOKS(16)

#define ASYNCRT_CPU_UPDATE_HOOK(bits, T, name, builtin)                                            \
    ASYNCRT_CPU_HOOK(T, atomic##bits##_##name, T* at, T value) {                                   \
        return builtin(at, value, __ATOMIC_SEQ_CST);                                               \
    }
#define ASYNCRT_CPU_COMPARE_HOOK(bits, T, strength)                                                \
    ASYNCRT_CPU_HOOK(bool, atomic##bits##_compare_exchange_##strength, T* at, T* old, T value) {   \
        return __atomic_compare_exchange_n(at, old, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST); \
    }
#define ASYNCRT_CPU_ATOMIC_HOOKS(bits, T)                                                          \
    ASYNCRT_CPU_HOOK(T, atomic##bits##_load, T* at) {                                              \
        return __atomic_load_n(at, __ATOMIC_SEQ_CST);                                              \
    }                                                                                              \
    ASYNCRT_CPU_HOOK(void, atomic##bits##_store, T* at, T value) {                                 \
        __atomic_store_n(at, value, __ATOMIC_SEQ_CST);                                             \
    }                                                                                              \
    ASYNCRT_CPU_UPDATE_HOOK(bits, T, exchange, __atomic_exchange_n)                                \
    ASYNCRT_CPU_UPDATE_HOOK(bits, T, fetch_add, __atomic_fetch_add)                                \
    ASYNCRT_CPU_UPDATE_HOOK(bits, T, fetch_sub, __atomic_fetch_sub)                                \
    ASYNCRT_CPU_UPDATE_HOOK(bits, T, fetch_and, __atomic_fetch_and)                                \
    ASYNCRT_CPU_UPDATE_HOOK(bits, T, fetch_or, __atomic_fetch_or)                                  \
    ASYNCRT_CPU_UPDATE_HOOK(bits, T, fetch_xor, __atomic_fetch_xor)                                \
    ASYNCRT_CPU_COMPARE_HOOK(bits, T, strong)                                                      \
    ASYNCRT_CPU_COMPARE_HOOK(bits, T, weak)
ASYNCRT_CPU_ATOMIC_HOOKS(8, unsigned char)
ASYNCRT_CPU_ATOMIC_HOOKS(16, unsigned short)
ASYNCRT_CPU_ATOMIC_HOOKS(32, unsigned int)
ASYNCRT_CPU_ATOMIC_HOOKS(64, unsigned long long)

}  // namespace asyncrt::cpu::hooks

#endif
