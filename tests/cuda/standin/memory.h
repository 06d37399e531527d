// What memory.cpp shares with ipc.cpp.
#pragma once

#include <optional>

#include "standin.h"

// Only the matching call gives a range back.
enum class Origin { allocated, variable, mapped, imported, registered };

struct Range {
    CUdeviceptr start;
    size_t bytes;
    Origin origin;
    char* backing;
    bool accessible = true;
    int descriptor = -1;  // kept for what cuMemAlloc made, so that other processes can open it
    unsigned long long id = 0;
    bool writable = true;
};

std::optional<Range> range_around(CUdeviceptr address);
// Addresses that the host cannot touch.
CUdeviceptr reserve(size_t bytes, CUdeviceptr hint = 0);
CUresult map(CUdeviceptr address, size_t bytes, Origin origin, int descriptor);
CUresult remove(CUdeviceptr address, Origin origin);
