// Atomic operations. Each is as strongly ordered as any that PTX can ask for.
#pragma once

#include "halves.h"
#include "memory.h"

namespace asyncrt::ptx {

// Each has `of`, which gives the new value from the old one and the operands.
namespace operation {

#define ASYNCRT_PTX_OPERATION(name, expression) \
    struct name { \
        template <class T> static ASYNCRT_PTX_INLINE T of(T a, T b, [[maybe_unused]] T c = {}) { \
            return expression; \
        } \
    }
ASYNCRT_PTX_OPERATION(and_, a & b);
ASYNCRT_PTX_OPERATION(or_, a | b);
ASYNCRT_PTX_OPERATION(xor_, a ^ b);
ASYNCRT_PTX_OPERATION(add_, a + b);
ASYNCRT_PTX_OPERATION(min_, a < b ? a : b);
ASYNCRT_PTX_OPERATION(max_, a < b ? b : a);
ASYNCRT_PTX_OPERATION(inc_, a >= b ? 0 : a + 1);
ASYNCRT_PTX_OPERATION(dec_, a == 0 || a > b ? b : a - 1);
ASYNCRT_PTX_OPERATION(exch_, (void(a), b));
ASYNCRT_PTX_OPERATION(cas_, a == b ? c : a);
#define ASYNCRT_PTX_ON_HALVES(name) \
    ASYNCRT_PTX_OPERATION(name, ptx::name(a, b)); \
    ASYNCRT_PTX_OPERATION(name##x2, ptx::name(a, b) | u32(ptx::name(a >> 16, b >> 16)) << 16)
ASYNCRT_PTX_ON_HALVES(add_f16);
ASYNCRT_PTX_ON_HALVES(min_f16);
ASYNCRT_PTX_ON_HALVES(max_f16);
ASYNCRT_PTX_ON_HALVES(add_bf16);
ASYNCRT_PTX_ON_HALVES(min_bf16);
ASYNCRT_PTX_ON_HALVES(max_bf16);

}  // namespace operation

template <class Operation, class T, class... More>
ASYNCRT_PTX_INLINE T combined(Operation, const byte*, T old, More... operands) {
    return Operation::of(old, operands...);
}

// Outside shared memory, denormals count as zeros.
ASYNCRT_PTX_INLINE f32 combined(operation::add_, const byte* at, f32 old, f32 b) {
    auto flushed = [keeps = is_shared(u64(at))](f32 x) {
        return keeps || as<u32>(x) & 0x7f800000 ? x : as<f32>(as<u32>(x) & 0x80000000);
    };
    f32 sum = flushed(flushed(old) + flushed(b));
    return sum == sum ? sum : as<f32>(0x7fffffff);
}

// Only one processor can reach a block's shared memory.
template <class Operation, bool IsShared, class T, class... More>
ASYNCRT_PTX_INLINE T atomic(byte* at, T b, More... more) {
    if constexpr (IsShared) {
        T old = load<T>(at);
        store(at, combined(Operation{}, at, old, b, more...));
        return old;
    } else if constexpr (__is_same(Operation, operation::add_) && T(0.5) == 0) {
        check_alignment(at, sizeof(T));
        return __atomic_fetch_add((T*)at, b, __ATOMIC_SEQ_CST);
    } else {
        auto attempt = [&](auto old) __attribute__((always_inline)) {
            auto wanted = as<decltype(old)>(combined(Operation{}, at, as<T>(old), b, more...));
            return __sync_val_compare_and_swap((decltype(old)*)at, old, wanted);
        };
        auto old = [&]() __attribute__((always_inline)) {
            if constexpr (sizeof(T) == 16) return load<b128>(at);
            else return load<typename whole<sizeof(T)>::type>(at);
        }();
        for (decltype(old) found; (found = attempt(old)) != old;) old = found;
        return as<T>(old);
    }
}

// A vector is atomic element by element.
template <class Operation, bool IsShared, class T, int Count>
ASYNCRT_PTX_INLINE vec<T, Count> atomic(byte* at, vec<T, Count> b) {
    check_alignment(at, sizeof b);
    for (T& each : b.at) each = atomic<Operation, IsShared>(at, each), at += sizeof(T);
    return b;
}

}  // namespace asyncrt::ptx
