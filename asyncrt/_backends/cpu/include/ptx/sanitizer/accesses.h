// The checks of loads and stores. The commonest cases end here, and the rest go to the engine.
#pragma once

#include "../memory.h"
#include "shades.h"

// Inlining them all would make a long kernel several times slower to compile.
#if ASYNCRT_PTX_HAS_FEW_ACCESSES
#define ASYNCRT_PTX_CHECK ASYNCRT_PTX_INLINE
#else
#define ASYNCRT_PTX_CHECK static __attribute__((noinline, noclone))
#endif

namespace asyncrt::ptx::sanitizer {

using site = asyncrt_cpu_site;

// A load's shades are then the checker's.
static __attribute__((noinline, unused)) bool check(thread* me, const byte* at, u64 tag, site where,
                                                    u32 size, const void* value = nullptr) {
    go_on_if(me->checker->checks->access(me, at, tag, where, size, value));
    return true;
}

ASYNCRT_PTX_INLINE shade shade_at(const thread* me, bool is_there, int index) {
    return is_there ? me->checker->shades[index] : shade{};
}

template <class... Shades> ASYNCRT_PTX_INLINE void set_shades(thread* me, Shades... shades) {
    shade* next = me->checker->shades;
    ((*next++ = shades), ...);
}

template <u32 Size> ASYNCRT_PTX_INLINE bool is_written(const byte* marks) {
    using word = typename whole<(Size < 8 ? Size : 8)>::type;
    word all = word(-1);
    for (u32 at = 0; at < Size; at += sizeof all) all &= reinterpret_cast<const unaligned<word>*>(marks + at)->value;
    return all == word(-1);
}

template <u32 Size>
ASYNCRT_PTX_INLINE bool is_inside(const asyncrt_cpu_region& region, u64 offset, const byte* at) {
    return offset < region.size && offset + Size <= region.size && u64(at) % Size == 0;
}

// These two return false if they leave the access to the engine, which may repeat what they did.
template <u32 Size> ASYNCRT_PTX_INLINE bool record_read(thread* me, const byte* at, u64 tag, u32 site) {
    const asyncrt_cpu_checker* checker = me->checker;
    const asyncrt_cpu_region& region = checker->regions[tag & checker->region_mask];
    const u64 offset = at - region.start;
    if (region.tag != tag || !is_inside<Size>(region, offset, at)) return false;
    if (region.marks && !is_written<Size>(region.marks + offset)) return false;
    asyncrt_cpu_history* history = region.history;
    if (!history) return true;
    if (history->least_bytes > Size) return false;
    const u64 stamp = asyncrt_cpu_stamp(me);
    auto follows = [&](u64 record) { return asyncrt_cpu_is_plainly_before(checker, history, record, stamp); };
    u64 cell = u64(at - history->start) >> history->shift;
    for (int rest = Size; rest > 0; rest -= history->least_bytes, cell++) {
        if (!follows(history->writes[cell])) return false;
        const u64 first = history->reads[cell];
        if (follows(first)) {
            history->reads[cell] = stamp | site;
            continue;
        }
        if (checker->has_finer_order) return false;
        u64& second = history->second_reads[cell];
        if (follows(second) || asyncrt_cpu_is_farther(checker, first, second, stamp)) {
            second = stamp | site;
            history->has_second_reads = true;
        }
    }
    return true;
}

template <class T> ASYNCRT_PTX_INLINE bool record_write(thread* me, const byte* at, u64 tag, u32 site, T value) {
    constexpr u32 Size = sizeof value;
    const asyncrt_cpu_checker* checker = me->checker;
    const asyncrt_cpu_region& region = checker->regions[tag & checker->region_mask];
    const u64 offset = at - region.start;
    if (region.tag != tag || !is_inside<Size>(region, offset, at) || !region.is_writable) return false;
    const asyncrt_cpu_history* history = region.history;
    if (history->least_bytes > Size) return false;
    const u64 stamp = asyncrt_cpu_stamp(me);
    auto follows = [&](u64 record) { return asyncrt_cpu_is_plainly_before(checker, history, record, stamp); };
    const u64 first = u64(at - history->start) >> history->shift, end = first + (Size >> history->shift);
    for (u64 cell = first; cell < end; cell++) {
        const u64 write = history->writes[cell];
        if (write & ASYNCRT_CPU_ECHOED || !follows(write) || !follows(history->reads[cell])) return false;
        if (history->has_second_reads && !follows(history->second_reads[cell])) return false;
    }
    const bool changes_nothing = !__builtin_memcmp(at, &value, Size);
    for (u64 cell = first; cell < end; cell++)
        history->writes[cell] = asyncrt_cpu_flagged(checker, stamp | site, history->writes[cell],
                                                    history->reads[cell], changes_nothing);
    if (region.marks) __builtin_memset(region.marks + offset, ASYNCRT_CPU_WRITTEN, Size);
    return true;
}

// True if the load has shades.
template <u32 Size> ASYNCRT_PTX_CHECK bool check_load(thread* me, const byte* at, u64 tag, site where) {
    return !__builtin_expect(record_read<Size>(me, at, tag, where.record), 1) && check(me, at, tag, where, Size);
}

template <class T> static __attribute__((noinline)) void check_store_fully(thread* me, const byte* at, u64 tag, site where, T value) {
    check(me, at, tag, where, sizeof value, &value);
}

template <class T> static __attribute__((noinline)) void check_plain_store(thread* me, const byte* at, u64 tag, site where, T value) {
    __builtin_memset(me->checker->shades, 0, sizeof value / where.element * sizeof(shade));
    check(me, at, tag, where, sizeof value, &value);
}

template <class T> ASYNCRT_PTX_CHECK void check_unshaded(thread* me, const byte* at, u64 tag, site where, T value) {
    if (!__builtin_expect(record_write(me, at, tag, where.record, value), 1)) check_plain_store(me, at, tag, where, value);
}

template <class... Shades> ASYNCRT_PTX_INLINE bool has_any(Shades... shades) {
    return __builtin_expect(((shades.taint | shades.tag) | ...) != 0, 0);
}

template <class T, class... Shades>
ASYNCRT_PTX_INLINE void check_store(thread* me, const byte* at, u64 tag, site where, T value, Shades... shades) {
    if (has_any(shades...)) set_shades(me, shades...), check_store_fully(me, at, tag, where, value);
    else if (where.how & ASYNCRT_CPU_STRONG) check_plain_store(me, at, tag, where, value);
    else check_unshaded(me, at, tag, where, value);
}

// Local memory has no races and no marks. With no tag it is a call's parameter.
template <u32 Size> ASYNCRT_PTX_INLINE bool is_plain_local(const thread* me, const byte* at, u64 tag) {
    const asyncrt_cpu_checker* checker = me->checker;
    const asyncrt_cpu_region& region = checker->regions[tag & checker->region_mask];
    return !checker->has_local_shades && region.tag == u32(tag) &&
           is_inside<Size>(region, at - local_base() - (tag >> 32), at);
}

template <u32 Size> ASYNCRT_PTX_CHECK bool check_local_load(thread* me, const byte* at, u64 tag, site where) {
    return !is_plain_local<Size>(me, at, tag) && check(me, at, tag, where, Size);
}

template <class T> ASYNCRT_PTX_CHECK void check_unshaded_local(thread* me, const byte* at, u64 tag, site where, T value) {
    if (!is_plain_local<sizeof value>(me, at, tag)) check_plain_store(me, at, tag, where, value);
}

template <class T, class... Shades>
ASYNCRT_PTX_INLINE void check_local_store(thread* me, const byte* at, u64 tag, site where, T value, Shades... shades) {
    if (has_any(shades...)) set_shades(me, shades...), check_store_fully(me, at, tag, where, value);
    else check_unshaded_local(me, at, tag, where, value);
}

// `where` is of the write. The copy is made afterwards, 16 bytes at a time.
static __attribute__((noinline, unused)) void check_copy(thread* me, const byte* to, u64 to_tag, const byte* from,
                                                         u64 from_tag, site where, u32 size, u32 present) {
    for (u32 at = 0; at < size; at += 16) {
        const u32 piece = size < 16 ? size : 16, read = present - at < piece ? present - at : piece;
        byte value[16] = {};
        set_shades(me, shade{}, shade{}, shade{}, shade{});
        if (read) check(me, from + at, from_tag, {where.record, ASYNCRT_CPU_READS, 4, where.alignment}, read);
        __builtin_memcpy(value, from + at, read);
        check(me, to + at, to_tag, where, piece, value);
    }
}

}  // namespace asyncrt::ptx::sanitizer
