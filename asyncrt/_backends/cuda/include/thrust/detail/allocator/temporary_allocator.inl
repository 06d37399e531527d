// The C++ system (see ../config.h) throws when the heap is full. The CUDA system traps.
#pragma once

#include <thrust/detail/allocator/temporary_allocator.h>
#include <thrust/detail/temporary_buffer.h>
#include <thrust/system/detail/bad_alloc.h>

#define throw __trap(); if (false)
#include_next <thrust/detail/allocator/temporary_allocator.inl>
#undef throw
