// Borrowed from the CPU device: see rocm/language.h.
#pragma once

// No launch is cooperative here, so none has a barrier for its grid.
namespace asyncrt::cpu {
struct barrier { unsigned arrived; };
struct block { static constexpr barrier* grid_barrier = nullptr; };
constexpr block* running_block = nullptr;
}  // namespace asyncrt::cpu

#pragma clang force_cuda_host_device begin
#include "../../cpu/include/cooperative_groups.h"
#pragma clang force_cuda_host_device end
