// Borrowed from the CPU device: see rocm/language.h.
#pragma once

#pragma clang force_cuda_host_device begin
#include "../../cpu/include/cooperative_groups.h"
#pragma clang force_cuda_host_device end
