// Device memory is a memfd, mapped at one address for the stand-in's own use. The address that
// callers are given is another, which nobody may touch.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "standin.h"

namespace {

constexpr size_t GRANULE = 2 << 20;

struct Range {
    size_t bytes;
    char* backing;
    bool on_device;
    bool accessible;
};

std::mutex lock;
auto& ranges = immortal<std::map<CUdeviceptr, Range>>();

size_t free_bytes() {
    std::lock_guard guard(lock);
    size_t left = MEMORY_BYTES;
    for (auto& [address, range] : ranges) left -= range.on_device ? range.bytes : 0;
    return left;
}

CUdeviceptr reserve(size_t bytes, CUdeviceptr hint) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return CUdeviceptr(mmap(reinterpret_cast<void*>(hint), bytes, PROT_NONE, flags, -1, 0));
}

CUresult create(int* descriptor, size_t bytes) {
    if (bytes > free_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
    *descriptor = memfd_create("stand-in device memory", MFD_CLOEXEC);
    if (*descriptor < 0) return CUDA_ERROR_OPERATING_SYSTEM;
    return ftruncate(*descriptor, bytes) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult add(CUdeviceptr address, Range range) {
    std::lock_guard guard(lock);
    auto next = ranges.lower_bound(address + range.bytes);
    if (next != ranges.begin() && (--next, next->first + next->second.bytes > address))
        return range.on_device ? CUDA_ERROR_INVALID_VALUE
                               : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    ranges[address] = range;
    return CUDA_SUCCESS;
}

CUresult map(CUdeviceptr address, size_t bytes, int descriptor, bool accessible) {
    struct stat status;
    if (fstat(descriptor, &status) || size_t(status.st_size) != bytes)
        return CUDA_ERROR_INVALID_VALUE;
    void* backing = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return add(address, {bytes, static_cast<char*>(backing), true, accessible});
}

CUresult remove(CUdeviceptr address) {
    std::lock_guard guard(lock);
    auto found = ranges.extract(address);
    if (!found) return CUDA_ERROR_INVALID_VALUE;
    if (found.mapped().on_device) munmap(found.mapped().backing, found.mapped().bytes);
    return CUDA_SUCCESS;
}

}  // namespace

char* reach(CUdeviceptr address, size_t bytes) {
    std::lock_guard guard(lock);
    auto next = ranges.upper_bound(address);
    if (next == ranges.begin()) return nullptr;
    auto& [start, range] = *--next;
    bool inside = range.accessible && address - start + bytes <= range.bytes;
    return inside ? range.backing + (address - start) : nullptr;
}

bool is_on_device(CUdeviceptr address) {
    std::lock_guard guard(lock);
    auto next = ranges.upper_bound(address);
    return next != ranges.begin() && (--next)->second.on_device;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
    if (attribute != CU_POINTER_ATTRIBUTE_MEMORY_TYPE || !reach(address, 1))
        return CUDA_ERROR_INVALID_VALUE;
    *static_cast<unsigned*>(value) = is_on_device(address) ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
    *free = free_bytes();
    *total = MEMORY_BYTES;
    return usable();
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    int descriptor;
    TRY(usable());
    TRY(create(&descriptor, bytes));
    *address = reserve(bytes, 0);
    CUresult code = map(*address, bytes, descriptor, true);
    close(descriptor);
    return code;
}

CUresult cuMemFree(CUdeviceptr address) {
    auto stalled = quiesce();
    TRY(usable());
    return remove(address);
}

CUresult cuMemHostRegister(void* address, size_t bytes, unsigned) {
    TRY(usable());
    return add(CUdeviceptr(address), {bytes, static_cast<char*>(address), false, true});
}

CUresult cuMemHostUnregister(void* address) { return cuMemFree(CUdeviceptr(address)); }

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr hint,
                             unsigned long long) {
    *address = reserve(bytes, bytes >= size_t(256) << 30 ? hint : 0);
    return usable();
}

// An allocation's handle is a descriptor of its memfd.
CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long) {
    TRY(usable());
    if (bytes % GRANULE || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_INVALID_VALUE;
    int descriptor;
    TRY(create(&descriptor, bytes));
    *handle = descriptor;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    return close(handle) ? CUDA_ERROR_INVALID_VALUE : usable();
}

CUresult cuMemExportToShareableHandle(void* shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType, unsigned long long) {
    TRY(usable());
    int descriptor = *static_cast<int*>(shareable) = fcntl(handle, F_DUPFD_CLOEXEC, 0);
    return descriptor < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shareable,
                                        CUmemAllocationHandleType) {
    TRY(usable());
    *handle = fcntl(reinterpret_cast<intptr_t>(shareable), F_DUPFD_CLOEXEC, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long) {
    TRY(usable());
    if (address % GRANULE || offset) return CUDA_ERROR_INVALID_VALUE;
    return map(address, bytes, handle, false);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t) {
    TRY(usable());
    return remove(address);
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t, const CUmemAccessDesc* access, size_t) {
    TRY(usable());
    std::lock_guard guard(lock);
    if (!ranges.count(address)) return CUDA_ERROR_INVALID_VALUE;
    ranges[address].accessible = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CUDA_SUCCESS;
}
