// Another process's memory, which is opened through its descriptor in /proc.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>

#include "memory.h"

std::atomic<int> standin_open_ipc_handles;  // for tests

namespace {

struct Handle {
    pid_t process;
    int descriptor;
    ino_t inode;  // since a descriptor's number is reused once the memory is freed
    CUdeviceptr address;
    size_t bytes;
};
static_assert(sizeof(Handle) <= sizeof(CUipcMemHandle));

struct Import {
    CUdeviceptr address;
    int openings;
};

std::mutex ipc_lock;
auto& imports = immortal<std::map<ino_t, Import>>();

ino_t inode_of(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) ? 0 : status.st_ino;
}

CUresult import(CUdeviceptr* address, const Handle& handle) {
    auto path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.descriptor);
    struct stat status;
    if (stat(path.c_str(), &status) || status.st_ino != handle.inode)
        return CUDA_ERROR_INVALID_HANDLE;
    int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
    if (descriptor < 0) return CUDA_ERROR_OPERATING_SYSTEM;
    do *address = reserve(handle.bytes);
    while (*address == handle.address);
    CUresult code = map(*address, handle.bytes, Origin::imported, descriptor);
    close(descriptor);
    return code;
}

}  // namespace

CUresult cuIpcGetMemHandle(CUipcMemHandle* opaque, CUdeviceptr address) {
    TRY(usable());
    auto range = range_around(address);
    if (!range || range->start != address || range->origin != Origin::allocated)
        return CUDA_ERROR_INVALID_VALUE;
    Handle handle{getpid(), range->descriptor, inode_of(range->descriptor), address, range->bytes};
    *opaque = {};
    std::memcpy(opaque, &handle, sizeof handle);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle opaque, unsigned flags) {
    TRY(usable());
    if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
    Handle handle;
    std::memcpy(&handle, &opaque, sizeof handle);
    if (handle.process == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
    std::lock_guard guard(ipc_lock);
    if (!imports.count(handle.inode)) {
        TRY(import(address, handle));
        imports[handle.inode] = {*address, 0};
        standin_open_ipc_handles++;
    }
    imports[handle.inode].openings++;
    *address = imports[handle.inode].address;
    return CUDA_SUCCESS;
}

// Like freeing, this is taken to wait for all streams. That was not measured.
CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    auto stalled = quiesce();
    TRY(usable());
    std::lock_guard guard(ipc_lock);
    for (auto each = imports.begin(); each != imports.end(); ++each) {
        if (each->second.address != address) continue;
        if (--each->second.openings) return CUDA_SUCCESS;
        imports.erase(each);
        standin_open_ipc_handles--;
        return remove(address, Origin::imported);
    }
    return CUDA_ERROR_INVALID_VALUE;
}
