// The CUDA language, and the device library's primitives, for the host's C++ compiler.
#ifndef ASYNCRT_PLATFORM_H
#define ASYNCRT_PLATFORM_H

#define ASYNCRT_CPU 1

// As NVRTC defines them, so that a source takes the same branches as on a GPU.
#define __CUDA_ARCH_LIST__ __CUDA_ARCH__
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __CUDACC_VER_BUILD__ 88
#define __CUDA_API_VER_MAJOR__ 13
#define __CUDA_API_VER_MINOR__ 0
#define CUDART_VERSION 13000
#define __CUDART_API_VERSION CUDART_VERSION
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__
#define __DRIVER_TYPES_H__
#define __VECTOR_TYPES_H__

#include "cpu/execution.h"
#include "cpu/language.h"

#endif
